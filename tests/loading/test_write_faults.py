import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import atdata
from atdata import DatasetWriter, load_dataset, write_dataset
from support import failing_writer
from support.typed_data import Row, contents, numbers, rows

TESTS = Path(__file__).parents[1]
NEW = list(failing_writer.NEW)
ENDS = {
    "kill": {"killed"},
    "interrupt": {"interrupted"},
    "error": {"our error", "returned"},
    "full": {"our error", "returned"},
}
STARTS = {
    "fresh": ({}, "train"),
    "adding": ({"train": [0, 1]}, "test"),
    "overwriting": ({"train": [0, 1, 2], "test": [3]}, "train"),
}


def found_in(folder):
    try:
        return contents(load_dataset(folder))
    except FileNotFoundError as error:
        assert "didn't finish" in str(error) or not os.listdir(folder)
        return {}


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if not path.name.startswith(".")}


def fail_at_every_step(folder, fault, old, split):
    """Return each run's folder and how the run ended."""
    (folder / "start").mkdir()
    if old:
        write_dataset({name: map(Row, ns) for name, ns in old.items()}, folder / "start", max_shard_samples=1)
    command = [sys.executable, "-m", "support.failing_writer", folder, fault, split, str(split in old)]
    ends = subprocess.check_output(command, cwd=TESTS, text=True).splitlines()
    return {folder / str(step): end for step, end in enumerate(ends, 1)}


@pytest.mark.parametrize("fault", ENDS)
@pytest.mark.parametrize(("old", "split"), STARTS.values(), ids=STARTS)
@pytest.mark.slow
def test_a_write_that_stops_at_any_step_leaves_the_old_or_the_new_and_can_run_again(
    tmp_path, fault, old, split
):
    runs, new = fail_at_every_step(tmp_path, fault, old, split), old | {split: NEW}
    assert len(runs) > 50 and set(runs.values()) <= ENDS[fault]
    before = files_in(tmp_path / "start")
    failing_writer.write(tmp_path / "start", split, split in old)
    after, seen = files_in(tmp_path / "start"), []
    for folder, end in runs.items():
        seen.append(found_in(folder))
        assert seen[-1] in ([new] if end == "returned" else [old, new]), folder
        if seen[-1] == old:
            assert files_in(folder) == before, folder
        complete = files_in(folder) == after
        # A write that completed has made a split, which needs overwrite like any other.
        assert contents(failing_writer.write(folder, split, split in old or complete)) == new, folder
        assert files_in(folder) == after and len(os.listdir(folder)) == len(after), folder
    assert old in seen and new in seen


@pytest.mark.slow
def test_after_a_kill_a_pattern_never_mixes_old_and_new_and_another_write_can_follow(tmp_path):
    old, split = STARTS["overwriting"]
    refused = 0
    for folder in fail_at_every_step(tmp_path, "kill", old, split):
        try:
            assert numbers(load_dataset(folder / "train-*.tar", split="train")) in (old["train"], NEW)
        except atdata.ShardError as error:
            assert "didn't finish" in str(error)
            refused += 1
        found = found_in(folder)
        with pytest.raises(FileExistsError):
            write_dataset(rows(1), folder)
        assert contents(write_dataset(rows(1), folder, split="extra")) == found | {"extra": [0]}
        assert numbers(load_dataset(folder / "train-*.tar", split="train")) == found["train"]
    assert refused


@pytest.mark.real_fsync
def test_files_reach_the_disk_before_they_are_named_and_names_before_the_next_step(tmp_path, monkeypatch):
    synced, unsynced_folders, fsync, replace = set(), set(), os.fsync, os.replace

    def syncing(descriptor):
        synced.add(os.fstat(descriptor).st_ino)
        unsynced_folders.discard(os.fstat(descriptor).st_ino)
        fsync(descriptor)

    def replacing(old, new):
        assert os.stat(old).st_ino in synced and not unsynced_folders
        unsynced_folders.add(os.stat(os.path.dirname(new)).st_ino)
        replace(old, new)

    monkeypatch.setattr(os, "fsync", syncing)
    monkeypatch.setattr(os, "replace", replacing)
    write_dataset(rows(3), tmp_path, max_shard_samples=2)
    assert {path.stat().st_ino for path in tmp_path.iterdir()} <= synced and not unsynced_folders


def test_samples_that_raise_leave_the_old_dataset_and_the_error_as_it_is(tmp_path):
    def failing():
        yield from rows(5)
        raise ZeroDivisionError

    write_dataset(rows(2), tmp_path)
    before = sorted(os.listdir(tmp_path))
    with pytest.raises(ZeroDivisionError):
        write_dataset({"test": rows(1), "train": failing()}, tmp_path, max_shard_samples=2, overwrite=True)
    assert (found_in(tmp_path), sorted(os.listdir(tmp_path))) == ({"train": [0, 1]}, before)


