"""The default transport: requests' HTTPAdapter, with all that is the same for each request done once."""

from __future__ import annotations

import ssl
from collections import deque
from typing import Any

from msgspec import Struct
from requests import PreparedRequest, Response
from requests.adapters import HTTPAdapter
from urllib3 import Timeout
from urllib3.connection import HTTPConnection
from urllib3.response import HTTPResponse

from hagrid_actors.http.calls import Call, current
from hagrid_actors.http.replies import TooLarge, new_response

_CHUNK = 1 << 20
LONGEST_CONNECT = 30


class Route(Struct, frozen=True):
    """How to reach one origin."""

    origin: str
    proxy: str | None
    tls: ssl.SSLContext | None
    timeout: float
    max_body: int


class LeanAdapter(HTTPAdapter):
    """Serves one origin, and returns responses that are read to the end. It is its own connection pool."""

    def __init__(self, route: Route) -> None:
        super().__init__()
        self._route = route
        self._timeout = Timeout(route.timeout)
        self._idle: deque[HTTPConnection] = deque()
        tls = {"ssl_context": route.tls} if route.tls else {}
        manager = self.proxy_manager_for(route.proxy) if route.proxy else self.poolmanager
        self._factory: Any = manager.connection_from_url(route.origin, pool_kwargs=tls)
        self._tunnels = bool(self._factory.proxy and route.tls)
        self._forwards = bool(self._factory.proxy and not route.tls)

    def exchange(self, request: PreparedRequest) -> Response:
        return self.send(request, stream=True, timeout=self._timeout)  # type: ignore[arg-type]

    def get_connection_with_tls_context(self, *_: Any, **__: Any) -> Any:
        return self

    def cert_verify(self, *_: Any, **__: Any) -> None:
        """The route's context holds the certificates; loading them for each connection takes 20 ms."""

    def request_url(self, request: PreparedRequest, proxies: Any) -> str:
        url = request.url or ""
        return url if self._forwards else url[url.index("/", 8) :]

    def urlopen(self, method: str, url: str, body: Any, headers: Any, **_: Any) -> HTTPResponse:
        """In place of urllib3's, which logs each URL, API key and all."""
        call: Call = current.call
        connection = self._connection()
        try:
            sock = getattr(connection.sock, "socket", connection.sock)  # TLS inside TLS wraps the real one
            if not call.attach(sock):
                raise TimeoutError
            call.sent = True
            if self._forwards:
                headers = {**headers, **self._factory.proxy_headers}
            connection.request(method, url, body, headers, preload_content=False)
            raw = connection.getresponse()
        except BaseException:
            call.attach(None)
            connection.close()
            raise
        vars(raw)["_lent"] = connection
        return raw

    def build_response(self, req: PreparedRequest, resp: Any) -> Response:
        connection = vars(resp).pop("_lent", None)
        try:
            content = self._read(resp)
        except BaseException:
            resp.close()
            if connection:
                current.call.attach(None)
                connection.close()
            raise
        if connection and current.call.attach(None):
            self._idle.append(connection)
        elif connection:
            connection.close()
        return new_response(req, self, resp.status, resp.reason, resp.headers.iteritems(), content)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
        super().close()

    def _connection(self) -> HTTPConnection:
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                break
            if connection.is_connected:
                return connection
            connection.close()
        return self._connect()

    def _connect(self) -> HTTPConnection:
        connection: HTTPConnection = self._factory._new_conn()
        connection.timeout = min(self._route.timeout, LONGEST_CONNECT)
        try:
            if self._tunnels:
                self._factory._prepare_proxy(connection)
            else:
                connection.connect()
        except BaseException:
            connection.close()
            raise
        connection.timeout = self._route.timeout
        return connection

    def _read(self, raw: HTTPResponse) -> bytes:
        """Counts decoded bytes, since a few kilobytes of gzip can be gigabytes."""
        most = self._route.max_body
        if (raw.length_remaining or 0) > most:
            raise TooLarge(most)
        chunks, size = [], 0
        for chunk in raw.stream(_CHUNK, decode_content=True):
            chunks.append(chunk)
            size += len(chunk)
            if size > most:
                raise TooLarge(most)
        return b"".join(chunks)
