"""From a response's bytes to values and beans."""

from __future__ import annotations

import operator
import re
from codecs import BOM_UTF8
from collections.abc import Callable
from contextlib import suppress
from difflib import SequenceMatcher
from functools import lru_cache, reduce
from typing import Any, TypeVar
from zlib import crc32

import msgspec
from msgspec import Raw
from requests import Response

from hagrid_actors.http.coercion import mender
from hagrid_actors.http.envelope import Envelope
from hagrid_actors.model.beans import Bean
from hagrid_actors.model.errors import Fail, Retry, Signal
from hagrid_actors.model.guard import Problem, explain
from hagrid_actors.model.paths import Keys, Path, split
from hagrid_actors.model.report import MAX_LISTED

T = TypeVar("T")

_members = msgspec.json.Decoder(dict[str, Raw]).decode
_items = msgspec.json.Decoder(list[Raw]).decode
_raw = msgspec.json.Decoder(Raw).decode
_EMPTY = (b"null", b"false", b'""', b"[]", b"{}", b"0")
_LARGE = 2**14
_MOST_MEMBERS = 32
_CHARSET = re.compile(r"charset\s*=\s*[\"']?(?!utf-?8)([\w-]+)", re.IGNORECASE)
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')
_BYTE_OFFSET = re.compile(r"\(byte (\d+)\)")
_ERROR_PATH = re.compile(r"at `\$(.*)`$")
_PATH_KEY = re.compile(r"\.([^.\[]+)|\[(\d+)\]")


class CutShort(Retry):
    """The reply may be whole the next time. The server has acted on the request, though."""


def excerpt(data: bytes | Raw, most: int = 300) -> str:
    """The start of a body, on one line. It stops between words, since half a secret could not be scrubbed."""
    text = bytes(memoryview(data)[: most + 1]).decode(errors="replace")
    if len(data) > most:
        text = re.sub(r"[\w%+/=.~-]*$", "", text[:most], count=1) + "…"
    return " ".join(text.split()) or "(empty)"


