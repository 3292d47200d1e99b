"""The step that most connectors are made of."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from requests import Request, Response

from hagrid_actors.http.decoding import Body, CutShort, excerpt
from hagrid_actors.http.fetcher import HttpFetcher
from hagrid_actors.http.locations import refuse_next_page
from hagrid_actors.http.plan import HttpPlan
from hagrid_actors.http.throttling import is_throttled, wait_asked
from hagrid_actors.model.beans import Bean
from hagrid_actors.model.errors import Fail, Retry, SkipParent, Throttled, Unavailable
from hagrid_actors.model.fetcher import Fetcher
from hagrid_actors.model.steps import Ancestry, Step

_ADVICE = {
    401: "check the credentials",
    403: "check what the credentials may read",
    404: "check the path",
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
            if self._fetcher.is_graphql:
                _refuse_graphql_errors(response)
            return
        said = f"HTTP {status} {response.reason or ''}".rstrip() + f": {excerpt(response.content)}"
        if is_throttled(response):
            raise Throttled(said, after=wait_asked(response))
        if status in self.skip_statuses:
            raise SkipParent(said)
        if status in (408, 425):
            raise Retry(said)
        if status >= 500 and status not in (501, 505):
            raise CutShort(said)
        advice = _ADVICE.get(status, "")
        if status in (403, 404) and self.parent is not None:  # at the top, a skip would pass for an empty source
            advice += f", or add {status} to skip_statuses"
        if status in (401, 403) and self._fetcher.is_abroad:
            advice = "credentials go only to the origin of base_url, and this is another"
        raise (Unavailable if status in (401, 403) else Fail)(f"{said}; {advice}".removesuffix("; "))

    def parse(self, response: Response) -> Iterable[Bean]:
        """The page's beans. A record that won't decode is reported, and the others are returned."""
        return self._fetcher.decode(response)

    def next_request(self, request: Request, response: Response) -> Request | None:
        """None after the last page."""
        paginator, progress = self.paginator, self._fetcher.progress
        if paginator is not None:
            return paginator.next_request(request, response, progress)  # type: ignore[no-any-return]
        has_envelope = self.records is not None or "parse" in self._fetcher.plan.own_hooks
        if progress.total is None:
            refuse_next_page(response, "the paginator is None", "OnePage() to take just this one", has_envelope)
        return None

    @classmethod
    def _compile(cls, beans: tuple[type[Bean], ...], ancestry: Ancestry) -> Callable[[Any], Fetcher]:
        own_hooks = {hook for hook in _HOOKS if getattr(cls, hook) is not getattr(HttpStep, hook)}
        plan = HttpPlan(cls, beans, ancestry, own_hooks)
        return lambda step: HttpFetcher(step, plan)

    @classmethod
    def _builds_own_beans(cls) -> bool:
        return cls.parse is not HttpStep.parse or hasattr(inspect.getattr_static(cls, "records"), "__get__")


def _refuse_graphql_errors(response: Response) -> None:
    """GraphQL answers 200 with whatever part of the data it could get."""
    if errors := Body.of(response).stated_error():
        raise Fail(f"the GraphQL reply has errors: {errors}")


_HOOKS = ("first_request", "parse", "next_request", "fetch")
