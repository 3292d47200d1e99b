"""What actors tell one another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from hagrid_actors.model.beans import Asset, Bean


class Start(Struct):
    """Every actor of the sync exists now."""


class Wake(Struct):
    """Something that a DagNode waits for may have come: a permit, credit, a retry's time or a stop."""


class Parents(Struct):
    beans: Sequence[Bean | None]


class ParentsDone(Struct):
    whole: bool


class Rows(Struct):
    """Records for one side of a built asset. `keys` is empty where there is no join."""

    asset: type[Asset]
    side: int
    records: list[Bean]
    keys: list[Any]


class Emitted(Struct):
    """Assets for the Publisher. `retracted` are partials of earlier messages."""

    asset: type[Asset]
    final: list[Any] = []
    partial: list[Any] = []
    retracted: list[Any] = []

    def __len__(self) -> int:
        return len(self.final) + len(self.partial) + len(self.retracted)


class Done(Struct):
    """One sender has sent all its records of this type. `whole` means that none was lost, there or above."""

    kind: type[Bean]
    whole: bool


class Finished(Struct):
    """To the DagTraversal: one actor has done all its work."""


class Opened(Struct):
    """To the DagTraversal: the sinks and the store are open, so fetching may begin."""


class Settle(Struct):
    """To the Publisher: nothing more will come, so commit the sinks or abort them. It answers with Settled."""


class Settled(Struct):
    pass


class Halt(Struct):
    """To the DagTraversal: the sync was cancelled, or an actor died."""
