"""What the workers must agree on. It lives in the scheduler, which knows at once when a worker is lost."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Hashable
from contextlib import suppress
from typing import Any

from distributed import Scheduler, SchedulerPlugin

_LONGEST_WAIT = 0.5
"""Then the worker looks whether its task is still wanted, and asks again."""
_SWEEP_SECONDS = 60


class Registry(SchedulerPlugin):
    """Who runs each namespace, how much of its rate limits is spent, and the reports of the syncs that have ended.

    It decides nothing about what runs where. Workers reach it through the scheduler's handlers `hagrid_*`.
    """

    name = "hagrid-registry"
    idempotent = True

    async def start(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._holders: dict[str, tuple[str, asyncio.Event]] = {}
        self._usages: dict[str, tuple[float, bytes]] = {}
        self._reports: dict[Hashable, bytes] = {}
        self._swept_at = time.monotonic()
        scheduler.handlers.update(hagrid_claim=self.claim, hagrid_spend=self.spend, hagrid_release=self.release)

    async def claim(self, namespace: str, worker: str, key: Hashable) -> dict[str, Any]:
        """Dask runs a task again if the worker that holds its result is lost; it then gets its report from here."""
        if key in self._reports:
            return {"report": self._reports[key]}
        if namespace in self._holders:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._holders[namespace][1].wait(), _LONGEST_WAIT)
        if namespace in self._holders or worker not in self._scheduler.workers:
            return {}
        self._holders[namespace] = (worker, asyncio.Event())
        return {"usage": self._usages.get(namespace, (0, b"{}"))[1]}

    def spend(self, namespace: str, worker: str, usage: bytes, seconds: float) -> bool:
        """False if the worker has lost the namespace. `usage` matters for `seconds`."""
        now = time.monotonic()
        if now > self._swept_at + _SWEEP_SECONDS:
            self._swept_at = now
            self._usages = {name: entry for name, entry in self._usages.items() if entry[0] > now}
        if is_holder := self._holds(worker, namespace):
            self._usages[namespace] = (now + seconds, usage)
        return is_holder

    def release(self, namespace: str, worker: str, key: Hashable, report: bytes | None) -> None:
        if self._holds(worker, namespace):
            self._holders.pop(namespace)[1].set()
        if report and key in self._scheduler.tasks:
            self._reports[key] = report

    def remove_worker(self, scheduler: Scheduler, worker: str, **_: Any) -> None:
        for namespace in [namespace for namespace in self._holders if self._holds(worker, namespace)]:
            self._holders.pop(namespace)[1].set()

    def transition(self, key: Hashable, start: str, finish: str, *_: Any, **__: Any) -> None:
        if finish == "forgotten":
            self._reports.pop(key, None)

    def _holds(self, worker: str, namespace: str) -> bool:
        return namespace in self._holders and self._holders[namespace][0] == worker
