"""Limits are judged at the server. A slow machine only spreads the calls out, so it can't fail these tests."""

import random
import threading
import time

import pytest
from requests.auth import HTTPDigestAuth

from hagrid_actors import ConfigError, Connector, ParentStep, RateLimit, Step, SyncStatus, fresh_hierarchy
from tests.support import PATIENCE, Reply, causes
from tests.support.items import Item, Items, Part, Parts, ids, rows, serve_items, variant

WINDOW = 0.1
HOUR = 3600


class Meter:
    """A handler that notes when each call arrives, after a random delay on the way in."""

    def __init__(self, answer=()):
        self.arrivals = []
        self._answer = answer
        self._random = random.Random(7)

    def __call__(self, call):
        time.sleep(self._random.choice([0, 0, self._random.uniform(0, WINDOW / 2)]))
        self.arrivals.append(time.monotonic())
        return self._answer(call) if callable(self._answer) else self._answer

    def busiest_window(self, skip=0):
        arrivals = sorted(self.arrivals)[skip:]
        return max(sum(start <= other < start + WINDOW for other in arrivals) for start in arrivals)


def metered(api, items, answer=()):
    meter = Meter(answer)
    serve_items(api, items)
    api.route("/items/{id}/parts", meter)
    return meter


def test_the_meter_sees_the_burst_of_an_unlimited_step(api, sync_of):
    meter = metered(api, 60)
    sync_of(Items, Parts).wait()
    assert meter.busiest_window() > 5


def test_a_step_never_passes_its_limit(api, sync_of):
    meter = metered(api, 40)
    sync_of(Items, variant(Parts, rate_limit=5, duration=WINDOW)).wait()
    assert len(meter.arrivals) == 40
    assert meter.busiest_window() <= 5


@pytest.mark.parametrize(
    "detour",
    [Reply(status=503), Reply(status=307, headers={"Location": "?again"}), lambda call: call.reset()],
    ids=["retry", "redirect", "reset"],
)
def test_every_attempt_counts_against_the_limit(api, sync_of, detour):
    def answer(call):
        if len(api.calls_to(call.path)) > 1:
            return []
        return detour(call) if callable(detour) else detour

    meter = metered(api, 10, answer)
    sync = sync_of(Items, variant(Parts, rate_limit=5, duration=WINDOW))
    assert sync.wait().steps["Parts"].requests == len(meter.arrivals) == 20
    assert meter.busiest_window() <= 5


def test_the_answer_to_a_digest_challenge_counts_against_the_limit(api, sync_of):
    challenge = Reply({}, 401, {"WWW-Authenticate": 'Digest realm="items", nonce="n1"'})
    meter = metered(api, 10, lambda call: [] if len(api.calls_to(call.path)) > 1 else challenge)
    sync_of(Items, variant(Parts, rate_limit=5, duration=WINDOW), auth=HTTPDigestAuth("user-7", "password")).wait()
    assert len(meter.arrivals) == 20
    assert meter.busiest_window() <= 5


def test_steps_that_share_a_rate_limit_share_one_budget(api, sync_of):
    budget = RateLimit(5, WINDOW)

    @fresh_hierarchy(parent=Items, rate_limit=budget)
    class SpareParts(Parts):
        pass

    meter = metered(api, 10)
    sync_of(Items, variant(Parts, rate_limit=budget), SpareParts).wait()
    assert len(meter.arrivals) == 20
    assert meter.busiest_window() <= 5


def test_a_sync_wide_limit_holds_together_with_a_step_limit(api, sync_of):
    @fresh_hierarchy(parent=Items, rate_limit=3, duration=WINDOW)
    class SpareParts(Parts):
        path = "/items/{parent.id}/spares"

    parts, spares, everything = metered(api, 10), Meter(), Meter()
    api.route("/items/{id}/spares", spares)
    sync_of(Items, Parts, SpareParts, rate_limit=RateLimit(5, WINDOW)).wait()
    everything.arrivals = parts.arrivals + spares.arrivals
    assert len(everything.arrivals) == 20
    assert everything.busiest_window() <= 5
    assert spares.busiest_window() <= 3


def test_each_list_of_a_step_without_http_takes_a_permit(sync_of):
    meter = Meter()

    @fresh_hierarchy(parent=ParentStep, rate_limit=3, duration=WINDOW)
    class Source(Step):
        bean = Item

        def fetch(self):
            for id in range(9):
                meter.arrivals.append(time.monotonic())
                yield [Item(id=id)]

    assert ids(sync_of(Source)) == list(range(9))
    assert meter.busiest_window() <= 3


def test_a_call_never_waits_while_a_permit_is_free(api, sync_of):
    serve_items(api, 40)
    assert len(ids(sync_of(Items, variant(Parts, rate_limit=40, duration=HOUR)), Part)) == 40


def test_a_declined_parent_needs_no_permit(api, sync_of):
    serve_items(api, 40)
    first_only = variant(Parts, rate_limit=1, duration=HOUR, should_proceed=lambda self: self.parent.id == 1)
    assert ids(sync_of(Items, first_only), Part) == [10]


