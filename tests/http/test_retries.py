import threading

import pytest
from requests import Request

from hagrid_actors import Connector, Retry, SyncStatus
from tests.support import PATIENCE, Call, Reply, causes, in_turn
from tests.support.items import Items, Part, Parts, ids, rows, serve_items, variant

TROUBLE = {
    **{str(status): Reply(status=status) for status in (408, 429, 500, 502, 503, 504)},
    "reset": Call.reset,
    "closed": lambda call: call.send_and_close(b""),
    "cut body": lambda call: call.cut(rows(1, 2)),
}


def dripping(start):
    def drip(call):
        call.socket.sendall(start)
        while not threading.Event().wait(0.01):  # until the client hangs up
            call.socket.sendall(b"1")

    return drip


STALLS = {
    "silence": Call.stay_silent,
    "dripping headers": dripping(b"HTTP/1.1 200 OK\r\nX-Slow: "),
    "dripping body": dripping(b"HTTP/1.1 200 OK\r\nContent-Length: 100000\r\n\r\n"),
    "dripping body without a length": dripping(b"HTTP/1.1 200 OK\r\n\r\n"),
}


def announced_waits(system, api, *steps):
    """Runs a sync to its end, and returns it with the seconds of each retry."""
    waits = []
    sync = system.create_sync(Connector(steps), base_url=api.url)
    sync.analytics.on("retry", lambda event: waits.append(event.tags["seconds"]))
    sync.start()
    sync.wait(PATIENCE, check=False)
    return sync, waits


@pytest.mark.parametrize("trouble", TROUBLE)
def test_trouble_that_may_pass_is_retried(api, sync_of, trouble):
    api.route("/items", in_turn(TROUBLE[trouble], TROUBLE[trouble], rows(1, 2)))
    sync = sync_of(Items)
    assert ids(sync) == [1, 2]
    assert (sync.report.steps["Items"].requests, sync.report.steps["Items"].retries) == (3, 2)


@pytest.mark.parametrize("status", [400, 401, 403, 404, 422])
def test_a_refusal_fails_at_once(api, sync_of, status):
    api.route("/items", Reply(status=status))
    assert [failure.status for failure in sync_of(Items).report.failures] == [status]
    assert len(api.calls) == 1


def test_retries_end_at_max_attempts(api, make_system, sync_of):
    api.route("/items", Reply(status=503))
    sync = sync_of(Items, system=make_system(http={"max_attempts": 3}))
    assert "503" in causes(sync) and "3 attempts" in causes(sync)
    assert len(api.calls) == 3


def test_a_server_that_is_down_fails_the_sync(api, sync_of):
    api.close()
    assert "refused" in causes(sync_of(Items)).lower()


@pytest.mark.parametrize("stall", STALLS)
def test_the_timeout_covers_a_whole_attempt(api, make_system, sync_of, stall):
    api.route("/items", STALLS[stall])
    sync = sync_of(Items, system=make_system(http={"timeout": 0.05, "max_attempts": 2}))
    assert "timeout" in causes(sync).lower()
    assert sync.report.steps["Items"].requests == 2


def test_the_backoff_doubles_and_has_jitter(api, system):
    api.route("/items", Reply(status=503))
    _, waits = announced_waits(system, api, Items)
    shares = [wait / (0.001 * 2**attempt) for attempt, wait in enumerate(waits)]
    assert len(set(shares)) == 5
    assert all(0.5 <= share <= 1 for share in shares)


def test_a_wait_beyond_max_wait_fails_and_names_the_setting(api, sync_of):
    def check(self, response):
        raise Retry(after=86400)

    assert "max_wait" in causes(sync_of(variant(Items, check=check)))


@pytest.mark.parametrize("trouble", ["500", "reset", "cut body"])
def test_a_post_is_retried_only_if_it_is_idempotent(api, sync_of, trouble):
    api.route("/items", in_turn(TROUBLE[trouble], TROUBLE[trouble], rows(1)))
    assert sync_of(variant(Items, method="POST", json={"q": 1})).status is SyncStatus.FAILED
    assert len(api.calls) == 1
    assert ids(sync_of(variant(Items, method="POST", json={"q": 1}, idempotent=True))) == [1]
    assert [call.json for call in api.calls] == [{"q": 1}] * 3


def test_a_hook_can_wait_for_a_report_and_then_ask_elsewhere(api, system):
    def check(self, response):
        if response.status_code == 202:
            raise Retry(after=0.001, request=Request("GET", api.url + "/report"))

    api.route("/items", Reply(status=202))
    api.route("/report", in_turn(*[Reply(status=202)] * 9, rows(1)))
    sync, waits = announced_waits(system, api, variant(Items, check=check))
    assert ids(sync) == [1]
    assert waits == [0.001] * 10
    assert api.targets == ["/items"] + ["/report"] * 10


def test_a_parent_that_waits_to_retry_leaves_its_turn_to_the_others(api, make_system):
    def check(self, response):
        if self.parent.id == 1:
            raise Retry(after=600)

    serve_items(api, 2)
    system = make_system(traverser={"max_workers": 1})
    sync = system.start_sync(Connector([Items, variant(Parts, concurrency=1, check=check)]), base_url=api.url)
    assert next(iter(sync.consumer.stream(Part))).id == 20
    assert len(api.calls_to("/items/1/parts")) == 1
