"""Turns whatever user code raises into plain text that names the culprit."""

from __future__ import annotations

import inspect
import traceback

from msgspec import Struct

from hagrid_actors.model.errors import ConnectorError, Signal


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


def require_plain(hook: object, where: str, may_yield: bool = False) -> None:
    """Calling a coroutine or a generator function runs none of it, and raises nothing."""
    if inspect.iscoroutinefunction(hook) or inspect.isasyncgenfunction(hook):
        raise ConnectorError(f"{where} is async, and would never run: hooks run on threads, so make it a plain def")
    if inspect.isgeneratorfunction(hook) and not may_yield:
        raise ConnectorError(f"{where} yields, and so would never run: make it a plain def")
