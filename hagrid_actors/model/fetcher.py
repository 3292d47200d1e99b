"""The contract between the traverser and a kind of step: one call, one page."""

from __future__ import annotations

from abc import ABC, abstractmethod

from msgspec import Struct

from hagrid_actors.model.beans import Bean
from hagrid_actors.model.errors import Signal
from hagrid_actors.model.guard import Problem


class Fetched(Struct):
    beans: list[Bean] | None
    """None where there was no page, only the news that there are no more."""
    last: bool
    bad_records: list[Problem] = []
    failure: Problem | None = None
    """The page is good, but the parent can't be completed."""


class FollowUp(Signal):
    """The page takes one more call, as after a redirect. That needs a permit, but no wait and no attempt."""


class Fetcher(ABC):
    """Fetches the pages of one parent, on one worker at a time."""

    keeps_thread = False
    hook = ""
    """The hook that is running, for blame."""
    called = False
    """Whether the latest `fetch_page` may have reached the source, and so has spent its permit."""
    pause = 0.0
    """Seconds for which the latest reply says that the source will take no more calls."""
    url: str | None = None
    status: int | None = None

    @abstractmethod
    def fetch_page(self) -> Fetched:
        """Make at most one call. After Retry or FollowUp, the next one asks for the same page."""

    def close(self) -> None:  # noqa: B027
        """Let go of what is held between pages."""
