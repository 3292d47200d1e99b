"""Each mistake is refused before any request, in words that name the class and the fix."""

import pytest

from hagrid_actors import (
    Asset,
    Bean,
    Connector,
    ConnectorError,
    HttpStep,
    ParentStep,
    Step,
    field,
    fresh_hierarchy,
    fresh_join,
)
from tests.model.sources import source


class User(Bean):
    id: int
    name: str
    tags: list[str]


class Post(Bean):
    id: int
    user_id: int | None


class Authored(Asset):
    def set_user(self, user: User):
        pass


Users = source(User, [])
Posts = source(Post, [], parent=Users)


def refused(*words):
    """The block must raise a ConnectorError that holds these patterns, in any order."""
    return pytest.raises(ConnectorError, match="(?s)" + "".join(f"(?=.*{word})" for word in words))


def test_a_connector_needs_a_step():
    with refused("at least one step"):
        Connector([])


def test_a_parent_step_must_be_in_the_connector():
    with refused("Posts has the parent Users", "add that step"):
        Connector([Posts])


def test_a_parent_bean_must_be_made_by_a_step():
    with refused("Posts has the parent User", "no step makes"):
        Connector([source(Post, [], parent=User)])


def test_steps_may_not_form_a_cycle():
    with refused("cycle", "Users", "Posts"):
        Connector([source(User, [], parent=(ParentStep, Post)), source(Post, [], parent=User)])


def test_a_recursive_step_needs_a_place_to_start():
    with refused("Users has only itself", "add ParentStep"):
        Connector([source(User, [], parent=User)])


def test_a_step_needs_its_own_place_in_the_dag():
    class Admins(Users):
        pass

    with refused("Admins", "@fresh_hierarchy"):
        Connector([Admins])


@pytest.mark.parametrize(
    ("members", "words"),
    [({}, "bean = "), ({"bean": dict}, "subclass of Bean"), ({"bean": User}, "no fetch")],
)
def test_a_step_must_say_what_it_makes_and_how(members, words):
    with refused("Vague", words):
        Connector([fresh_hierarchy(parent=ParentStep)(type("Vague", (Step,), members))])


@pytest.mark.parametrize(
    "placement",
    [
        {"parent": "Users"},
        {"parent": ()},
        {"concurrency": 0},
        {"rate_limit": 0},
        {"rate_limit": 1, "duration": 0},
        {"duration": 10},
    ],
    ids=str,
)
def test_a_senseless_placement_names_its_step(placement):
    with refused("Posts: "):
        source(Post, [], **placement)


def test_two_steps_may_not_share_a_name():
    with refused("two steps are named Users", "rename"):
        Connector([Users, source(User, [])])


def test_an_http_step_must_state_its_paginator():
    @fresh_hierarchy(parent=ParentStep)
    class Everyone(HttpStep):
        bean, path = User, "/users"

    with refused("Everyone", "paginator"):
        Connector([Everyone])


@pytest.mark.parametrize(
    ("members", "culprit"),
    [
        ({"path": "/users/{parent.nmae}"}, "nmae"),
        ({"path": "/users/{User.nmae}"}, "nmae"),
        ({"path": "/users/{Team.id}"}, "Team"),
        ({"params": {"user": "{parent.nmae}"}}, "nmae"),
        ({"headers": {"X-User": "{parent.nmae}"}}, "nmae"),
    ],
)
def test_a_template_must_name_a_field(members, culprit):
    step = type("Feed", (HttpStep,), {"bean": Post, "path": "/posts", "paginator": None} | members)
    with refused("Feed", culprit):
        Connector([Users, fresh_hierarchy(parent=Users)(step)])


@pytest.mark.parametrize(
    ("on", "words"),
    [
        ({"id": "userid"}, "did you mean 'user_id'"),
        ({"id.x": "user_id"}, "no field 'x'"),
        ({"id": "parent.nmae"}, "did you mean 'name'"),
        ({"parent.id": "user_id"}, "has no parent"),
        ({"name": "user_id"}, "can never be equal"),
        ({"id": "parent.name"}, "can never be equal"),
        ({"id": "user_id", "name": "id"}, "can never be equal"),
        ({"tags": "user_id"}, "use a scalar field"),
        ({}, "must map left paths to right paths"),
    ],
    ids=str,
)
def test_join_keys_must_be_fields_that_can_be_equal(on, words):
    class Joined(Authored):
        pass

    with refused("Joined", words):
        Connector([Users, Posts], [fresh_join(User, Post, on)(Joined)])


