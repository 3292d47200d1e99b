import threading

import pytest

from hagrid_actors import Asset, Bean, Connector, SyncStatus, UsageError, fresh_join
from tests.model.sources import finish, only_failure, source
from tests.support import PATIENCE


class Number(Bean):
    id: int


class Echo(Asset):
    id: int


Numbers = source(Number, lambda step: iter([[Number(id=1), Number(id=2), Number(id=3)]]))


def echoes_of(parent):
    return source(Echo, lambda step: iter([[Echo(id=step.parent.id)]]), parent=parent)


def ids(sync, asset):
    return sorted(each.id for each in sync.consumer.get_assets(asset, so_far=True))


@pytest.fixture(params=["fetched", "built"])
def run_hooks(request, system):
    """Runs a class's hooks on records 1, 2 and 3, made by a step or by a setter. Gives sync, type and counts."""

    def run(hooks):
        if request.param == "fetched":

            class Item(hooks):
                id: int

            sync = finish(system, [source(Item, [Item(id=1), Item(id=2), Item(id=3)])])
            return sync, Item, sync.report.steps["Items"]

        class Item(hooks):
            id: int

            def set_number(self, number: Number):
                self.id = number.id

        sync = finish(system, [Numbers], [Item])
        return sync, Item, sync.report.assets["Item"]

    return run


def test_hooks_run_once_each_in_order_and_pieces_are_not_transformed_again(run_hooks):
    calls = []

    class Hooks(Asset):
        def transform(self):
            calls.append(("transform", self.id))
            self.id *= 10

        def map(self):
            calls.append(("map", self.id))
            return [self, type(self)(id=self.id + 1)]

        def filter(self):
            calls.append(("filter", self.id))
            return self.id % 10 == 1

        def unique_identifier(self):
            calls.append(("unique_identifier", self.id))
            return self.id

    sync, item, counts = run_hooks(Hooks)
    assert calls[:5] == [("transform", 1), ("map", 10), ("filter", 10), ("filter", 11), ("unique_identifier", 11)]
    assert len(calls) == 15
    assert (ids(sync, item), counts.filtered, sync.status) == ([11, 21, 31], 3, SyncStatus.SUCCESSFUL)


@pytest.mark.parametrize(("identifier", "kept"), [("same", [1]), (0, [1]), (None, [1, 2, 3])])
def test_the_first_record_with_an_identifier_wins_and_none_is_shared_with_nothing(run_hooks, identifier, kept):
    class Hooks(Asset):
        def unique_identifier(self):
            return identifier

    sync, item, counts = run_hooks(Hooks)
    assert (ids(sync, item), counts.merged) == (kept, 3 - len(kept))


@pytest.mark.parametrize("hook", ["transform", "map", "filter", "unique_identifier"])
def test_a_hook_that_raises_is_named_and_costs_only_its_record(run_hooks, hook):
    def broken(self):
        if self.id == 2:
            raise SystemExit("no")
        return getattr(Asset, hook)(self)

    sync, item, _ = run_hooks(type(Asset)("Hooks", (Asset,), {hook: broken}))
    assert only_failure(sync).cause == f"Item.{hook} raised SystemExit: no on Item(id=2)"
    assert (ids(sync, item), sync.status) == ([1, 3], SyncStatus.FAILED)


@pytest.mark.parametrize(
    ("hook", "result", "cause"),
    [
        ("filter", None, "filter() returned None"),
        ("map", [Number(id=0)], "map() gave a Number"),
        ("unique_identifier", [1], "unhashable"),
    ],
)
def test_a_hook_that_returns_the_wrong_thing_fails_the_sync(run_hooks, hook, result, cause):
    sync, item, _ = run_hooks(type(Asset)("Hooks", (Asset,), {hook: lambda self: result}))
    assert [cause in failure.cause for failure in sync.report.failures] == [True] * 3
    assert (ids(sync, item), sync.status) == ([], SyncStatus.FAILED)


def test_filtered_and_merged_records_reach_no_child_and_no_asset(system):
    class User(Bean):
        id: int

        def filter(self):
            return self.id != 2

        def unique_identifier(self):
            return self.id

    class Profile(Asset):
        id: int

        def set_user(self, user: User):
            self.id = user.id

    staff = source(User, [User(id=1), User(id=2), User(id=3)], name="Staff")
    guests = source(User, [User(id=3), User(id=4)], name="Guests")
    sync = finish(system, [staff, guests, echoes_of(User)], [Profile])
    assert ids(sync, Echo) == ids(sync, Profile) == [1, 3, 4]


def test_identifiers_start_afresh_in_each_sync(system):
    class User(Asset):
        id: int

        def unique_identifier(self):
            return self.id

    connector = Connector([source(User, lambda step: iter([[User(id=1)]]))])
    assert [system.start_sync(connector).consumer.get_assets(User) for _ in range(2)] == [[User(id=1)]] * 2


def test_map_may_give_another_type_of_its_step_whose_own_hooks_then_run(system):
    class Line(Asset):
        id: int

        def transform(self):
            self.id += 100

    class Order(Asset):
        id: int

        def map(self):
            return [self, Line(id=1), Line(id=2)]

    sync = finish(system, [source((Order, Line), [Order(id=7)], name="Orders")])
    assert (ids(sync, Order), ids(sync, Line)) == ([7], [101, 102])


def test_hooks_see_their_ancestors_and_their_sync(system):
    class Leaf(Asset):
        seen: tuple = ()

        def transform(self):
            number = self.get_parent(Number)
            self.seen = (self.get_parent(), number, number.get_parent(), self.get_sync().baggage["org"])

    class Pressed(Asset):
        id: int = 0

        def set_leaf(self, leaf: Leaf):
            self.id = self.get_parent(Number).id

    leaves = source(Leaf, lambda step: iter([[Leaf()]]), parent=Echo)
    sync = finish(system, [Numbers, echoes_of(Numbers), leaves], [Pressed], baggage={"org": "acme"})
    found = sorted((leaf.seen for leaf in sync.consumer.get_assets(Leaf)), key=lambda seen: seen[0].id)
    assert found == [(Echo(id=n), Number(id=n), None, "acme") for n in (1, 2, 3)]
    assert ids(sync, Pressed) == [1, 2, 3]


def test_a_bean_made_outside_a_sync_has_no_ancestors_and_no_sync():
    bean = Number(id=1)
    assert bean.get_parent() is None
    with pytest.raises(LookupError, match="no Echo among its ancestors"):
        bean.get_parent(Echo)
    with pytest.raises(UsageError, match="no live sync"):
        bean.get_sync()


def test_a_partial_does_not_use_up_the_identifier_of_the_asset_that_replaces_it(system):
    release = threading.Event()

    @fresh_join(Number, Echo, on={"id": "id"}, join_type="left")
    class Heard(Asset):
        id: int
        heard: bool

        def set_both(self, number: Number, echo: Echo | None):
            self.id, self.heard = number.id, echo is not None

        def unique_identifier(self):
            return self.id

    def late(step):
        assert release.wait(PATIENCE)
        yield [Echo(id=1), Echo(id=1), Echo(id=2)]

    sync = system.start_sync(Connector([Numbers, source(Echo, late)], [Heard]))
    changes = sync.consumer.changes(Heard)
    assert [next(changes).partial for _ in range(3)] == [True] * 3
    release.set()
    assert sorted((each.id, each.heard) for each in sync.consumer.get_assets(Heard)) == [
        (1, True),
        (2, True),
        (3, False),
    ]
    assert sync.report.assets["Heard"].merged == 1
