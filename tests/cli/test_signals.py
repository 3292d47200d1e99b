import re
import signal

from tests.support import PATIENCE

STUCK = """
import threading
yield [Item(id=1)]
threading.Event().wait()
"""


def terminate(process):
    process.send_signal(signal.SIGTERM)
    stdout, stderr = process.communicate(timeout=PATIENCE)
    assert "Traceback" not in stderr
    return process.returncode, stdout


def test_sigterm_cancels_a_stuck_sync_and_publishes_nothing(cli):
    cli.write_project(STUCK)
    process = cli.start("run", "--out", "jsonl:out")
    assert "Items: parents 0/1" in process.stderr.readline()
    code, summary = terminate(process)
    assert (code, "CANCELLED in " in summary) == (143, True)
    assert list(cli.folder.glob("out/**/*.jsonl")) == []


def test_sigterm_while_the_connector_is_imported(cli):
    cli.write_project(more="import time\nprint('importing', flush=True)\nwhile True: time.sleep(0.01)")
    process = cli.start("run")
    assert process.stdout.readline() == "importing\n"
    assert terminate(process)[0] == 143


def test_events_are_logged_to_stderr_only_with_verbose(cli):
    cli.write_project("raise Fail('no luck')\nyield []")
    quiet, verbose = cli.run("run"), cli.run("run", "--verbose")
    assert "namespace=" not in quiet.stdout + quiet.stderr + verbose.stdout
    assert re.findall(r"(\w+) namespace='default'", verbose.stderr) == ["sync_started", "failure", "sync_finished"]
    assert re.search("step='Items'.*no luck", verbose.stderr)


def test_on_a_terminal_an_event_is_printed_above_the_live_table(cli):
    cli.write_project("import time\ntime.sleep(0.3)\nraise Fail('[/bold]')\nyield []")
    _, drawn = cli.run_on_terminal("run", "--verbose")
    erased_line = r"\x1b\[2K"
    assert re.search(erased_line + r"[\d :,-]+failure namespace='default'", drawn)
