import asyncio
import gc
import threading
import weakref

import pytest

from hagrid_actors import ADDED, SyncCancelled, SyncFailed, SyncStatus, UsageError, Waiting
from tests.embedding.scenes import CONNECTOR, start_waiting
from tests.support import PATIENCE, Reply
from tests.support.items import Item, Part, ids, serve_items


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, PATIENCE))


async def collect(stream):
    return [each async for each in stream]


def test_hundreds_of_waiters_and_readers_park_no_thread(api, system, hold):
    serve_items(api, 2)
    api.route("/items/{id}/parts", lambda call: hold() or [{"id": int(call.args["id"])}])
    sync = system.start_sync(CONNECTOR, base_url=api.url)
    hold.await_callers(2)

    async def host():
        threads = set(threading.enumerate())
        waiters = [asyncio.create_task(sync.wait_async()) for _ in range(200)]
        readers = [asyncio.create_task(collect(sync.consumer.stream(Part))) for _ in range(200)]
        await asyncio.sleep(0)
        assert set(threading.enumerate()) <= threads
        assert not any(task.done() for task in waiters + readers)
        hold.release()
        assert {report.status for report in await asyncio.gather(*waiters)} == {SyncStatus.SUCCESSFUL}
        assert [sorted(part.id for part in parts) for parts in await asyncio.gather(*readers)] == [[1, 2]] * 200

    run(host())


def test_a_stream_gives_what_came_and_then_raises(api, system):
    serve_items(api, 2)
    api.route("/items/2/parts", Reply(status=400))

    async def host():
        sync, seen = system.start_sync(CONNECTOR, base_url=api.url), []
        with pytest.raises(SyncFailed):
            async for change in sync.consumer.changes(Part):
                seen.append((change.kind, change.asset.id))
        assert seen == [(ADDED, 10)]
        with pytest.raises(SyncFailed):
            await sync.wait_async()
        assert (await sync.wait_async(check=False)).status is SyncStatus.FAILED

    run(host())


def test_tasks_that_share_a_stream_get_each_asset_once(api, system):
    serve_items(api, 100)

    async def host():
        stream = system.start_sync(CONNECTOR, base_url=api.url).consumer.stream(Part)
        return await asyncio.gather(*(collect(stream) for _ in range(5)))

    assert sorted(part.id for share in run(host()) for part in share) == list(range(10, 1001, 10))


def test_cancelled_tasks_leave_the_sync_running_and_holding_nothing_of_theirs(api, system, hold):
    api.route("/items", hold)
    sync = system.start_sync(CONNECTOR, base_url=api.url)

    async def host():
        tasks = [asyncio.create_task(each) for each in (sync.wait_async(), collect(sync.consumer.stream(Item)))]
        await asyncio.sleep(0)
        assert [task.cancel() for task in tasks] == [True, True]
        await asyncio.wait(tasks)
        return weakref.ref(asyncio.get_running_loop())

    loop = run(host())
    gc.collect()
    assert (loop(), sync.status) == (None, SyncStatus.RUNNING)
    hold.release()
    assert ids(sync) == []


def test_a_wait_that_times_out_stops_nothing(api, system):
    sync = start_waiting(system, api, Waiting.REPLIES)
    with pytest.raises(TimeoutError, match="still running"):
        run(sync.wait_async(0.01))
    assert sync.status is SyncStatus.RUNNING


def test_cancelling_a_task_inside_async_with_ends_the_sync(api, system):
    sync = start_waiting(system, api, Waiting.REPLIES)

    async def read(reading):
        async with sync:
            async for _ in sync.consumer.stream(Item):
                reading.set()

    async def host():
        reading = asyncio.Event()
        task = asyncio.create_task(read(reading))
        await reading.wait()
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()

    run(host())
    assert (sync.status, system.snapshot().syncs) == (SyncStatus.CANCELLED, [])
    with pytest.raises(UsageError, match="closed"):
        sync.consumer.get_assets(Item, so_far=True)


def test_stopping_the_system_wakes_a_waiting_task(api, system):
    sync = start_waiting(system, api, Waiting.RATE_LIMIT)

    async def host():
        await asyncio.gather(sync.wait_async(), asyncio.to_thread(system.stop))

    with pytest.raises(SyncCancelled):
        run(host())


def test_waiting_for_a_sync_that_was_never_started_raises(api, system):
    with pytest.raises(UsageError, match="start"):
        run(system.create_sync(CONNECTOR, base_url=api.url).wait_async())
