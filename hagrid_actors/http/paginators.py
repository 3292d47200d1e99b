"""How to get from one page to the next. A paginator holds no state, so one serves every parent and sync."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from copy import copy
from urllib.parse import urljoin

from requests import Request, Response

from hagrid_actors.http.decoding import read
from hagrid_actors.model.errors import Fail
from hagrid_actors.model.paths import Path, split

_LINK = re.compile(r"<([^>]*)>([^<]*)")
_REL = re.compile(r';\s*rel\s*=\s*(?:"([^"]*)"|([^\s;,]+))', re.IGNORECASE)


class Paginator(ABC):
    @abstractmethod
    def next_request(self, request: Request, response: Response) -> Request | None:
        """None after the last page."""


def following(request: Request, response: Response, link: str) -> Request:
    """A link is complete, so the first request's params don't go with it."""
    follower = copy(request)
    follower.url, follower.params = urljoin(response.url, link.strip()), {}
    return follower


class LinkHeader(Paginator):
    """Follows `Link: <...>; rel="next"`."""

    def next_request(self, request: Request, response: Response) -> Request | None:
        for link, attributes in _LINK.findall(response.headers.get("Link", "")):
            rel = _REL.search(attributes)
            if rel and "next" in (rel[1] or rel[2] or "").strip("'").lower().split():
                return following(request, response, link)
        return None


class NextUrl(Paginator):
    """Follows the URL at `path` in the body, until it is missing, null or empty."""

    def __init__(self, path: Path) -> None:
        self.path = split(path)

    def next_request(self, request: Request, response: Response) -> Request | None:
        link = read(response, self.path)
        if link is None or link == "" or link is False:
            return None
        if not isinstance(link, str):
            raise Fail(f"{'.'.join(self.path)!r} should hold the next page's URL, but holds {link!r:.100}")
        return following(request, response, link)
