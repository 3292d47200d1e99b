"""What a server's headers say about waiting."""

from __future__ import annotations

import math
import re
import time
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from requests import Response

_PREFIXES = ("X-RateLimit-", "RateLimit-", "X-Rate-Limit-")
_REMAINING = tuple(f"{prefix}Remaining" for prefix in _PREFIXES)
_RESET = ("X-RateLimit-Reset-After", *(f"{prefix}Reset" for prefix in _PREFIXES))
_SPENT = re.compile(r"\b(?:r|remaining)=0\b")  # RateLimit: "default";r=0;t=30
_SPENT_RESET = re.compile(r"\b(?:t|reset)=([\d.]+)")
_EPOCH_SECONDS, _EPOCH_MILLISECONDS = 1e9, 1e12  # no server asks for a wait of 30 years
QUOTA_HEADERS = frozenset(name.lower() for name in (*_REMAINING, "RateLimit"))


def quota_is_spent(response: Response) -> bool:
    headers = response.headers
    if QUOTA_HEADERS.isdisjoint(headers._store):
        return False
    return any(_number(headers.get(name)) == 0 for name in _REMAINING) or bool(
        _SPENT.search(headers.get("RateLimit", ""))
    )


def is_throttled(response: Response) -> bool:
    status, told_to_wait = response.status_code, "Retry-After" in response.headers
    return status == 429 or (status in (403, 503) and told_to_wait) or (status == 403 and quota_is_spent(response))


def wait_asked(response: Response) -> float | None:
    """Seconds; None if the headers give nothing usable."""
    headers = response.headers
    hints = [headers.get("Retry-After")]
    if quota_is_spent(response) or not any(name in headers for name in _REMAINING):
        spent = (policy for policy in headers.get("RateLimit", "").split(', "') if _SPENT.search(policy))
        hints += [*map(headers.get, _RESET), *(reset for policy in spent for reset in _SPENT_RESET.findall(policy))]
    for hint in filter(None, hints):
        number = _number(hint)
        if number is not None and number < _EPOCH_SECONDS:
            return number
        moment = _moment(hint) if number is None else number / 1000 if number >= _EPOCH_MILLISECONDS else number
        if moment is not None:
            return max(0, moment - _server_time(response))
    return None


def _number(text: str | None) -> float | None:
    with suppress(ValueError):
        if text and 0 <= (number := float(text)) < math.inf:
            return number
    return None


def _moment(text: str) -> float | None:
    for parse in (parsedate_to_datetime, datetime.fromisoformat):
        with suppress(ValueError, OverflowError):
            moment = parse(text.strip())
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None


def clock_lag(response: Response) -> float | None:
    """The most seconds by which the server's clock may be behind ours."""
    stated = _moment(response.headers.get("Date", ""))
    return None if stated is None else time.time() - stated


def _server_time(response: Response) -> float:
    """Our own clock, unless the Date header, which is only good to a second or two, shows that they disagree."""
    now, stated = time.time(), _moment(response.headers.get("Date", ""))
    return now if stated is None or abs(now - stated) < 2 else stated
