import json
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import atdata
from atdata import load_dataset, write_dataset
from atdata.local import LocalIndex
from support import failing_writer
from support.typed_data import Row, contents, numbers, one_field, rows, write_maps

NEW = list(failing_writer.NEW)


def keys(folder):
    return load_dataset(folder, split="train").column("__key__")


def counted(count):
    return [f"{number:06d}" for number in range(count)]


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def version(folder):
    return json.loads((folder / "atdata.json").read_text())["version"]


def overtaken(samples, folder, others):
    """Yield samples, and let another append land before the last."""
    yield from samples[:-1]
    write_dataset(others, folder, append=True)
    yield samples[-1]


def test_an_append_touches_no_shard_and_its_keys_and_names_count_on(tmp_path):
    LocalIndex().save("rows", write_dataset(rows(3), tmp_path, max_shard_samples=2, append=True))
    before = {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in tmp_path.glob("train-*")}
    assert numbers(write_dataset(rows(3, 5), tmp_path, append=True, compression="gzip")["train"]) == [
        *range(5)
    ]
    assert {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in before} == before
    assert (keys(tmp_path), version(tmp_path)) == (counted(5), 1)
    assert (tmp_path / "train-000002.tar.gz").exists() and len([*tmp_path.glob("[!.]*")]) == 10
    assert contents(load_dataset("@local/rows")) == {"train": [0, 1, 2]}


def test_appending_nothing_changes_nothing(tmp_path):
    write_dataset(rows(2), tmp_path)
    before = snapshot(tmp_path)
    assert contents(write_dataset([], tmp_path, append=True)) == {"train": [0, 1]}
    assert snapshot(tmp_path) == before


@atdata.packable
class Wider:
    n: int
    note: str = ""


@pytest.mark.parametrize(
    ("samples", "options", "error", "message"),
    [
        ([one_field(str)("a")], {}, atdata.SchemaError, "Row samples"),
        ([Wider(1, "lost")], {}, atdata.SchemaError, "'note'"),
        ([{"m": 1}], {}, atdata.SchemaError, "'n'|'m'"),
        (rows(1), {"codec": "json"}, atdata.SchemaError, "codec.'msgpack'"),
        (rows(1), {"overwrite": True}, ValueError, "only one"),
    ],
)
def test_an_append_that_does_not_fit_is_refused_and_changes_nothing(
    tmp_path, samples, options, error, message
):
    write_dataset(rows(2), tmp_path)
    before = snapshot(tmp_path)
    with pytest.raises(error, match=message):
        write_dataset(samples, tmp_path, append=True, **options)
    assert snapshot(tmp_path) == before


def test_an_append_to_foreign_shards_is_refused(tmp_path):
    write_maps(tmp_path / "train-0.tar", [{"n": 1}])
    with pytest.raises(ValueError, match="atdata convert"):
        write_dataset(rows(1), tmp_path, append=True)
    assert os.listdir(tmp_path) == ["train-0.tar"]


@pytest.mark.parametrize("options", [{}, {"compression": "gzip"}, {"codec": "members"}], ids=str)
def test_an_appender_that_is_overtaken_lands_behind_with_its_keys_renumbered(tmp_path, options):
    def slow():
        yield from rows(10, 14)
        write_dataset(rows(2, 4), tmp_path, append=True, **options)
        yield Row(14)

    write_dataset(rows(2), tmp_path, **options)
    write_dataset(slow(), tmp_path, append=True, max_shard_samples=2, **options)
    assert contents(load_dataset(tmp_path)) == {"train": [0, 1, 2, 3, *range(10, 15)]}
    assert keys(tmp_path) == counted(9) and len(os.listdir(tmp_path)) == 16


def test_an_appender_that_is_overtaken_keeps_its_own_keys(tmp_path):
    samples = [{"__key__": key, "n": 1} for key in ("000000", "b")]
    write_dataset(overtaken(samples, tmp_path, [{"n": 0}]), tmp_path, append=True)
    assert keys(tmp_path) == ["000000", "000000", "b"]


def test_an_appender_is_refused_if_another_type_got_there_first(tmp_path):
    with pytest.raises(atdata.SchemaError, match="Wider samples"):
        write_dataset(overtaken(rows(2), tmp_path, [Wider(7)]), tmp_path, append=True)
    assert contents(load_dataset(tmp_path)) == {"train": [7]} and len(os.listdir(tmp_path)) == 4


def test_racing_appenders_all_land(tmp_path):
    gate = threading.Barrier(4)

    def append(n):
        gate.wait()
        for _ in range(5):
            write_dataset([Row(n)] * 3, tmp_path, append=True, max_shard_samples=2)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(append, range(4)))
    assert sorted(numbers(load_dataset(tmp_path, split="train"))) == sorted([0, 1, 2, 3] * 15)
    assert keys(tmp_path) == counted(60)


@pytest.mark.slow
def test_an_append_killed_at_any_step_leaves_the_old_or_the_new_and_no_write_replaces_it(tmp_path):
    write_dataset(rows(2), tmp_path / "start")
    states = set()
    for folder in failing_writer.killed_at_each_step(tmp_path, "append"):
        found = numbers(load_dataset(folder, split="train"))
        states.add((tuple(found), version(folder), "staging" in (folder / "atdata.json").read_text()))
        with pytest.raises(FileExistsError):
            write_dataset(rows(1), folder)
        assert numbers(write_dataset([Row(9)], folder, append=True)["train"]) == [*found, 9]
        assert (keys(folder), version(folder)) == (counted(len(found) + 1), 1)
        assert sys.platform != "linux" or not list(folder.glob(".*")), folder
    assert states == {((0, 1), 1, False), ((0, 1, *NEW), 2, True), ((0, 1, *NEW), 1, False)}


@pytest.mark.slow
def test_an_append_that_is_resumed_after_a_kill_at_any_step_lands_once(tmp_path):
    write_dataset(rows(2), tmp_path / "start")
    landed = 0
    for folder in failing_writer.killed_at_each_step(tmp_path, "resume"):
        if len(load_dataset(folder, split="train")) > 2:
            if not list(folder.glob(".atdata-staging/*/*")):
                continue  # The write is over, and the same call would be a new append.
            landed += 1
        write_dataset([], folder, append=True)  # Another writer, which finishes what it finds.
        found = failing_writer.write(folder, "train", **failing_writer.MODES["resume"])
        assert contents(found) == {"train": [0, 1, *NEW]}, folder
        assert keys(folder) == counted(5) and not list(folder.glob(".*")), folder
    assert landed > 10


def test_an_append_that_another_writer_finished_is_not_made_again(monkeypatch):
    url, copy, first = f"memory://{os.urandom(8).hex()}", atdata.Source.copy, threading.Lock()

    def stalling(*arguments):
        if first.acquire(blocking=False):
            with monkeypatch.context() as patch:  # It stops before it has cleared this writer's stage.
                patch.setattr("atdata._publishing.folder.Folder.clear", lambda *_: None)
                write_dataset([Row(2)], url, append=True)
        copy(*arguments)

    monkeypatch.setattr("atdata._storage.lock._SILENCE", 0.2)
    monkeypatch.setattr("atdata._storage.lock._BEAT", 60)
    monkeypatch.setattr(atdata.Source, "copy", stalling)
    assert contents(write_dataset([Row(1)], url, append=True)) == {"train": [1, 2]}
