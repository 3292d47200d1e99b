"""What a suite declares: workloads, each with a scenario and its contenders."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from benchmarks.server import Api
from benchmarks.trial import Rows, Trial


@dataclass(frozen=True)
class Scenario:
    expected: Sequence[dict[str, Any]] | None
    """The rows that a run must return. With None, it must return what the first run did."""
    api: Api | None = None
    """Served on loopback, at `trial.url`."""


@dataclass(frozen=True)
class Contender:
    name: str
    function: Callable[[Trial], Rows] | str
    """A module's function, or its name as `module:function` if only the run's own process can import it."""
    settings: Mapping[str, Any] | None = None
    """Dotted keys of hagrid.yml. `--set` varies every contender for which this isn't None."""
    peer: str | None = None
    """The virtualenv under .bench that it runs in."""


@dataclass(frozen=True)
class Workload:
    name: str
    about: str
    size: int
    """At a scale of 1."""
    scenario: Callable[[int], Scenario]
    """From the scaled size. It is called once, before any run."""
    contenders: Sequence[Contender]
    """The others' times are given as multiples of the first one's."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """For the contenders, as `trial.options`."""
    left_out: Mapping[str, str] = field(default_factory=dict)
    """The contenders that can't do it, and why."""
    isolated: bool = True
    """Whether runs get an empty folder and a bare environment, so that no proxy or dotfile has a say."""
    checked: bool = True
    """False for a live API whose data changes from run to run."""
