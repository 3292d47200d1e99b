import threading

from hagrid_actors import Asset, Bean, ParentStep, Step, SyncStatus, fresh_hierarchy
from tests.support import PATIENCE, causes
from tests.support.items import Item, Items, OnePage, Part, Parts, ids, ids_so_far, rows, serve_items, variant


class Box(Asset):
    id: int


class Label(Asset):
    id: str


class Folder(Asset):
    id: int


@fresh_hierarchy(parent=ParentStep)
class Boxes(OnePage):
    bean, path = Box, "/boxes"


@fresh_hierarchy(parent=ParentStep)
class ArchivedItems(OnePage):
    bean, path = Item, "/archive"


def labels_under(parent):
    @fresh_hierarchy(parent=parent)
    class Labels(Step):
        bean = Label

        def fetch(self):
            yield [Label(id=f"{type(self.parent).__name__}-{self.parent.id}")]

    return Labels


def folder_walk(folder):
    @fresh_hierarchy(parent=(ParentStep, folder))
    class Folders(OnePage):
        bean = folder

        @property
        def path(self):
            return f"/folders/{self.parent.id if self.parent else 0}"

    return Folders


def serve_folders(api, children):
    api.route("/folders/{id}", lambda call: rows(*children.get(int(call.args["id"]), ())))


def test_a_child_step_runs_once_for_each_parent(api, sync_of):
    serve_items(api, 50)
    sync = sync_of(Items, Parts)
    assert ids(sync, Part) == list(range(10, 501, 10))
    assert len(api.calls) == 51
    counts = sync.report.steps["Parts"]
    assert (counts.parents, counts.finished, counts.requests, counts.pages, counts.records) == (50,) * 5


def test_a_step_without_parents_ends_without_a_call(api, sync_of):
    serve_items(api, 0)
    sync = sync_of(Items, Parts)
    assert ids(sync, Part) == []
    assert sync.report.steps["Parts"].done
    assert api.targets == ["/items"]


def test_a_step_takes_the_beans_of_all_its_parents(api, sync_of):
    api.route("/items", rows(1, 2))
    api.route("/boxes", rows(1))
    assert ids(sync_of(Items, Boxes, labels_under((Items, Box))), Label) == ["Box-1", "Item-1", "Item-2"]


def test_a_bean_type_as_parent_means_every_step_that_makes_it(api, sync_of):
    api.route("/items", rows(1))
    api.route("/archive", rows(2))
    assert ids(sync_of(Items, ArchivedItems, labels_under(Item)), Label) == ["Item-1", "Item-2"]
    assert ids(sync_of(Items, ArchivedItems, labels_under(Items)), Label) == ["Item-1"]


def test_a_parent_that_is_named_twice_is_visited_once(api, sync_of):
    api.route("/items", rows(1))
    assert ids(sync_of(Items, labels_under((Items, Item))), Label) == ["Item-1"]


def test_a_bean_type_as_parent_picks_from_a_step_that_makes_several(sync_of):
    @fresh_hierarchy(parent=ParentStep)
    class Stock(Step):
        bean = (Item, Box)

        def fetch(self):
            yield [Item(id=1), Box(id=2)]

    assert ids(sync_of(Stock, labels_under(Box)), Label) == ["Box-2"]
    assert ids(sync_of(Stock, labels_under(Stock)), Label) == ["Box-2", "Item-1"]


def test_a_recursive_step_walks_a_tree_and_feeds_its_children(api, sync_of):
    serve_folders(api, {0: [1, 2], 1: [3, 4], 4: [5]})
    sync = sync_of(folder_walk(Folder), labels_under(Folder))
    assert ids(sync, Folder) == [1, 2, 3, 4, 5]
    assert ids(sync, Label) == [f"Folder-{id}" for id in range(1, 6)]


def test_recursion_goes_deeper_than_the_python_stack(sync_of):
    @fresh_hierarchy(parent=(ParentStep, Folder))
    class Folders(Step):
        bean = Folder

        def fetch(self):
            depth = self.parent.id if self.parent else 0
            if depth < 1500:
                yield [Folder(id=depth + 1)]

    assert ids(sync_of(Folders), Folder) == list(range(1, 1501))


def test_an_identifier_makes_recursion_visit_a_loop_once(api, sync_of):
    class Linked(Folder):
        def unique_identifier(self):
            return self.id

    serve_folders(api, {0: [1], 1: [2], 2: [1]})
    sync = sync_of(folder_walk(Linked))
    assert ids(sync, Linked) == [1, 2]
    assert sync.report.steps["Folders"].merged == 1


def test_a_loop_without_an_identifier_fails_and_names_the_fix(api, sync_of):
    serve_folders(api, {0: [1], 1: [2], 2: [1]})
    sync = sync_of(folder_walk(Folder))
    assert sync.status is SyncStatus.FAILED
    assert "unique_identifier" in causes(sync)


def test_ignore_drops_a_step_and_all_under_it(api, sync_of):
    @fresh_hierarchy(parent=Items, ignore=True)
    class IgnoredParts(Parts):
        pass

    serve_items(api, 2)
    sync = sync_of(Items, IgnoredParts, labels_under(IgnoredParts))
    assert (ids(sync), ids(sync, Part), ids(sync, Label)) == ([1, 2], [], [])
    assert api.targets == ["/items"]


def test_a_step_with_one_ignored_parent_still_runs_for_the_other(api, sync_of):
    @fresh_hierarchy(parent=ParentStep, ignore=True)
    class IgnoredBoxes(Boxes):
        pass

    serve_items(api, 1)
    assert ids(sync_of(Items, IgnoredBoxes, labels_under((Item, Box))), Label) == ["Item-1"]


def test_a_filtered_bean_has_no_children(api, sync_of):
    class Odd(Bean):
        id: int

        def filter(self):
            return self.id % 2 == 1

    serve_items(api, 4)
    assert ids(sync_of(variant(Items, bean=Odd), variant(Parts, parent=Odd)), Part) == [10, 30]


def test_children_start_before_their_parent_step_has_finished(api, sync_of):
    child_was_called = threading.Event()

    @fresh_hierarchy(parent=ParentStep)
    class SlowItems(Step):
        bean = Item

        def fetch(self):
            yield [Item(id=1)]
            assert child_was_called.wait(PATIENCE / 2)

    api.route("/items/1/parts", lambda call: child_was_called.set() or rows(10))
    assert ids(sync_of(SlowItems, variant(Parts, parent=Item)), Part) == [10]


def test_concurrency_is_reached_and_never_passed(api, sync_of):
    together = threading.Barrier(3, timeout=PATIENCE)
    in_flight, peaks = set(), []

    def parts(call):
        in_flight.add(call.target)
        peaks.append(len(in_flight))
        together.wait()
        in_flight.remove(call.target)
        return rows(int(call.args["id"]))

    serve_items(api, 30)
    api.route("/items/{id}/parts", parts)
    sync = sync_of(Items, variant(Parts, concurrency=3))
    assert ids_so_far(sync, Part) == list(range(1, 31))
    assert max(peaks) == 3