def test_an_unknown_join_type_lists_the_known_ones():
    with refused("Joined", '"inner", "left" or "outer"'):

        @fresh_join(User, Post, {"id": "user_id"}, "right")
        class Joined(Authored):
            pass


def test_a_join_needs_a_setter():
    @fresh_join(User, Post, {"id": "user_id"})
    class Joined(Asset):
        pass

    with refused("Joined has a join but no setter"):
        Connector([Users, Posts], [Joined])


def test_a_setters_source_must_be_made_by_a_step():
    with refused("Authored needs User", "bean = User"):
        Connector([source(Post, [])], [Authored])


def test_an_asset_must_be_fetched_or_built():
    class Orphan(Asset):
        id: int

    with refused("Orphan", "no step makes"):
        Connector([Users], [Orphan])


def test_an_asset_may_not_be_both_fetched_and_built():
    with refused("Authored is both fetched", "separate bean"):
        Connector([Users, source(Authored, [])])


def test_a_bean_is_not_an_asset():
    with refused("User", "not a subclass of Asset"):
        Connector([Users], [User])


def test_two_sources_need_a_join():
    class Both(Authored):
        def set_post(self, post: Post):
            pass

    with refused("Both", "User and Post", "@fresh_join"):
        Connector([Users, Posts], [Both])


def test_a_setter_may_take_only_the_sides_of_its_join():
    @fresh_join(Post, Post, {"id": "id"})
    class Joined(Authored):
        pass

    with refused("Joined.set_user", "neither side"):
        Connector([Users, Posts], [Joined])


def test_a_self_joins_parameters_must_be_named_for_their_sides():
    @fresh_join(User, User, {"id": "id"})
    class Joined(Authored):
        pass

    with refused("Joined.set_user", "`left` or `right`"):
        Connector([Users], [Joined])


@pytest.mark.parametrize(("join_type", "fix"), [("left", r"Post \| None"), ("outer", r"User \| None")])
def test_a_setter_of_both_sides_must_mark_a_side_that_may_be_absent(join_type, fix):
    @fresh_join(User, Post, {"id": "user_id"}, join_type)
    class Joined(Asset):
        def set_both(self, user: User, post: Post):
            pass

    with refused("Joined.set_both", fix):
        Connector([Users, Posts], [Joined])


def test_a_setter_may_not_need_other_arguments():
    class Profile(Asset):
        def set_user(self, user: User, width):
            pass

    with refused("Profile.set_user", "'width'"):
        Connector([Users], [Profile])


class Hen(Asset):
    def set_egg(self, egg: "Egg"):
        pass


class Egg(Asset):
    def set_hen(self, hen: Hen):
        pass


def test_assets_may_not_form_a_cycle():
    with refused("cycle", "Hen", "Egg"):
        Connector([Users], [Hen])


def test_a_field_may_not_hide_a_hook_and_the_suggested_fix_works():
    with refused("View.filter hides the hook", r'filter_ = field\(name="filter"\)'):

        class View(Bean):
            filter: str

    class Fixed(Bean):
        filter_: str = field(name="filter")

    assert Fixed(filter_="open").filter() is True


def test_a_bean_and_an_asset_may_share_a_name():
    asset = type(Asset)("User", (Authored,), {})
    assert Connector([Users], [asset]).dependencies == {asset: (User,)}


def test_a_setter_without_its_annotation_is_an_error_not_an_empty_field():
    class Profile(Authored):
        def set_name(self, user):
            pass

    with refused("Profile.set_name", "'user'"):
        Connector([Users], [Profile])


def test_a_setter_may_not_be_async():
    class Profile(Asset):
        async def set_user(self, user: User):
            pass

    with refused("Profile.set_user", "async"):
        Connector([Users], [Profile])


def test_an_asset_with_setters_may_not_be_frozen():
    class Profile(Authored, frozen=True):
        id: int = 0

    with refused("Profile", "frozen"):
        Connector([Users], [Profile])
