"""The connector whose store lies beside this file. Hooks are told apart by their source, so leave them as they are."""

from datetime import datetime, timedelta

from msgspec import Struct

from hagrid_actors import (
    Asset,
    Connector,
    Cursor,
    HttpStep,
    Incremental,
    NextUrl,
    ParentStep,
    ReuseIfParentUnchanged,
    Step,
    fresh_hierarchy,
)

URL = "https://api.example.com"
NAMESPACE = "Acme/EU"
NEVER = timedelta(days=100_000)


class Address(Struct):
    city: str


class Team(Asset):
    id: int
    address: Address | None = None
    tags: list[str] = []


class Ticket(Asset):
    id: int
    updated_at: datetime

    def unique_identifier(self):
        return self.id


class Note(Asset):
    id: int


class Room(Asset):
    id: int


@fresh_hierarchy(parent=ParentStep, rate_limit=1000)
class Teams(HttpStep):
    bean, path, records, paginator = Team, "/teams", "data", NextUrl("next")


@fresh_hierarchy(parent=Teams)
class Tickets(HttpStep):
    bean, path, records, paginator = Ticket, "/teams/{parent.id}/tickets", "data", Cursor("next")
    skip_statuses = (404,)
    incremental = Incremental("updated_at", param="since", full_every=NEVER)


@fresh_hierarchy(parent=Tickets)
class Notes(HttpStep):
    bean, path, paginator = Note, "/tickets/{parent.id}/notes", None
    incremental = ReuseIfParentUnchanged(full_every=NEVER)


@fresh_hierarchy(parent=Teams)
class Rooms(Step):
    bean = Room

    def fetch(self):
        yield [Room(id=self.parent.id * 100)]


connector = Connector([Teams, Tickets, Notes, Rooms], name="desk")
