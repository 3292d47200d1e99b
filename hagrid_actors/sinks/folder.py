"""A namespace's folder of files, one for each asset type, which are replaced together."""

from __future__ import annotations

import ctypes
import os
import shutil
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from hagrid_actors.model.beans import Asset
from hagrid_actors.model.errors import Fail
from hagrid_actors.model.names import name_of, safe_name
from hagrid_actors.model.sink import SinkWriter

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


class FolderWriter(SinkWriter):
    """Writes under `.staging`, where the next run clears away what a killed one has left."""

    def __init__(self, root: Path, namespace: str, assets: Sequence[type[Asset]], suffix: str) -> None:
        self._live = root / safe_name(namespace)
        self._names = {asset: f"{name_of(asset)}{suffix}" for asset in assets}
        self._commit_lock = FileLock(root / ".staging" / f"{self._live.name}.lock")
        self._staged = root / ".staging" / safe_name(repr((namespace, sorted(self._names.values()))))
        if self._live.exists() and not self._live.is_dir():  # better known before the fetch
            raise Fail(f"{self._live} is in the way of this namespace's folder: move it")
        with ExitStack() as cleanup:
            self._staged.parent.mkdir(parents=True, exist_ok=True)
            try:
                cleanup.enter_context(FileLock(f"{self._staged}.lock", timeout=0))
            except Timeout:
                raise Fail(f"another sync is writing these assets to {self._live}") from None
            shutil.rmtree(self._staged, ignore_errors=True)
            self._staged.mkdir()
            cleanup.callback(shutil.rmtree, self._staged, ignore_errors=True)
            self.files: dict[type[Asset], BinaryIO] = {
                asset: cleanup.enter_context((self._staged / f"{name}.part").open("xb"))
                for asset, name in self._names.items()
            }
            self._cleanup = cleanup.pop_all()

    @abstractmethod
    def write(self, asset: type[Asset], batch: Sequence[Any]) -> None: ...

    def prepare(self) -> None:
        for file in self.files.values():
            file.flush()
            os.fsync(file.fileno())
            file.close()

    def commit(self) -> None:
        ours = set(self._names.values())
        for name in ours:
            (self._staged / f"{name}.part").rename(self._staged / name)
        with self._commit_lock:
            if not self._live.exists():
                self._staged.rename(self._live)
            elif not self._exchange(ours):
                for name in ours:
                    (self._staged / name).replace(self._live / name)
        _make_durable(self._live, self._live.parent)
        self._cleanup.close()

    def abort(self) -> None:
        with suppress(OSError):  # on a full disk, closing a file fails too
            self._cleanup.close()

    def _exchange(self, ours: set[str]) -> bool:
        """Swap the two folders in one step. False where the system can't; each file is then replaced by itself."""
        if len(ours) < 2 or os.name != "posix" or self._live.is_symlink():
            return False
        try:
            for other in set(os.listdir(self._live)) - ours:
                os.link(self._live / other, self._staged / other, follow_symlinks=False)
            shutil.copymode(self._live, self._staged)
            paths = (_AT_FDCWD, bytes(self._staged), _AT_FDCWD, bytes(self._live))
            return not ctypes.CDLL(None).renameat2(*paths, _RENAME_EXCHANGE)
        except (OSError, AttributeError):
            return False


def _make_durable(*folders: Path) -> None:
    for folder in folders if os.name == "posix" else ():
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
