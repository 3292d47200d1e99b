"""A tiny connector, of items and their parts, for tests that are about something else."""

import threading

from hagrid_actors import Asset, HttpStep, ParentStep, fresh_hierarchy
from tests.support.helpers import PATIENCE


class Item(Asset):
    id: int


class Part(Asset):
    id: int


class OnePage(HttpStep):
    paginator = None


@fresh_hierarchy(parent=ParentStep)
class Items(OnePage):
    bean, path = Item, "/items"


@fresh_hierarchy(parent=Items)
class Parts(OnePage):
    bean, path = Part, "/items/{parent.id}/parts"


def variant(step, parent=None, rate_limit=None, duration=1, concurrency=16, **members):
    """Items or Parts under the same name, with other attributes, hooks or limits."""
    parent = parent or (Items if step is Parts else ParentStep)
    return fresh_hierarchy(parent, rate_limit, duration, concurrency)(type(step.__name__, (step,), members))


def rows(*ids):
    return [{"id": id} for id in ids]


def serve_items(api, count):
    """Items 1 to `count`. Item 3 has the one part 30."""
    api.route("/items", rows(*range(1, count + 1)))
    api.route("/items/{id}/parts", lambda call: rows(int(call.args["id"]) * 10))


def ids(sync, kind=Item):
    """Raises unless the sync is SUCCESSFUL."""
    sync.wait(PATIENCE)
    return ids_so_far(sync, kind)


def ids_so_far(sync, kind=Item):
    return sorted(asset.id for asset in sync.consumer.get_assets(kind, so_far=True))


class Hold:
    """A handler, or a callback, that keeps its callers until it is released."""

    def __init__(self, answer=()):
        self._answer = answer
        self._arrivals = threading.Semaphore(0)
        self._released = threading.Event()

    def __call__(self, *_):
        self._arrivals.release()
        self._released.wait(PATIENCE)
        return self._answer

    def await_callers(self, count=1):
        for _ in range(count):
            assert self._arrivals.acquire(timeout=PATIENCE), "the call never came"

    def release(self):
        self._released.set()
