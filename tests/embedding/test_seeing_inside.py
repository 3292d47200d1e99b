import logging
import threading
from decimal import Decimal

import msgspec
import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from hagrid_actors import ApiKey, Connector, SinkWriter, SyncStatus, Waiting
from hagrid_actors.prometheus import HagridCollector
from tests.embedding.scenes import CONNECTOR, WAITS, eventually, snapshot_when, start_waiting
from tests.support import PATIENCE, Call, Reply, in_turn
from tests.support.items import Items, Parts, rows, serve_items, variant


def serve_trouble(api):
    """One retry, one 404 and one failure, which all echo the request."""
    serve_items(api, 3)

    def echo(status):
        return lambda call: Reply({"you sent": call.target}, status)

    api.route("/items/1/parts", in_turn(echo(503), rows(10)))
    api.route("/items/2/parts", echo(404))
    api.route("/items/3/parts", echo(400))
    return Connector([Items, variant(Parts, skip_statuses=(404,))], name="shop")


class TestLogs:
    @pytest.fixture(autouse=True)
    def everything(self, caplog):
        caplog.set_level(logging.DEBUG, "hagrid_actors")

    def test_each_record_has_its_namespace_and_step_and_no_secret(self, api, sync_of, caplog):
        sync_of(serve_trouble(api), namespace="acme", auth=ApiKey("hunter2-hunter2", param="k"))
        eventually(lambda: caplog.records[-1].event == "sync_finished")
        assert sorted((record.event, record.step, record.levelname) for record in caplog.records) == [
            ("failure", "Parts", "WARNING"),
            ("retry", "Parts", "INFO"),
            ("skip", "Parts", "INFO"),
            ("step_finished", "Items", "DEBUG"),
            ("step_finished", "Parts", "DEBUG"),
            ("sync_finished", None, "INFO"),
            ("sync_started", None, "INFO"),
        ]
        assert {(record.connector, record.namespace) for record in caplog.records} == {("shop", "acme")}
        assert caplog.records[-1].status == "FAILED"
        assert "hunter2" in api.targets[-1]
        assert "hunter2" not in repr([vars(record) for record in caplog.records])

    def test_a_namespace_cannot_forge_a_line(self, api, sync_of, caplog):
        sync_of(CONNECTOR, namespace="a\nsync_finished %s \x1b[2J")
        assert {record.getMessage().isprintable() for record in caplog.records} == {True}

    def test_a_raising_handler_costs_neither_the_sync_nor_its_callbacks(self, api, system, caplog, monkeypatch, capsys):
        def emit(record):
            raise OSError("the log is full")

        monkeypatch.setattr(caplog.handler, "emit", emit)
        serve_items(api, 1)
        sync, called = system.create_sync(CONNECTOR, base_url=api.url), threading.Event()
        sync.add_done_callback(lambda _: called.set())
        assert sync.start().wait(PATIENCE).status is SyncStatus.SUCCESSFUL
        assert called.wait(PATIENCE)
        assert "the log is full" in capsys.readouterr().err

    def test_a_missed_deadline_is_logged(self, api, sync_of, caplog):
        api.route("/items", Call.stay_silent)
        sync_of(CONNECTOR, deadline=0.02)
        assert eventually(lambda: [each.step for each in caplog.records if each.event == "failure"]) == ["deadline"]


