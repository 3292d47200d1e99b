"""`hagrid run`."""

import sys
from collections.abc import Sequence
from pathlib import Path

from hagrid_actors.cli.exit_codes import ExitCode
from hagrid_actors.cli.progress import watch
from hagrid_actors.cli.project import load_connector
from hagrid_actors.cli.summary import print_summary
from hagrid_actors.cli.terminal import open_console
from hagrid_actors.cli.trial import Trial
from hagrid_actors.system import ActorSystem


def run_config(path: Path, tracebacks: bool, only: Sequence[str], limit: int | None) -> ExitCode:
    console = open_console(sys.stdout)
    with ActorSystem.start(path) as system:
        connector = load_connector(system, path)
        if only or limit:
            trial = Trial(connector, only)
            sync = system.start_sync(trial.connector, only=trial.only, limit=limit)
            report = watch(sync, hidden_step=trial.sampler)
            trial.print_records(console, sync)
        else:
            report = watch(system.start_sync(connector))
        print_summary(console, report, tracebacks)
    return ExitCode.of(report)
