"""What the workers must agree on. It lives in the scheduler, which knows at once when a worker is lost."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Hashable
from contextlib import suppress
from typing import Any, NamedTuple

from distributed import Scheduler, SchedulerPlugin

Key = tuple[str, str, str]

_TASK = "hagrid-sync"
_LONGEST_WAIT = 0.5
"""Then the worker looks whether its task is still wanted, and asks again."""
_SWEEP_SECONDS = 60
_GRACE_SECONDS = 10
"""For a worker to stop a sync that Dask has taken from it. Dask starts the task elsewhere without waiting."""
_GRACE_AFTER_HANG_UP = 1
"""That worker is dead, or else knows already that it must stop."""


def key_of(namespace: str, token: str) -> Key:
    """Dask's dashboard and logs show it. The namespace is quoted, so that no control character gets into them."""
    return _TASK, repr(namespace)[1:-1], token


def plugin_prefix(client: str) -> str:
    """How the names of one client's worker plugins begin."""
    return f"hagrid-{client}-"


class _Claim(NamedTuple):
    worker: str
    key: Key
    released: asyncio.Event


class Registry(SchedulerPlugin):
    """Who runs each namespace, how much of its rate limits is spent, and the reports of the syncs that have ended.

    It decides nothing about what runs where. Workers reach it through the scheduler's handlers `hagrid_*`.
    """

    name = "hagrid-registry"
    idempotent = True

    async def start(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._claims: dict[str, _Claim] = {}
        self._usages: dict[str, tuple[float, bytes]] = {}
        self._reports: dict[Hashable, bytes] = {}
        self._swept_at = time.monotonic()
        scheduler.handlers.update(hagrid_claim=self.claim, hagrid_spend=self.spend, hagrid_release=self.release)

    async def claim(self, key: Key, worker: str, may_wait: bool) -> dict[str, Any]:
        """Dask runs a task again if the worker that holds its result is lost; it then gets its report from here."""
        namespace = key[1]
        if may_wait and namespace in self._claims and key not in self._reports:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._claims[namespace].released.wait(), _LONGEST_WAIT)
        if key in self._reports:
            return {"report": self._reports[key]}
        if namespace in self._claims:
            return {}
        task = self._scheduler.tasks.get(key)
        if not (task and task.processing_on and task.processing_on.address == worker):
            await asyncio.sleep(_LONGEST_WAIT)
            return {}
        self._claims[namespace] = _Claim(worker, key, asyncio.Event())
        return {"usage": self._usages.get(namespace, (0, b"{}"))[1]}

    def spend(self, key: Key, worker: str, usage: bytes, seconds: float) -> bool:
        """False if the worker must stop the sync. `usage` matters for `seconds`."""
        now = time.monotonic()
        if now > self._swept_at + _SWEEP_SECONDS:
            self._swept_at = now
            self._usages = {name: entry for name, entry in self._usages.items() if entry[0] > now}
        if is_holder := self._holds(key, worker):
            self._usages[key[1]] = (now + seconds, usage)
        return is_holder and worker in self._scheduler.workers

    def release(self, key: Key, worker: str, report: bytes | None = None) -> None:
        if self._holds(key, worker):
            self._claims.pop(key[1]).released.set()
            if report and key in self._scheduler.tasks:
                self._reports[key] = report

    def transition(self, key: Any, start: str, finish: str, *_: Any, stimulus_id: str, **__: Any) -> None:
        if not (isinstance(key, tuple) and key[0] == _TASK):
            return
        if finish == "forgotten":
            self._reports.pop(key, None)
        if start == "processing" and (claim := self._claims.get(key[1])) and claim.key == key:
            grace = _GRACE_AFTER_HANG_UP if stimulus_id.startswith("handle-worker-cleanup") else _GRACE_SECONDS
            asyncio.get_running_loop().call_later(grace, self.release, key, claim.worker)

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        """A client that dies has closed no Fleet, whose systems would stay on the workers for good."""
        for name in scheduler.worker_plugins:
            if name.startswith(plugin_prefix(client)):
                scheduler.loop.add_callback(scheduler.unregister_worker_plugin, None, name)

    def _holds(self, key: Key, worker: str) -> bool:
        claim = self._claims.get(key[1])
        return claim is not None and (claim.key, claim.worker) == (key, worker)
