"""What a SQL database holds."""

from typing import Any

from hagrid_actors import Asset, FreshIndex


class Table(Asset):
    schema: str | None
    name: str


class Row(Asset):
    """`values` is keyed by column, and holds what the driver gave."""

    schema: str | None
    table: FreshIndex[str]
    values: dict[str, Any]
