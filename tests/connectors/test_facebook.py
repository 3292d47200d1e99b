import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import requests
import yaml

from connectors.facebook import connector
from connectors.facebook.assets import AuthoredComment, UserCommunity, UserUsage
from connectors.facebook.beans import Post, User
from connectors.facebook.fake_api import CALLS_A_SECOND, PAGE_SIZE, TOKEN, FakeApi, SlidingWindow
from connectors.facebook.fake_data import PRIVATE_PATHS
from hagrid_actors import ActorSystem, BearerToken, SyncStatus

ROOT = Path(__file__).parents[2]
AUTHORIZED = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture
def api():
    with FakeApi() as api:
        yield api


def rows_under(api, parents, template):
    paths = [(parent, template.format(parent["id"])) for parent in parents]
    return [(parent, row) for parent, path in paths if path not in PRIVATE_PATHS for row in api.collections[path]]


def test_a_sync_gives_every_row_of_each_join_and_keeps_to_the_limits(api):
    with ActorSystem.start() as system:
        sync = system.start_sync(connector, base_url=api.url, auth=BearerToken(TOKEN))
        report = sync.wait()
        got = {kind: sync.consumer.get_assets(kind) for kind in connector.assets}

    users = api.collections["/users"]
    names = {user["id"]: user["name"] for user in users}
    posts = [post for _, post in rows_under(api, users, "/users/{}/posts")]
    assert sorted((user.id, user.name) for user in got[User]) == sorted(names.items())
    assert sorted(post.id for post in got[Post]) == sorted(post["id"] for post in posts)

    creators = {row["name"]: row["creator_id"] for _, row in rows_under(api, users, "/users/{}/communities")}
    inner = [(names[creator], name) for name, creator in creators.items() if creator in names]
    assert 0 < len(inner) < len(creators)
    assert Counter((row.owner, row.community) for row in got[UserCommunity]) == Counter(inner)

    comments = rows_under(api, posts, "/posts/{}/comments")
    left = [(c["id"], post["title"], c["likes"], names.get(c["author_id"])) for post, c in comments if not c["spam"]]
    assert any(author is None for *_, author in left)
    assert Counter((row.id, row.post, row.likes, row.author) for row in got[AuthoredComment]) == Counter(left)

    minutes = {row["user_id"]: row["minutes"] for row in api.collections["/usage"]}
    outer = [(user, names.get(user), minutes.get(user)) for user in names | minutes]
    assert len(outer) > max(len(names), len(minutes))
    assert Counter((row.user_id, row.name, row.minutes) for row in got[UserUsage]) == Counter(outer)

    assert report.steps["Comments"].filtered == len(comments) - len(left) > 0
    assert report.skip_count == len(PRIVATE_PATHS)
    assert set(api.statuses) == {200, 403}
    assert api.statuses.total() == sum(step.requests for step in report.steps.values())


def test_a_wrong_token_fails_the_sync(api):
    with ActorSystem.start() as system:
        report = system.start_sync(connector, base_url=api.url, auth=BearerToken("wrong")).wait(check=False)
    assert report.status is SyncStatus.FAILED
    assert {(failure.step, failure.status) for failure in report.failures} == {("Users", 401), ("Usages", 401)}


def test_the_api_paginates(api):
    url, pages = f"{api.url}/users", []
    while url:
        body = requests.get(url, headers=AUTHORIZED).json()
        pages.append(body["data"])
        url = body["paging"]["next"]
    assert [len(page) for page in pages] == [PAGE_SIZE] * 3
    assert [row for page in pages for row in page] == api.collections["/users"]


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [("/users", {}, 401), ("/nope", AUTHORIZED, 404), ("/users?after=x", AUTHORIZED, 400)],
)
def test_the_api_refuses_a_bad_request(api, path, headers, status):
    assert requests.get(api.url + path, headers=headers).status_code == status


def test_the_api_refuses_and_counts_calls_over_its_limit(api):
    calls = CALLS_A_SECOND["users"] * 10
    with requests.Session() as session:
        responses = [session.get(f"{api.url}/users", headers=AUTHORIZED) for _ in range(calls)]
    refused = [response for response in responses if response.status_code == 429]
    assert api.statuses == {200: calls - len(refused), 429: len(refused)}
    assert {response.headers["Retry-After"] for response in refused} == {"1"}


def test_the_window_slides_and_never_resets():
    window = SlidingWindow(calls=2, seconds=10)
    assert [window.admit(now) for now in (0, 9, 9, 10, 11, 19)] == [0, 0, 1, 0, 8, 0]


def test_the_top_level_config_syncs_the_api_started_alone(tmp_path):
    command = [sys.executable, "-m", "connectors.facebook.fake_api", "--port", "0"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as server:
        try:
            config = yaml.safe_load((ROOT / "hagrid.yml").read_text())
            config["connector"]["base_url"] = server.stdout.readline().split()[-1]
            (tmp_path / "hagrid.yml").write_text(yaml.safe_dump(config))
            command = [sys.executable, "-m", "hagrid_actors", "run", tmp_path / "hagrid.yml"]
            result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        finally:
            server.terminate()
    assert result.returncode == 0, result.stdout + result.stderr
    assert "UserUsage" in result.stdout
