"""The commands and their options. Each imports its own module when it runs, to keep start-up quick."""

import io
import sys
from pathlib import Path
from typing import Annotated

import typer

from hagrid_actors.cli.exit_codes import ExitCode
from hagrid_actors.model.errors import HagridError

# Typer's own tracebacks can show locals, and so secrets.
app = typer.Typer(
    help="Fetch an API as a DAG of steps, and join its records.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


@app.command()
def demo() -> None:
    """Sync a fake social network on loopback, then query the result."""
    from hagrid_actors.cli.demo import run_demo

    raise typer.Exit(run_demo())


@app.command()
def run(
    config: Annotated[Path, typer.Argument(help="The settings, with a connector section.")] = Path("hagrid.yml"),
    tracebacks: Annotated[bool, typer.Option("--tracebacks", help="Show where a failing hook raised.")] = False,
) -> None:
    """Sync the connector that a config file names.

    Exit codes: 0 SUCCESSFUL, 1 FAILED, 2 a mistake in the settings or the connector, 130 CANCELLED.
    """
    from hagrid_actors.cli.run import run_config

    raise typer.Exit(run_config(config, tracebacks))


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as on stderr: no record's text may stop the summary
    try:
        app(prog_name="hagrid")
    except HagridError as error:
        from hagrid_actors.cli.terminal import print_error

        print_error(error)
        sys.exit(ExitCode.MISTAKE)
