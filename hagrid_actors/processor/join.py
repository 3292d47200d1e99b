"""One processor's part of one join: a symmetric join that gives SQL's rows in any arrival order."""

from __future__ import annotations

from itertools import chain, compress, repeat
from operator import is_not, not_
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
        self.rows: SortedDict[Any, Any] = SortedDict()
        """By key, for as long as the other side may bring a match: a record, or a list once there are several."""
        self.has_lists = False
        self.partials: dict[Any, list[Made]] = {}
        """By key, including None."""
        self.done = False
        self.whole = False

    def remember(self, records: list[Bean], keys: list[Any]) -> None:
        rows, new = self.rows, dict[Any, Any]()
        for record, key in zip(records, keys, strict=True):
            holder = rows if key in rows else new
            known = holder.get(key)
            if known is None:
                new[key] = record
            elif type(known) is list:
                known.append(record)
            else:
                holder[key] = [known, record]
                self.has_lists |= key is not None
        new.pop(None, None)
        rows.update(new)  # far cheaper than one insert for each key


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
        found: list[Any] = list(map(other.rows.get, keys))
        is_matched = list(map(is_not, found, repeat(None)))
        emit = self._emit_groups if other.has_lists else self._emit_matches
        emit(side, list(compress(records, is_matched)), list(compress(found, is_matched)))
        if own.keeps_unmatched and not all(is_matched):
            is_lone = list(map(not_, is_matched))
            self._emit_lone(side, list(compress(records, is_lone)), list(compress(keys, is_lone)))
        if not other.done:
            own.remember(records, keys)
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

    def _emit_groups(self, side: int, records: list[Bean], groups: list[Any]) -> None:
        ours: list[Bean] = []
        theirs: list[Bean] = []
        for record, matches in zip(records, groups, strict=True):
            if type(matches) is list:
                ours += [record] * len(matches)
                theirs += matches
            else:
                ours.append(record)
                theirs.append(matches)
            if len(ours) >= self._chunk:
                self._emit_matches(side, ours, theirs)
                ours, theirs = [], []
        self._emit_matches(side, ours, theirs)

    def _emit_matches(self, side: int, ours: list[Bean], theirs: list[Bean]) -> None:
        self._matched += len(ours)
        lefts, rights = (ours, theirs) if side == LEFT else (theirs, ours)
        for left, right in zip(self._chunks(lefts), self._chunks(rights), strict=True):
            self._output.emit(self._builder.make(left, right), [], [])

    def _emit_lone(self, side: int, records: list[Bean], keys: list[Any]) -> None:
        other = self._sides[1 - side]
        lefts, rights = (records, None) if side == LEFT else (None, records)
        results = self._builder.make(lefts, rights, apart=not other.done)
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
