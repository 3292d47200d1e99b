"""Syncs that are held in a known place."""

import time

from hagrid_actors import Connector, Retry, Waiting
from tests.support import PATIENCE, Call, Reply
from tests.support.items import Items, Parts, serve_items, variant

HOUR = 3600
CONNECTOR = Connector([Items, Parts], name="shop")


def eventually(look):
    """For states that emit no event. Returns the first true value."""
    give_up = time.monotonic() + PATIENCE
    while not (found := look()):
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.005)
    return found


def snapshot_when(system, words, namespace="default"):
    def look():
        return [each for each in system.snapshot().syncs if each.namespace == namespace and words in each.waiting_on]

    return eventually(look)[0]


def _retry_later(self, response):
    raise Retry(after=600)


def start_waiting(system, api, cause, **options):
    """A sync whose Parts step waits on `cause`, for far longer than a test."""
    serve_items(api, 3)
    parts = Parts
    if cause is Waiting.REPLIES:
        api.route("/items/{id}/parts", Call.stay_silent)
    elif cause is Waiting.SERVER_PAUSE:
        api.route("/items/{id}/parts", Reply(status=429, headers={"Retry-After": 600}))
    elif cause is Waiting.RETRY:
        parts = variant(Parts, check=_retry_later)
    else:
        parts = variant(Parts, rate_limit=1, duration=HOUR)
    sync = system.start_sync(Connector([Items, parts], name="shop"), base_url=api.url, **options)
    if "deadline" not in options:
        snapshot_when(system, f"Parts: {cause}", sync.namespace)
    return sync


WAITS = [Waiting.REPLIES, Waiting.RETRY, Waiting.RATE_LIMIT, Waiting.SERVER_PAUSE]
