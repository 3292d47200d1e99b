"""The Datasette connector against real Datasette servers."""

import re
import sqlite3
import subprocess
import sys
import threading
import unicodedata
from collections import Counter
from contextlib import closing, contextmanager

import pytest

from connectors.datasette import Blob, Database, Row, Table, TableRows, connector
from hagrid_actors import (
    Asset,
    Bean,
    Connector,
    FreshIndex,
    ParentStep,
    SyncFailed,
    attr,
    fresh_hierarchy,
    fresh_join,
)

PATIENCE = 100


@contextmanager
def datasette(files, **settings):
    """Gives the URL of a server on a free port."""
    settings = {"sql_time_limit_ms": PATIENCE * 1000, "default_allow_sql": "off", **settings}
    command = [sys.executable, "-m", "datasette", "serve", *files, "-h", "127.0.0.1", "-p", "0"]
    command += [str(word) for setting in settings.items() for word in ("--setting", *setting)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as server:
        drain = threading.Thread(target=server.stderr.read)  # a full pipe would stall the server
        log = ""
        try:
            while not (started := re.search(r"running on (http://127\.0\.0\.1:\d+)", log)):
                line = server.stderr.readline()
                assert line, f"Datasette did not start:\n{log}"
                log += line
            drain.start()
            yield started[1]
        finally:
            server.kill()
            if drain.is_alive():
                drain.join()


def select(file, sql):
    with closing(sqlite3.connect(file)) as database:
        return Counter(database.execute(sql))


def rows_of(kind, database, table):
    step = type(f"{kind.__name__}s", (TableRows,), {"bean": kind, "database": database, "table": table})
    return fresh_hierarchy(parent=ParentStep)(step)


@pytest.fixture(scope="module")
def unicode(tmp_path_factory):
    """A file of every named character and the parts that it decomposes into, and its server's URL."""
    file = tmp_path_factory.mktemp("datasette") / "unicode.db"
    named = [character for character in map(chr, range(sys.maxunicode + 1)) if unicodedata.name(character, None)]
    with closing(sqlite3.connect(file)) as database, database:
        database.execute("CREATE TABLE characters (code INTEGER PRIMARY KEY, name TEXT, category TEXT)")
        database.execute(
            "CREATE TABLE parts (code INTEGER, position INTEGER, part INTEGER, PRIMARY KEY (code, position))"
        )
        database.executemany(
            "INSERT INTO characters VALUES (?, ?, ?)",
            ((ord(each), unicodedata.name(each), unicodedata.category(each)) for each in named),
        )
        database.executemany(
            "INSERT INTO parts VALUES (?, ?, ?)",
            (
                (ord(each), position, int(part, 16))
                for each in named
                for position, part in enumerate(re.findall(r"[0-9A-F]{4,}", unicodedata.decomposition(each)))
            ),
        )
    with datasette([file]) as url:
        yield file, url


class Character(Bean):
    code: int
    name: str
    category: str


class Part(Bean):
    code: int
    part: int


@fresh_join(left=Character, right=Part, on={"code": "part"}, join_type="left")
class Use(Asset):
    name: str
    category: FreshIndex[str]
    used_in: int | None = None

    def set_character(self, character: Character):
        self.name, self.category = character.name, character.category

    def set_part(self, part: Part):
        self.used_in = part.code


def test_a_join_of_two_unicode_tables_gives_exactly_what_sql_on_the_file_gives(system, unicode):
    file, url = unicode
    steps = [rows_of(Character, "unicode", "characters"), rows_of(Part, "unicode", "parts")]
    sync = system.start_sync(Connector(steps, [Use]), base_url=url)
    assert sync.wait(PATIENCE).steps["Characters"].records > 100_000

    def found(where=None):
        return Counter((use.name, use.category, use.used_in) for use in sync.consumer.get_assets(Use, where))

    sql = "SELECT name, category, parts.code FROM characters LEFT JOIN parts ON characters.code = part"
    assert found() == select(file, sql)
    used_marks = found((attr("category") == "Mn") & ~attr("used_in").is_null())
    assert used_marks
    assert used_marks == select(file, f"{sql} WHERE category = 'Mn' AND parts.code IS NOT NULL")


def test_the_untyped_connector_gives_every_row_of_the_unicode_file(system, unicode):
    file, url = unicode
    sync = system.start_sync(Connector.from_package("connectors.datasette"), base_url=url)
    for table in ("characters", "parts"):
        rows = sync.consumer.get_assets(Row, attr("table") == table)
        assert Counter(tuple(row.values.values()) for row in rows) == select(file, f"SELECT * FROM {table}")


ODD_NAMES = ["a/b", "two words", "dots.json", "..", "50%~2F+", "what?#&", "{parent.id}", "naïve 表", "-", "select"]
KEYS = ["", "a,b", "a b", "a+b", "~2C", "x/y?z", "é", "100%"]


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    """Awkward names and values, behind a prefix, three rows to a page."""
    folder = tmp_path_factory.mktemp("datasette")
    with closing(sqlite3.connect(folder / "odd data.v1.db")) as database, database:
        for name in ODD_NAMES:
            database.execute(f"CREATE TABLE [{name}] (key TEXT PRIMARY KEY, origin TEXT)")
            database.executemany(f"INSERT INTO [{name}] VALUES (?, ?)", [(key, name) for key in KEYS])
        database.executescript("""
            CREATE TABLE empty (id INTEGER PRIMARY KEY);
            CREATE TABLE cells (value);
            INSERT INTO cells VALUES (NULL), (9223372036854775807), (0.1), ('7'), (x'ff00'), (x'6869'), ('7');
            CREATE VIEW doubled AS SELECT key FROM [a/b] UNION ALL SELECT key FROM [a/b];
            CREATE VIRTUAL TABLE search USING fts4(body, content="cells");
        """)
    sqlite3.connect(folder / "blank.db").execute("VACUUM").connection.close()
    with datasette(sorted(folder.iterdir()), base_url="/data/sets/", max_returned_rows=3) as url:
        yield f"{url}/data/sets/"


@pytest.mark.parametrize("ending", ["/", ""])
def test_odd_names_views_and_blobs_are_read_behind_a_prefix_and_hidden_tables_only_listed(system, odd, ending):
    sync = system.start_sync(connector, base_url=odd.rstrip("/") + ending)
    assert {each.name for each in sync.consumer.get_assets(Database)} == {"blank", "odd data.v1"}
    tables = sync.consumer.get_assets(Table)
    assert {each.name for each in tables if not each.hidden} == {*ODD_NAMES, "empty", "cells", "doubled"}
    assert [each.name for each in tables if each.is_view] == ["doubled"]
    assert sync.report.steps["Rows"].declined == sum(each.hidden for each in tables) > 0

    found = {}
    for row in sync.consumer.get_assets(Row, attr("database") == "odd data.v1"):
        found.setdefault(row.table, []).append(row.values)
    assert sorted(values["key"] for values in found.pop("doubled")) == sorted(KEYS * 2)
    assert [values["value"] for values in found.pop("cells")] == [None, 2**63 - 1, 0.1, "7", b"\xff\0", "hi", "7"]
    assert found == {name: [{"key": key, "origin": name} for key in sorted(KEYS)] for name in ODD_NAMES}


class Cell(Asset):
    value: int | float | str | Blob | None


def test_a_tables_own_bean_can_hold_blobs(system, odd):
    sync = system.start_sync(Connector([rows_of(Cell, "odd data.v1", "cells")]), base_url=odd)
    assert [cell.value for cell in sync.consumer.get_assets(Cell)][4:6] == [Blob(data=b"\xff\0"), "hi"]


def test_a_table_that_does_not_exist_fails_the_sync(system, odd):
    with pytest.raises(SyncFailed, match="404"):
        system.start_sync(Connector([rows_of(Cell, "odd data.v1", "cels")]), base_url=odd).wait(PATIENCE)


def test_tables_that_datasette_pages_wrongly_fail_instead_of_losing_rows_or_looping(system, tmp_path):
    with closing(sqlite3.connect(tmp_path / "keys.db")) as database:
        database.executescript("""
            CREATE TABLE untyped (id PRIMARY KEY);
            INSERT INTO untyped VALUES (1), (2), (3);
            CREATE TABLE nulls (id TEXT PRIMARY KEY);
            INSERT INTO nulls VALUES (NULL), (NULL), ('A'), ('z');
            CREATE TABLE blobs (id BLOB PRIMARY KEY);
            INSERT INTO blobs VALUES (x'f1'), (x'f2'), (x'f3');
        """)
    with datasette([tmp_path / "keys.db"], max_returned_rows=2) as url:
        report = system.start_sync(connector, base_url=url).wait(PATIENCE, check=False)
    causes = {re.search(r"name='(\w+)'", failure.parent)[1]: failure.cause for failure in report.failures}
    assert "counted 3 rows but gave 2" in causes["untyped"]
    assert "counted 4 rows but gave 3" in causes["nulls"]
    assert "the same page twice" in causes["blobs"]
