"""Steps that make records without a server."""

from hagrid_actors import Connector, ParentStep, Step, fresh_hierarchy
from tests.support import PATIENCE


def source(kind, fetch, parent=ParentStep, name=None, **placement):
    """A step that makes `kind`. `fetch` is a generator function of the step, or else the records of its one page."""
    method = fetch if callable(fetch) else lambda step: iter([fetch])
    step = type(name or f"{kind.__name__}s", (Step,), {"bean": kind, "fetch": method})
    return fresh_hierarchy(parent=parent, **placement)(step)


def finish(system, steps, assets=(), **arguments):
    """A sync that has ended, well or badly."""
    sync = system.start_sync(Connector(steps, assets), **arguments)
    sync.wait(PATIENCE, check=False)
    return sync


def only_failure(sync):
    [failure] = sync.report.failures
    return failure
