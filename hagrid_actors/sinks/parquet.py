"""A Parquet file for each asset type."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from hagrid_actors.model.beans import Asset
from hagrid_actors.model.errors import needing_extra
from hagrid_actors.model.sink import Sink, SinkWriter
from hagrid_actors.sinks.folder import FolderWriter

_ROW_GROUP_BYTES = 2**23


class Parquet(Sink):
    """Writes `folder/<namespace>/<Type>.parquet`. It needs the extra `[arrow]`."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser().absolute()
        with needing_extra("arrow", "the Parquet sink"):
            import_module("pyarrow.parquet")

    def open(self, namespace: str, assets: Sequence[type[Asset]]) -> SinkWriter:
        return _Writer(self.folder, namespace, assets)


class _Writer(FolderWriter):
    def __init__(self, root: Path, namespace: str, assets: Sequence[type[Asset]]) -> None:
        from pyarrow import concat_tables, parquet

        from hagrid_actors.model.arrow import ArrowTable

        self._concatenate = concat_tables
        self._tables = {asset: ArrowTable(asset) for asset in assets}
        self._held: dict[type[Asset], list[Any]] = {asset: [] for asset in assets}
        self._held_bytes = dict.fromkeys(assets, 0)
        super().__init__(root, namespace, assets, ".parquet")
        self._writers: dict[type[Asset], Any] = {}
        try:
            for asset in assets:
                self._writers[asset] = parquet.ParquetWriter(self.files[asset], self._tables[asset].schema)
        except BaseException:
            self.abort()
            raise

    def write(self, asset: type[Asset], batch: Sequence[Any]) -> None:
        table = self._tables[asset].of(batch)
        self._held[asset].append(table)
        self._held_bytes[asset] += table.nbytes + 500 * table.num_columns  # a small array is mostly overhead
        if self._held_bytes[asset] >= _ROW_GROUP_BYTES:
            self._flush(asset)

    def prepare(self) -> None:
        for asset, writer in self._writers.items():
            self._flush(asset)
            writer.close()
        super().prepare()

    def abort(self) -> None:
        for writer in self._writers.values():
            with suppress(OSError):
                writer.close()
        super().abort()

    def _flush(self, asset: type[Asset]) -> None:
        if held := self._held[asset]:
            self._writers[asset].write_table(self._concatenate(held))
            self._held[asset], self._held_bytes[asset] = [], 0
