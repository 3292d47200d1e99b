"""The connections that wait for their next request."""

from __future__ import annotations

import time
from collections import deque
from typing import Generic, Protocol, TypeVar

_TRUSTED_SECONDS = 0.1
"""A connection that served a request this recently takes a GET without first being asked whether it is alive."""


class Connection(Protocol):
    @property
    def is_connected(self) -> bool: ...
    def close(self) -> None: ...


C = TypeVar("C", bound=Connection)


class IdleConnections(Generic[C]):
    """Safe from any thread."""

    def __init__(self) -> None:
        self.trusting = True
        """False once the server has broken a connection: it may be one that closes them unannounced."""
        self._idle: deque[tuple[C, float]] = deque()

    def put(self, connection: C) -> None:
        self._idle.append((connection, time.monotonic()))

    def take(self, method: str) -> C | None:
        on_trust = self.trusting and method == "GET"
        while True:
            try:
                connection, last_used = self._idle.pop()
            except IndexError:
                return None
            if (on_trust and time.monotonic() - last_used < _TRUSTED_SECONDS) or connection.is_connected:
                return connection
            connection.close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[0].close()
