"""`python -m benchmarks`: requests a second beside a plain Session loop, and how much of a rate limit gets used."""

from __future__ import annotations

import time
from statistics import median

import requests

from benchmarks.server import running
from hagrid_actors import ActorSystem, Asset, Connector, HttpStep, ParentStep, RateLimit, SyncReport, fresh_hierarchy

PARENTS = 4000
RUNS = 5


class Parent(Asset):
    id: int
    name: str


class Child(Asset):
    id: int
    parent_id: int
    text: str


@fresh_hierarchy(parent=ParentStep)
class Parents(HttpStep):
    bean, path, paginator = Parent, "/parents/{baggage[count]}", None


@fresh_hierarchy(parent=Parents)
class Children(HttpStep):
    bean, path, paginator = Child, "/children/{parent.id}", None


def sync(url: str, parents: int, limit: RateLimit | None = None) -> SyncReport:
    with ActorSystem.start() as system:
        connector = Connector([Parents, Children])
        report = system.start_sync(connector, base_url=url, baggage={"count": parents}, rate_limit=limit).wait()
    assert report.assets["Child"].published == 3 * parents
    return report


def session_loop(url: str) -> float:
    began = time.perf_counter()
    with requests.Session() as session:
        parents = session.get(f"{url}/parents/{PARENTS}").json()
        children = [child for parent in parents for child in session.get(f"{url}/children/{parent['id']}").json()]
    assert len(children) == 3 * PARENTS
    return time.perf_counter() - began


def main() -> None:
    with running() as url:
        pairs = [(sync(url, PARENTS).seconds, session_loop(url)) for _ in range(RUNS)]
    ours, plain = (median(column) for column in zip(*pairs, strict=True))
    print(f"chatty: {PARENTS / ours:.0f} requests/s; Session loop {PARENTS / plain:.0f}; {plain / ours:.2f} times")
    with running(limit=100) as url:
        report = sync(url, 999, RateLimit(100, 1))
    # The first 100 go at once, and each later one has had to wait for a permit.
    used = (1000 - 100) / report.seconds
    print(f"throttled: {used:.1f} of 100 calls/s; {sum(step.retries for step in report.steps.values())} refused")


if __name__ == "__main__":
    main()
