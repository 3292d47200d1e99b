"""Pauses are judged at the server, by their least length, so a slow machine can't fail these tests."""

import re
import threading
import time
from itertools import islice

import pytest

from hagrid_actors import Asset, Connector, RateLimit, SyncStatus, Throttled, fresh_hierarchy
from tests.support import PATIENCE, Reply, causes, in_turn
from tests.support.items import Items, OnePage, Part, Parts, ids, ids_so_far, rows, serve_items, variant

PAUSE = 0.1
NOON = 1714564800
SERVER_CLOCK = {"Date": "Wed, 01 May 2024 12:00:00 GMT"}


class Note(Asset):
    id: int


def notes(rate_limit=None):
    @fresh_hierarchy(parent=Items, rate_limit=rate_limit, concurrency=1)
    class Notes(OnePage):
        bean, path = Note, "/items/{parent.id}/notes"

    return Notes


def throttles(seconds):
    return {
        "429": Reply(status=429, headers={"Retry-After": seconds}),
        "403": Reply(status=403, headers={"Retry-After": seconds}),
        "503": Reply(status=503, headers={"Retry-After": seconds}),
        "spent quota": Reply(status=403, headers={"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": seconds}),
    }


@pytest.fixture
def gap_after(api, make_system, sync_of):
    """Answers the first child's call with `first`, and gives the seconds until the next call of either step."""

    def run(first, *steps, **options):
        arrivals, answer = [], in_turn(first, rows(1))

        def timed(call):
            arrivals.append(time.monotonic())
            return answer(call)

        serve_items(api, 3)
        api.route("/items/{id}/{kind}", timed)
        # With one worker, no other call is in flight when the pause begins.
        report = sync_of(Items, *steps, system=make_system(traverser={"max_workers": 1}), **options).wait()
        assert (report.steps["Parts"].pages, report.steps["Notes"].pages) == (3, 3)
        return arrivals[1] - arrivals[0]

    return run


@pytest.mark.parametrize("kind", throttles(PAUSE))
def test_a_throttle_pauses_every_step_of_a_sync_without_limits(gap_after, kind):
    assert gap_after(throttles(PAUSE)[kind], Parts, notes()) >= PAUSE


def test_a_throttle_pauses_the_steps_that_share_a_limit(gap_after):
    shared = RateLimit(1000, 1)
    assert gap_after(throttles(PAUSE)["429"], variant(Parts, rate_limit=shared), notes(shared)) >= PAUSE


def test_a_throttle_pauses_every_step_under_a_limit_for_the_whole_sync(gap_after):
    steps = variant(Parts, rate_limit=1000), notes(1000)
    assert gap_after(throttles(PAUSE)["429"], *steps, rate_limit=RateLimit(1000, 1)) >= PAUSE


def test_a_success_that_spends_the_quota_pauses_too(api, gap_after):
    last = Reply(rows(1), headers={"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": PAUSE})
    assert gap_after(last, Parts, notes()) >= PAUSE
    assert len(api.calls) == 7


def test_a_step_with_a_limit_of_its_own_pauses_alone(api, system):
    paused = threading.Event()
    serve_items(api, 3)
    api.route("/items/{id}/parts", throttles(600)["429"])
    api.route("/items/{id}/notes", lambda call: paused.wait(PATIENCE) and rows(int(call.args["id"])))
    parts = variant(Parts, rate_limit=1000, concurrency=1)
    sync = system.create_sync(Connector([Items, parts, notes()]), base_url=api.url)
    sync.analytics.on("retry", lambda event: paused.set())
    sync.start()
    assert sorted(note.id for note in islice(sync.consumer.stream(Note), 3)) == [1, 2, 3]
    assert sum(call.path.endswith("/parts") for call in api.calls) == 1


def test_another_namespace_goes_on_during_a_pause(api, system, sync_of):
    paused = threading.Event()
    api.route("/items", in_turn(throttles(600)["429"], rows(1)))
    waiting = system.create_sync(Connector([Items]), base_url=api.url, namespace="acme")
    waiting.analytics.on("retry", lambda event: paused.set())
    waiting.start()
    assert paused.wait(PATIENCE)
    assert ids(sync_of(Items, namespace="globex")) == [1]
    assert waiting.status is SyncStatus.RUNNING


