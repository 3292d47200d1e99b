"""What a step's attributes, templates and hooks put on the wire."""

from urllib.parse import parse_qsl, urlsplit

import pytest
from requests import Request

from hagrid_actors import Bean, ParentStep, Step, SyncStatus, fresh_hierarchy
from tests.support import Reply, causes
from tests.support.items import Item, Items, OnePage, Part, Parts, ids, rows, serve_items, variant


class Named(Bean):
    name: str | None


def child_of(name, **members):
    """Two steps, the second of which has one parent with this name."""

    @fresh_hierarchy(parent=ParentStep)
    class Names(Step):
        bean = Named

        def fetch(self):
            yield [Named(name=name)]

    return Names, variant(Items, parent=Names, **members)


def test_the_attributes_make_the_request(api, sync_of):
    serve_items(api, 1)
    step = variant(Items, method="POST", params={"size": 50}, headers={"X-Version": "2"}, json={"query": "{ items }"})
    assert ids(sync_of(step)) == [1]
    [call] = api.calls
    assert (call.method, call.target, call.json) == ("POST", "/items?size=50", {"query": "{ items }"})
    assert (call.headers["X-Version"], call.headers["Content-Type"]) == ("2", "application/json")


def test_an_attribute_may_be_a_property_which_is_no_template(api, sync_of):
    api.route("/named/a", {"found": rows(1)})
    steps = child_of(
        "a",
        path=property(lambda self: f"/named/{self.parent.name}"),
        method=property(lambda self: "PUT"),
        params=property(lambda self: {"q": "{parent.name}"}),
        headers=property(lambda self: {"X-Name": self.parent.name}),
        json=property(lambda self: [self.parent.name]),
        records=property(lambda self: "found"),
        paginator=property(lambda self: None),
    )
    assert ids(sync_of(*steps)) == [1]
    [call] = api.calls
    assert (call.method, call.query, call.headers["X-Name"], call.json) == ("PUT", {"q": "{parent.name}"}, "a", ["a"])


def test_templates_read_the_parent_an_ancestor_and_the_baggage(api, sync_of):
    class Screw(Bean):
        id: int

    @fresh_hierarchy(parent=Parts)
    class Screws(OnePage):
        bean, path = Screw, "/{baggage[org]}/{Item.id}/{parent.id}"
        params = {"of": "part-{Part.id}"}
        headers = {"X-Item": "{Item.id}"}

    serve_items(api, 1)
    api.route("/acme/1/10", [])
    sync_of(Items, Parts, Screws, baggage={"org": "acme"}).wait()
    assert (api.calls[-1].target, api.calls[-1].headers["X-Item"]) == ("/acme/1/10?of=part-10", "1")


def test_missing_baggage_is_a_failure_that_names_the_key(api, sync_of):
    assert "org" in causes(sync_of(variant(Items, path="/{baggage[org]}")))
    assert api.calls == []


@pytest.mark.parametrize("name", ["a/b", "a b+c", "50%", "%2F", "%2e%2e", "?x=1&y#z", "é日本", "../up", "{parent}"])
def test_a_value_arrives_as_one_segment_and_one_parameter(api, sync_of, name):
    api.route("/named/{name}/items", rows(1))
    assert ids(sync_of(*child_of(name, path="/named/{parent.name}/items", params={"q": "{parent.name}"}))) == [1]
    assert (api.calls[0].args, api.calls[0].query) == ({"name": name}, {"q": name})


@pytest.mark.parametrize("name", [None, "", ".", ".."])
def test_a_value_that_is_no_segment_fails_without_a_call(api, sync_of, name):
    assert "parent.name" in causes(sync_of(*child_of(name, path="/named/{parent.name}/items")))
    assert api.calls == []


def test_a_line_break_never_reaches_a_header(api, sync_of):
    sync = sync_of(*child_of("a\r\nX-Other: 1", headers={"X-Name": "{parent.name}"}))
    assert sync.status is SyncStatus.FAILED
    assert api.calls == []


@pytest.mark.parametrize("absolute", [True, False])
def test_a_raw_value_is_taken_as_it_is(api, sync_of, absolute):
    api.route("/a/b%2Fc", rows(1))
    url = (api.url if absolute else "") + "/a/b%2Fc?page=1"
    assert ids(sync_of(*child_of(url, path="{parent.name:raw}"))) == [1]
    assert api.targets == ["/a/b%2Fc?page=1"]


def test_params_are_spelled_as_apis_expect(api, sync_of):
    serve_items(api, 0)
    sync_of(variant(Items, path="/items?a=1", params={"on": True, "unset": None, "tag": ["x", "y"]})).wait()
    assert parse_qsl(urlsplit(api.targets[0]).query) == [("a", "1"), ("on", "true"), ("tag", "x"), ("tag", "y")]


@pytest.mark.parametrize("prefix", ["/v2", "/v2/"])
def test_the_base_urls_path_is_kept(api, sync_of, prefix):
    api.route("/v2/items", rows(1))
    assert ids(sync_of(Items, base_url=api.url + prefix)) == [1]


def test_hooks_can_make_every_request_and_every_bean(api, sync_of):
    @fresh_hierarchy(parent=ParentStep)
    class Export(OnePage):
        bean = Item

        def first_request(self):
            return Request("POST", f"{api.url}/export", data={"page": 1})

        def parse(self, response):
            return (Item(id=int(line)) for line in response.text.splitlines())

        def next_request(self, request, response):
            if "X-More" in response.headers:
                return Request("POST", request.url, data={"page": request.data["page"] + 1})

    pages = {b"page=1": Reply(b"1\n2", headers={"X-More": "yes"}), b"page=2": b"3"}
    api.route("/export", lambda call: pages[call.body])
    assert ids(sync_of(Export)) == [1, 2, 3]


def test_hooks_see_a_whole_response(api, sync_of):
    seen = []

    def check(self, response):
        seen.append((response.status_code, response.ok, response.url, response.headers["x-left"], response.json()))
        seen.append((response.request.method, b"".join(response.iter_content(2))))

    api.route("/items", Reply('[{"id":1,"name":"é"}]'.encode(), 201, {"X-Left": "9", "Content-Type": "text/plain"}))
    sync_of(variant(Items, check=check)).wait()
    assert seen[0] == (201, True, f"{api.url}/items", "9", [{"id": 1, "name": "é"}])
    assert seen[1] == ("GET", '[{"id":1,"name":"é"}]'.encode())


def test_a_skip_status_is_a_counted_skip(api, sync_of):
    serve_items(api, 3)
    api.route("/items/2/parts", Reply(status=404))
    sync = sync_of(Items, variant(Parts, skip_statuses=(404,)))
    assert ids(sync, Part) == [10, 30]
    [skip] = sync.report.skips
    assert (skip.step, skip.status, skip.url) == ("Parts", 404, f"{api.url}/items/2/parts")
    assert sync.report.warnings == []


def test_skipping_every_parent_is_a_warning(api, sync_of):
    serve_items(api, 3)
    sync = sync_of(Items, variant(Parts, path="/typo/{parent.id}", skip_statuses=(404,)))
    [warning] = sync.wait().warnings
    assert "Parts" in warning


def test_connections_are_kept_alive(api, sync_of):
    serve_items(api, 100)
    sync_of(Items, variant(Parts, concurrency=4)).wait()
    assert api.connections <= 5
