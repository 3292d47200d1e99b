"""One processor's part of one join: a symmetric join that gives SQL's rows in any arrival order."""

from __future__ import annotations

from itertools import chain
from typing import Any, Protocol

from sortedcontainers import SortedDict

from hagrid_actors.model.assets import LEFT, RIGHT, Join
from hagrid_actors.model.beans import Bean
from hagrid_actors.processor.builder import Builder, Made


class Output(Protocol):
    def emit(self, final: list[Made], partial: list[Made], retracted: list[Made]) -> None: ...


class _Side:
    def __init__(self, keeps_unmatched: bool) -> None:
        self.keeps_unmatched = keeps_unmatched
        self.rows: SortedDict[Any, list[Bean]] = SortedDict()
        """By key, for as long as the other side may bring a match."""
        self.partials: dict[Any, list[Made]] = {}
        """By key, including None."""
        self.done = False
        self.whole = False


class JoinState:
    """No emission holds more than `chunk` rows, however many one key gives."""

    def __init__(self, join: Join, builder: Builder, output: Output, chunk: int) -> None:
        self._sides = (_Side(join.keeps_unmatched(LEFT)), _Side(join.keeps_unmatched(RIGHT)))
        self._builder = builder
        self._output = output
        self._chunk = chunk
        self._matched = 0

    def add(self, side: int, records: list[Bean], keys: list[Any]) -> int:
        """Returns the number of rows that matched."""
        own, other = self._sides[side], self._sides[1 - side]
        before = self._matched
        if other.partials:
            replaced = [made for key in keys if key is not None for made in other.partials.pop(key, ())]
            for chunk in self._chunks(replaced):
                self._output.emit([], [], chunk)
        ours: list[Bean] = []
        theirs: list[Bean] = []
        lone, lone_keys = [], []
        for record, key, matches in zip(records, keys, map(other.rows.get, keys), strict=True):
            if matches is None:
                lone.append(record)
                lone_keys.append(key)
            elif len(matches) == 1:
                ours.append(record)
                theirs += matches
            else:
                ours += [record] * len(matches)
                theirs += matches
                if len(ours) >= self._chunk:
                    self._emit_matches(side, ours, theirs)
                    ours, theirs = [], []
        self._emit_matches(side, ours, theirs)
        if lone and own.keeps_unmatched:
            self._emit_lone(side, lone, lone_keys)
        if not other.done:
            _remember(own.rows, records, keys)
        return self._matched - before

    def finish(self, side: int, whole: bool) -> None:
        """No more rows of `side` will come."""
        own, other = self._sides[side], self._sides[1 - side]
        own.done, own.whole = True, whole
        other.rows = SortedDict()
        unmatched = list(chain.from_iterable(other.partials.values())) if whole else []
        other.partials = {}
        for chunk in self._chunks(unmatched):
            self._output.emit(chunk, [], chunk)

    def _emit_matches(self, side: int, ours: list[Bean], theirs: list[Bean]) -> None:
        self._matched += len(ours)
        lefts, rights = (ours, theirs) if side == LEFT else (theirs, ours)
        for left, right in zip(self._chunks(lefts), self._chunks(rights), strict=True):
            self._output.emit(self._builder.make(left, right), [], [])

    def _emit_lone(self, side: int, records: list[Bean], keys: list[Any]) -> None:
        other = self._sides[1 - side]
        results = self._builder.make(records, None) if side == LEFT else self._builder.make(None, records)
        if other.whole:
            self._output.emit(results, [], [])
            return
        if not other.done:
            partials = self._sides[side].partials
            for key, made in zip(keys, results, strict=True):
                partials.setdefault(key, []).append(made)
        self._output.emit([], results, [])

    def _chunks(self, items: list[Any]) -> list[list[Any]]:
        return [items[start : start + self._chunk] for start in range(0, len(items), self._chunk)]


def _remember(rows: SortedDict[Any, list[Bean]], records: list[Bean], keys: list[Any]) -> None:
    new: dict[Any, list[Bean]] = {}
    for record, key, known in zip(records, keys, map(rows.get, keys), strict=True):
        if known is not None:
            known.append(record)
        elif key is not None:
            new.setdefault(key, []).append(record)
    rows.update(new)  # far cheaper than one insert for each key
