"""A file of JSON lines for each asset type."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from hagrid_actors.model.beans import Asset
from hagrid_actors.model.sink import Sink, SinkWriter
from hagrid_actors.sinks.folder import FolderWriter

encode_lines = msgspec.json.Encoder().encode_lines


class JsonLines(Sink):
    """Writes `folder/<namespace>/<Type>.jsonl`."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser().absolute()

    def open(self, namespace: str, assets: Sequence[type[Asset]]) -> SinkWriter:
        return _Writer(self.folder, namespace, assets, ".jsonl")


class _Writer(FolderWriter):
    def write(self, asset: type[Asset], batch: Sequence[Any]) -> None:
        self.files[asset].write(encode_lines(batch))
