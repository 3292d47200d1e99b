"""Syncs three tenants on a schedule, and serves /status and /metrics on loopback until SIGTERM or Ctrl-C.

python docs/examples/daemon.py FOLDER
"""

import argparse
import logging
import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from queue import Empty, SimpleQueue
from wsgiref.simple_server import make_server
from wsgiref.types import StartResponse, WSGIEnvironment

import msgspec
from prometheus_client import CollectorRegistry, make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer

from connectors.facebook import connector
from connectors.facebook.assets import UserUsage
from connectors.facebook.fake_api import TOKEN, FakeApi
from hagrid_actors import ActorSystem, AlreadyRunning, BearerToken, JsonLines, Sync
from hagrid_actors.prometheus import HagridCollector


class Daemon:
    def __init__(self, system: ActorSystem, urls: dict[str, str], folder: str) -> None:
        self.system = system
        self.urls = urls
        self.sink = JsonLines(folder)
        self.last: dict[str, str | None] = dict.fromkeys(urls)
        registry = CollectorRegistry()
        registry.register(HagridCollector(system))
        self.metrics = make_wsgi_app(registry)

    def sync_all(self) -> None:
        for tenant, url in self.urls.items():
            with suppress(AlreadyRunning):  # a slow tenant misses this round
                self.system.start_sync(
                    connector,
                    namespace=tenant,
                    base_url=url,
                    auth=BearerToken(TOKEN),
                    only=[UserUsage],
                    sinks=[self.sink],
                    keep=False,
                    deadline=600,
                ).add_done_callback(self.note_end)

    def note_end(self, sync: Sync) -> None:
        self.last[sync.namespace] = sync.status.name

    def answer(self, environ: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        if environ["PATH_INFO"] == "/metrics":
            return list(self.metrics(environ, respond))
        if environ["PATH_INFO"] == "/status":
            respond("200 OK", [("Content-Type", "application/json")])
            return [msgspec.json.encode({"last": self.last, "now": self.system.snapshot()})]
        respond("404 Not Found", [("Content-Type", "text/plain")])
        return [b"Try /status or /metrics\n"]

    @contextmanager
    def serving(self, port: int) -> Iterator[str]:
        with make_server("127.0.0.1", port, self.answer, ThreadingWSGIServer) as server:
            threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
            try:
                yield f"http://127.0.0.1:{server.server_port}"
            finally:
                server.shutdown()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="where each tenant's assets are written")
    parser.add_argument("--port", type=int, default=8766, help="0 takes any free port (default: %(default)s)")
    parser.add_argument("--every", type=float, default=30, help="seconds between rounds (default: %(default)s)")
    options = parser.parse_args()
    if not 0 < options.every < 1e8:
        parser.error("--every must be a number of seconds, over 0")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")

    signals: SimpleQueue[int] = SimpleQueue()  # unlike an Event, it is safe in a signal handler
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _: signals.put(received))

    with ExitStack() as stack:
        urls = {tenant: stack.enter_context(FakeApi()).url for tenant in ("acme", "globex", "initech")}
        daemon = Daemon(stack.enter_context(ActorSystem.start()), urls, options.folder)
        print("Serving", stack.enter_context(daemon.serving(options.port)), flush=True)
        while True:
            daemon.sync_all()
            with suppress(Empty):
                signals.get(timeout=options.every)
                return


if __name__ == "__main__":
    main()
