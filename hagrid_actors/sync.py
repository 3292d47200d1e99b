"""One run of one connector for one namespace."""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from typing import Any, Protocol, Self, TypeVar

import msgspec

from hagrid_actors.config_file import convert
from hagrid_actors.http.session import Auth, Session
from hagrid_actors.http.transport import Transport
from hagrid_actors.model.config import Config, ProcessorConfig
from hagrid_actors.model.connector import Connector
from hagrid_actors.model.errors import ConfigError, UsageError
from hagrid_actors.model.guard import explain
from hagrid_actors.model.ledger import Ledger
from hagrid_actors.model.report import SyncReport, SyncStatus
from hagrid_actors.model.steps import RateLimit
from hagrid_actors.processor.task import ProcessorTask
from hagrid_actors.publisher.consumer import Consumer, checked, wait_for_end
from hagrid_actors.publisher.publisher import Publisher
from hagrid_actors.publisher.results import Results
from hagrid_actors.runtime.actor import Ref, tell
from hagrid_actors.runtime.messages import Start
from hagrid_actors.runtime.run import Run
from hagrid_actors.runtime.threads import Threads, on_own_thread
from hagrid_actors.runtime.timer import Timer
from hagrid_actors.traverser.budgets import Budgets
from hagrid_actors.traverser.pool import Pool
from hagrid_actors.traverser.settings import TraverserSettings
from hagrid_actors.traverser.traversal import DagTraversal, StopFetching

T = TypeVar("T")
_LAST_CALLBACKS_SECONDS = 0.2
"""How long those who wait for a sync also wait for its `sync_finished` callbacks."""


class Host(Protocol):
    """What a Sync needs of its system."""

    config: Config
    threads: Threads
    timer: Timer
    pool: Pool
    transport: Transport

    def admit(self, sync: Sync) -> None: ...
    def release(self, sync: Sync) -> None: ...


