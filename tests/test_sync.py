import gc
import threading
import weakref
from collections import defaultdict

import pytest

from hagrid_actors import (
    ActorSystem,
    Asset,
    ConfigError,
    Connector,
    Event,
    HagridError,
    ParentStep,
    Step,
    SyncCancelled,
    SyncFailed,
    SyncStatus,
    UsageError,
    fresh_hierarchy,
)
from tests.support import PATIENCE, Reply, causes, hagrid_threads, in_turn
from tests.support.items import Item, Items, OnePage, Part, Parts, ids, ids_so_far, rows, serve_items, variant

CONNECTOR = Connector([Items, Parts])


class Box(Asset):
    id: int


@fresh_hierarchy(parent=ParentStep)
class Boxes(OnePage):
    bean, path = Box, "/boxes"


class PartCopy(Asset):
    id: int

    def set_part(self, part: Part):
        self.id = part.id


@pytest.fixture
def running(api, system, hold):
    """A sync that has its two items, and waits for the server to give their parts."""
    serve_items(api, 2)
    api.route("/items/{id}/parts", hold)
    sync = system.start_sync(CONNECTOR, base_url=api.url)
    hold.await_callers(2)
    return sync


def test_the_statuses_have_the_originals_numbers():
    numbers = {status.name: int(status) for status in SyncStatus}
    assert numbers == {"RUNNING": 0, "SUCCESSFUL": 1, "FAILED": -1, "CANCELLED": -2, "PENDING": 2}


def test_a_created_sync_does_nothing_until_it_is_started(api, system):
    serve_items(api, 2)
    sync = system.create_sync(CONNECTOR, namespace="acme", base_url=api.url, baggage={"org": 7})
    assert (sync.status, sync.namespace, sync.baggage, api.calls) == (SyncStatus.PENDING, "acme", {"org": 7}, [])
    sync.start()
    report = sync.wait(PATIENCE)
    assert (report.namespace, report.status, report.assets["Part"].published) == ("acme", SyncStatus.SUCCESSFUL, 2)


def test_a_sync_starts_only_once(running):
    with pytest.raises(UsageError):
        running.start()


def test_a_wait_that_times_out_leaves_the_sync_running(running, hold):
    with pytest.raises(TimeoutError):
        running.wait(0.01)
    assert running.status is SyncStatus.RUNNING
    hold.release()
    assert running.wait(PATIENCE).status is SyncStatus.SUCCESSFUL


def test_the_report_is_a_live_snapshot(running, hold):
    during = running.report
    hold.release()
    after = running.wait(PATIENCE)
    assert (during.status, during.steps["Parts"].parents, during.steps["Parts"].finished) == (SyncStatus.RUNNING, 2, 0)
    assert (after.steps["Parts"].finished, after.steps["Parts"].done) == (2, True)


def test_cancel_does_not_wait_for_the_server(running):
    running.cancel()
    with pytest.raises(SyncCancelled) as raised:
        running.wait(PATIENCE / 2)
    assert (raised.value.report.status, raised.value.report.failures) == (SyncStatus.CANCELLED, [])


@pytest.mark.parametrize("stop", ["cancel", "stop_traversal"])
def test_stopping_a_finished_sync_changes_nothing(api, sync_of, stop):
    serve_items(api, 2)
    sync = sync_of(CONNECTOR)
    getattr(sync, stop)()
    assert ids(sync, Part) == [10, 20]


def test_a_hook_may_cancel_its_own_sync(api, sync_of):
    serve_items(api, 50)
    sync = sync_of(Items, variant(Parts, concurrency=1, setup=lambda self: self.sync.cancel()))
    assert sync.status is SyncStatus.CANCELLED
    assert len(api.calls) <= 2


def test_stop_traversal_processes_what_was_fetched_and_fetches_no_more(sync_of):
    @fresh_hierarchy(parent=ParentStep)
    class Source(Step):
        bean = Part

        def fetch(self):
            for id in range(100):
                if id == 5:
                    self.sync.stop_traversal()
                yield [Part(id=id)]

    sync = sync_of(Source, assets=[PartCopy])
    assert sync.status is SyncStatus.CANCELLED
    assert ids_so_far(sync, PartCopy) == list(range(6))


def test_stop_traversal_does_not_wait_for_the_server(running):
    running.stop_traversal()
    report = running.wait(PATIENCE / 2, check=False)
    assert (report.status, report.failures) == (SyncStatus.CANCELLED, [])
    assert ids_so_far(running) == [1, 2]


def test_leaving_a_with_block_cancels_the_sync(running):
    with running as entered:
        assert entered is running
    assert running.status is SyncStatus.CANCELLED


