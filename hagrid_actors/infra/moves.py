"""Finds the stored copies that records have left behind in moving to another parent."""

from __future__ import annotations

from collections.abc import Hashable

from hagrid_actors.infra.cursors import Number

Versions = list[tuple[int | str, Number]]


class Moves:
    """Shared by the parents of one step. A copy may be reused before its successor comes, so the next sync is told."""

    def __init__(self, from_last_sync: Versions) -> None:
        self._earlier: dict[Hashable, Number] = dict(from_last_sync)
        self._fetched: dict[Hashable, Number] = {}
        self._has_reused = False

    def note_fetched(self, identifiers: list[Hashable], numbers: list[Number | None]) -> None:
        self._fetched.update({each: n for each, n in zip(identifiers, numbers, strict=True) if n is not None})

    def touches(self, reused: list[Hashable]) -> bool:
        self._has_reused = True
        return not (self._fetched.keys().isdisjoint(reused) and self._earlier.keys().isdisjoint(reused))

    def is_outdated(self, identifier: Hashable, number: Number | None) -> bool:
        latest = self._fetched.get(identifier, self._earlier.get(identifier))
        return latest is not None and (number is None or number < latest)

    def for_next_sync(self) -> list[tuple[Hashable, Number]]:
        return list(self._fetched.items()) if self._has_reused else []