def test_waiting_for_a_permit_holds_no_worker(api, make_system):
    system = make_system(traverser={"max_workers": 1})
    serve_items(api, 3)
    starved = Connector([Items, variant(Parts, rate_limit=1, duration=HOUR)])
    waiting = system.start_sync(starved, namespace="starved", base_url=api.url)
    next(iter(waiting.consumer.stream(Part)))
    assert ids(system.start_sync(Connector([Items, Parts]), base_url=api.url), Part) == [10, 20, 30]
    assert waiting.status is SyncStatus.RUNNING


def test_a_limit_can_be_set_before_the_start(api, system):
    meter = metered(api, 15)
    sync = system.create_sync(Connector([Items, Parts]), base_url=api.url)
    sync.traverser_config.set_step_rate_limit(Parts, 5, WINDOW)
    sync.start()
    sync.wait(PATIENCE)
    assert meter.busiest_window() <= 5


def test_raising_a_limit_during_the_run_wakes_the_step(api, system):
    serve_items(api, 10)
    slow = variant(Parts, rate_limit=1, duration=HOUR)
    sync = system.start_sync(Connector([Items, slow]), base_url=api.url)
    next(iter(sync.consumer.stream(Part)))
    sync.traverser_config.set_step_rate_limit(slow, 10, HOUR)
    assert len(ids(sync, Part)) == 10


def test_lowering_a_limit_during_the_run_holds_for_the_later_calls(api, system):
    def lower_at_the_fifth(call):
        if len(meter.arrivals) == 5:
            sync.traverser_config.set_step_rate_limit(step, 2, WINDOW)
        return []

    meter = metered(api, 13, lower_at_the_fifth)
    step = variant(Parts, rate_limit=1000, duration=WINDOW, concurrency=1)
    sync = system.create_sync(Connector([Items, step]), base_url=api.url)
    sync.start()
    sync.wait(PATIENCE)
    assert meter.busiest_window(skip=5) <= 2


def test_a_limit_for_a_step_of_another_connector_is_an_error(api, system):
    sync = system.create_sync(Connector([Items]), base_url=api.url)
    with pytest.raises(ConfigError, match="Parts"):
        sync.traverser_config.set_step_rate_limit(Parts, 1, 1)


def test_the_settings_override_a_declared_limit(api, make_system, sync_of):
    meter = metered(api, 12)
    system = make_system(traverser={"steps": {"Parts": {"rate_limit": 4, "duration": WINDOW}}})
    sync_of(Items, variant(Parts, rate_limit=1, duration=HOUR), system=system).wait()
    assert meter.busiest_window() <= 4


@pytest.mark.parametrize("together", [True, False], ids=["at once", "in turn"])
@pytest.mark.parametrize("scope", ["step", "sync"])
def test_a_budget_spans_the_syncs_of_its_namespace(api, system, scope, together):
    meter = metered(api, 4)
    steps = [Items, variant(Parts, rate_limit=5, duration=WINDOW) if scope == "step" else Parts]
    syncs = []
    for n in range(3):
        # Only different connectors may run at once, so each has one more step, which is never fetched.
        connector = Connector(
            [*steps, fresh_hierarchy(ParentStep)(type(f"Unused{n}", (Items,), {}))] if together else steps
        )
        limit = RateLimit(5, WINDOW) if scope == "sync" else None
        syncs.append(system.start_sync(connector, namespace="acme", base_url=api.url, rate_limit=limit, only=steps))
        if not together:
            syncs[-1].wait(PATIENCE)
    for sync in syncs:
        sync.wait(PATIENCE)
    assert len(meter.arrivals) == 12
    assert meter.busiest_window() <= 5


def test_each_namespace_has_its_own_budget(api, sync_of):
    api.route("/items", rows(1))
    hourly = Connector([variant(Items, rate_limit=1, duration=HOUR)])
    assert [ids(sync_of(hourly, namespace=namespace)) for namespace in ("acme", "globex")] == [[1], [1]]


def test_a_cancelled_sync_leaves_its_unused_permits_to_the_next(api, system):
    called = threading.Event()
    serve_items(api, 3)
    api.route("/items/{id}/parts", lambda call: called.set() or call.stay_silent())
    connector = Connector([Items, variant(Parts, rate_limit=4, duration=HOUR, concurrency=1)])
    first = system.start_sync(connector, base_url=api.url)
    assert called.wait(PATIENCE)
    first.cancel()
    first.wait(PATIENCE, check=False)
    serve_items(api, 3)
    assert ids(system.start_sync(connector, base_url=api.url), Part) == [10, 20, 30]


def test_a_connector_that_is_built_anew_keeps_its_budget(api, sync_of):
    api.route("/items", rows(1))
    assert ids(sync_of(variant(Items, rate_limit=1, duration=HOUR))) == [1]
    assert "rate limit" in causes(sync_of(variant(Items, rate_limit=1, duration=HOUR), deadline=0.2))
    assert len(api.calls) == 1


def test_a_limit_configured_for_a_step_that_is_left_out_holds_for_one_that_shares_it(api, make_system, sync_of):
    api.route("/items", rows(1))
    shared = RateLimit(100, HOUR)
    items = variant(Items, rate_limit=shared)
    connector = Connector([items, variant(Parts, items, rate_limit=shared)])
    system = make_system(traverser={"steps": {"Parts": {"rate_limit": 1}}})
    assert ids(sync_of(connector, only=[items], system=system)) == [1]
    assert "rate limit" in causes(sync_of(connector, only=[items], system=system, deadline=0.2))
