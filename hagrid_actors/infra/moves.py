"""Finds the stored copies that records may have left behind in moving to another parent."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from hagrid_actors.infra.cursors import Number
from hagrid_actors.infra.fingerprints import digest

Versions = list[tuple[int | str, Number]]


class Moves:
    """Shared by the parents of one step. A copy may be reused before its successor comes, so the next sync is told."""

    def __init__(self, from_last_sync: Versions) -> None:
        self._earlier: dict[Hashable, Number] = dict(from_last_sync)
        self._fetched: dict[Hashable, Number] = {}
        self._has_stored = False

    def note_fetched(self, identifiers: list[Hashable], numbers: list[Number | None]) -> None:
        self._fetched.update({each: n for each, n in zip(identifiers, numbers, strict=True) if n is not None})

    def suspects(self, stored: list[Hashable], numbers: Callable[[], list[Number | None]]) -> bool:
        """Whether a newer version of any was fetched elsewhere. That is no proof: a record may have two parents."""
        self._has_stored = True
        earlier = self._earlier
        marks = [*map(_mark, stored)] if earlier else []
        return not earlier.keys().isdisjoint(marks) and any(
            each in earlier and (number is None or number < earlier[each])
            for each, number in zip(marks, numbers(), strict=True)
        )

    def for_next_sync(self) -> list[tuple[Hashable, Number]]:
        return [(_mark(each), number) for each, number in self._fetched.items()] if self._has_stored else []


def _mark(identifier: Hashable) -> Hashable:
    """Text is kept as its hash, since it may be a credential."""
    return digest(identifier.encode(errors="surrogatepass")).hex() if isinstance(identifier, str) else identifier