class Body:
    """A JSON body. Each level is split at most once, and only what is asked for is decoded."""

    def __init__(self, response: Response) -> None:
        self._status = response.status_code
        self._type = response.headers.get("Content-Type", "")
        data = response.content
        if charset := _CHARSET.search(self._type):
            try:
                data = data.decode(charset[1]).encode()
            except (LookupError, UnicodeError) as error:
                raise Fail(f"the body is not in its stated charset, {charset[1]}: {error}") from None
        self._data = data.removeprefix(BOM_UTF8).lstrip()
        self._levels: dict[Keys, dict[str, Raw] | list[Raw]] = {}
        self._taken: Keys | None = None
        """The path that `take` has left out of its level."""

    @staticmethod
    def of(response: Response) -> Body:
        cache = vars(response)
        body: Body = cache.get("_hagrid_body") or cache.setdefault("_hagrid_body", Body(response))
        return body

    def find(self, keys: Keys) -> bytes | Raw | None:
        """The JSON at `keys`, or None if there is no such path. A number indexes a list."""
        if self._status in (204, 205):
            return b"null"
        value: bytes | Raw = self._data
        for depth, key in enumerate(keys):
            level = self._levels.get(keys[:depth])
            if level is None or (keys[: depth + 1] == self._taken and key not in level):
                if depth and first_byte(value) not in b"[{":
                    return None
                opener: Callable[[Any], Any] = _items if first_byte(value) == b"[" else _members
                level = self._levels[keys[:depth]] = self.decoded(opener, value, keys)
            try:
                value = level[key] if isinstance(level, dict) else level[int(key)]
            except (LookupError, ValueError):
                return None
        return value

    def value(self, keys: Keys, default: Any = None) -> Any:
        found = self.find(keys)
        return default if found is None else self.decoded(msgspec.json.decode, found, keys)

    def take(self, keys: Keys, envelope: Envelope) -> list[Any]:
        """The records at `keys`, if they are all good and the envelope is as expected. Otherwise none."""
        if keys[-1:] == (envelope.key,) and keys[:-1] not in self._levels:
            with suppress(Exception):
                records, self._levels[keys[:-1]] = envelope.open(self.require(keys[:-1], "records"))
                self._taken = keys
                return records
        return []

    def count(self, keys: Keys) -> int | None:
        """The length of the list at `keys`; None if there is no such list."""
        with suppress(ValueError, RecursionError, Signal):
            if (found := self.find(keys)) is not None:
                return len(_items(found))
        return None

    def digest(self, keys: Keys) -> int:
        """Of the records alone, since the rest of a repeated page may differ, by a time or a request id."""
        found = None
        with suppress(Signal):
            found = self.find(keys)
        data = memoryview(self._data if found is None else found)
        return hash((len(data), crc32(data), bytes(data[:256]), bytes(data[-256:])))

    def members(self, keys: Keys = ()) -> dict[str, Raw]:
        """Those of the object at `keys`, if there is one."""
        if keys not in self._levels and (keys or self._data[:1] == b"{"):
            with suppress(Signal):
                self.find((*keys, ""))
        level = self._levels.get(keys)
        return level if isinstance(level, dict) else {}

    def has_list(self) -> bool:
        """At any depth."""
        return b"[" in _STRING.sub(b"", self._data)

    def stated_error(self) -> str | None:
        for key in ("errors", "error"):
            found = self.find((key,)) if self._data[:1] == b"{" else None
            if found is not None and not is_blank(found):
                return excerpt(found)
        return None

    def near_miss(self, keys: Keys) -> str | None:
        """Where `keys` leads nowhere: a path that differs only by a slip in one key, and leads to a value."""
        for depth, key in enumerate(keys):
            level = self._levels.get(keys[:depth])
            if isinstance(level, dict) and key not in level:
                for other in level:
                    path = (*keys[:depth], other, *keys[depth + 1 :])
                    if _is_slip(key, other) and not is_blank(self.find(path) or b"null"):
                        return ".".join(path)
        return None

    def require(self, keys: Keys, what: str) -> bytes | Raw:
        found = self.find(keys)
        if found is None:
            raise Fail(f"the reply has no {'.'.join(keys)!r}, the path given for {what}; it is: {excerpt(self._data)}")
        return found

    def decoded(self, decode: Callable[[Any], T], data: bytes | Raw, keys: Keys) -> T:
        try:
            return decode(data)
        except (ValueError, RecursionError) as error:
            raise self.refusal(error, keys) from None

    def refusal(self, error: Exception, keys: Keys) -> Exception:
        if isinstance(error, RecursionError):
            return Fail("the reply's JSON is nested too deeply to decode")
        if not self._data:
            return CutShort("expected JSON, but the reply's body is empty")
        if "truncated" in str(error):
            return CutShort(f"the reply's JSON is cut short, at {len(self._data)} bytes")
        offset = int(found[1]) if (found := _BYTE_OFFSET.search(str(error))) else 0
        near = f", before {excerpt(self._data[offset:], 40)!r}" if offset > 100 else ""
        wanted = f" with {'.'.join(keys)!r}" if keys else ""
        kind = self._type or "no content type"
        return Fail(f"expected JSON{wanted}, but {error}{near}; the reply ({kind}) is: {excerpt(self._data)}")


@lru_cache(maxsize=4096)
def _is_slip(typed: str, actual: str) -> bool:
    typed, actual = (re.sub(r"[\W_]", "", key.lower()) for key in (typed, actual))
    return sorted(typed) == sorted(actual) or SequenceMatcher(None, typed, actual).ratio() >= 0.85


def is_blank(value: bytes | Raw) -> bool:
    return b"".join(bytes(value).split()) in _EMPTY


def first_byte(data: bytes | Raw) -> bytes:
    return bytes(memoryview(data)[:1])


def read(response: Response, path: Path, default: Any = None) -> Any:
    """The JSON value at `path`, without decoding the rest of the body."""
    return Body.of(response).value(split(path), default)


