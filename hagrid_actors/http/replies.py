"""Builds the `requests.Response` that hooks see, at a fraction of the usual cost."""

from __future__ import annotations

import io
from collections.abc import Iterable
from datetime import timedelta
from functools import cached_property
from http.client import HTTPMessage
from types import SimpleNamespace
from typing import Any

from requests import PreparedRequest, Response
from requests.cookies import RequestsCookieJar, extract_cookies_to_jar
from requests.structures import CaseInsensitiveDict
from requests.utils import get_encoding_from_headers

from hagrid_actors.model.errors import Fail


class TooLarge(Fail):
    def __init__(self, most: int) -> None:
        super().__init__(f"the body is over {most / 2**20:g} MB: ask for smaller pages, or raise http.max_body_mb")


class Reply(Response):
    """A Response that is already read, and works out its rarely used parts on demand."""

    _content_consumed = True
    _next = None
    elapsed = timedelta(0)
    header_lines: list[tuple[str, str]]

    @cached_property
    def history(self) -> list[Response]:  # type: ignore[override]
        return []

    @cached_property
    def encoding(self) -> str | None:  # type: ignore[override]
        """UTF-8 unless the server says otherwise, where requests would read `text/*` as Latin-1."""
        stated = "charset" in self.headers.get("Content-Type", "").lower() and get_encoding_from_headers(self.headers)
        return "utf-8-sig" if not stated or stated.lower() in ("utf-8", "utf8") else stated

    @cached_property
    def raw(self) -> Any:
        """The decoded body, and the headers in the place where requests' cookie code looks for them."""
        message = HTTPMessage()
        for name, value in self.header_lines:
            message[name] = value
        raw = _Raw(self.content)
        raw._original_response = SimpleNamespace(msg=message)
        return raw

    @cached_property
    def cookies(self) -> RequestsCookieJar:  # type: ignore[override]
        jar = RequestsCookieJar()
        extract_cookies_to_jar(jar, self.request, self.raw)
        return jar


class _Raw(io.BytesIO):
    _original_response: SimpleNamespace


def new_response(
    request: PreparedRequest, adapter: Any, status: int, reason: str, lines: Iterable[tuple[str, str]], content: bytes
) -> Response:
    reply = Reply.__new__(Reply)
    reply.header_lines = lines = list(lines)
    reply.headers = CaseInsensitiveDict()
    headers = reply.headers
    for name, value in lines:
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    reply.status_code, reply.reason, reply._content = status, reason, content
    reply.request, reply.url, reply.connection = request, request.url or "", adapter
    return reply
