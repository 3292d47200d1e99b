"""Hashes that tell whether something is what it was in another process. They are part of the stored format."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from functools import lru_cache
from hashlib import blake2b
from os import PathLike
from typing import Any

import msgspec
from msgspec import inspect as types

from hagrid_actors.model.beans import Bean, identifier_of
from hagrid_actors.model.dag import StepPlan
from hagrid_actors.model.secrets import without_credentials

canonical = msgspec.json.Encoder(order="deterministic").encode
IRREGULAR = "<irregular>"
"""In the shape of a type whose records may not come back from JSON as they were."""
_HOOKS = ("fetch", "parse", "next_request", "transform", "unique_identifier")
_SHAPING = ("params", "headers", "json", "records")
_PAGING_CHECKS = ("_total", "_has_more")
"""A failure may ask for one of these, so adding it mustn't cost the pages that are stored."""


def digest(*parts: bytes) -> bytes:
    return blake2b(b"\0".join(parts), digest_size=16).digest()


def content_of(bean: Bean | None) -> bytes | None:
    """None if it can't be told from others."""
    try:
        return canonical((type(bean).__name__, bean))
    except Exception:
        return None


def identity_of(bean: Bean | None) -> bytes | None:
    """Its identifier; or else its fields, and the identity of its parent."""
    if bean is None:
        return b""
    try:
        if (identifier := identifier_of(bean)) is not None:
            return canonical((type(bean).__name__, "id", identifier))
        lineage = bean._lineage
        if lineage.identity is None and (above := identity_of(lineage.parent)) is not None:
            lineage.identity = digest(above)
    except Exception:
        return None
    content = content_of(bean)
    return content and lineage.identity and content + lineage.identity


def of_values(values: Mapping[str, Any]) -> dict[str, str]:
    """Credentials aside. An object that isn't plain data counts only by its type."""
    marks = {}
    for name, value in without_credentials(values).items():
        try:
            marks[str(name)] = digest(msgspec.json.encode(value, enc_hook=_plain, order="deterministic")).hex()
        except (TypeError, ValueError, RecursionError):
            continue
    return marks


def _plain(value: object) -> object:
    if isinstance(value, str | PathLike):
        return str(value)
    return int(value) if isinstance(value, int) else type(value).__name__


def of_step(plan: StepPlan) -> dict[str, str]:
    """What a step declares about its records, by a name for messages."""
    declared = {name: inspect.getattr_static(plan.step, name) for name in dir(plan.step) if name[0] != "_"}
    plain = {
        name: value
        for name, value in declared.items()
        if value is not None and (isinstance(value, str) or name in _SHAPING)
    }
    plain["bean"] = [shape_of(kind) for kind in plan.beans]
    plain["paginator"] = _scheme_of(declared.get("paginator"))
    return {f"{plan.name}.{name}": mark for name, mark in of_values(plain).items()}


@lru_cache(maxsize=1024)
def code_of(owner: type) -> bytes:
    """Of the hooks that aren't Hagrid's own, as far as their source is to be had."""
    sources = []
    for hook in (getattr(owner, name, None) for name in _HOOKS):
        if inspect.isfunction(hook) and not hook.__module__.startswith("hagrid_actors."):
            try:
                sources.append(inspect.getsource(hook).encode())
            except OSError:
                sources.append(hook.__code__.co_code)
    return digest(*sources)


@lru_cache(maxsize=1024)
def shape_of(kind: type[Bean]) -> str:
    """Its fields, with their types and defaults, all the way down."""
    try:
        return _shape(types.type_info(kind), ())
    except TypeError:  # no JSON fits it, so none is stored
        return kind.__name__


def _scheme_of(paginator: object) -> str:
    """Its class and its settings: one that looked in the wrong place has taken a first page for the last."""

    def settings(owner: object) -> list[Any]:
        return [value for name, value in getattr(owner, "__dict__", {}).items() if name not in _PAGING_CHECKS]

    try:
        encoded = msgspec.json.encode(paginator, enc_hook=settings, order="deterministic")
    except (TypeError, ValueError, RecursionError):
        encoded = b""
    return type(paginator).__name__ + encoded.decode()


def _has_stray_default(owner: type) -> bool:
    """One that its own field would refuse, as in `note: str = None`."""
    for field in msgspec.structs.fields(owner) if issubclass(owner, msgspec.Struct) else ():
        try:
            if field.default is not msgspec.NODEFAULT and field.default is not msgspec.UNSET:
                msgspec.json.decode(canonical(field.default), type=field.type)
        except (TypeError, ValueError):
            return True
    return False


def _shape(info: Any, within: tuple[type, ...]) -> str:
    name = type(info).__name__
    if isinstance(info, types.Metadata):
        return _shape(info.type, within) + (repr(info.extra) if info.extra else "")
    if isinstance(info, types.EnumType | types.LiteralType):
        return repr([each.value for each in info.cls] if isinstance(info, types.EnumType) else list(info.values))
    if hasattr(info, "fields"):
        if info.cls in within:
            return str(info.cls.__name__)
        fields = [
            f"{field.encode_name}:{_shape(field.type, (*within, info.cls))}="
            + ("" if field.default is msgspec.NODEFAULT else of_values({"": field.default}).get("", ""))
            for field in info.fields
        ]
        is_irregular = hasattr(info.cls, "__post_init__") or _has_stray_default(info.cls)
        extras = [repr(getattr(info, "tag", None)), *([IRREGULAR] if is_irregular else [])]
        return f"{{{','.join(fields + extras)}}}"
    parts = [getattr(info, part) for part in ("item_type", "key_type", "value_type") if hasattr(info, part)]
    parts += [*getattr(info, "types", ()), *getattr(info, "item_types", ())]
    return f"{name}[{','.join(_shape(part, within) for part in parts)}]"
