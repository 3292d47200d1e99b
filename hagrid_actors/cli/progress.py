"""Shows a sync while it runs, and turns Ctrl-C into a cancellation."""

import sys
from collections.abc import Iterator
from contextlib import suppress

from rich.console import Console, Group
from rich.live import Live

from hagrid_actors.cli.tables import progress_table
from hagrid_actors.cli.terminal import literal, open_console, print_line
from hagrid_actors.model.report import StepCounts, SyncReport
from hagrid_actors.sync import Sync

_SECONDS_BETWEEN_FRAMES = 0.1
_SECONDS_BETWEEN_LINES = 1
_SECONDS_TO_CANCEL = 2


def watch(sync: Sync) -> SyncReport:
    """Block until the sync ends, or Ctrl-C ends it."""
    console = open_console(sys.stderr)
    show = _show_live if sys.stderr.isatty() and console.is_interactive else _show_lines
    try:
        show(sync, console)
    except KeyboardInterrupt:
        sync.cancel()
        with suppress(TimeoutError):
            sync.wait(_SECONDS_TO_CANCEL, check=False)
    return sync.report


def _snapshots(sync: Sync, seconds: float) -> Iterator[SyncReport]:
    """One at each interval, and the last as soon as the sync ends."""
    while True:
        with suppress(TimeoutError):
            sync.wait(seconds, check=False)
        report = sync.report
        yield report
        if report.status.ended:
            return


def _show_live(sync: Sync, console: Console) -> None:
    # What a hook prints appears above the table, unless stdout was sent elsewhere.
    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=sys.stdout.isatty()) as live:
        for report in _snapshots(sync, _SECONDS_BETWEEN_FRAMES):
            status = literal(f"{report.status.name} for {report.seconds:.1f} s; Ctrl-C cancels", "dim")
            live.update(Group(progress_table(report), status), refresh=True)


def _show_lines(sync: Sync, console: Console) -> None:
    shown: dict[str, str] = {}
    for report in _snapshots(sync, _SECONDS_BETWEEN_LINES):
        for name, step in report.steps.items():
            line = _describe(step)
            if (step.parents or step.done) and shown.get(name) != line:
                shown[name] = line
                print_line(console, f"{report.seconds:6.1f} s  {name}: {line}")


def _describe(step: StepCounts) -> str:
    parts = [f"parents {step.finished:,}/{step.parents:,}", f"requests {step.requests:,}", f"records {step.records:,}"]
    troubles = {"retries": step.retries, "failures": step.failed + step.bad_records}
    parts += [f"{name} {count:,}" for name, count in troubles.items() if count]
    return ", ".join([*parts, "done"] if step.done else parts)
