"""Drives an HttpStep's hooks for one parent, one call at a time."""

from __future__ import annotations

from copy import copy
from typing import TYPE_CHECKING

from requests import PreparedRequest, Request, Response

from hagrid_actors.http.decoding import Body, CutShort
from hagrid_actors.http.paginators import following
from hagrid_actors.http.plan import HttpPlan
from hagrid_actors.http.session import Resend, Session
from hagrid_actors.model.beans import Bean, unshared
from hagrid_actors.model.errors import Fail, Retry
from hagrid_actors.model.fetcher import Fetched, Fetcher, FollowUp
from hagrid_actors.model.guard import Problem, explain
from hagrid_actors.model.paths import split

if TYPE_CHECKING:
    from hagrid_actors.http.step import HttpStep

MOST_REDIRECTS = 10
_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_PUBLIC_HEADERS = ("accept", "accept-language", "content-type", "user-agent")


class HttpFetcher(Fetcher):
    def __init__(self, step: HttpStep, plan: HttpPlan) -> None:
        step._fetcher = self
        self.plan = plan
        self._step = step
        self._session = step.sync.get_service(Session)
        self._request: Request | None = None
        self._redirects: list[Request] = []
        self._resend: PreparedRequest | None = None
        self._bad_records: list[Problem] = []
        self._asked: set[int] = set()
        self._previous = b""

    def close(self) -> None:
        del self._step  # it points back here, and the pair would wait for the collector

    def decode(self, response: Response) -> list[Bean]:
        if self.plan.decoder is None:
            raise Fail("this step's bean can't be decoded from JSON, so parse must build it")
        path = self._step.records
        beans, problems = self.plan.decoder.decode(Body.of(response), () if path is None else split(path))
        self._bad_records += problems
        return beans

    def fetch_page(self) -> Fetched:
        self.called, self.status, self._bad_records = False, None, []
        try:
            if self._request is None:
                self.hook = "first_request"
                self._request = _checked(self._step.first_request(), "first_request")
            return self._read(self._request, self._call(self._redirects[-1] if self._redirects else self._request))
        except Retry as retry:
            self._redirects.clear()
            if retry.request is not None:
                self._request = _checked(retry.request, "Retry(request=)")
            elif isinstance(retry, CutShort) and self._request and not self._may_repeat(self._request):
                advice = "it was not sent again, as it may have taken effect: set `idempotent = True` if that is safe"
                raise Fail(f"{retry}; {advice}") from None
            raise

    def _may_repeat(self, request: Request) -> bool:
        return (request.method or "GET").upper() in _SAFE_METHODS or bool(self._step.idempotent)

    def _call(self, request: Request) -> Response:
        self.hook = "request"
        origin, url = self._session.locate(request)
        self.url = url
        prepared, self._resend = self._resend or self._session.prepare(request, origin, url), None
        self.called = True
        try:
            response = self._session.send(prepared, origin)
        except Resend as resend:
            self._resend = resend.request
            raise
        self.status = response.status_code
        response.url = url  # links are resolved against it, and must not inherit a key
        if 300 < response.status_code < 309 and response.is_redirect:
            self._redirect(request, response)
        self._redirects.clear()
        return response

    def _redirect(self, request: Request, response: Response) -> None:
        if len(self._redirects) >= MOST_REDIRECTS:
            raise Fail(f"more than {MOST_REDIRECTS} redirects in a row")
        # Headers arrive as Latin-1, and URLs are UTF-8.
        location = response.headers["Location"].encode("latin-1").decode(errors="replace")
        target = following(request, response, location)
        if response.status_code == 303:
            target = Request("GET", target.url, headers=target.headers, auth=target.auth)
        elif response.status_code < 303 and not self._may_repeat(request):
            raise Fail(f"a {request.method} was redirected to {location}: use that URL, or set `idempotent = True`")
        self._redirects.append(self._led_to(target, request))
        raise FollowUp

    def _led_to(self, request: Request, previous: Request) -> Request:
        """A step's own headers may hold a key, so they don't follow a server's lead to another origin."""
        session = self._session
        if session.locate(request)[0] in (session.origin, session.locate(previous)[0]):
            return request
        bare = copy(request)
        bare.headers = {name: value for name, value in request.headers.items() if name.lower() in _PUBLIC_HEADERS}
        bare.auth = bare.cookies = None
        return bare

    def _read(self, request: Request, response: Response) -> Fetched:
        step = self._step
        self.hook = "check"
        step.check(response)
        self.hook = "parse"
        beans = (unshared if "parse" in self.plan.own_hooks else list)(step.parse(response))
        self.hook = "next_request"
        try:
            asked = _identity(request, self.url) if self._asked or self._may_continue() else 0
            following = step.next_request(request, response)
            if following is None:
                return Fetched(beans, last=True, bad_records=self._bad_records)
            self._advance(_checked(following, "next_request"), response, asked)
        except Retry:
            raise
        except BaseException as error:
            if response.content == self._previous:
                beans, self._bad_records = [], []
            return Fetched(beans, True, self._bad_records, explain(error, f"{type(step).__name__}.next_request"))
        return Fetched(beans, last=False, bad_records=self._bad_records)

    def _may_continue(self) -> bool:
        return "next_request" in self.plan.own_hooks or self._step.paginator is not None

    def _advance(self, following: Request, response: Response, asked: int) -> None:
        if "next_request" in self.plan.own_hooks:
            # A scrolling API takes the same request again and again, so only the same reply makes a loop.
            asked = upcoming = hash((asked, response.content))
            is_loop = asked in self._asked
        else:
            following = self._led_to(following, self._request or following)
            upcoming = _identity(following, self._session.locate(following)[1])
            is_loop = upcoming == asked or upcoming in self._asked
        if is_loop:
            raise Fail("the next page is one that was already fetched, so paging would loop; check the paginator")
        self._asked.add(asked)
        self._request, self._previous = following, response.content


def _identity(request: Request, url: str | None) -> int:
    return hash((url, repr(request.json), repr(request.data)))


def _checked(request: object, source: str) -> Request:
    if not isinstance(request, Request):
        raise Fail(f"{source} must give a requests.Request, not a {type(request).__name__}")
    return request
