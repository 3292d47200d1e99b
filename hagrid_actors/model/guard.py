"""Turns whatever user code raises into plain text that names the culprit."""

from __future__ import annotations

import traceback

from msgspec import Struct

from hagrid_actors.model.errors import Signal


class Problem(Struct, frozen=True):
    """Text only: an exception would keep its frames, and the secrets in them, alive."""

    cause: str
    traceback: str | None = None


def explain(error: BaseException, culprit: str | None = None, on: str | None = None) -> Problem:
    """Callers catch BaseException: Pykka answers one that escapes by stopping every actor in the process."""
    subject = f" on {on}" if on else ""
    if isinstance(error, Signal):
        return Problem(f"{culprit}{subject}: {error}" if culprit else str(error))
    trace = traceback.TracebackException.from_exception(error, limit=-12)
    summary = f"{type(error).__name__}: {trace}".removesuffix(": ")  # this survives a broken __str__
    return Problem(f"{culprit or 'it'} raised {summary}{subject}", "".join(trace.format()))
