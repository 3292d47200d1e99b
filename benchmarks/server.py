"""The API that is fetched from. It runs in its own process, and only looks up replies that were made beforehand."""

from __future__ import annotations

import asyncio
import json
import pickle
import subprocess
import sys
import time
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import cast

ROOT = Path(__file__).parents[1]


def reply(body: object, status: str = "200 OK", headers: Mapping[str, str] | None = None) -> bytes:
    data = json.dumps(body, separators=(",", ":")).encode()
    fields = {"Content-Type": "application/json", "Content-Length": len(data), **(headers or {})}
    return "\r\n".join([f"HTTP/1.1 {status}", *(f"{k}: {v}" for k, v in fields.items()), "", ""]).encode() + data


_NOT_FOUND = reply({}, "404 Not Found")
_REFUSED = reply({}, "429 Too Many Requests", {"Retry-After": "1"})


@dataclass(frozen=True)
class Api:
    replies: Mapping[str, bytes]
    """A `reply` for each GET target, its query included."""
    latency: float = 0
    limit: int | None = None
    """Calls past this many in any second are refused."""


class Server:
    """The harness's end of the process."""

    def __init__(self, process: subprocess.Popen[bytes], api: Api) -> None:
        self._process = process
        self.url = f"http://127.0.0.1:{int(self._ask(pickle.dumps(api)))}"

    def take_figures(self) -> dict[str, float]:
        """What the server has counted since the last call. Its rate limit starts afresh too."""
        return dict(json.loads(self._ask(b"\n")))

    def _ask(self, message: bytes) -> bytes:
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(message)
        self._process.stdin.flush()
        return self._process.stdout.readline()


@contextmanager
def serving(api: Api) -> Iterator[Server]:
    """The process ends when its stdin closes, so it can't outlive the harness."""
    command = [sys.executable, "-m", __name__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=ROOT) as process:
        yield Server(process, api)


class _Responder:
    def __init__(self, api: Api) -> None:
        self.api = api
        self._admitted: deque[float] = deque()
        self._counts: Counter[str] = Counter()
        self._cpu_before = time.process_time()

    def answer(self, target: str) -> bytes:
        self._counts["requests"] += 1
        if self.api.limit:
            now = time.monotonic()
            while self._admitted and self._admitted[0] <= now - 1:
                self._admitted.popleft()
            if len(self._admitted) >= self.api.limit:
                self._counts["refused"] += 1
                return _REFUSED
            self._admitted.append(now)
        return self.api.replies.get(target, _NOT_FOUND)

    def take_figures(self) -> dict[str, float]:
        figures = {"requests": self._counts["requests"], "server_cpu_seconds": time.process_time() - self._cpu_before}
        if self.api.limit:
            figures["refused"] = self._counts["refused"]
        self._admitted.clear()
        self._counts.clear()
        self._cpu_before = time.process_time()
        return figures


class _Connection(asyncio.Protocol):
    def __init__(self, responder: _Responder) -> None:
        self._responder = responder
        self._unread = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        *requests, self._unread = (self._unread + data).split(b"\r\n\r\n")
        for request in requests:
            answer = self._responder.answer(request.split(b" ", 2)[1].decode())
            if latency := self._responder.api.latency:
                asyncio.get_running_loop().call_later(latency, self._transport.write, answer)
            else:
                self._transport.write(answer)


async def _serve(api: Api) -> None:
    responder = _Responder(api)
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: _Connection(responder), "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    while await asyncio.to_thread(sys.stdin.buffer.readline):
        print(json.dumps(responder.take_figures()), flush=True)


if __name__ == "__main__":
    asyncio.run(_serve(pickle.load(sys.stdin.buffer)))
