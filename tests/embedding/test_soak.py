import gc
import os
import random
import weakref

from hagrid_actors import ActorSystem, SyncStatus
from tests.embedding.scenes import CONNECTOR, eventually
from tests.support import PATIENCE, Call, Reply, hagrid_threads, in_turn
from tests.support.items import Part, ids, rows

ACTIVE, WORKERS, AT_ONCE, ROUNDS = 8, 16, 60, 5
THREAD_BOUND = WORKERS + 1 + ACTIVE * (len(CONNECTOR.steps) + 3)
FATES = {
    "healthy": {SyncStatus.SUCCESSFUL},
    "flaky": {SyncStatus.SUCCESSFUL},
    "broken": {SyncStatus.FAILED},
    "late": {SyncStatus.FAILED},
    "abandoned": {SyncStatus.CANCELLED},
    "raced": {SyncStatus.CANCELLED, SyncStatus.SUCCESSFUL},
}


def open_files():
    return len(os.listdir("/dev/fd"))


def run_round(system, api, chance, label):
    """Returns weak references to its syncs."""
    troubles, syncs = {}, {}
    api.route(f"/{label}/{{tenant}}/items", rows(1, 2, 3))
    api.route(f"/{label}/{{tenant}}/items/{{id}}/parts", lambda call: rows(int(call.args["id"]) * 10))
    api.route(f"/{label}/{{tenant}}/items/2/parts", lambda call: troubles[call.args["tenant"]](call))
    for tenant in map(str, range(AT_ONCE)):
        fate = chance.choice(list(FATES))
        passing = chance.choice([Reply(status=503), Call.reset, lambda call: call.cut(rows(20))])
        first = {"flaky": passing, "broken": Reply(status=400), "late": Call.stay_silent, "abandoned": Call.stay_silent}
        troubles[tenant] = in_turn(first.get(fate, rows(20)), rows(20))
        options = {"base_url": f"{api.url}/{label}/{tenant}", "deadline": 0.05 if fate == "late" else PATIENCE * 2}
        syncs[system.start_sync(CONNECTOR, namespace=tenant, **options)] = fate
    for sync, fate in syncs.items():
        if fate in ("abandoned", "raced"):
            sync.cancel()
        assert sync.wait(PATIENCE, check=False).status in FATES[fate], (fate, sync.report.explain())
        if sync.status is SyncStatus.SUCCESSFUL:
            assert ids(sync, Part) == [10, 20, 30]
    return list(map(weakref.ref, syncs))


def test_a_full_system_stays_within_the_documented_threads(api, make_system, hold):
    of_other_systems = len(hagrid_threads())
    system = make_system(system={"max_active_syncs": ACTIVE}, traverser={"max_workers": WORKERS})
    api.route("/items", rows(*range(50)))
    api.route("/items/{id}/parts", hold)
    for tenant in map(str, range(AT_ONCE)):
        system.start_sync(CONNECTOR, namespace=tenant, base_url=api.url)
    eventually(lambda: all(sync.waiting_on != ["its start"] for sync in system.snapshot().syncs))
    hold.await_callers(ACTIVE)
    assert len(hagrid_threads()) - of_other_systems <= THREAD_BOUND


def test_hundreds_of_troubled_syncs_end_rightly_and_leave_nothing(api):
    chance, files = random.Random(5), open_files()
    settings = {
        "system": {"max_active_syncs": ACTIVE},
        "traverser": {"max_workers": WORKERS},
        "http": {"backoff": 0.001},
    }
    with ActorSystem.start(settings) as system:
        ended = [sync for label in range(ROUNDS) for sync in run_round(system, api, chance, label)]
        eventually(lambda: len(hagrid_threads()) <= WORKERS + 1)
        gc.collect()
        assert [sync() for sync in ended if sync()] == []
        assert (system.snapshot().syncs, system.snapshot().busy_workers) == ([], 0)
    assert hagrid_threads() == []
    eventually(lambda: open_files() <= files)


def test_a_waiting_sync_with_a_stuck_callback_does_not_hold_up_the_stop(api, make_system, hold):
    system = make_system(system={"max_active_syncs": 1})
    api.route("/items", Call.stay_silent)
    _, waiting = (system.start_sync(CONNECTOR, namespace=tenant, base_url=api.url) for tenant in "ab")
    waiting.add_done_callback(hold)
    system.stop()
    hold.await_callers()
    assert waiting.wait(0, check=False).status is SyncStatus.CANCELLED
    assert any("Ending" in thread.name for thread in hagrid_threads())
