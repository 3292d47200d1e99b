"""Mends a record whose values have the wrong JSON type, where that loses nothing and guesses nothing.

It rewrites the record's own tokens, so no digit is rounded on the way, and the strict decoder has the last word.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any

import msgspec
from msgspec import Raw, inspect

from hagrid_actors.model.dates import MICROSECONDS_EACH

Mend = Callable[[bytes], bytes]

_WHOLE = re.compile(rb'("?)(0|-?[1-9]\d*)(?:\.0+)?\1').fullmatch  # not "007", whose zeros may matter
_NUMBER = re.compile(rb"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?").fullmatch
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_BOOLEANS = {b'"true"': b"true", b'"false"': b"false", b"1": b"true", b"0": b"false"}
_members = msgspec.json.Decoder(dict[str, Raw]).decode
_items = msgspec.json.Decoder(list[Raw]).decode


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
    with suppress(ArithmeticError):  # out of range: it stays a number, which the decoder refuses
        if _NUMBER(number) and len(number) < 40 and (amount := Decimal(number.decode())).adjusted() < 20:
            return msgspec.json.encode(_EPOCH + timedelta(microseconds=round(amount * microseconds_each)))
    return token


_SCALARS: dict[type, Mend] = {
    inspect.IntType: _to_int,
    inspect.FloatType: _to_float,
    inspect.StrType: _to_str,
    inspect.BoolType: _to_bool,
}


def _for(info: inspect.Type, structs: dict[type, Mend]) -> Mend:
    if isinstance(info, inspect.Metadata):
        if unit := (info.extra or {}).get(MICROSECONDS_EACH):
            return partial(_from_epoch, unit)
        return _for(info.type, structs)
    if isinstance(info, inspect.UnionType):
        options = [option for option in info.types if not isinstance(option, inspect.NoneType)]
        return _for(options[0], structs) if len(options) == 1 else bytes  # choosing among several would be a guess
    if isinstance(info, inspect.LiteralType | inspect.EnumType):
        values = info.values if isinstance(info, inspect.LiteralType) else [member.value for member in info.cls]
        kinds = set(map(type, values)) - {type(None)}
        return _to_int if kinds == {int} else _to_str if kinds == {str} else bytes
    if isinstance(info, inspect.CollectionType):
        return partial(_mend_list, _for(info.item_type, structs))
    if isinstance(info, inspect.DictType):
        return partial(_mend_object, {}, set(), _for(info.value_type, structs))
    if isinstance(info, inspect.StructType | inspect.DataclassType | inspect.TypedDictType):
        if info.cls not in structs:
            fields: dict[str, Mend] = {}
            defaulted = {field.encode_name for field in info.fields if not field.required}
            structs[info.cls] = partial(_mend_object, fields, defaulted, None)  # first, since a type may hold itself
            fields.update({field.encode_name: _for(field.type, structs) for field in info.fields})
            defaulted -= {field.encode_name for field in info.fields if _takes_null(field.type)}
        return structs[info.cls]
    return _SCALARS.get(type(info), bytes)


def _takes_null(info: inspect.Type) -> bool:
    if isinstance(info, inspect.Metadata):
        return _takes_null(info.type)
    return isinstance(info, inspect.AnyType) or (isinstance(info, inspect.UnionType) and info.includes_none)


def _mend_list(mend: Mend, token: bytes) -> bytes:
    if token[:1] != b"[":
        return token
    return b"[%b]" % b",".join([mend(bytes(item)) for item in _items(token)])


def _mend_object(fields: dict[str, Mend], defaulted: set[str], others: Mend | None, token: bytes) -> bytes:
    """A null where there is a default is the API's way to leave the key out."""
    with suppress(msgspec.ValidationError):
        members = _members(token)
        for key, raw in list(members.items()):
            if mend := fields.get(key, others):
                value = bytes(raw)
                if value == b"null" and key in defaulted:
                    del members[key]
                else:
                    members[key] = Raw(mend(value))
        return msgspec.json.encode(members)
    return token
