"""How long to wait before trying a page again, and when to give up."""

from __future__ import annotations

import random

from hagrid_actors.model.config import HttpConfig
from hagrid_actors.model.errors import Fail, Retry

_LONGEST_BACKOFF = 60
MOST_WAITS = 1000  # waits of no length would never add up to `max_wait`


class RetryPolicy:
    """One step's rules."""

    def __init__(self, config: HttpConfig) -> None:
        self.max_attempts = config.max_attempts
        self.max_wait = config.max_wait
        self._backoff = config.backoff

    def backoff(self, attempt: int) -> float:
        """With jitter, so that the parents that failed together don't come back together."""
        return min(self._backoff * 2.0 ** min(attempt - 1, 32), _LONGEST_BACKOFF) * random.uniform(0.5, 1)


class Patience:
    """What one page has used up."""

    def __init__(self, policy: RetryPolicy) -> None:
        self._policy = policy
        self._attempts = 0
        self._waits = 0
        self._waited = 0.0

    def delay_for(self, retry: Retry) -> float:
        """Raises Fail when it is time to give up."""
        policy = self._policy
        if retry.after is None:
            self._attempts += 1
            if self._attempts >= policy.max_attempts:
                raise Fail(f"{retry} (gave up after {self._attempts} attempts)")
            return policy.backoff(self._attempts)
        self._waits += 1
        self._waited += retry.after
        if self._waited > policy.max_wait:
            raise Fail(
                f"{retry} (waiting {retry.after:.6g} s more would pass http.max_wait, "
                f"{policy.max_wait:g} s for one page; raise it, or run later)"
            )
        if self._waits > MOST_WAITS:
            raise Fail(f"{retry} (gave up after waiting {MOST_WAITS} times for one page)")
        return retry.after
