"""Singer messages, for any Singer target."""

from __future__ import annotations

import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime
from typing import IO, Any

from msgspec import inspect

from hagrid_actors.model.beans import Asset
from hagrid_actors.model.columns import as_objects, bare, columns_of, scalar_of
from hagrid_actors.model.errors import ConfigError, Fail
from hagrid_actors.model.names import name_of, safe_word
from hagrid_actors.model.sink import Sink, SinkWriter
from hagrid_actors.sinks.json_lines import encode_lines

_TYPES = {bool: "boolean", int: "integer", float: "number"}
_FORMATS: dict[type | None, str] = {datetime: "date-time", date: "date"}
_one_sync_at_a_time = threading.Lock()


class Singer(Sink):
    """Once the sync has succeeded, sends its messages to the target `command`, or else to standard output.

    `keys` gives a type's primary key, by the type's name. Each run is a new version of its streams.
    """

    def __init__(
        self, command: Sequence[str] | None = None, *, keys: Mapping[str, Sequence[str]] | None = None
    ) -> None:
        if command is not None and (isinstance(command, str) or not command):
            raise ConfigError('a Singer target\'s command is a list, such as ["target-jsonl", "--config", "c.json"]')
        self.command = command
        self.keys = dict(keys or {})
        self.stdout = None if command else sys.stdout

    def open(self, namespace: str, assets: Sequence[type[Asset]]) -> SinkWriter:
        if self.command and not shutil.which(self.command[0]):
            raise Fail(f"the Singer target {self.command[0]!r} was not found: install it, or give its path")
        return _Writer(self, namespace, assets)


class _Writer(SinkWriter):
    def __init__(self, sink: Singer, namespace: str, assets: Sequence[type[Asset]]) -> None:
        self._command, self._stdout = sink.command, sink.stdout
        # Activating a version drops a stream's other rows, so tenants can't share one.
        # No hyphen: SQL targets take what precedes one for a schema, and may leave it out of the table's name.
        prefix = "" if namespace == "default" else f"{safe_word(namespace)}__"
        self._streams = {asset: prefix + name_of(asset) for asset in assets}
        self._version = time.time_ns() // 10**6
        schemas = [self._schema_message(asset, sink.keys.get(asset.__name__, [])) for asset in assets]
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115
        self._spool.write(encode_lines(schemas))

    def write(self, asset: type[Asset], batch: Sequence[Any]) -> None:
        stream, version = self._streams[asset], self._version
        records = as_objects(asset, batch)
        messages = [{"type": "RECORD", "stream": stream, "version": version, "record": record} for record in records]
        self._spool.write(encode_lines(messages))

    def prepare(self) -> None:
        versions = [{"type": "ACTIVATE_VERSION", "stream": s, "version": self._version} for s in self._streams.values()]
        self._spool.write(encode_lines([*versions, {"type": "STATE", "value": {"version": self._version}}]))
        self._spool.seek(0)

    def commit(self) -> None:
        with self._spool:
            if self._command:
                _run_target(self._command, self._spool)
            elif stdout := self._stdout:
                with _one_sync_at_a_time:
                    _print(self._spool, stdout)

    def abort(self) -> None:
        with suppress(OSError):  # on a full disk, closing a file fails too
            self._spool.close()

    def _schema_message(self, asset: type[Asset], keys: Sequence[str]) -> dict[str, Any]:
        properties = {column.name: _schema(column.info, (asset,)) for column in columns_of(asset)}
        if isinstance(keys, str) or not properties.keys() >= set(keys):
            raise Fail(f"the Singer keys of {asset.__name__} must be a list of its fields: {', '.join(properties)}")
        schema = {"type": "object", "properties": properties}
        return {"type": "SCHEMA", "stream": self._streams[asset], "schema": schema, "key_properties": list(keys)}


def _schema(info: inspect.Type, within: tuple[type, ...]) -> dict[str, Any]:
    """Inline, and with a list for `type`: most targets read neither $ref nor anyOf."""
    info = bare(info)
    if scalar := scalar_of(info):
        form = {"format": _FORMATS[scalar]} if scalar in _FORMATS else {}
        return {"type": [_TYPES.get(scalar, "string"), "null"], **form}
    if isinstance(info, inspect.CollectionType):
        return {"type": ["array", "null"], "items": _schema(info.item_type, within)}
    if isinstance(info, inspect.StructType) and not info.array_like and info.cls not in within:
        members = {field.encode_name: _schema(field.type, (*within, info.cls)) for field in info.fields}
        return {"type": ["object", "null"], "properties": members}
    if isinstance(info, inspect.DictType):
        return {"type": ["object", "null"], "additionalProperties": True}
    return {"type": ["object", "array", "string", "number", "boolean", "null"]}


def _print(messages: IO[bytes], stdout: IO[str]) -> None:
    stdout.flush()
    if buffer := getattr(stdout, "buffer", None):  # UTF-8, whatever the locale
        shutil.copyfileobj(messages, buffer)
    else:
        stdout.writelines(map(bytes.decode, messages))
    stdout.flush()


def _run_target(command: Sequence[str], messages: IO[bytes]) -> None:
    with tempfile.TemporaryFile() as said:
        status = subprocess.run(command, stdin=messages, stdout=subprocess.DEVNULL, stderr=said, check=False).returncode
        if status:
            said.seek(max(0, said.seek(0, 2) - 1000))
            raise Fail(f"the Singer target {command[0]} exited with {status}: {said.read().decode(errors='replace')}")