@pytest.mark.parametrize(
    "headers",
    [
        {"Retry-After": "90"},
        {"retry-after": "90.0"},
        {"Retry-After": "Wed, 01 May 2024 12:01:30 GMT"},
        {"Retry-After": "Wed May  1 12:01:30 2024"},
        {"Retry-After": "90", "X-RateLimit-Remaining": 0, "X-RateLimit-Reset": 500},
        {"Retry-After": "soon", "X-RateLimit-Reset": 90},
        {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": NOON + 90},
        {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": (NOON + 90) * 1000},
        {"X-RateLimit-Remaining": "0.0", "X-RateLimit-Reset": "2024-05-01T14:01:30+02:00"},
        {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset-After": 90},
        {"X-Rate-Limit-Remaining": 0, "X-Rate-Limit-Reset": NOON + 90},
        {"RateLimit-Remaining": 0, "RateLimit-Reset": 90},
        {"RateLimit": '"burst";r=5;t=2, "hourly";r=0;t=90'},
        {"RateLimit": "limit=100, remaining=0, reset=90"},
    ],
    ids=str,
)
def test_each_spelling_of_a_wait_is_read_by_the_servers_clock(api, make_system, sync_of, headers):
    api.route("/items", Reply(status=429, headers={**SERVER_CLOCK, **headers}))
    assert "waiting 90 s more would pass http.max_wait" in causes(
        sync_of(Items, system=make_system(http={"max_wait": 60}))
    )
    assert len(api.calls) == 1


def test_without_a_date_header_a_reset_is_read_by_our_clock(api, sync_of):
    began = time.time()
    api.route("/items", Reply(status=429, headers={"X-RateLimit-Reset": began + 86400}))
    seconds = float(re.search(r"waiting ([\d.]+) s", causes(sync_of(Items)))[1])
    assert seconds == pytest.approx(86400, rel=0.01)


@pytest.mark.parametrize("value", ["soon", "", "-5", "nan", "inf", "1e999", "0", "Thu, 01 Jan 1998 00:00:00 GMT"])
def test_a_useless_retry_after_means_a_short_wait(api, make_system, sync_of, value):
    refusal = Reply(status=429, headers={"Retry-After": value})
    api.route("/items", in_turn(refusal, refusal, refusal, rows(1)))
    assert ids(sync_of(Items, system=make_system(http={"max_wait": 1}))) == [1]


@pytest.mark.parametrize("kind", throttles(0.001))
def test_being_throttled_uses_no_attempts(api, make_system, sync_of, kind):
    api.route("/items", in_turn(*[throttles(0.001)[kind]] * 8, Reply(status=500), rows(1)))
    assert ids(sync_of(Items, system=make_system(http={"max_attempts": 2}))) == [1]
    assert len(api.calls) == 10


def test_a_hook_that_reports_throttling_uses_no_attempts(api, make_system, sync_of):
    def check(self, response):
        if response.json() == {"error": "slow_down"}:
            raise Throttled("slow_down", after=0.001)

    api.route("/items", in_turn(*[{"error": "slow_down"}] * 3, rows(1)))
    assert ids(sync_of(variant(Items, check=check), system=make_system(http={"max_attempts": 1}))) == [1]


def test_the_waits_of_a_page_add_up_to_max_wait(api, make_system, sync_of):
    api.route("/items", throttles(0.01)["429"])
    [failure] = sync_of(Items, system=make_system(http={"max_wait": 0.035})).report.failures
    assert (failure.status, len(api.calls)) == (429, 4)
    assert "http.max_wait" in failure.cause


@pytest.mark.parametrize("headers", [{}, {"Retry-After": 0}], ids=["no hint", "no wait"])
def test_endless_throttling_backs_off_until_max_wait(api, make_system, sync_of, headers):
    api.route("/items", Reply(status=429, headers=headers))
    assert "http.max_wait" in causes(sync_of(Items, system=make_system(http={"max_wait": 0.05})))
    assert len(api.calls) <= 8


def test_each_page_may_wait_for_max_wait(api, make_system, sync_of):
    serve_items(api, 4)
    for id in range(1, 5):
        api.route(f"/items/{id}/parts", in_turn(throttles(0.01)["429"], rows(id)))
    assert ids(sync_of(Items, Parts, system=make_system(http={"max_wait": 0.015})), Part) == [1, 2, 3, 4]


def test_a_wait_that_is_refused_holds_up_no_other_parent(api, sync_of):
    serve_items(api, 3)
    api.route("/items/1/parts", throttles(86400)["429"])
    sync = sync_of(Items, variant(Parts, concurrency=1))
    assert (sync.status, ids_so_far(sync, Part)) == (SyncStatus.FAILED, [20, 30])


def test_a_403_with_quota_left_is_a_refusal(api, sync_of):
    api.route("/items", Reply(status=403, headers={"X-RateLimit-Remaining": 10, "X-RateLimit-Reset": 0.001}))
    assert [failure.status for failure in sync_of(Items).report.failures] == [403]
    assert len(api.calls) == 1


@pytest.mark.parametrize("kind", ["403", "spent quota"])
def test_a_throttling_403_is_never_skipped(api, sync_of, kind):
    api.route("/items", in_turn(throttles(0.001)[kind], rows(1)))
    assert ids(sync_of(variant(Items, skip_statuses=[403]))) == [1]


def test_a_throttled_post_is_sent_again(api, sync_of):
    api.route("/items", in_turn(throttles(0.001)["429"], rows(1)))
    assert ids(sync_of(variant(Items, method="POST", json={"q": 1}))) == [1]
    assert [call.json for call in api.calls] == [{"q": 1}] * 2