class TestPrometheus:
    @pytest.fixture
    def scrape(self, system):
        """Through the text format, keyed by a sample's name, less its prefix, and then its labels' values."""
        registry = CollectorRegistry()
        registry.register(HagridCollector(system))
        return lambda: {
            (sample.name.removeprefix("hagrid_"), *sample.labels.values()): sample.value
            for family in text_string_to_metric_families(generate_latest(registry).decode())
            for sample in family.samples
        }

    def test_the_counts_are_those_of_the_server_and_outlive_their_syncs(self, api, sync_of, scrape):
        connector = serve_trouble(api)
        for tenant in ("acme", "globex"):
            sync_of(connector, namespace=tenant).close()
        calls = len(api.calls) - 2
        expected = {
            ("requests_total", "shop", "Parts"): calls,
            ("request_seconds_count", "shop", "Parts"): calls,
            ("request_seconds_bucket", "shop", "120.0", "Parts"): calls,
            ("retries_total", "shop", "Parts"): 1,
            ("failures_total", "shop", "Parts"): 2,
            ("records_total", "shop", "Items"): 6,
            ("assets_total", "Part", "shop"): 2,
            ("syncs_ended_total", "shop", "FAILED"): 2,
            ("requests_in_flight", "shop", "Parts"): 0,
            ("syncs_running",): 0,
        }
        assert expected.items() <= scrape().items()

    def test_a_throttled_sync_shows_while_it_waits_and_no_counter_falls_at_its_end(self, api, system, scrape):
        sync = start_waiting(system, api, Waiting.RATE_LIMIT)
        throttled = ("throttled_seconds_total", "shop", "Parts")
        first, during = scrape(), scrape()
        assert during[throttled] > first[throttled] > 0
        assert (during["queued_parents", "shop", "Parts"], during["syncs_running",]) == (2, 1)
        sync.close()
        after = scrape()
        assert [key for key in during if key[0].endswith("_total") and after[key] < during[key]] == []
        assert (after[throttled], after["queued_parents", "shop", "Parts"]) == (scrape()[throttled], 0)

    def test_more_tenants_add_no_series(self, api, sync_of, scrape):
        serve_items(api, 1)
        sync_of(CONNECTOR)
        series = scrape().keys()
        for number in range(10):
            sync_of(CONNECTOR, namespace=f"tenant-{number}")
        assert scrape().keys() == series

    def test_meters_beyond_the_bound_are_summed_as_other(self, system, scrape):
        analytics = system.create_sync(CONNECTOR).analytics
        for number in range(700):
            analytics.meter_counter(f"user-{number}")
        meters = {key: value for key, value in scrape().items() if key[0] == "meter_counter_total"}
        assert (len(meters), meters["meter_counter_total", "other", "other"]) == (501, 200)

    def test_no_name_or_kind_of_number_breaks_a_scrape(self, system, scrape):
        analytics = system.create_sync(CONNECTOR).analytics
        analytics.meter_counter('a"}\n\\', Decimal("1.5"))
        analytics.meter_gauge("half\ud83d", 7)
        expected = {("meter_counter_total", "shop", 'a"}\n\\'): 1.5, ("meter_gauge", "shop", "half?"): 7}
        assert expected.items() <= scrape().items()


class TestSnapshots:
    @pytest.mark.parametrize("cause", WAITS, ids=lambda cause: cause.name)
    def test_a_step_names_its_wait_and_a_pending_sync_its_turn(self, api, make_system, cause):
        system = make_system(system={"max_active_syncs": 1})
        start_waiting(system, api, cause)
        system.start_sync(CONNECTOR, namespace="next", base_url=api.url)
        eventually(lambda: system.snapshot().syncs[0].waiting_on == [f"Parts: {cause}"])
        running, pending = system.snapshot().syncs
        assert (running.status, running.steps["Items"].waiting_on) == (SyncStatus.RUNNING, Waiting.NOTHING)
        assert (pending.namespace, pending.status, pending.waiting_on) == ("next", SyncStatus.PENDING, ["its turn"])
        assert f"Parts: {cause}" in msgspec.json.encode(system.snapshot()).decode()

    def test_a_sync_that_has_not_begun_does_not_blame_its_joins(self, api, system, hold):
        sync = system.create_sync(CONNECTOR, base_url=api.url)
        sync.analytics.on("sync_started", hold)
        sync.start()
        hold.await_callers()
        assert system.snapshot().syncs[0].waiting_on == ["its start"]

    def test_a_child_waits_on_parents_and_a_call_holds_a_worker(self, api, system, hold):
        api.route("/items", hold)
        system.start_sync(CONNECTOR, base_url=api.url)
        hold.await_callers()
        seen = snapshot_when(system, "Items: replies")
        assert (seen.steps["Parts"].waiting_on, seen.steps["Items"].in_flight) == (Waiting.PARENTS, 1)
        assert (seen.workers, system.snapshot().busy_workers) == (1, 1)

    @pytest.fixture
    def endless(self, api):
        """Items, page after page."""
        pages = iter(range(0, 10**9, 50))
        api.route("/items", lambda call: rows(*range(start := next(pages), start + 50)))

        def next_request(self, request, response):
            request.params = {"page": len(api.calls)}
            return request

        return variant(Items, next_request=next_request)

    def test_a_step_waits_on_a_child_with_a_long_queue(self, api, make_system, endless):
        system = make_system(processor={"poll_count": 10})
        api.route("/items/{id}/parts", Call.stay_silent)
        system.start_sync(Connector([endless, variant(Parts, parent=endless, concurrency=1)]), base_url=api.url)
        snapshot_when(system, "Parts: replies")  # each step tells its own state, in its own time
        assert snapshot_when(system, "Items: child steps").steps["Parts"].queued > 0

    def test_a_slow_sink_is_named(self, api, make_system, endless, hold):
        class Slow(SinkWriter):
            write = hold

            def commit(self):
                pass

            abort = commit

        system = make_system(processor={"poll_count": 10})
        sync = system.start_sync(Connector([endless]), base_url=api.url, sinks=[Slow()])
        hold.await_callers()
        seen = snapshot_when(system, "Items: joins and sinks")
        assert "Slow" in seen.waiting_on[-1]
        assert seen.backlog > 0
        sync.cancel()
        hold.release()
        assert sync.wait(PATIENCE, check=False).status is SyncStatus.CANCELLED
