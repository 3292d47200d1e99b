"""Back-pressure. Inboxes are unbounded and sends never block, so a DagNode checks for credit before it fetches."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable


class Credit:
    """Counts the records that were sent to a stage and that it hasn't dealt with yet."""

    def __init__(self, limit: int) -> None:
        self.used = 0
        self._limit: float = limit
        self._waiting: set[Callable[[], None]] = set()
        self._lock = threading.Lock()

    def spend(self, records: int) -> None:
        with self._lock:
            self.used += records

    def refund(self, records: int) -> None:
        with self._lock:
            self.used -= records
            if not self._waiting or self.used > self._limit / 2:
                return
            waiting, self._waiting = self._waiting, set()
        for wake in waiting:
            wake()

    def available(self, wake: Callable[[], None]) -> bool:
        """If not, `wake` is called once when there is room again."""
        if self.used < self._limit:
            return True
        with self._lock:
            if self.used < self._limit:
                return True
            self._waiting.add(wake)
            return False

    def wait(self) -> None:
        """Block until there is room."""
        if self.used >= self._limit and not self.available((room := threading.Event()).set):
            room.wait()

    def lift(self) -> None:
        """Nobody is to wait any more."""
        self._limit = math.inf
        self.refund(0)
