"""Fetches what has changed for one parent, and then gives the rest from the last successful sync."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable
from itertools import compress
from typing import Any

import msgspec
from msgspec import Struct

from hagrid_actors.infra.chain import NO_BEANS, Chain, Shelf
from hagrid_actors.infra.cursors import Cursor, Number, Scale, Watermark
from hagrid_actors.infra.fingerprints import canonical, content_of, digest, identity_of
from hagrid_actors.infra.moves import Moves
from hagrid_actors.model.beans import Bean
from hagrid_actors.model.errors import Fail
from hagrid_actors.model.fetcher import Fetched, Fetcher, FetcherWrapper
from hagrid_actors.model.steps import Step

_encode = msgspec.json.Encoder().encode
_identifiers = msgspec.json.Decoder(list[Any]).decode
_cursor = msgspec.json.Decoder(Cursor).decode


class Recall(Struct, frozen=True):
    """What the parents of one incremental step share."""

    shelf: Shelf
    mark: bytes
    """Of the step and its beans. What was stored under another is never found."""
    scale: Scale | None
    """None for a step that reuses all or nothing."""
    reads_parent: bool
    """Whether its beans may hold something of their parent's."""
    began: float
    oldest: float
    """A parent whose last whole fetch began by then is due another."""
    moves: Moves | None


class _Unconfirmed(Struct, gc=False):
    """A page as it was before its hooks."""

    beans: bytes | None
    kinds: list[type[Bean]]
    numbers: list[Number | None]
    form: str | None


class Merged(FetcherWrapper):
    """It writes the parent's beans anew as it goes: pages with their identifiers, and last of all the cursor."""

    def __init__(self, inner: Fetcher, step: Step, recall: Recall) -> None:
        super().__init__(inner)
        self._step = step
        self._recall = recall
        self._codec = recall.shelf.codec
        self._chain: Chain | None = None
        self._stored: deque[int] = deque()
        self._is_fetching = True
        self._watermark = Watermark(None, recall.began)
        self._unconfirmed: _Unconfirmed | None = None

    def is_free(self) -> bool:
        if self._chain is None:
            self._chain = self._look_up()
        return not self._is_fetching or self.inner.is_free()

    def fetch_page(self) -> Fetched:
        if not self._is_fetching:
            return self._from_store()
        fetched = self.call()
        beans, scale = fetched.beans or [], self._recall.scale
        self._watermark.note_source(fetched.clock_lag, fetched.has_shrunk)
        numbers, form = scale.numbers(beans) if scale else ([], None)
        self._unconfirmed = _Unconfirmed(
            self._codec.encode(beans, fetched.from_json), [*map(type, beans)], numbers, form
        )
        if fetched.last and not fetched.failure:
            self._is_fetching, fetched.last = False, not self._stored
        return fetched

    def confirm(self, origins: list[Hashable]) -> None:
        assert self._chain is not None
        if self._unconfirmed:
            page, self._unconfirmed = self._unconfirmed, None
            identifiers = _storable(origins)
            if self._recall.scale:
                if isinstance(self._step.bean, tuple | list):  # each type has identifiers of its own
                    identifiers = [
                        f"{kind.__name__} {each!r}" for kind, each in zip(page.kinds, identifiers, strict=True)
                    ]
                self._watermark.note_page(identifiers, page.numbers, page.form)
                if self._recall.moves:
                    self._recall.moves.note_fetched(identifiers, page.numbers)
            self.inner.confirm(origins)
            if page.kinds:
                self._chain.add(_encode(identifiers if page.beans else []), page.beans, len(page.kinds), False)
        if not (self._is_fetching or self._stored):
            self._chain.add(_encode(self._watermark.cursor()), NO_BEANS, 0, True)

    def _look_up(self) -> Chain:
        recall, parent = self._recall, self._step.parent
        address = self.address().encode(errors="surrogatepass")
        # A request says which records it is for, however the parent's other fields change.
        is_by_request = not recall.reads_parent
        about = [b"" if is_by_request and self.is_address_whole() else identity_of(parent)]
        if recall.scale is None or not is_by_request:
            about.append(content_of(parent))
        parts = [part for part in about if part is not None]
        chain = Chain(recall.shelf, digest(recall.mark, address, *parts) if parts == about else None)
        if not chain.is_complete:
            return chain
        cursor = _cursor(recall.shelf.log.read(chain.stored[-1]).note)
        if not recall.oldest < cursor.full_at <= recall.began or (recall.scale and cursor.safe is None):
            return chain
        if recall.moves and any(map(self._may_hold_moved_record, chain.stored[:-1])):
            return chain
        if recall.scale:
            self.hook = "incremental"
            self._step.changed_since, as_sent = recall.scale.since(cursor)
            self.hook = ""
            self.inner.ask_since(as_sent)
        self._is_fetching = recall.scale is not None
        self._stored, self._watermark = deque(chain.stored[:-1]), Watermark(cursor, recall.began)
        return chain

    def _may_hold_moved_record(self, id: int) -> bool:
        page, scale, moves = self._recall.shelf.log.read(id), self._recall.scale, self._recall.moves
        assert scale and moves
        return moves.suspects(_identifiers(page.note), lambda: scale.numbers(self._codec.decode(page.beans))[0])

    def _from_store(self) -> Fetched:
        assert self._chain is not None
        self.note_no_call()
        self._unconfirmed = None
        if not self._stored:
            return Fetched(None, last=True)
        page = self._recall.shelf.log.read(self._stored.popleft())
        beans, identifiers = self._codec.decode(page.beans), _identifiers(page.note)
        note, seen = page.note, self._watermark.versions
        data: bytes | None = page.beans
        if not seen.keys().isdisjoint(identifiers):
            is_current = [identifier not in seen for identifier in identifiers]
            beans, note = list(compress(beans, is_current)), _encode(list(compress(identifiers, is_current)))
            data = self._codec.encode(beans, from_json=True)
        if beans:
            self._chain.add(note, data, len(beans), False)
        return Fetched(beans, not self._stored, source="reused")


def _storable(identifiers: list[Hashable]) -> list[Hashable]:
    """Those that JSON would bring back as another type are stored as their JSON text."""
    if None in identifiers:
        raise Fail("a record's unique_identifier() is None, so its later versions could not be matched to it")
    try:
        return [each if type(each) in (int, str) else f"\0{canonical(each).decode()}" for each in identifiers]
    except TypeError as error:
        raise Fail(f"an incremental step's identifiers must be plain values, or tuples of them: {error}") from None
