"""`hagrid run`."""

import sys
from pathlib import Path

from hagrid_actors.cli.exit_codes import ExitCode
from hagrid_actors.cli.progress import watch
from hagrid_actors.cli.project import load_connector
from hagrid_actors.cli.summary import print_summary
from hagrid_actors.cli.terminal import open_console
from hagrid_actors.system import ActorSystem


def run_config(path: Path, tracebacks: bool) -> ExitCode:
    with ActorSystem.start(path) as system:
        report = watch(system.start_sync(load_connector(system, path)))
        print_summary(open_console(sys.stdout), report, tracebacks)
    return ExitCode.of(report.status)
