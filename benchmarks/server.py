"""The API that the benchmarks fetch from. It runs in its own process, and is too cheap to be what is measured."""

from __future__ import annotations

import asyncio
import json
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import cast


def _reply(body: object, status: str = "200 OK") -> bytes:
    data = json.dumps(body).encode()
    return f"HTTP/1.1 {status}\r\nContent-Type: application/json\r\nContent-Length: {len(data)}\r\n\r\n".encode() + data


@cache
def _answer(target: bytes) -> bytes:
    match target.decode().split("/")[1:]:
        case ["parents", count]:
            return _reply([{"id": number, "name": f"parent-{number}"} for number in range(int(count))])
        case ["children", parent]:
            return _reply([{"id": int(parent) * 3 + n, "parent_id": int(parent), "text": "child"} for n in range(3)])
    return _reply({}, "404 Not Found")


class _Connection(asyncio.Protocol):
    def __init__(self, limit: int, arrivals: deque[float]) -> None:
        self._limit = limit
        self._arrivals = arrivals
        self._unread = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        *requests, self._unread = (self._unread + data).split(b"\r\n\r\n")
        for request in requests:
            self._transport.write(_answer(request.split(b" ", 2)[1]) if self._admit() else _reply({}, "429 Slow Down"))

    def _admit(self) -> bool:
        if not self._limit:
            return True
        now = time.monotonic()
        self._arrivals.append(now)
        while self._arrivals[0] <= now - 1:
            self._arrivals.popleft()
        return len(self._arrivals) <= self._limit


async def _serve(limit: int) -> None:
    arrivals: deque[float] = deque()
    server = await asyncio.get_running_loop().create_server(lambda: _Connection(limit, arrivals), "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


@contextmanager
def running(limit: int = 0) -> Iterator[str]:
    """The URL of a fresh server. With a `limit`, it refuses calls past that many in any second."""
    with subprocess.Popen([sys.executable, "-m", __name__, str(limit)], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout is not None
            yield f"http://127.0.0.1:{int(process.stdout.readline())}"
        finally:
            process.kill()


if __name__ == "__main__":
    asyncio.run(_serve(int(sys.argv[1])))
