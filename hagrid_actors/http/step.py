"""The step that most connectors are made of."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from requests import Request, Response

from hagrid_actors.http.decoding import CutShort, excerpt
from hagrid_actors.http.fetcher import HttpFetcher
from hagrid_actors.http.plan import HttpPlan
from hagrid_actors.model.beans import Bean
from hagrid_actors.model.errors import Fail, Retry, SkipParent
from hagrid_actors.model.fetcher import Fetcher
from hagrid_actors.model.steps import Ancestry, Step

_ADVICE = {
    401: "check the credentials",
    403: "check what the credentials may read, or add 403 to skip_statuses",
    404: "check the path, or add 404 to skip_statuses",
}


class HttpStep(Step):
    """Usually only attributes, each of which may be a property instead. An instance's hooks never run at once.

    They are typed Any because a type checker would not let a property replace a narrower attribute.
    """

    path: Any
    """A template, relative to `base_url`; or a whole URL."""
    paginator: Any
    """A Paginator, or None for one page. It has no default, so that it can't be forgotten."""
    method: Any = "GET"
    params: Any = None
    """A mapping, whose text values are templates."""
    headers: Any = None
    """A mapping, whose text values are templates."""
    json: Any = None
    records: Any = None
    """The path to the records in the body. None is the body itself."""
    skip_statuses: Any = ()
    """Statuses that mean "this parent has no records"."""
    idempotent: Any = False
    """True lets a POST, or another method that may change something, be sent again after a fault."""

    _fetcher: HttpFetcher

    def first_request(self) -> Request:
        return self._fetcher.plan.request_for(self)

    def check(self, response: Response) -> None:
        """Return to accept the response; or raise Retry, SkipParent or Fail."""
        status = response.status_code
        if 200 <= status < 300:
            return
        said = f"HTTP {status} {response.reason or ''}".rstrip() + f": {excerpt(response.content)}"
        if status in self.skip_statuses:
            raise SkipParent(said)
        if status in (408, 425, 429):
            raise Retry(said)
        if status >= 500 and status not in (501, 505):
            raise CutShort(said)
        raise Fail(f"{said}; {_ADVICE[status]}" if status in _ADVICE else said)

    def parse(self, response: Response) -> Iterable[Bean]:
        """The page's beans. A record that won't decode is reported, and the others are returned."""
        return self._fetcher.decode(response)

    def next_request(self, request: Request, response: Response) -> Request | None:
        """None after the last page."""
        paginator = self.paginator
        return None if paginator is None else paginator.next_request(request, response)

    @classmethod
    def _compile(cls, beans: tuple[type[Bean], ...], ancestry: Ancestry) -> Callable[[Any], Fetcher]:
        own_hooks = {hook for hook in _HOOKS if getattr(cls, hook) is not getattr(HttpStep, hook)}
        plan = HttpPlan(cls, beans, ancestry, own_hooks)
        return lambda step: HttpFetcher(step, plan)


_HOOKS = ("first_request", "parse", "next_request", "fetch")
