"""Reads Datasette's JSON pages, so it works where the server allows no SQL."""

from __future__ import annotations

import re
from base64 import b64decode
from collections.abc import Iterator

import msgspec
from requests import Request, Response

from connectors.datasette.assets import Database, Row, Table
from hagrid_actors import Fail, HttpStep, ParentStep, fresh_hierarchy
from hagrid_actors.http.decoding import read


def json_path(*names: str) -> str:
    """The path of a database or table, in Datasette's tilde encoding: "a/b" is "a~2Fb"."""
    segments = (re.sub(rb"[^\w-]", lambda byte: b"~%02X" % byte[0][0], name.encode()) for name in names)
    return f"/{b'/'.join(segments).decode()}.json"


@fresh_hierarchy(parent=ParentStep)
class Databases(HttpStep):
    bean, path, paginator = Database, "/-/databases.json", None


@fresh_hierarchy(parent=Databases, concurrency=3)
class Tables(HttpStep):
    bean, paginator = Table, None

    @property
    def path(self) -> str:
        return json_path(self.parent.route)

    def parse(self, response: Response) -> Iterator[Table]:
        for key in ("tables", "views"):
            for listed in read(response, key):
                yield msgspec.convert(listed | {"database": self.parent.name, "is_view": key == "views"}, Table)


class _Page(msgspec.Struct):
    rows: list[msgspec.Raw]
    next: str | None
    filtered_table_rows_count: int | None = None
    """None where counting was turned off, or took the server too long."""


class TableRows(HttpStep):
    """The rows of one table or view. A subclass sets `bean`, `database` and `table`."""

    database: str
    table: str
    records, paginator = "rows", None

    _token: str | None = None
    _counted: int | None = None
    _received = 0

    @property
    def path(self) -> str:
        return json_path(self.database, self.table)

    @property
    def params(self) -> dict[str, str]:
        later = {"_next": self._token, "_nocount": "1"} if self._token else {}
        return {"_shape": "objects", "_size": "max", "_nofacet": "1", **later}

    def next_request(self, request: Request, response: Response) -> Request | None:
        # By token, because behind a prefix or a proxy the server's `next_url` can be wrong.
        page = msgspec.json.decode(response.content, type=_Page)
        if self._token is None:
            self._counted = page.filtered_table_rows_count
        elif page.next == self._token:
            raise Fail("Datasette gave the same page twice: it can't page by a blob primary key; serve a view instead")
        self._received += len(page.rows)
        self._token = page.next
        if page.next:
            return self.first_request()
        if self._received < (self._counted or 0):
            raise Fail(
                f"Datasette counted {self._counted} rows but gave {self._received}: rows were deleted meanwhile, "
                "or it can't page by this primary key, which may have no type or hold NULL; serve a view instead"
            )
        return None


# Datasette runs three queries at a time by default.
@fresh_hierarchy(parent=Tables, concurrency=3)
class Rows(TableRows):
    """The rows of every table and view that isn't hidden, as full-text indexes are."""

    bean = Row

    def should_proceed(self) -> bool:
        return not self.parent.hidden

    @property
    def path(self) -> str:
        return json_path(self.parent.get_parent(Database).route, self.parent.name)

    def parse(self, response: Response) -> Iterator[Row]:
        for cells in read(response, "rows"):
            values = {
                name: b64decode(cell["encoded"]) if isinstance(cell, dict) else cell for name, cell in cells.items()
            }
            yield Row(database=self.parent.database, table=self.parent.name, values=values)
