import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from hagrid_actors import (
    ADDED,
    Asset,
    Bean,
    Connector,
    Fail,
    FreshIndex,
    QueryError,
    SyncCancelled,
    SyncFailed,
    SyncStatus,
    Token,
    UsageError,
    attr,
)
from tests.model.sources import finish, only_failure, source
from tests.support import PATIENCE


class Item(Asset):
    id: FreshIndex[int]


def items(*numbers):
    return [Item(id=number) for number in numbers]


class Paused:
    """A sync that has published items 0 to 2. It goes on to 3 and 4, or fails, when told to."""

    def __init__(self, system):
        self._resumed = threading.Event()
        self._error = None
        self.sync = system.start_sync(Connector([source(Item, lambda step: self._fetch())]))
        self.consumer = self.sync.consumer
        stream = self.consumer.stream(Item)
        assert [next(stream) for _ in range(3)] == items(0, 1, 2)

    def _fetch(self):
        yield items(0, 1, 2)
        assert self._resumed.wait(PATIENCE)
        if self._error:
            raise self._error
        yield items(3, 4)

    def resume(self, error=None):
        self._error = error
        self._resumed.set()


@pytest.fixture
def paused(system):
    paused = Paused(system)
    yield paused
    paused.resume()


@pytest.fixture(params=[SyncFailed, SyncCancelled])
def cut_short(request, paused):
    """The consumer of a sync that ended after items 0 to 2, and what it should raise."""
    if request.param is SyncCancelled:
        paused.sync.cancel()
    paused.resume(Fail("page two is lost"))
    paused.sync.wait(PATIENCE, check=False)
    return paused.consumer, request.param


def test_get_assets_waits_for_the_end(paused):
    with ThreadPoolExecutor() as readers:
        found = readers.submit(paused.consumer.get_assets, Item)
        paused.resume()
        assert found.result(PATIENCE) == items(0, 1, 2, 3, 4)


def test_so_far_answers_during_the_run_and_its_index_keeps_up(paused):
    assert paused.consumer.get_assets(Item, attr("id") >= 2, so_far=True) == items(2)
    assert paused.sync.status is SyncStatus.RUNNING
    paused.resume()
    assert paused.consumer.get_assets(Item, attr("id") >= 2) == items(2, 3, 4)


def test_changing_a_returned_list_changes_no_later_answer(paused):
    paused.consumer.get_assets(Item, so_far=True).clear()
    paused.consumer.page(Item).assets.clear()
    assert paused.consumer.get_assets(Item, so_far=True) == items(0, 1, 2)


def test_every_stream_gets_every_asset_whenever_it_starts(paused):
    with ThreadPoolExecutor() as readers:
        early = [readers.submit(list, paused.consumer.stream(Item)) for _ in range(3)]
        paused.resume()
        assert [reader.result(PATIENCE) for reader in early] == [items(0, 1, 2, 3, 4)] * 3
    assert list(paused.consumer.stream(Item, where=attr("id") != 3)) == items(0, 1, 2, 4)


def test_a_loop_over_a_stream_can_be_left_and_taken_up_again(paused):
    paused.resume()
    stream = paused.consumer.stream(Item)
    for item in stream:
        if item.id == 1:
            break
    assert list(stream) == items(2, 3, 4)


def test_pages_never_block_and_are_done_only_at_the_end(paused):
    def turn(token):
        page = paused.consumer.page(Item, token)
        return page.assets, page.next_token, page.done

    assert turn(Token(0, 2)) == (items(0, 1), Token(2, 2), False)
    assert turn(Token(2, 2)) == (items(2), Token(3, 2), False)
    assert turn(Token(3, 2)) == ([], Token(3, 2), False)
    paused.resume()
    paused.sync.wait(PATIENCE)
    assert turn(Token(2, 2)) == (items(2, 3), Token(4, 2), False)
    assert turn(Token(3, 2)) == (items(3, 4), Token(5, 2), True)
    assert turn(Token(9, 2)) == ([], Token(9, 2), True)


