import base64
import hashlib
import logging

import pytest
from requests.auth import HTTPBasicAuth, HTTPDigestAuth
from requests.utils import parse_dict_header

from hagrid_actors import BearerToken, SyncStatus
from tests.support import Call, Reply, causes
from tests.support.items import Items, Part, Parts, ids, rows, serve_items, variant

SECRET = "s3cret-value"


def sent(api, header="Authorization"):
    return {call.headers.get(header) for call in api.calls}


def test_a_bearer_token_goes_with_every_call(api, sync_of):
    serve_items(api, 3)
    sync_of(Items, Parts, auth=BearerToken(SECRET)).wait()
    assert sent(api) == {f"Bearer {SECRET}"}


@pytest.mark.parametrize("auth", [HTTPBasicAuth("user-7", SECRET), ("user-7", SECRET)], ids=["object", "tuple"])
def test_basic_auth_from_requests_works(api, sync_of, auth):
    serve_items(api, 1)
    sync_of(Items, auth=auth).wait()
    assert sent(api) == {"Basic " + base64.b64encode(f"user-7:{SECRET}".encode()).decode()}


def test_digest_auth_from_requests_answers_the_challenge(api, sync_of):
    def md5(*parts):
        return hashlib.md5(":".join(parts).encode()).hexdigest()

    def guarded(call):
        given = parse_dict_header(call.headers.get("Authorization", "").removeprefix("Digest "))
        if given.get("response") == md5(md5("user-7", "items", SECRET), "n1", md5("GET", call.target)):
            return rows(int(call.args["id"]))
        return Reply({}, 401, {"WWW-Authenticate": 'Digest realm="items", nonce="n1"'})

    serve_items(api, 8)
    api.route("/items/{id}/parts", guarded)
    assert ids(sync_of(Items, Parts, auth=HTTPDigestAuth("user-7", SECRET)), Part) == list(range(1, 9))


def test_an_auth_function_signs_each_attempt_afresh(api, sync_of):
    def sign(request):
        request.headers["X-Signed"] = f"{request.method} {request.path_url} {len(api.calls)}"
        return request

    api.route("/items", lambda call: [] if len(api.calls) > 1 else Reply(status=503))
    sync_of(variant(Items, params={"a": 1}), auth=sign).wait()
    assert sent(api, "X-Signed") == {"GET /items?a=1 0", "GET /items?a=1 1"}


def test_netrc_never_replaces_a_steps_own_header(api, sync_of, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login user-7 password other")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    serve_items(api, 1)
    sync_of(variant(Items, headers={"Authorization": "Token own"})).wait()
    assert sent(api) == {"Token own"}


def test_cookies_and_tokens_never_cross_to_another_sync(api, sync_of):
    api.route("/items", Reply(rows(1), headers={"Set-Cookie": "session=acme"}))
    sync_of(Items, namespace="acme", auth=BearerToken(SECRET)).wait()
    api.calls.clear()
    for namespace in ("globex", "acme"):
        sync_of(Items, namespace=namespace).wait()
    assert sent(api, "Cookie") == sent(api) == {None}


@pytest.mark.parametrize(
    "answer", [lambda call: Reply({"got": [call.target, dict(call.headers)]}, 400), Call.reset], ids=["echo", "reset"]
)
@pytest.mark.parametrize(
    ("members", "auth"),
    [({}, BearerToken(SECRET)), ({"params": {"api_key": SECRET}}, None), ({"headers": {"X-Api-Key": SECRET}}, None)],
    ids=["token", "query", "header"],
)
def test_a_secret_reaches_no_report_and_no_log_of_ours(api, sync_of, caplog, answer, members, auth):
    caplog.set_level(logging.DEBUG, "hagrid_actors")
    caplog.set_level(logging.DEBUG, "pykka")
    api.route("/items", answer)
    sync = sync_of(variant(Items, **members), auth=auth)
    assert sync.status is SyncStatus.FAILED
    assert SECRET not in repr(sync.report) + repr(sync) + repr(auth) + caplog.text


def test_a_servers_error_text_cannot_steer_the_terminal(api, sync_of):
    api.route("/items", Reply(b"no \x1b[2J entry", 400))
    text = causes(sync_of(Items))
    assert "entry" in text
    assert "\x1b" not in text
