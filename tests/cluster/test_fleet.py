"""A Fleet on a cluster whose workers stay."""

import gc
import multiprocessing
import os
import sys
import threading
from concurrent.futures import CancelledError
from types import ModuleType
from urllib.parse import parse_qsl

import pytest
from distributed import Client

from hagrid_actors import (
    ApiKey,
    Asset,
    BearerToken,
    ConfigError,
    Connector,
    ConnectorError,
    JsonLines,
    OAuth2,
    SyncFailed,
    SyncStatus,
    UsageError,
)
from hagrid_actors.fleet import Fleet
from tests.cluster.rig import ITEMS, SECRET, eventually, pid_of, running, written_ids
from tests.support import PATIENCE, Reply
from tests.support.items import Item, Items, Part, ids, variant


def failure_of(future):
    with pytest.raises(SyncFailed) as raised:
        future.result(PATIENCE)
    return raised.value


def test_the_future_gives_the_report_and_the_sinks_get_the_assets(submit, tmp_path):
    report = submit(namespace="acme", sinks=[JsonLines(tmp_path)]).result(PATIENCE)
    assert (report.namespace, report.status, report.assets["Part"].published) == ("acme", SyncStatus.SUCCESSFUL, 3)
    assert written_ids(tmp_path, "acme", "Part") == [10, 20, 30]


def test_the_settings_give_what_a_submit_leaves_out(make_fleet, api, tmp_path):
    auth = {"type": "bearer", "token": SECRET}
    connector = {"package": "tests.support.items", "namespace": "usual", "base_url": api.url, "auth": auth}
    make_fleet(connector=connector, sinks=[{"type": "jsonl", "path": tmp_path}]).submit().result(PATIENCE)
    assert written_ids(tmp_path, "usual", "Item") == [1, 2, 3]
    assert {call.headers["Authorization"] for call in api.calls} == {f"Bearer {SECRET}"}


def test_a_failure_raises_as_wait_does(submit, api):
    api.route("/items/2/parts", Reply(status=404))
    assert [(each.step, each.status) for each in failure_of(submit()).report.failures] == [("Parts", 404)]


def test_on_end_reads_the_assets_on_the_worker(submit, api, tmp_path):
    note = tmp_path / "note"
    submit(on_end=lambda sync: note.write_text(f"{os.getpid()} {ids(sync, Part)}")).result(PATIENCE)
    assert note.read_text() == f"{pid_of(api.calls[0])} [10, 20, 30]"


@pytest.mark.parametrize(
    ("status", "on_end", "culprits"),
    [
        (200, lambda sync: 1 / 0, ["on_end"]),
        (200, lambda sync: sys.exit(0), ["on_end"]),
        (404, lambda sync: 1 / 0, ["Items", "on_end"]),
        (404, lambda sync: sync.consumer.get_assets(Item), ["Items"]),
    ],
)
def test_what_on_end_raises_is_a_failure_unless_it_is_the_syncs_own(submit, api, status, on_end, culprits):
    api.route("/items", Reply([], status))
    report = failure_of(submit(on_end=on_end)).report
    assert ([each.step for each in report.failures], report.failure_count) == (culprits, len(culprits))


def test_workers_of_one_thread_run_many_syncs_at_once(submit, api, hold):
    api.route("/items", hold)
    futures = [submit(namespace=f"many-{number}") for number in range(20)]
    hold.await_callers(20)
    hold.release()
    assert {future.result(PATIENCE).status for future in futures} == {SyncStatus.SUCCESSFUL}
    assert len(set(map(pid_of, api.calls))) == 2


def test_a_namespace_runs_in_one_place_at_a_time_even_across_fleets(client, make_fleet, api, hold):
    api.route("/items", hold)
    futures = [fleet.submit(ITEMS, namespace="one") for fleet in (make_fleet(), make_fleet()) for _ in range(3)]
    hold.await_callers()

    def executing(dask_worker):
        return len(dask_worker.state.long_running)

    eventually(lambda: sum(client.run(executing).values()) == 6)
    assert (running(client), len(api.calls)) == (["one"], 1)
    hold.release()
    client.gather(futures)
    assert len(api.calls) == 6


def test_cancelling_stops_the_sync_publishes_nothing_and_frees_the_namespace(submit, api, hold, tmp_path):
    note = tmp_path / "note"
    api.route("/items/3/parts", hold)
    future = submit(sinks=[JsonLines(tmp_path)], on_end=lambda sync: note.write_text(sync.status.name))
    hold.await_callers()
    future.cancel()
    with pytest.raises(CancelledError):
        future.result(PATIENCE)
    submit(only=["Items"]).result(PATIENCE)
    assert note.read_text() == "CANCELLED"
    assert list(tmp_path.rglob("*.jsonl*")) == []


def test_a_sync_that_is_cancelled_while_it_waits_never_calls(client, submit, api, hold):
    api.route("/items", hold)
    first = submit()
    hold.await_callers()
    second = submit()

    def states(dask_worker):
        return [task.state for task in dask_worker.state.long_running]

    eventually(lambda: sum(map(len, client.run(states).values())) == 2)
    second.cancel()
    eventually(lambda: sum(map(len, client.run(states).values())) == 1)
    hold.release()
    first.result(PATIENCE)
    assert len(api.calls) == 1