def test_a_closed_sync_refuses_to_answer_rather_than_seem_empty(api, sync_of):
    serve_items(api, 2)
    sync = sync_of(CONNECTOR)
    sync.close()
    sync.close()
    assert sync.report.status is SyncStatus.SUCCESSFUL
    with pytest.raises(UsageError):
        sync.consumer.get_assets(Item)


@pytest.mark.parametrize("keeps_the_sync", [False, True], ids=["dropped", "closed"])
def test_a_finished_sync_frees_its_records(make_system, keeps_the_sync):
    freed = threading.Event()

    class Payload:
        pass

    class Heavy(Asset):
        payload: object

    @fresh_hierarchy(parent=ParentStep, rate_limit=10, duration=3600)
    class Source(Step):
        bean = Heavy

        def fetch(self):
            payload = Payload()
            weakref.finalize(payload, freed.set)
            yield [Heavy(payload=payload)]

    sync = make_system().start_sync(Connector([Source]))
    sync.wait(PATIENCE)
    assert not freed.is_set()
    if keeps_the_sync:
        sync.close()
    else:
        del sync
    assert freed.wait(PATIENCE / 4)


def test_a_running_sync_needs_no_reference_from_the_host(api, system, hold):
    finished = threading.Event()
    api.route("/items", hold)
    sync = system.create_sync(CONNECTOR, base_url=api.url)
    sync.analytics.on("sync_finished", lambda event: event.tags["status"] is SyncStatus.SUCCESSFUL and finished.set())
    sync.start()
    del sync
    gc.collect()
    hold.release()
    assert finished.wait(PATIENCE)


@pytest.mark.parametrize(
    ("only", "paths"),
    [([Box], ["/boxes"]), ([Items], ["/items"]), ([PartCopy], ["/items", "/items/1/parts"]), (["Boxes"], ["/boxes"])],
)
def test_only_fetches_just_what_is_needed(api, sync_of, only, paths):
    serve_items(api, 1)
    api.route("/boxes", rows(1))
    sync_of(Items, Parts, Boxes, assets=[PartCopy], only=only).wait()
    assert api.targets == paths


def test_an_asset_that_only_left_out_is_an_error_and_not_an_empty_list(api, sync_of):
    serve_items(api, 1)
    with pytest.raises(HagridError, match="Part"):
        sync_of(CONNECTOR, only=[Items]).consumer.get_assets(Part)


def test_only_must_name_something_in_the_connector(sync_of):
    with pytest.raises(ConfigError, match="Boxes"):
        sync_of(CONNECTOR, only=[Boxes])


class Directory:
    owners = [7, 8]


@fresh_hierarchy(parent=ParentStep)
class Owned(Step):
    bean = Item

    def fetch(self):
        yield [Item(id=id) for id in self.sync.get_service(Directory).owners]


def test_a_hook_gets_a_service_by_its_type_or_a_base(sync_of):
    class Staff(Directory):
        owners = [9]

    assert ids(sync_of(Owned, services=[object(), Directory()])) == [7, 8]
    assert ids(sync_of(Owned, services=[Staff()])) == [9]


def test_a_missing_service_fails_and_is_named(sync_of):
    assert "Directory" in causes(sync_of(Owned))


def test_processor_config_belongs_to_one_sync(api, system):
    sizes = []
    serve_items(api, 10)
    sync = system.create_sync(Connector([Items]), base_url=api.url)
    sync.processor_config.poll_count = 3
    sync.analytics.on("assets_published", lambda event: sizes.append(len(event.tags["assets"])))
    sync.start()
    sync.wait(PATIENCE)
    assert (max(sizes), sum(sizes)) == (3, 10)
    assert system.create_sync(CONNECTOR, base_url=api.url).processor_config.poll_count == 1000


def test_a_processor_config_out_of_bounds_is_refused_at_the_start(api, system):
    sync = system.create_sync(CONNECTOR, base_url=api.url)
    sync.processor_config.poll_count = 0
    with pytest.raises(ConfigError, match="poll_count"):
        sync.start()


def test_syncs_beyond_the_limit_wait_their_turn_on_no_thread(api, make_system, hold):
    system = make_system(system={"max_active_syncs": 1})
    api.route("/first/items", hold)
    api.route("/{turn}/later/items", rows(1))
    first = system.start_sync(Connector([Items]), base_url=f"{api.url}/first")
    hold.await_callers()
    threads = set(hagrid_threads())
    later = [
        system.start_sync(Connector([Items]), namespace=turn, base_url=f"{api.url}/{turn}/later") for turn in "0123"
    ]
    assert [sync.status for sync in later] == [SyncStatus.PENDING] * 4
    assert set(hagrid_threads()) <= threads

    later[1].cancel()
    assert later[1].wait(PATIENCE, check=False).status is SyncStatus.CANCELLED
    hold.release()
    assert [ids(sync) for sync in (first, later[0], later[2], later[3])] == [[], [1], [1], [1]]
    assert [call.args["turn"] for call in api.calls[1:]] == ["0", "2", "3"]


