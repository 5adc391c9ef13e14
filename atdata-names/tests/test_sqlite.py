import json
import os
import pickle
import shutil
import signal
import sqlite3
import subprocess
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count
from pathlib import Path

import pytest

from atdata.errors import AtdataWarning, FormatError
from atdata.local import LocalIndex
from atdata_index_sqlite import _database
from support.named_data import load, output_of, python, stored_files
from support.view_data import doubled, numbers, written


def sql(path, statement, *values):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement, values).fetchall()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if not path.name.endswith("-shm")}


def test_nothing_is_created_until_the_first_save(ds, tmp_path):
    index = LocalIndex(tmp_path / "new #1?" / "index.db")
    assert index.list() == [] and not index.path.parent.exists()
    pickle.loads(pickle.dumps(index)).save("x", ds)
    assert sql(index.path, "PRAGMA journal_mode") == [("wal",)]
    assert index.get("x").version == 1


WRITER = """
import sys, atdata
from atdata.local import LocalIndex
ds, me = atdata.load_dataset(sys.argv[1], split="train"), int(sys.argv[2])
print(flush=True)
sys.stdin.readline()
for turn in range(5):
    print(LocalIndex().save("shared", ds.select([me, turn]), copy=turn % 2).version)
    LocalIndex().save(f"own-{me}-{turn}", ds, copy=True)
    LocalIndex().save("same", ds, copy=True)
    if turn:
        LocalIndex().remove(f"own-{me}-{turn}")
"""


@pytest.mark.slow
def test_eight_processes_saving_at_once_lose_nothing(index, ds, tmp_path):
    writers = [python(WRITER, tmp_path / "set", me, stdin=subprocess.PIPE) for me in range(8)]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        print(file=writer.stdin, flush=True)
    for me, printed in enumerate([output_of(writer) for writer in writers]):
        assert [numbers(load(f"shared@{v}")) for v in printed.split()] == [[me, turn] for turn in range(5)]
        assert len(list(load(f"own-{me}-0"))) == 20
    assert [entry.version for entry in index.list()] == [1] * 9 + [40]
    assert len([path for path in stored_files(index) if path.suffix == ".tar"]) == 16 + 8 + 1


def test_threads_share_one_index(index, ds):
    with ThreadPoolExecutor(8) as pool:
        entries = list(pool.map(lambda n: index.save("x", ds.select([n]), copy=n % 2), range(16)))
    assert [load(f"x@{entry.version}")[0].n for entry in entries] == list(range(16))


def killed_at(step, job):
    """Run a job in a child that is killed before its nth write or SQL statement. Return whether it was."""
    if child := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert code in (0, -signal.SIGKILL)
        return code != 0
    steps, connect = count(), sqlite3.connect

    def tick(*_):
        if next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    def watched(function):
        return lambda *arguments, **options: tick() or function(*arguments, **options)

    def traced(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(lambda statement: "SELECT" in statement or "--" in statement or tick())
        return connection

    try:
        for name in ("write", "replace", "link", "remove", "rmdir"):
            setattr(os, name, watched(getattr(os, name)))
        sqlite3.connect = traced
        job()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("job", ["first save", "save", "remove"])
@pytest.mark.slow
def test_a_kill_at_any_step_leaves_the_index_whole(ds, tmp_path, job):
    old, new = [0, 1], [0, 2, 4]
    for step in count():
        index = LocalIndex(tmp_path / str(step) / "index.db")
        if job != "first save":
            index.save("x", ds[:2], copy=True)

        def work(index=index):
            return index.remove("x") if job == "remove" else index.save("x", ds[:3].map(doubled))

        killed = killed_at(step, work)
        index = LocalIndex(index.path)
        entries = index.versions("x") if index.list() else []
        held = [numbers(load(f"x@{entry.version}", index=index)) for entry in entries]
        before, after = {"first save": ([], [new]), "save": ([old], [old, new]), "remove": ([old], [])}[job]
        assert held == after or (killed and held == before)

        index.save("x", ds[:3].map(doubled))
        assert numbers(load("x", index=index)) == new
        index.remove("x")
        assert stored_files(index) == []
        if not killed:
            break
    assert step > 5


def _newer(path, ds):
    LocalIndex(path).save("x", ds)
    sql(path, "PRAGMA user_version = 2")


def _newer_and_killed(path, ds):
    LocalIndex(path.with_name("live")).save("x", ds)
    with closing(sqlite3.connect(path.with_name("live"), isolation_level=None)) as connection:
        connection.execute("PRAGMA user_version = 2")
        for end in ("", "-wal", "-shm"):
            shutil.copy(path.with_name(f"live{end}"), f"{path}{end}")


def _cut_short(path, ds):
    LocalIndex(path).save("x", ds)
    path.write_bytes(path.read_bytes()[:5000])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (_newer, "from a newer release"),
        (_newer_and_killed, "from a newer release"),
        (_cut_short, "is damaged"),
        (lambda path, _: path.write_text("name,size\n" * 500), "it is no database"),
        (lambda path, _: path.write_text("\n"), "it is no database"),
        (lambda path, _: sql(path, "CREATE TABLE records (x)"), "another program's database"),
    ],
)
def test_a_file_that_is_not_ours_is_refused_and_left_untouched(ds, atdata_home, make, message):
    make(atdata_home / "index.db", ds)
    before = contents(atdata_home)
    for attempt in (lambda: LocalIndex().save("y", ds, copy=True), lambda: load("x")):
        with pytest.raises(FormatError, match=f"index.db.*{message}"):
            attempt()
    assert contents(atdata_home) == before