def test_syncs_that_are_cancelled_as_soon_as_submitted_leave_no_task(client, fleet, submit, api, hold):
    api.route("/items", hold)
    futures = [submit(namespace=f"hasty-{number}") for number in range(120)]
    futures[-1].cancel()
    fleet.close()
    assert all(future.cancelled() for future in futures)
    client.submit(int).result(PATIENCE)  # the scheduler has now read all that was sent before
    eventually(lambda: "hasty" not in client.run_on_scheduler(lambda dask_scheduler: repr(dask_scheduler.tasks)))


def test_a_sync_whose_future_nobody_keeps_still_runs(submit, api, hold, tmp_path):
    api.route("/items/3/parts", hold)
    submit(namespace="dropped", sinks=[JsonLines(tmp_path)])
    gc.collect()
    hold.await_callers()
    hold.release()
    eventually((tmp_path / "dropped").exists)
    assert written_ids(tmp_path, "dropped", "Part") == [10, 20]


def hagrid_threads_on(client):
    names = client.run(lambda: [thread.name for thread in threading.enumerate()]).values()
    return [name for each in names for name in each if name.startswith("hagrid")]


def test_closing_cancels_what_is_unfinished_and_keeps_the_rest(client, fleet, submit, api, hold):
    finished = submit()
    finished.result(PATIENCE)
    api.route("/items", hold)
    unfinished = submit()
    hold.await_callers()
    fleet.close()
    assert (unfinished.cancelled(), finished.result(PATIENCE).status) == (True, SyncStatus.SUCCESSFUL)
    eventually(lambda: not hagrid_threads_on(client))
    with pytest.raises(UsageError, match="closed"):
        submit()


def test_a_client_that_goes_away_leaves_no_system_on_the_workers(client, api, hold):
    api.route("/items", hold)
    with Client(client.scheduler.address, set_as_default=False) as other:
        fleet = Fleet(other)
        fleet.submit(ITEMS, base_url=api.url)
        hold.await_callers()
    eventually(lambda: not hagrid_threads_on(client))
    fleet.close()


def test_oauth2_gets_its_token_and_reports_it_on_the_worker(submit, api, tmp_path):
    note = tmp_path / "note"
    api.route("/token", {"access_token": "fresh", "refresh_token": "rotated"})
    auth = OAuth2(f"{api.url}/token", "id", refresh_token=SECRET, on_refresh=lambda t: note.write_text(t.refresh_token))
    submit(auth=auth).result(PATIENCE)
    grant, *calls = api.calls
    assert dict(parse_qsl(grant.body.decode()))["refresh_token"] == SECRET
    assert [call.headers["Authorization"] for call in calls] == ["Bearer fresh"] * 4
    assert note.read_text() == "rotated"


def test_dask_shows_the_namespace_and_no_secret(client, make_fleet, api):
    def leak(sync):
        raise ValueError(f"{SECRET} {sync.baggage}")

    api.route("/items", lambda call: Reply({"refused": call.target, "by": call.headers.get("Authorization")}, 400))
    fleet = make_fleet(connector={"base_url": api.url, "auth": {"type": "bearer", "token": SECRET}})
    futures = [
        fleet.submit(ITEMS, namespace="shown\n1"),
        fleet.submit(ITEMS, namespace="shown\n2", auth=ApiKey(SECRET, param="key")),
        fleet.submit(ITEMS, namespace="shown\n3", auth=BearerToken(SECRET), baggage={"token": SECRET}, on_end=leak),
    ]
    errors = list(map(failure_of, futures))

    def tasks(dask_scheduler):
        return [
            (task, task.run_spec, task.exception_text, task.traceback_text) for task in dask_scheduler.tasks.values()
        ]

    on_scheduler = client.run_on_scheduler(lambda dask_scheduler: repr(tasks(dask_scheduler)))
    with_namespace = [repr(client.get_worker_logs()), repr(futures), repr(errors), on_scheduler]
    others = [client.get_scheduler_logs(), client.get_events(), client.story(*(f.key for f in futures)), fleet.config]
    assert all("shown\\" in text for text in with_namespace)
    assert SECRET not in repr([with_namespace, others])
    assert not any("\n" in part for future in futures for part in future.key)


def test_a_step_that_has_no_importable_name_is_refused_at_once(fleet):
    with pytest.raises(ConnectorError, match="can't import Items: define it at the top level"):
        fleet.submit(Connector([variant(Items)]))


def test_a_module_that_workers_lack_is_named(submit, monkeypatch):
    module = ModuleType("only_here")
    module.Local = type(Asset)("Local", (Asset,), {"__module__": module.__name__})
    monkeypatch.setitem(sys.modules, module.__name__, module)
    with pytest.raises(ConnectorError, match=r"a worker can't import .*only_here.*installed on each"):
        submit(baggage={"kind": module.Local}).result(PATIENCE)
    assert submit().result(PATIENCE).status is SyncStatus.SUCCESSFUL


@pytest.mark.parametrize("make", [threading.Lock, multiprocessing.Lock])
def test_what_cannot_be_pickled_is_refused_at_once(submit, make):
    with pytest.raises(ConfigError, match=r"(?i)must be picklable.*lock"):
        submit(services=[make()])


def test_a_wrong_option_is_refused_at_once(submit):
    with pytest.raises(TypeError, match="base_url"):
        submit(base_uri="")


def test_settings_that_no_worker_can_use_fail_the_fleet_and_leave_nothing(client, make_fleet, tmp_path):
    with pytest.raises(ConfigError, match="CA bundle"):
        make_fleet(http={"ca_bundle": tmp_path / "absent.pem"})
    plugins = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.worker_plugins))
    assert [name for name in plugins if name.startswith("hagrid")] == []
