import sys

import pytest

from hagrid_actors import Connector, ConnectorError

STEPS = """
from __future__ import annotations
from hagrid_actors import Bean, ParentStep, Step, fresh_hierarchy

class User(Bean):
    id: int

class Base(Step):
    bean = User

    def fetch(self):
        yield [User(id=7)]

@fresh_hierarchy(parent=ParentStep)
class Users(Base):
    pass
"""
ASSETS = """
from __future__ import annotations
from hagrid_actors import Asset
from shop.steps import User

class Identified(Asset):
    id: int

class Profile(Identified):
    def set_user(self, user: User) -> None:
        self.id = user.id
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    def write_and_load(files):
        for name, text in files.items():
            path = tmp_path / "shop" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        monkeypatch.syspath_prepend(tmp_path)
        return Connector.from_package("shop")

    yield write_and_load
    for name in [name for name in sys.modules if name.split(".")[0] == "shop"]:
        del sys.modules[name]


def test_steps_and_assets_are_found_at_any_depth_and_their_bases_are_left_out(load, system):
    connector = load({"__init__.py": "", "steps.py": STEPS, "deep/__init__.py": "", "deep/assets.py": ASSETS})
    [step], [profile] = connector.steps, connector.assets
    assert (step.__name__, profile.__name__) == ("Users", "Profile")
    assert system.start_sync(connector).consumer.get_assets(profile) == [profile(id=7)]


def test_a_connector_that_the_package_declares_is_taken_as_it_is(load):
    declared = "from hagrid_actors import Connector\nfrom shop.steps import Users\nconnector = Connector([Users])"
    assert load({"__init__.py": declared, "steps.py": STEPS, "assets.py": ASSETS}) is sys.modules["shop"].connector


def test_a_packages_scripts_and_tests_are_not_imported(load):
    unwanted = dict.fromkeys(["__main__.py", "test_steps.py", "tests/__init__.py"], "raise RuntimeError")
    assert len(load({"steps.py": STEPS} | unwanted).steps) == 1


def test_a_step_without_its_decorator_is_an_error_not_an_omission(load):
    with pytest.raises(ConnectorError, match="Admins has no place in the DAG"):
        load({"steps.py": STEPS + "\nclass Admins(Base):\n    pass\n"})


def test_a_package_without_steps_is_an_error(load):
    with pytest.raises(ConnectorError, match="shop defines no step"):
        load({"__init__.py": ""})


def test_a_module_that_cannot_be_imported_is_named(load):
    with pytest.raises(ConnectorError, match=r"shop\.broken.*ZeroDivisionError"):
        load({"steps.py": STEPS, "broken.py": "1 / 0"})


def test_a_missing_package_is_named():
    with pytest.raises(ConnectorError, match="no_such_connector"):
        Connector.from_package("no_such_connector")