class RecordDecoder:
    """Decodes records of one type, or of a tagged union."""

    def __init__(self, kinds: tuple[type[Bean], ...]) -> None:
        kind: Any = reduce(operator.or_, kinds)
        self._name = " or ".join(each.__name__ for each in kinds)
        self._list = list[kind]
        self._many = msgspec.json.Decoder(self._list).decode
        self._envelope: Envelope | None = None
        self._one = msgspec.json.Decoder(kind).decode
        self._mend = mender(kind)
        self._takes_anything = len(kinds) == 1 and not any(field.required for field in msgspec.structs.fields(kind))
        self._keys = set(kinds[0].__struct_encode_fields__)

    def decode(self, body: Body, keys: Keys) -> tuple[list[Bean], list[Problem]]:
        """The good records at `keys`, and what is wrong with each of the others."""
        if self._envelope and (found := body.take(keys, self._envelope)):
            return found, []
        data = body.require(keys, "records")
        start = first_byte(data)
        if start == b"[":
            try:
                if found := self._many(data):
                    if len(data) > _LARGE and keys and not self._envelope:
                        self._learn_envelope(keys[-1], body.members(keys[:-1]))
                    return found, []
            except Exception:  # one record fails the whole list
                pass
        items = body.decoded(_items, data, keys) if start == b"[" else [body.decoded(_raw, data, keys)]
        if start == b"n" or not items:
            if error_text := body.stated_error():
                raise Fail(f"the reply has no records, and this error: {error_text}")
            return [], []
        # With no required field, an envelope would pass for one empty record.
        if start == b"{" and self._takes_anything and self._keys and self._keys.isdisjoint(_members(data)):
            raise Fail(f"this object has no field of {self._name}; set `records` to the list's path: {excerpt(data)}")
        return self._decode_each(items, is_object=start == b"{")

    def _decode_each(self, items: list[Raw], is_object: bool) -> tuple[list[Bean], list[Problem]]:
        """Only the records that the strict decoder refuses are mended."""
        results: list[Any] = []
        misfits = []
        for place, item in enumerate(items):
            try:
                results.append(self._one(item))
            except msgspec.ValidationError:
                results.append(None)
                misfits.append(place)
            except Exception as error:
                results.append(self._explain(place, error))
        mended = None
        with suppress(Exception):  # one record fails them all: each is then mended alone
            mended = self._mend([items[place] for place in misfits])
        refused = 0
        for turn, place in enumerate(misfits):
            try:
                results[place] = self._one(mended[turn] if mended else self._mend([items[place]])[0])
            except msgspec.ValidationError as error:
                refused += 1
                cause = f"record {place + 1} is no valid {self._name}: {error}"
                # A report only counts the later ones.
                results[place] = Problem(
                    cause + _details(items[place], error, is_object) if refused <= MAX_LISTED else cause
                )
            except Exception as error:
                results[place] = self._explain(place, error)
        problems = [result for result in results if type(result) is Problem]
        return [result for result in results if type(result) is not Problem] if problems else results, problems

    def _explain(self, place: int, error: Exception) -> Problem:
        return explain(error, f"decoding record {place + 1} as {self._name}")

    def _learn_envelope(self, key: str, members: dict[str, Raw]) -> None:
        if 0 < len(members) <= _MOST_MEMBERS:
            with suppress(ValueError):  # a key with a quote in it, say
                self._envelope = Envelope(key, members, self._list)


def _details(item: Raw, error: msgspec.ValidationError, is_object: bool) -> str:
    hint = "; if the records are in a list inside it, set `records`" if is_object else ""
    if str(error).startswith("Expected `datetime") and ("got `int`" in str(error) or "got `float`" in str(error)):
        hint = "; a date sent as a number needs EpochSeconds or EpochMillis, for 10 or 13 digits"
    return f"{_value_at(item, error)}; it is {excerpt(item)}{hint}"


def _value_at(item: Raw, error: msgspec.ValidationError) -> str:
    path = _ERROR_PATH.search(str(error))
    try:
        for key, index in _PATH_KEY.findall(path[1]) if path else ():
            item = _members(item)[key] if key else _items(item)[int(index)]
    except (LookupError, ValueError):
        return ""
    return f", which is {excerpt(item, 80)}" if path else ""
