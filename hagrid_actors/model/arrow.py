"""Assets as Arrow. Import it within `needing_extra("arrow", ...)`."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date, datetime
from typing import Any

import pyarrow
from msgspec import inspect

from hagrid_actors.model.beans import Asset
from hagrid_actors.model.columns import Column, bare, columns_of, scalar_of
from hagrid_actors.model.errors import QueryError

_TYPES = {
    bool: pyarrow.bool_(),
    int: pyarrow.int64(),
    float: pyarrow.float64(),
    str: pyarrow.string(),
    bytes: pyarrow.binary(),
    datetime: pyarrow.timestamp("us", "UTC"),
    date: pyarrow.date32(),
}


class ArrowTable:
    """The schema comes from the annotations, so it is the same whatever the rows."""

    def __init__(self, asset: type[Asset]) -> None:
        self._name = asset.__name__
        self._columns = [(column, _arrow_type(column.info, ())) for column in columns_of(asset)]
        if not self._columns:
            raise QueryError(f"{self._name} has no fields, and a table without columns can't hold its rows")
        self.schema = pyarrow.schema([(column.name, kind or pyarrow.string()) for column, kind in self._columns])

    def of(self, assets: Sequence[Any]) -> pyarrow.Table:
        return pyarrow.table([self._array(column, kind, assets) for column, kind in self._columns], schema=self.schema)

    def _array(self, column: Column, kind: Any, assets: Sequence[Any]) -> Any:
        try:
            if kind is None:
                return pyarrow.array(column.json(assets), pyarrow.string())
            values = column.plain(assets, (bytes, datetime, date))
            if column.scalar is int and float in set(map(type, values)):  # Arrow would round it down
                raise TypeError("it holds a float")
            return pyarrow.array(values, kind)
        except (pyarrow.ArrowException, ArithmeticError, TypeError) as error:
            raise QueryError(f"{self._name}.{column.attribute} doesn't fit Arrow's {kind}: {error}") from None


def _arrow_type(info: inspect.Type, within: tuple[type, ...]) -> Any:
    """None where only JSON text can hold it."""
    info = bare(info)
    if scalar := scalar_of(info):
        return _TYPES[scalar]
    if isinstance(info, inspect.CollectionType):
        item = _arrow_type(info.item_type, within)
        return None if item is None else pyarrow.list_(item)
    if isinstance(info, inspect.StructType) and info.fields and not (info.array_like or info.cls in within):
        fields = [(field.encode_name, _arrow_type(field.type, (*within, info.cls))) for field in info.fields]
        omits = info.cls.__struct_config__.omit_defaults
        return None if omits or any(kind is None for _, kind in fields) else pyarrow.struct(fields)
    return None