def test_stopping_the_system_cancels_running_and_pending_syncs(api, hold):
    api.route("/items", hold)
    with ActorSystem.start({"system": {"max_active_syncs": 1}}) as system:
        syncs = [system.start_sync(CONNECTOR, namespace=name, base_url=api.url) for name in ("acme", "globex")]
        hold.await_callers()
    assert [sync.status for sync in syncs] == [SyncStatus.CANCELLED] * 2
    assert len(api.calls) == 1
    with pytest.raises(UsageError):
        system.start_sync(CONNECTOR, base_url=api.url)


def test_results_outlive_the_system(api):
    serve_items(api, 2)
    with ActorSystem.start() as system:
        sync = system.start_sync(CONNECTOR, base_url=api.url)
        sync.wait(PATIENCE)
    assert ids(sync, Part) == [10, 20]


def test_syncs_of_one_connector_keep_their_records_apart(api, make_system):
    system = make_system(traverser={"max_workers": 4}, system={"max_active_syncs": 8})
    api.route("/{tenant}/items", lambda call: rows(int(call.args["tenant"])))
    api.route("/{tenant}/items/{id}/parts", lambda call: rows(int(call.args["id"]) * 10))
    syncs = [system.start_sync(CONNECTOR, namespace=f"tenant-{n}", base_url=f"{api.url}/{n}") for n in range(20)]
    assert [ids(sync, Part) for sync in syncs] == [[n * 10] for n in range(20)]


class TestAnalytics:
    def test_the_events_tell_the_story_of_a_sync(self, api, system):
        serve_items(api, 3)
        api.route("/items/1/parts", in_turn(Reply(status=503), rows(10)))
        api.route("/items/2/parts", Reply(status=404))
        api.route("/items/3/parts", Reply(status=400))
        connector = Connector([Items, variant(Parts, skip_statuses=(404,))])
        sync = system.create_sync(connector, namespace="acme", base_url=api.url)
        events, tags = [], defaultdict(list)
        for name in ("sync_started", "step_finished", "retry", "failure", "skip", "assets_published", "sync_finished"):
            sync.analytics.on(name, events.append)
        finished = threading.Event()  # its callbacks run after the waiters are woken
        sync.analytics.on("sync_finished", lambda event: finished.set())
        sync.start()
        assert finished.wait(PATIENCE)
        report = sync.report

        for event in events:
            tags[event.name].append(event.tags)
        assert events[0] == Event("sync_started", "acme", {})
        assert events[-1] == Event("sync_finished", "acme", {"status": SyncStatus.FAILED})
        assert sorted(each["step"] for each in tags["step_finished"]) == ["Items", "Parts"]
        assert [(each["step"], "503" in each["cause"]) for each in tags["retry"]] == [("Parts", True)]
        assert tags["failure"] == [{"incident": report.failures[0]}]
        assert tags["skip"] == [{"incident": report.skips[0]}]
        published = [(each["type"], asset.id) for each in tags["assets_published"] for asset in each["assets"]]
        assert sorted(published, key=lambda pair: pair[1]) == [(Item, 1), (Item, 2), (Item, 3), (Part, 10)]

    def test_hooks_emit_their_own_events_and_meters(self, api, system):
        def setup(self):
            self.sync.analytics.event("visit", name=self.parent.id)
            self.sync.analytics.meter_counter("visits")
            self.sync.analytics.meter_counter("weight", self.parent.id)
            self.sync.analytics.meter_gauge("quota", 7)

        first, second = [], []
        serve_items(api, 40)
        sync = system.create_sync(Connector([Items, variant(Parts, setup=setup)]), base_url=api.url)
        sync.analytics.on("visit", first.append)
        sync.analytics.on("visit", second.append)
        sync.start()
        sync.wait(PATIENCE)
        assert sorted(event.tags["name"] for event in first) == list(range(1, 41))
        assert len(second) == 40
        assert (sync.analytics.counters, sync.analytics.gauges) == ({"visits": 40, "weight": 820}, {"quota": 7})

    @pytest.mark.parametrize("name", ["sync_started", "step_finished", "assets_published"])
    def test_a_raising_callback_fails_the_sync_and_loses_no_record(self, api, system, name):
        def callback(event):
            raise SystemExit("queue is down")

        serve_items(api, 2)
        sync = system.create_sync(CONNECTOR, base_url=api.url)
        sync.analytics.on(name, callback)
        sync.start()
        with pytest.raises(SyncFailed, match=f"{name}.*queue is down"):
            sync.wait(PATIENCE)
        assert ids_so_far(sync, Part) == [10, 20]