def test_the_changes_of_a_fetched_asset_are_final_additions(paused):
    paused.resume()
    changes = [(change.kind, change.asset, change.partial) for change in paused.consumer.changes(Item)]
    assert changes == [(ADDED, item, False) for item in items(0, 1, 2, 3, 4)]


def test_after_a_bad_end_get_assets_raises_unless_asked_for_what_is_there(cut_short):
    consumer, error = cut_short
    with pytest.raises(error) as raised:
        consumer.get_assets(Item)
    assert raised.value.report.assets["Item"].published == 3
    assert consumer.get_assets(Item, so_far=True) == items(0, 1, 2)


@pytest.mark.parametrize("method", ["stream", "changes"])
def test_after_a_bad_end_a_stream_gives_what_is_there_then_raises(cut_short, method):
    consumer, error = cut_short
    seen = []
    with pytest.raises(error):
        for each in getattr(consumer, method)(Item):
            seen.append(each)
    assert len(seen) == 3


def test_a_stream_that_has_raised_never_goes_on_to_end_as_if_complete(cut_short):
    consumer, error = cut_short
    stream = consumer.stream(Item)
    for _ in range(2):
        with pytest.raises(error):
            list(stream)


def test_after_a_bad_end_a_page_raises_in_place_of_done(cut_short):
    consumer, error = cut_short
    page = consumer.page(Item)
    assert (page.assets, page.done) == (items(0, 1, 2), False)
    with pytest.raises(error):
        consumer.page(Item, page.next_token)


def test_cancelling_wakes_every_reader(paused):
    with ThreadPoolExecutor() as readers:
        waiting = [readers.submit(list, paused.consumer.stream(Item)), readers.submit(paused.consumer.get_assets, Item)]
        paused.sync.cancel()
        paused.resume()
        assert [type(reader.exception(PATIENCE)) for reader in waiting] == [SyncCancelled] * 2


def test_a_type_with_no_records_is_empty_in_every_form(system):
    consumer = finish(system, [source(Item, [])]).consumer
    assert (
        consumer.get_assets(Item, attr("id") > 0) == list(consumer.stream(Item)) == list(consumer.changes(Item)) == []
    )
    assert consumer.page(Item).done


@pytest.mark.parametrize("method", ["get_assets", "stream", "page", "changes"])
def test_asking_for_a_type_that_is_not_published_lists_those_that_are(paused, method):
    class Raw(Bean):
        id: int

    with pytest.raises(QueryError, match=r"Raw is not an Asset .* it publishes Item"):
        getattr(paused.consumer, method)(Raw)


@pytest.mark.parametrize("method", ["get_assets", "stream"])
def test_a_bad_expression_is_refused_without_waiting(paused, method):
    with pytest.raises(QueryError, match="no field 'name'"):
        getattr(paused.consumer, method)(Item, where=attr("name") == "a")
    assert paused.sync.status is SyncStatus.RUNNING


@pytest.mark.parametrize("arguments", [{"start": -1}, {"count": 0}, {"start": "1"}], ids=str)
def test_a_senseless_token_is_refused(arguments):
    with pytest.raises(QueryError, match="a Token needs"):
        Token(**arguments)


def test_waiting_for_a_sync_that_was_never_started_is_an_error(system):
    sync = system.create_sync(Connector([source(Item, [])]))
    with pytest.raises(UsageError, match=r"call start\(\)"):
        sync.consumer.get_assets(Item)


def test_reading_a_closed_sync_is_an_error_not_an_empty_list(system):
    sync = finish(system, [source(Item, items(1))])
    sync.close()
    with pytest.raises(UsageError, match="closed"):
        sync.consumer.get_assets(Item)


@pytest.mark.parametrize(
    "read", [lambda consumer: consumer.get_assets(Item), lambda consumer: list(consumer.stream(Item))]
)
def test_a_blocking_read_from_a_hook_fails_the_sync_instead_of_hanging(system, read):
    sync = system.create_sync(Connector([source(Item, lambda step: iter([read(sync.consumer)]))]))
    sync.start()
    assert sync.wait(PATIENCE, check=False).status is SyncStatus.FAILED
    assert "UsageError" in only_failure(sync).cause