def test_a_writer_that_ran_out_of_room_cannot_go_on_and_frees_what_it_took(tmp_path):
    program = """
import resource, sys, atdata
resource.setrlimit(resource.RLIMIT_FSIZE, (1_500_000, 1_500_000))
with atdata.DatasetWriter(sys.argv[1], overwrite=True) as writer:
    for n in range(40):
        try:
            writer.write({"n": bytes(100_000)})
        except OSError as error:
            print(type(error).__name__, error)
"""
    write_dataset(rows(2), tmp_path)
    before = sorted(os.listdir(tmp_path))
    done = subprocess.run([sys.executable, "-c", program, tmp_path], capture_output=True, text=True)
    assert done.stdout.startswith("StorageError") and "File too large" in done.stdout
    assert "has failed" in done.stderr
    assert (found_in(tmp_path), sorted(os.listdir(tmp_path))) == ({"train": [0, 1]}, before)


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("most", [1, 100])
def test_of_two_writers_of_one_split_the_later_is_refused(tmp_path, overwrite, most):
    slow = DatasetWriter(tmp_path, overwrite=overwrite, max_shard_samples=most)
    for row in rows(3):
        slow.write(row)
    write_dataset(rows(7, 9), tmp_path, overwrite=overwrite)
    with pytest.raises(atdata.AtdataError, match=r"another writer|already holds"), slow:
        slow.write(Row(3))
    assert found_in(tmp_path) == {"train": [7, 8]} and len(os.listdir(tmp_path)) == 4


def test_writers_of_different_splits_all_land(tmp_path):
    expected = {f"part{n}": [n] * 3 for n in range(4)}
    gate = threading.Barrier(len(expected))

    def write(folder, name):
        gate.wait()
        write_dataset(map(Row, expected[name]), folder, split=name, max_shard_samples=1)

    with ThreadPoolExecutor(len(expected)) as pool:
        for attempt in range(25):
            folder = tmp_path / str(attempt)
            list(pool.map(write, [folder] * len(expected), expected))
            assert found_in(folder) == expected


def test_loading_while_a_writer_publishes_sees_no_missing_or_stray_shard(tmp_path, monkeypatch):
    write_dataset({"train": rows(3)}, tmp_path, max_shard_samples=1)
    scandir = os.scandir

    def after_a_write(folder):  # The manifest has been read by now.
        monkeypatch.setattr(os, "scandir", scandir)
        write_dataset({"train": rows(5, 6), "test": rows(1)}, tmp_path, overwrite=True)
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", after_a_write)
    assert found_in(tmp_path) == {"train": [5], "test": [0]}


@pytest.mark.slow
def test_processes_that_race_for_one_split_leave_one_whole_write(tmp_path):
    program = """
import sys, atdata
print(flush=True)
sys.stdin.read()
for n in range(int(sys.argv[2]), int(sys.argv[2]) + 10):
    try:
        atdata.write_dataset([{"n": n}] * 4, sys.argv[1], max_shard_samples=1, overwrite=True)
        print(n)
    except atdata.AtdataError as error:
        assert "another writer" in str(error), error
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-W", "error", "-c", program, tmp_path]
    with (
        subprocess.Popen([*command, "0"], **pipes) as one,
        subprocess.Popen([*command, "10"], **pipes) as two,
    ):
        for writer in (one, two):
            writer.stdout.readline()
        for writer in (one, two):
            writer.stdin.close()
        landed = [int(n) for writer in (one, two) for n in writer.stdout.read().split()]
    assert (one.returncode, two.returncode) == (0, 0)
    assert found_in(tmp_path) in [{"train": [n] * 4} for n in landed]


def test_a_remote_manifest_that_arrives_after_its_request_failed_still_finds_its_shards(monkeypatch):
    url, late, write = f"memory://{os.urandom(8).hex()}/", [], atdata.Source.create_over

    def timing_out(*arguments):
        late.append(arguments)
        raise atdata.errors.StorageError("The request timed out.")

    write_dataset(rows(2), url)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="timed out"):
        patch.setattr(atdata.Source, "create_over", timing_out)
        write_dataset(rows(5, 7), url, overwrite=True)
    assert contents(load_dataset(url)) == {"train": [0, 1]}
    write(*late[0])
    assert contents(load_dataset(url)) == {"train": [5, 6]}
