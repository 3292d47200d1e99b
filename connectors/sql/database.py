"""How to reach a database, and where its SQL differs from the standard."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from hagrid_actors import Fail, SyncContext
from hagrid_actors.model.secrets import SECRET_NAME, Secrets

BATCH = 1000
SQLITE_TABLES = "SELECT 'main', name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*'"
STANDARD_TABLES = """SELECT table_schema, table_name FROM information_schema.tables WHERE table_type = 'BASE TABLE'
    AND table_schema NOT IN ('information_schema', 'pg_catalog', 'mysql', 'performance_schema', 'sys')"""


@dataclass(frozen=True, repr=False)
class Database:
    connect: Callable[[], Any]
    """Gives a new connection, which one thread uses and closes."""
    tables: str | None = None
    """A query that gives each table's schema, or NULL, and its name."""
    quote: str = '"'
    """What stands on each side of a name."""
    cursor: Mapping[str, Any] = field(default_factory=dict)
    """Arguments for `connection.cursor`, for a driver that would otherwise hold a whole result in memory."""

    @classmethod
    def of(cls, sync: SyncContext) -> Database:
        """The sync's service, or else what its baggage describes."""
        try:
            return sync.get_service(cls)
        except LookupError:
            baggage = sync.baggage
        if "driver" not in baggage or not isinstance(baggage.get("connect"), Mapping):
            raise Fail(
                "no database was given: pass services=[Database(connect)], or put in the baggage "
                "`driver`, a module's name, and `connect`, a mapping of its arguments"
            )
        options = {name: baggage[name] for name in ("tables", "quote", "cursor") if name in baggage}
        return cls(partial(_connect, baggage["driver"], baggage["connect"]), **options)

    def list_tables(self) -> list[tuple[Any, ...]]:
        with closing(self.connect()) as connection, closing(connection.cursor()) as cursor:
            usual = SQLITE_TABLES if isinstance(connection, sqlite3.Connection) else STANDARD_TABLES
            cursor.execute(self.tables or usual)
            return [_cells(row) for row in cursor.fetchall()]

    def read(self, schema: str | None, table: str) -> Iterator[list[dict[str, Any]]]:
        """A table's rows, a batch at a time, from one query."""
        mark = self.quote
        name = ".".join(mark + part.replace(mark, mark * 2) + mark for part in (schema, table) if part is not None)
        with closing(self.connect()) as connection, closing(connection.cursor(**self.cursor)) as cursor:
            cursor.execute(f"SELECT * FROM {name}")
            while rows := cursor.fetchmany(BATCH):
                columns = [column[0] for column in cursor.description]
                yield [dict(zip(columns, _cells(row), strict=True)) for row in rows]


def _cells(row: Any) -> tuple[Any, ...]:
    """A connection may be set to give each row as a mapping."""
    return tuple(row.values() if isinstance(row, Mapping) else row)


def _connect(driver: str, arguments: Mapping[str, Any]) -> Any:
    # SQLite would make an empty database, and the sync would succeed with nothing.
    if driver == "sqlite3":
        database = str(arguments.get("database", ""))
        is_uri = arguments.get("uri") and database.startswith("file:")
        if not (Path(unquote(urlsplit(database).path) if is_uri else database).is_file() or "mode=memory" in database):
            raise Fail(f"there is no SQLite file at {database!r}: correct connect.database")
    try:
        return import_module(driver).connect(**arguments)
    except Exception as error:
        secrets = Secrets()  # drivers quote their arguments
        for name, value in arguments.items():
            if SECRET_NAME.search(name) or name in ("dsn", "conninfo", "pwd"):
                secrets.add(value)
        raise Fail(secrets.scrub(f"{driver} could not connect: {type(error).__name__}: {error}")) from None
