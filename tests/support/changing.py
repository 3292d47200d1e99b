"""A server whose rows change, for tests of incremental steps."""

import time
from datetime import UTC, datetime
from email.utils import formatdate

from hagrid_actors import Asset, Cursor, HttpStep, Incremental, ParentStep, fresh_hierarchy
from tests.support.server import Reply

LONG_AGO = 1_700_000_000


def iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


class Identified(Asset):
    id: int

    def unique_identifier(self):
        return self.id


class Note(Identified):
    updated: datetime
    text: str = ""


@fresh_hierarchy(parent=ParentStep)
class Notes(HttpStep):
    bean, path, records, paginator = Note, "/notes", "rows", Cursor("next", param="after")
    incremental = Incremental("updated", param="since")


def like(step, parent=ParentStep, **members):
    """The step under the same name, with other attributes."""
    return fresh_hierarchy(parent)(type(step.__name__, (step,), members))


def texts(sync, kind=Note):
    """Raises unless the sync is SUCCESSFUL."""
    return sorted((each.id, each.text) for each in sync.consumer.get_assets(kind))


class Table:
    """A handler. It pages by `offset` if that is sent, and else by the last row's key."""

    def __init__(self, order="id", size=2, is_inclusive=True, skew=0, tells_time=True, is_numbered=False):
        self.rows, self.sent, self.asked = {}, [], []
        self.before_reply = lambda call: None
        """What it returns, if anything, is the reply."""
        self.skew = skew
        """Seconds by which its clock is ahead."""
        self._order, self._size, self._is_inclusive = order, size, is_inclusive
        self._tells_time, self._is_numbered = tells_time, is_numbered

    def now(self):
        return int(time.time() + self.skew)

    def put(self, id, at=None, text="", **fields):
        self.rows[id] = {"id": id, "updated": self.now() if at is None else at, "text": text, **fields}

    def fill(self, *ids):
        for id in ids:
            self.put(id, LONG_AGO + 10 * id)
        return self

    @property
    def texts(self):
        return sorted((id, row["text"]) for id, row in self.rows.items())

    def __call__(self, call):
        if reply := self.before_reply(call):
            return reply
        query, rows = call.query, sorted(self.rows.values(), key=self._key)
        if "after" not in query and query.get("offset", "0") == "0":
            self.asked.append(query.get("since"))
        if text := query.get("since"):
            since = int(text) if self._is_numbered else datetime.fromisoformat(text).timestamp()
            rows = [row for row in rows if row["updated"] > since or (self._is_inclusive and row["updated"] == since)]
        total = len(rows)
        if "after" in query:
            rows = [row for row in rows if self._key(row) > [*map(int, query["after"].split(","))]]
        rows = rows[int(query.get("offset", 0)) :]
        page = rows[: self._size]
        self.sent += [row["id"] for row in page]
        body = {
            "rows": page if self._is_numbered else [row | {"updated": iso(row["updated"])} for row in page],
            "next": ",".join(map(str, self._key(page[-1]))) if len(rows) > len(page) else None,
            "total": total,
        }
        return Reply(body, headers={"Date": formatdate(self.now(), usegmt=True)} if self._tells_time else {})

    def _key(self, row):
        return [{"id": 0, "ascending": 1, "descending": -1}[self._order] * row["updated"], row["id"]]
