"""A namespace's output is that of its last successful run."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from hagrid_actors import Connector, JsonLines, Parquet, SyncStatus
from tests.sinks.outputs import ON_DISK, JsonLinesOutput, ParquetOutput, SqliteOutput, items, source
from tests.sinks.recorder import Recorder
from tests.support import PATIENCE, causes
from tests.support.items import Item, Part

NAMESPACES = ["default", "a", "A", "a-b", "a_b", "a.b", "../x", "/", "..", ".staging", "7", "007", "x'; --", "é", "%"]
NAMESPACES += ["a\0b", "n" * 300, "n" * 301]
CHILD = """
import os, resource, signal, sys
from pathlib import Path
from hagrid_actors import ActorSystem, Connector
from tests.sinks.outputs import OUTPUTS, source
from tests.sinks.recorder import Recorder
from tests.support.items import Item, Part

kind, folder, fault = sys.argv[1:]
sinks = [OUTPUTS[kind](Path(folder)).sink()]
if fault == "full":
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**15, 2**15))
else:
    sinks.append(Recorder(**{fault: lambda: os.kill(os.getpid(), signal.SIGKILL)}))
count = 100_000 if kind == "sqlite" else 20_000  # enough to overflow SQLite's cache, and so reach the file
step = source([Item(id=n * 7919**3) for n in range(count)], [Part(id=9)])
with ActorSystem.start() as system:
    print(system.start_sync(Connector(steps=[step]), sinks=sinks, keep=False).wait(check=False).explain())
"""
GOOD = source(items(1, 2), [Part(id=3)])


def in_a_child(kind, output, fault):
    command = [sys.executable, "-B", "-c", CHILD, kind, output.folder, fault]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=PATIENCE)


def leftovers(output):
    return [path for path in output.folder.glob(".staging/*") if path.suffix != ".lock"]


def test_a_repeated_run_replaces_the_last(write, output):
    sink = output.sink()
    for ids in ([1, 2], [1, 2], [2, 3]):
        write(source(items(*ids)), sink)
        assert output.ids() == ids
    assert leftovers(output) == []


def test_a_run_of_some_types_leaves_the_others(write, output):
    class Other(Item):
        pass

    write(GOOD, output.sink())
    write(source(items(5), [Other(id=6)], bean=(Item, Other)), output.sink())
    assert [output.ids(kind) for kind in (Item, Part, Other)] == [[5], [3], [6]]


def test_nothing_appears_before_success(start, output, hold):
    sync = start(GOOD, output.sink(), Recorder(prepare=hold))
    hold.await_callers()
    assert output.ids() is None
    hold.release()
    sync.wait(PATIENCE)
    assert output.ids() == [1, 2]


@pytest.mark.parametrize("end", ["step fails", "other sink fails", "cancel", "stop_traversal", "limit"])
def test_a_bad_end_leaves_the_last_output(write, start, output, hold, end):
    write(GOOD, output.sink())
    other = Recorder(prepare=lambda: 1 / 0) if end == "other sink fails" else Recorder()
    last = {"step fails": lambda: 1 / 0, "other sink fails": []}.get(end, hold)
    sync = start(source(items(7, 8), last), other, output.sink(), limit=1 if end == "limit" else None)
    if end in ("cancel", "stop_traversal"):
        other.await_call("write")
        getattr(sync, end)()
        hold.release()
    assert sync.wait(PATIENCE, check=False).status is (SyncStatus.FAILED if "fails" in end else SyncStatus.CANCELLED)
    other.await_call("abort")
    assert (output.ids(Item), output.ids(Part), leftovers(output)) == ([1, 2], [3], [])


@pytest.mark.parametrize("kind", ON_DISK)
@pytest.mark.parametrize("hook", ["write", "prepare"])
def test_a_killed_run_leaves_the_last_output_and_the_next_clears_up(write, output, kind, hook):
    write(GOOD, output.sink())
    assert in_a_child(kind, output, hook).returncode == -signal.SIGKILL
    assert (output.ids(Item), output.ids(Part)) == ([1, 2], [3])
    write(source(items(4)), output.sink())
    assert (output.ids(Item), output.ids(Part), leftovers(output)) == ([4], [], [])


def test_a_full_disk_fails_the_sync_and_leaves_the_last_output(write, output, kind):
    write(GOOD, output.sink())
    child = in_a_child(kind, output, "full")
    assert "FAILED" in child.stdout
    assert ("disk" if kind == "sqlite" else "File too large") in child.stdout
    assert ".abort" not in child.stdout
    assert "Traceback" not in child.stderr
    assert (output.ids(Item), output.ids(Part), leftovers(output)) == ([1, 2], [3], [])


def test_namespaces_do_not_touch_one_another(start, write, output, tmp_path):
    sink = output.sink()
    for sync in [start(source(items(n)), sink, namespace=name) for n, name in enumerate(NAMESPACES)]:
        sync.wait(PATIENCE)
    write(source([]), sink)
    assert [output.ids(Item, name) for name in NAMESPACES] == [[], *([n] for n in range(1, len(NAMESPACES)))]
    assert set(tmp_path.iterdir()) <= {output.folder}


def test_two_kinds_of_file_and_the_users_own_share_a_folder(write, tmp_path):
    (tmp_path / "default").mkdir()
    (tmp_path / "default" / "notes.txt").write_text("mine")
    write(GOOD, JsonLines(tmp_path), Parquet(tmp_path))
    (tmp_path / "default" / "folder").mkdir()
    write(source(items(4)), JsonLines(tmp_path), Parquet(tmp_path))
    names = {path.name for path in (tmp_path / "default").iterdir()}
    assert names == {"notes.txt", "folder", "Item.jsonl", "Part.jsonl", "Item.parquet", "Part.parquet"}
    assert JsonLinesOutput(tmp_path).ids() == ParquetOutput(tmp_path).ids() == [4]


def test_a_second_writer_of_the_same_files_is_refused(start, make_system, hold, tmp_path):
    first = start(GOOD, JsonLines(tmp_path), Recorder(prepare=hold))
    hold.await_callers()
    second = make_system().start_sync(Connector(steps=[source(items(9))]), sinks=[JsonLines(tmp_path)])
    second.wait(PATIENCE, check=False)
    hold.release()
    first.wait(PATIENCE)
    assert "another sync is writing" in causes(second)
    assert JsonLinesOutput(tmp_path).ids() == [1, 2]


def test_a_file_in_the_place_of_the_folder_is_left_alone(run, tmp_path):
    (tmp_path / "default").write_text("mine")
    assert "is in the way" in causes(run(GOOD, JsonLines(tmp_path)))
    assert (tmp_path / "default").read_text() == "mine"


def test_the_settings_give_the_sinks_unless_the_sync_has_its_own(make_system, tmp_path):
    paths = {"jsonl": tmp_path, "parquet": tmp_path, "sqlite": tmp_path / "out.db"}
    system = make_system(sinks=[{"type": kind, "path": str(path)} for kind, path in paths.items()])
    system.start_sync(Connector(steps=[GOOD])).wait(PATIENCE)
    system.start_sync(Connector(steps=[source(items(9))]), sinks=[]).wait(PATIENCE)
    assert [output(tmp_path).ids() for output in (JsonLinesOutput, ParquetOutput, SqliteOutput)] == [[1, 2]] * 3