class Sync:
    """Made by `ActorSystem.create_sync`. Safe from any thread; only `wait` and `close` block."""

    def __init__(
        self,
        host: Host,
        connector: Connector,
        *,
        namespace: str,
        base_url: str | None,
        auth: Auth | None,
        baggage: Mapping[str, Any],
        rate_limit: RateLimit | None,
        only: Iterable[type | str] | None,
        limit: int | None,
        services: Iterable[object] | Mapping[type, object],
    ) -> None:
        if not isinstance(rate_limit, RateLimit | None):
            raise ConfigError(f"rate_limit must be a RateLimit(calls, seconds), not {rate_limit!r}")
        if not isinstance(namespace, str):
            raise ConfigError(f"namespace must be text, not {namespace!r}")
        if limit is not None and not (isinstance(limit, int) and limit >= 1):
            raise ConfigError(f"limit must be a number of records, 1 or more, not {limit!r}")
        self.connector = connector
        self._limit = limit
        self.namespace = namespace
        self.baggage = dict(baggage)
        self.processor_config = copy(host.config.processor)
        self._host = host
        self._plan = connector.plan(only)
        self._ledger = Ledger(namespace, self._plan)
        self._session = Session(host.transport, self._ledger.secrets, base_url, auth)
        self._results = Results(self._plan.published)
        self.analytics = self._ledger.analytics
        self.consumer = Consumer(self._results)
        self.traverser_config = TraverserSettings(connector, self._plan, host.config, rate_limit, self._session.origin)
        given = services if isinstance(services, Mapping) else {type(service): service for service in services}
        self._services: dict[type, Any] = {Session: self._session, **given}
        self._lock = threading.Lock()
        self._run: Run | None = None
        self._began: float | None = None
        self._ending = False

    def __repr__(self) -> str:
        return f"<Sync {self.namespace!r} {self.status.name}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def status(self) -> SyncStatus:
        """PENDING until it is started and has its turn."""
        if report := self._results.report:
            return report.status
        return SyncStatus.PENDING if self._began is None else SyncStatus.RUNNING

    @property
    def report(self) -> SyncReport:
        """A snapshot, at any time."""
        return self._results.report or self._ledger.report(self.status, self._seconds())

    def get_service(self, kind: type[T]) -> T:
        """The object of that type which the host passed in `services`."""
        if kind in self._services:
            return self._services[kind]  # type: ignore[no-any-return]
        for service in self._services.values():
            if isinstance(service, kind):
                return service
        raise LookupError(f"this sync has no {kind.__name__}: pass one in start_sync(services=[...])")

    def start(self) -> Self:
        with self._lock:
            if self._results.started or self._ending:
                raise UsageError("a sync runs only once: create another")
            self._processor = self._host.config.processor
            if self.processor_config != self._processor:
                given = msgspec.to_builtins(self.processor_config)
                self._processor = convert(given, ProcessorConfig, "processor_config")
            self._results.started = True
        try:
            self._host.admit(self)
        except UsageError:
            self._results.started = False
            raise
        return self

    def wait(self, timeout: float | None = None, check: bool = True) -> SyncReport:
        """Raises SyncFailed or SyncCancelled unless `check` is false; and TimeoutError, which stops nothing."""
        report = wait_for_end(self._results, "wait()", timeout)
        return checked(report) if check else report

    def cancel(self) -> None:
        """Stop everything. The sync ends CANCELLED, unless it has ended already."""
        self._stop(Run.halt)

    def stop_traversal(self) -> None:
        """Stop fetching, and finish processing what has come. The sync ends CANCELLED."""
        self._stop(_stop_fetching)

    def close(self) -> None:
        """Cancel, and free the assets. The report stays."""
        self.cancel()
        if not on_own_thread():
            self._results.wait()
        self._results.free()

    def _stop(self, how: Callable[[Run], None]) -> None:
        with self._lock:
            if self._ending:
                return
            if self._run is not None:
                how(self._run)
                return
            self._ending = True
        self._conclude(SyncStatus.CANCELLED)

    def _launch(self, budgets: Budgets) -> bool:
        """Called by the system when the sync's turn has come. False if it could not begin, and must be concluded."""
        host = self._host
        with self._lock:
            if self._ending:
                return True
            self._began = time.monotonic()
            run = Run(self._plan, self._ledger, self._processor, host.threads, host.timer, self._limit)
            setups = self.traverser_config._attach(budgets, weakref.ref(self))
            try:
                tell(DagTraversal.start(run, _Stages(self, run), host.pool, setups), Start())
            except RuntimeError as error:
                self._ledger.fail("DagTraversal", explain(error, "starting a thread"), announce=False)
                self._ending = True
                return False
            self._run = run
        return True

    def _conclude(self, status: SyncStatus) -> None:
        with self._lock:
            self._ending = True
            self._run = None
        self._results.seal()
        self._session.close()
        self.traverser_config._detach()
        self._host.release(self)
        self._results.report = self._ledger.report(status, self._seconds())
        overdue = self._host.timer.after(_LAST_CALLBACKS_SECONDS, self._results.settle)
        self.analytics.event("sync_finished", status=status)
        self._host.timer.cancel(overdue)
        self._results.settle()

    def _seconds(self) -> float:
        return 0 if self._began is None else time.monotonic() - self._began


def _stop_fetching(run: Run) -> None:
    run.fetching = False
    tell(run.supervisor, StopFetching())


class _Stages:
    """Gives the DagTraversal what lies outside the traverser."""

    def __init__(self, sync: Sync, run: Run) -> None:
        self._sync = sync
        self._run = run
        self.interrupt = sync._session.interrupt
        self.conclude = sync._conclude

    def start_stages(self, started: list[Ref]) -> None:
        run = self._run
        run.publisher = Publisher.start(run, self._sync._results)
        started.append(run.publisher)
        for _ in range(run.processor_count):
            run.processors.append(ProcessorTask.start(run))
            started.append(run.processors[-1])
