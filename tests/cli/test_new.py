import re
import subprocess
import sys

import pytest

from connectors.facebook.fake_api import TOKEN, FakeApi


def test_a_new_project_passes_its_test_and_its_check_and_syncs(cli):
    created = cli.run("new", "My-Api")
    assert created.returncode == 0
    assert "cd My-Api\n" in created.stdout
    cli.folder /= "My-Api"
    assert {path.name for path in cli.folder.iterdir()} == {"my_api.py", "hagrid.yml", "test_my_api.py"}

    tested = subprocess.run([sys.executable, "-m", "pytest"], cwd=cli.folder, capture_output=True, text=True)
    assert "1 passed" in tested.stdout

    cli.env["API_TOKEN"] = TOKEN
    assert cli.run("check").returncode == 0
    with FakeApi() as api:
        cli.write("hagrid.yml", (cli.folder / "hagrid.yml").read_text().replace("http://127.0.0.1:8765", api.url))
        synced = cli.run("run")
    assert synced.returncode == 0
    assert re.search(r"^User +60$", synced.stdout, re.MULTILINE)


def test_an_existing_folder_is_left_alone(cli):
    cli.write("mine/mine.py", "precious")
    result = cli.run("new", "mine")
    assert result.returncode == 2
    assert "already exists" in result.stderr
    assert [path.read_text() for path in (cli.folder / "mine").iterdir()] == ["precious"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("a/b", "can't name a Python module"),
        ("class", "can't name a Python module"),
        ("json", "try json_connector"),
        ("x" * 300, "can't create"),
    ],
    ids=["path", "keyword", "installed", "too long"],
)
def test_a_name_that_would_not_work_is_refused_and_nothing_is_written(cli, name, cause):
    result = cli.run("new", name)
    assert result.returncode == 2
    assert cause in result.stderr
    assert list(cli.folder.iterdir()) == []
