"""What the process tells its caller."""

from __future__ import annotations

from enum import IntEnum

from hagrid_actors.model.report import SyncStatus


class ExitCode(IntEnum):
    SUCCESSFUL = 0
    FAILED = 1
    MISTAKE = 2
    CANCELLED = 130

    @classmethod
    def of(cls, status: SyncStatus) -> ExitCode:
        """A sync that hasn't ended was left behind by Ctrl-C."""
        return {SyncStatus.SUCCESSFUL: cls.SUCCESSFUL, SyncStatus.FAILED: cls.FAILED}.get(status, cls.CANCELLED)