def test_a_folder_is_no_database(tmp_path):
    with pytest.raises(FormatError, match="it is a folder"):
        LocalIndex(tmp_path)


def test_an_older_database_is_migrated_wholly_or_not_at_all(index, ds, monkeypatch):
    index.save("x", ds)
    first, added = list(_database.MIGRATIONS), "CREATE TABLE notes (text)"
    monkeypatch.setattr(_database, "MIGRATIONS", [*first, (added, "CREATE TABLE notes (again)")])
    with pytest.raises(FormatError):
        index.list()
    assert sql(index.path, "PRAGMA user_version") == [(1,)]
    monkeypatch.setattr(_database, "MIGRATIONS", [*first, (added,)])
    assert len(load("x")) == 20
    assert sql(index.path, "PRAGMA user_version") == [(2,)] and sql(index.path, "SELECT * FROM notes") == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace('"format":1', '"format":4'), "format version 4.*Upgrade atdata"),
        (lambda text: text[:-20], "is damaged"),
    ],
)
def test_an_unreadable_record_is_refused_and_keeps_the_data_it_needs(index, ds, change, message):
    index.save("x", ds, copy=True)
    index.save("y", load("x")[:2])
    files = stored_files(index)
    sql(index.path, "UPDATE records SET record = ? WHERE name = 'y'", change(index.read_record("y", 1)))
    with pytest.raises(FormatError, match=f"@local/y@1.*{message}"):
        load("y")
    with pytest.warns(AtdataWarning, match="@local/y@1"):
        assert [entry.name for entry in index.list()] == ["x"]
    index.remove("x")
    assert stored_files(index) == files
    index.remove("y")
    assert stored_files(index) == []


@pytest.mark.parametrize(
    "change",
    [{"op": "rotate"}, {"op": "shuffle"}, {"of": None}, {"rows": {"count": 2**60, "data": ""}}, {"rows": 3}],
)
def test_a_recipe_that_makes_no_sense_is_refused(index, ds, change):
    index.save("x", ds.select([3, 1]))
    record = json.loads(index.read_record("x", 1))
    record["splits"]["train"]["rows"] |= change
    index.add_record("x", 2, json.dumps(record))
    with pytest.raises(FormatError):
        load("x")


def test_a_record_of_the_first_format_loads(index, tmp_path):
    """The text is fixed: every later release has to read it, and give these rows."""
    written(tmp_path / "set", range(20), per_shard=20)
    text = Path(__file__).with_name("record_format_1.json").read_text()
    index.add_record("old", 1, text.replace("FOLDER", str(tmp_path / "set")))
    assert numbers(load("old")) == [0, 1, 19, 3, 7, 1, 9, 19, 11, 3]
