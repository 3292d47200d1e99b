import gzip
from datetime import date, datetime

import pytest
from msgspec import Struct

from hagrid_actors import Asset, Cursor, SyncStatus, field
from tests.support import Reply, causes
from tests.support.items import Items, ids, ids_so_far, rows, variant


@pytest.mark.parametrize(
    ("records", "body", "expected"),
    [
        ("data", {"data": rows(1, 2), "other": 1}, [1, 2]),
        ("a.b", {"a": {"b": rows(1)}}, [1]),
        (("a.b", "c"), {"a.b": {"c": rows(1)}}, [1]),
        ("data", {"data": {"id": 1, "undeclared": [1]}}, [1]),
        ("data", {"data": None}, []),
    ],
)
def test_records_may_be_a_list_one_object_or_null(api, sync_of, records, body, expected):
    api.route("/items", body)
    assert ids(sync_of(variant(Items, records=records))) == expected


@pytest.mark.parametrize("body", [{"error": "try later"}, {"data": {}}, {"data": 5}, rows(1)])
def test_a_missing_records_path_fails_and_is_named(api, sync_of, body):
    api.route("/items", body)
    assert "data" in causes(sync_of(variant(Items, records="data.items")))


@pytest.mark.parametrize(
    "body", [b"<html>Sign in</html>", b"", b'[{"id": 1}', b"5", b"[" * 100_000], ids=lambda b: b[:9]
)
def test_a_body_without_records_is_never_a_success(api, sync_of, body):
    api.route("/items", body)
    assert sync_of(Items).status is SyncStatus.FAILED


@pytest.mark.parametrize(
    "reply",
    [Reply(b'\xef\xbb\xbf[{"id": 1}]'), Reply(gzip.compress(b'[{"id": 1}]'), headers={"Content-Encoding": "gzip"})],
    ids=["bom", "gzip"],
)
def test_a_wrapped_body_is_decoded(api, sync_of, reply):
    api.route("/items", reply)
    assert ids(sync_of(Items)) == [1]


def test_a_chunked_body_is_read_whole(api, sync_of):
    chunks = b'4\r\n[{"i\r\n6\r\nd":1}]\r\n0\r\n\r\n'
    api.route(
        "/items", lambda call: call.send_and_close(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + chunks)
    )
    assert ids(sync_of(Items)) == [1]


@pytest.mark.parametrize("compressed", [True, False])
def test_a_body_over_the_limit_fails_without_a_retry(api, make_system, sync_of, compressed):
    body = b"[]" + b" " * 300_000
    api.route("/items", Reply(gzip.compress(body), headers={"Content-Encoding": "gzip"}) if compressed else body)
    assert "max_body_mb" in causes(sync_of(Items, system=make_system(http={"max_body_mb": 0.1})))
    assert len(api.calls) == 1


def test_each_bad_record_is_counted_and_the_others_are_kept(api, sync_of):
    api.route("/items", {"data": [{"id": 1}, {}, None, {"id": None}, {"id": "5"}, 7]})
    sync = sync_of(variant(Items, records="data"))
    assert ids_so_far(sync) == [1, 5]
    assert sync.report.steps["Items"].bad_records == sync.report.failure_count == 4


def test_a_field_can_be_renamed(api, sync_of):
    class Reaction(Asset):
        id: int = field(name="+1")

    api.route("/items", [{"+1": 4}, {"+1": "5"}])
    assert ids(sync_of(variant(Items, bean=Reaction)), Reaction) == [4, 5]


class Owner(Struct):
    id: int


@pytest.fixture
def decode(api, sync_of):
    """The values that a field of type `kind` got from one record with `value`, and the sync's status."""

    def run(kind, value):
        class Holder(Asset):
            value: kind

        api.route("/items", [{"value": value}])
        sync = sync_of(variant(Items, bean=Holder))
        return [asset.value for asset in sync.consumer.get_assets(Holder, so_far=True)], sync.status

    return run


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        (int, "42", 42),
        (int, "-7", -7),
        (int, 42.0, 42),
        (int, "9007199254740993", 9007199254740993),
        (str, 42, "42"),
        (float, "1.5", 1.5),
        (float, 2, 2.0),
        (int | None, "42", 42),
        (str | None, "null", "null"),
        (int | str, "42", "42"),
        (list[int], ["1", 2], [1, 2]),
        (dict[str, str], {"a": 1}, {"a": "1"}),
        (Owner, {"id": "3"}, Owner(3)),
        (date, "2024-01-31", date(2024, 1, 31)),
    ],
)
def test_a_value_is_converted_where_nothing_is_lost(decode, kind, value, expected):
    [decoded], status = decode(kind, value)
    assert (decoded, type(decoded), status) == (expected, type(expected), SyncStatus.SUCCESSFUL)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (int, 1.5),
        (int, "1.5"),
        (int, "007"),
        (int, "1_000"),
        (int, ""),
        (int, True),
        (int, None),
        (int | None, "null"),
        (str, None),
        (str, True),
        (str, [1]),
        (bool, 2),
        (bool, "no"),
        (float, "nan"),
        (datetime, "20240101"),
        (datetime, 1704067200),
    ],
)
def test_a_value_that_would_need_a_guess_is_a_bad_record(decode, kind, value):
    assert decode(kind, value) == ([], SyncStatus.FAILED)


def test_large_pages_read_the_same_when_their_envelope_changes(api, sync_of):
    def page(start, **rest):
        return {"data": rows(*range(start, start + 2000)), **rest}

    mended = page(6000, next=4)
    mended["data"][0]["id"] = "6000"
    pages = [page(0, next=1), page(2000, next=2), page(4000, next=3, extra=True), mended, page(8000)]
    api.route("/items", lambda call: pages[int(call.query.get("cursor", 0))])
    assert ids(sync_of(variant(Items, records="data", paginator=Cursor("next")))) == list(range(10_000))


def test_a_token_can_be_read_from_the_last_record_of_a_large_page(api, sync_of):
    def after(call):
        start = int(call.query.get("cursor", -1)) + 1
        return {"data": rows(*range(start, min(start + 2000, 6000)))}

    api.route("/items", after)
    assert ids(sync_of(variant(Items, records="data", paginator=Cursor("data.-1.id")))) == list(range(6000))
