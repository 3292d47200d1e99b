import pytest

from hagrid_actors.fleet import Fleet
from tests.cluster.rig import ITEMS, eventually, local_client, with_pid
from tests.support.items import serve_items


@pytest.fixture(scope="module")
def client():
    with local_client() as client:
        yield client


@pytest.fixture
def make_fleet(client, api):
    """From the sections of hagrid.yml. Its syncs go to `api`, which serves three items."""
    fleets = []
    serve_items(api, 3)
    # wait_for_workers replaces the cluster's list of workers, and Dask then trips over the news of one that has left.
    scheduler = client.cluster.scheduler
    eventually(lambda: len(scheduler.running) == len(scheduler.workers) == 2)

    def make(**sections):
        fleets.append(Fleet(client, {"connector": {"base_url": api.url}, "http": {"backoff": 0.001}, **sections}))
        return fleets[-1]

    yield make
    for fleet in fleets:
        fleet.close()


@pytest.fixture
def fleet(make_fleet):
    return make_fleet()


@pytest.fixture
def submit(fleet, request):
    """In a namespace of the test's own, since the scheduler remembers what each has spent."""
    return lambda **options: fleet.submit(ITEMS, **{"namespace": request.node.name, "auth": with_pid, **options})
