"""A Dask worker's ActorSystem, and the task that runs one sync on it."""

from __future__ import annotations

import asyncio
import logging
import threading
import time
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from distributed import Reschedule, Worker, WorkerPlugin, get_worker, secede
from distributed.utils import sync as run_on_loop
from msgspec import structs

from hagrid_actors.cluster.order import OnEnd, Order
from hagrid_actors.model.beans import Asset
from hagrid_actors.model.config import Config
from hagrid_actors.model.errors import StoreError, UsageError
from hagrid_actors.model.guard import explain
from hagrid_actors.model.report import Incident, SyncReport, SyncStatus
from hagrid_actors.model.sink import SinkWriter
from hagrid_actors.model.usage import Usages
from hagrid_actors.publisher.consumer import checked
from hagrid_actors.sync import Sync
from hagrid_actors.system import ActorSystem

Key = tuple[str, str, str]

_log = logging.getLogger("distributed.worker")


def key_of(namespace: str, token: str) -> Key:
    """Dask's dashboard and logs show it. The namespace is quoted, so that no control character gets into them."""
    return "hagrid-sync", repr(namespace)[1:-1], token


class WorkerSystem(WorkerPlugin):
    """Dask sets it up on every worker, also on those that join later."""

    def __init__(self, config: Config) -> None:
        self._config = config

    def setup(self, worker: Worker) -> None:
        self.system = ActorSystem(self._config)
        self.syncs: dict[Hashable, Sync] = {}
        self.is_closing = False

    async def teardown(self, worker: Worker) -> None:
        self.is_closing = True
        await asyncio.to_thread(self.system.stop)

    def transition(self, key: Hashable, start: str, finish: str, **_: Any) -> None:
        if finish == "released" and (sync := self.syncs.get(key)):
            sync.cancel()


def run_sync(plugin: str, token: str, order: Order) -> SyncReport:
    worker = get_worker()
    host = worker.plugins.get(plugin)
    if not isinstance(host, WorkerSystem):
        raise Reschedule
    return checked(_Task(worker, host, key_of(order.namespace, token)).run(order))


class _Task:
    """It keeps Dask's thread only until its sync has a turn. So a full worker takes no more, and the rest can move."""

    def __init__(self, worker: Worker, host: WorkerSystem, key: Key) -> None:
        self._worker = worker
        self._host = host
        self._key = key
        self._has_seceded = False

    def run(self, order: Order) -> SyncReport:
        connector, options, on_end = order.unpack()
        sync = self._host.syncs[self._key] = self._host.system.create_sync(connector, **options)
        try:
            while not (answer := self.ask("claim", key=self._key)):
                self._secede()
                self._leave_if_unwanted()
            if "report" in answer:
                return msgspec.json.decode(answer["report"], type=SyncReport)
            report = None
            try:
                report = self._run(sync, msgspec.json.decode(answer["usage"], type=Usages), on_end)
                return report
            finally:
                with suppress(OSError):  # the scheduler is gone, and its registry with it
                    self.ask("release", key=self._key, report=report and msgspec.json.encode(report))
        finally:
            del self._host.syncs[self._key]
            sync.close()

    def ask(self, verb: str, **arguments: Any) -> Any:
        worker = self._worker
        handler = getattr(worker.scheduler, f"hagrid_{verb}")
        return run_on_loop(worker.loop, handler, namespace=self._key[1], worker=worker.address, **arguments)

    def _run(self, sync: Sync, earlier: Usages, on_end: OnEnd | None) -> SyncReport:
        has_turn = threading.Event()
        sync.analytics.on("sync_started", lambda _: has_turn.set())
        sync.add_done_callback(lambda _: has_turn.set())
        sync._join_fleet(self._key[2], _SharedUsage(self, sync, earlier))
        self._leave_if_unwanted()
        try:
            sync.start()
        except UsageError:  # it was cancelled, or the system stopped, just now
            self._leave_if_unwanted()
            raise
        has_turn.wait()
        self._secede()
        report = sync.wait(check=False)
        if report.status is not SyncStatus.SUCCESSFUL and self._host.is_closing:
            raise Reschedule
        try:
            if on_end:
                on_end(sync)
        except BaseException as error:
            report = _failed_after_all(report, sync._ledger.secrets.scrub(explain(error, "on_end").cause))
        _log.info("The sync of %r is %s after %.1f s", sync.namespace, report.status.name, report.seconds)
        return report

    def _secede(self) -> None:
        if not self._has_seceded:
            self._has_seceded = True
            secede()

    def _leave_if_unwanted(self) -> None:
        if self._host.is_closing or self._worker.state.tasks[self._key].state == "cancelled":
            raise Reschedule


def _failed_after_all(report: SyncReport, cause: str) -> SyncReport:
    if report.status is not SyncStatus.SUCCESSFUL:  # reading its assets raises, which is no news
        return report
    return structs.replace(
        report, status=SyncStatus.FAILED, failures=[Incident(step="on_end", cause=cause)], failure_count=1
    )


class _SharedUsage(SinkWriter):
    """Keeps the registry ahead of a sync's calls. As a sink, it opens before the first and ends after the last."""

    def __init__(self, task: _Task, sync: Sync, earlier: Usages) -> None:
        self._task = task
        self._settings = sync.traverser_config
        self._earlier = earlier

    def open(self, namespace: str, assets: Sequence[type[Asset]]) -> SinkWriter:
        self._settings._leases.begin(self._earlier, self._save)
        return self

    def write(self, asset: type[Asset], batch: Sequence[Any]) -> None:
        """It takes no assets."""

    def prepare(self) -> None:
        """Also the last look, before any sink commits, at whether the namespace is still ours."""
        self._settings._leases.end()

    def commit(self) -> None:
        """`prepare` has done it all."""

    def abort(self) -> None:
        with suppress(StoreError):
            self._settings._leases.end()

    def _save(self, usages: Usages) -> None:
        usages = self._earlier | usages  # another connector's budgets are kept too
        seconds = max(usage.matters_until for usage in usages.values()) - time.time()
        try:
            is_ours = self._task.ask("spend", usage=msgspec.json.encode(usages), seconds=seconds)
        except OSError as error:
            raise StoreError(f"can't reach Dask's scheduler: {error}") from None
        if not is_ours:
            raise StoreError("the scheduler has given this worker up, and its namespace to another")
