"""Mends records whose values have the wrong JSON type, where that loses nothing and guesses nothing.

It rewrites the records' own tokens, so no digit is rounded on the way, and the strict decoder has the last word.
It works a field at a time, across all the records, so that a field with nothing to mend is passed over in one call.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from itertools import chain, islice
from typing import Any

import msgspec
from msgspec import Raw, inspect

from hagrid_actors.model.dates import MICROSECONDS_EACH

Mend = Callable[[list[Raw]], list[Raw]]
"""Gives one token for each, or the very same list if there is nothing to mend."""

_WHOLE = re.compile(rb'("?)(0|-?[1-9]\d*)(?:\.0+)?\1').fullmatch  # not "007", whose zeros may matter
_NUMBER = re.compile(rb"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?").fullmatch
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_NULL = Raw(b"null")
_BOOLEANS = {b'"true"': b"true", b'"false"': b"false", b"1": b"true", b"0": b"false"}
_members = msgspec.json.Decoder(dict[str, Raw]).decode
_items = msgspec.json.Decoder(list[Raw]).decode
_encode = msgspec.json.Encoder().encode


def mender(kind: Any) -> Mend:
    return _for(inspect.type_info(kind), {})


def _to_int(token: bytes) -> bytes:
    whole = _WHOLE(token)
    return whole[2] if whole else token


def _to_float(token: bytes) -> bytes:
    return token[1:-1] if token[:1] == b'"' and _NUMBER(token[1:-1]) else token


def _to_str(token: bytes) -> bytes:
    return b'"%b"' % token if _NUMBER(token) else token


def _to_bool(token: bytes) -> bytes:
    return _BOOLEANS.get(token.lower(), token)


def _from_epoch(microseconds_each: int, token: bytes) -> bytes:
    number = _to_float(token)
    amount: int | Decimal
    try:
        if number.isdigit() and len(number) < 20:
            amount = int(number)
        elif not (_NUMBER(number) and len(number) < 40 and (amount := Decimal(number.decode())).adjusted() < 20):
            return token
        return _encode(_EPOCH + _MICROSECOND * round(amount * microseconds_each))
    except ArithmeticError:  # out of range: it stays a number, which the decoder refuses
        return token


def _unchanged(tokens: list[Raw]) -> list[Raw]:
    return tokens


def _mend_each(mend: Callable[[bytes], bytes], tokens: list[Raw]) -> list[Raw]:
    return list(map(Raw, map(mend, map(bytes, tokens))))


def _scalar(kind: Any, mend: Callable[[bytes], bytes]) -> Mend:
    check = msgspec.json.Decoder(list[kind | None]).decode

    def mend_unless_right(tokens: list[Raw]) -> list[Raw]:
        with suppress(ValueError):
            check(_encode(tokens))
            return tokens
        return _mend_each(mend, tokens)

    return mend_unless_right


_SCALARS: dict[type, Mend] = {
    inspect.IntType: _scalar(int, _to_int),
    inspect.FloatType: _scalar(float, _to_float),
    inspect.StrType: _scalar(str, _to_str),
    inspect.BoolType: _scalar(bool, _to_bool),
}


def _for(info: inspect.Type, structs: dict[type, Mend]) -> Mend:
    if isinstance(info, inspect.Metadata):
        if unit := (info.extra or {}).get(MICROSECONDS_EACH):
            return partial(_mend_each, partial(_from_epoch, unit))
        return _for(info.type, structs)
    if isinstance(info, inspect.UnionType):
        options = [option for option in info.types if not isinstance(option, inspect.NoneType)]
        return _for(options[0], structs) if len(options) == 1 else _unchanged  # a choice would be a guess
    if isinstance(info, inspect.LiteralType | inspect.EnumType):
        values = info.values if isinstance(info, inspect.LiteralType) else [member.value for member in info.cls]
        kinds = set(map(type, values)) - {type(None)}
        return _for(inspect.type_info(kinds.pop()), structs) if kinds in ({int}, {str}) else _unchanged
    if isinstance(info, inspect.CollectionType):
        return partial(_mend_nested, _items, partial(_mend_items, _for(info.item_type, structs)))
    if isinstance(info, inspect.DictType):
        return partial(_mend_nested, _members, partial(_mend_values, _for(info.value_type, structs)))
    if isinstance(info, inspect.StructType | inspect.DataclassType | inspect.TypedDictType):
        if info.cls not in structs:
            fields: dict[str, Mend] = {}
            defaulted = {field.encode_name for field in info.fields if not field.required}
            # First, since a type may hold itself.
            structs[info.cls] = partial(_mend_nested, _members, partial(_mend_fields, fields, defaulted))
            fields.update({field.encode_name: _for(field.type, structs) for field in info.fields})
            defaulted -= {field.encode_name for field in info.fields if _takes_null(field.type)}
        return structs[info.cls]
    return _SCALARS.get(type(info), _unchanged)


def _takes_null(info: inspect.Type) -> bool:
    if isinstance(info, inspect.Metadata):
        return _takes_null(info.type)
    return isinstance(info, inspect.AnyType) or (isinstance(info, inspect.UnionType) and info.includes_none)


def _mend_nested(split: Callable[[Raw], Any], mend: Callable[[list[Any]], bool], tokens: list[Raw]) -> list[Raw]:
    """Splits lists or objects, for `mend` to change in place and say whether it did. Other tokens are left alone."""
    containers = {}
    for place, token in enumerate(tokens):
        try:
            containers[place] = split(token)
        except msgspec.ValidationError:
            continue
    if not containers or not mend(list(containers.values())):
        return tokens
    mended = tokens.copy()
    for place, container in containers.items():
        mended[place] = Raw(_encode(container))
    return mended


def _mend_items(mend: Mend, lists: list[list[Raw]]) -> bool:
    tokens = list(chain.from_iterable(lists))
    if (mended := mend(tokens)) is tokens:
        return False
    rest = iter(mended)
    for items in lists:
        items[:] = islice(rest, len(items))
    return True


def _mend_values(mend: Mend, objects: list[dict[str, Raw]]) -> bool:
    values = [list(members.values()) for members in objects]
    if not _mend_items(mend, values):
        return False
    for members, mended in zip(objects, values, strict=True):
        members.update(zip(list(members), mended, strict=True))
    return True


def _mend_fields(fields: dict[str, Mend], defaulted: set[str], objects: list[dict[str, Raw]]) -> bool:
    """A null where there is a default is the API's way to leave the key out."""
    changed = False
    for key, mend in fields.items():
        if key in defaulted:
            for members in objects:
                if key in members and members[key] == _NULL:
                    del members[key]
                    changed = True
        if mend is not _unchanged and (tokens := [members[key] for members in objects if key in members]):
            mended = mend(tokens)
            if mended is not tokens:
                changed = True
                for members, token in zip([each for each in objects if key in each], mended, strict=True):
                    members[key] = token
    return changed
