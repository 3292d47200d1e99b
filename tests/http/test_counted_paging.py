"""Offset and PageNumber, which ask by position and so have to work out the end for themselves."""

import pytest

from hagrid_actors import Header, InJson, Offset, PageNumber, SyncStatus
from tests.support import Reply, causes, in_turn
from tests.support.items import Items, ids, ids_so_far, rows, variant

SIZE = 10
TABLE = list(range(25))


@pytest.fixture(params=[Offset, PageNumber])
def kind(request):
    return request.param


def paged(paginator, **members):
    return variant(Items, records="data", paginator=paginator, **members)


def position(call):
    sent = call.json["window"] if call.body else call.query
    return int(sent["offset"]) if "offset" in sent else (int(sent["page"]) - 1) * SIZE


def serve_table(api, table=TABLE, total=lambda start, page: len(TABLE), past_the_end=None):
    """SIZE rows a page, whatever is asked for. The total and the flag are in both the body and the headers."""

    def items(call):
        start = position(call)
        page = table[start : start + SIZE]
        if past_the_end and not page:
            return past_the_end
        body = {"data": rows(*page), "count": total(start, page), "more": start + SIZE < len(table)}
        return Reply(body, headers={"X-Rows": body["count"], "X-More": body["more"]})

    api.route("/items", items)


@pytest.mark.parametrize(
    "end",
    [{"total": "count"}, {"total": Header("X-Rows")}, {"has_more": "more"}, {"has_more": Header("X-More")}],
    ids=["total in body", "total in header", "flag in body", "flag in header"],
)
def test_a_capped_page_size_loses_no_row_and_a_known_end_costs_no_call(api, sync_of, kind, end):
    serve_table(api)
    assert ids(sync_of(paged(kind(**end), params={"limit": 500}))) == TABLE
    assert [(position(call), call.query["limit"]) for call in api.calls] == [(0, "500"), (10, "500"), (20, "500")]


def test_the_position_can_go_in_the_json_body(api, sync_of, kind):
    name, positions = ("offset", [0, 10, 20]) if kind is Offset else ("page", [1, 2, 3])
    serve_table(api)
    step = paged(kind(InJson(f"window.{name}"), total="count"), method="POST", json={"window": {"size": 500}})
    assert ids(sync_of(step)) == TABLE
    assert [call.json for call in api.calls] == [{"window": {"size": 500, name: n}} for n in positions]
    assert set(api.targets) == {"/items"}


@pytest.mark.parametrize(
    ("paginator", "sent"), [(Offset("at", start=1), ["1", "4", "5", "7"]), (PageNumber("at", 0), ["0", "1", "2", "3"])]
)
def test_without_a_total_only_an_empty_page_is_the_end(api, sync_of, paginator, sent):
    api.route("/items", in_turn(rows(1, 2, 3), rows(4), rows(5, 6), []))
    assert ids(sync_of(variant(Items, paginator=paginator))) == [1, 2, 3, 4, 5, 6]
    assert [call.query["at"] for call in api.calls] == sent


def test_a_bad_record_still_counts_towards_the_position_and_the_total(api, sync_of, kind):
    serve_table(api, ["bad", *TABLE[1:]])
    sync = sync_of(paged(kind(total="count")))
    assert (ids_so_far(sync), sync.report.failure_count) == (TABLE[1:], 1)


def test_a_retried_page_is_counted_once(api, sync_of, kind):
    first, last = ({"data": rows(*page), "count": 12} for page in (TABLE[:10], TABLE[10:12]))
    api.route("/items", in_turn(first, lambda call: call.cut(last), last))
    assert ids(sync_of(paged(kind(total="count")))) == TABLE[:12]
    assert list(map(position, api.calls)) == [0, 10, 10]


def test_a_true_flag_carries_page_numbers_past_an_empty_page(api, sync_of):
    pages = [(rows(1), True), ([], True), (rows(2), False)]
    api.route("/items", in_turn(*({"data": data, "more": more} for data, more in pages)))
    assert ids(sync_of(paged(PageNumber(has_more="more")))) == [1, 2]


@pytest.mark.parametrize("past_the_end", [None, Reply(status=404)], ids=["empty page", "404"])
def test_running_out_before_the_total_fails_with_both_numbers(api, sync_of, kind, past_the_end):
    serve_table(api, total=lambda start, page: 73, past_the_end=past_the_end)
    sync = sync_of(paged(kind(total="count")))
    [failure] = sync.report.failures
    assert "73" in failure.cause and "25" in failure.cause
    assert ids_so_far(sync) == TABLE


def test_a_404_is_the_end_once_the_total_is_accounted_for(api, sync_of, kind):
    serve_table(api, total=lambda start, page: 24, past_the_end=Reply(status=404))
    assert ids(sync_of(paged(kind(total="count")))) == TABLE
    assert len(api.calls) == 4


def test_a_404_with_no_total_known_fails_and_names_the_fix(api, sync_of, kind):
    serve_table(api, past_the_end=Reply(status=404))
    sync = sync_of(paged(kind()))
    assert "404" in causes(sync) and "total=" in causes(sync)
    assert ids_so_far(sync) == TABLE


def test_a_404_for_the_first_page_is_no_empty_result(api, sync_of, kind):
    [failure] = sync_of(paged(kind(total="count"))).report.failures
    assert failure.status == 404


def test_rows_added_during_the_run_arrive(api, sync_of, kind):
    serve_table(api, total=lambda start, page: 25 if start else 15)
    assert ids(sync_of(paged(kind(total="count")))) == TABLE


def test_rows_removed_from_the_end_during_the_run_are_no_failure(api, sync_of, kind):
    serve_table(api, total=lambda start, page: 25 if start else 28)
    assert ids(sync_of(paged(kind(total="count")))) == TABLE


@pytest.mark.parametrize("length", [20, 25, 30, 40, 50])
@pytest.mark.parametrize("meaning", ["from this page on", "after this page", "on this page"])
def test_a_total_that_counts_something_else_never_passes_off_a_part_as_the_whole(api, sync_of, kind, meaning, length):
    def total(start, page):
        left = max(length - start, 0)
        return {"from this page on": left, "after this page": left - len(page), "on this page": len(page)}[meaning]

    table = list(range(length))
    serve_table(api, table, total)
    sync = sync_of(paged(kind(total="count")))
    assert ids_so_far(sync) == table or (sync.status is SyncStatus.FAILED and "total" in causes(sync))


@pytest.mark.parametrize("total", [False, "count"])
@pytest.mark.parametrize("views_change", [False, True], ids=["same rows", "a counter in each row"])
def test_a_server_that_ignores_the_position_fails_without_duplicates(api, sync_of, kind, views_change, total):
    def first_page_again(call):
        calls = len(api.calls)
        return {"data": [{"id": id, "views": calls * views_change} for id in (1, 2)], "count": 4, "request": calls}

    api.route("/items", first_page_again)
    sync = sync_of(paged(kind(total=total)))
    assert "param" in causes(sync)
    assert (sync.status, ids_so_far(sync)) == (SyncStatus.FAILED, [1, 2])


def test_a_server_that_wraps_round_to_its_first_page_fails_without_duplicates(api, sync_of, kind):
    api.route("/items", in_turn(rows(1), rows(2), rows(3), rows(1)))
    sync = sync_of(variant(Items, paginator=kind()))
    assert (sync.status, ids_so_far(sync)) == (SyncStatus.FAILED, [1, 2, 3])
