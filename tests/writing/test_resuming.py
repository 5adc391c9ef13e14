import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import atdata
from atdata import write_dataset
from atdata.errors import AtdataError, AtdataWarning, SchemaError, ShardError
from support.killed_job import NEW, OLD
from support.typed_data import Row, numbers, rows, write_maps
from support.written import files_in, numbered, source


class Stop(Exception):
    pass


class Watched:
    """A function that lists what it is given, and fails at one row."""

    def __init__(self, stop=None, function=lambda row: row):
        self.stop, self.function, self.seen = stop, function, []

    def __call__(self, given):
        ns = given.n if isinstance(given.n, list) else [given.n]
        if self.stop in ns:
            raise Stop
        self.seen += ns
        return self.function(given)


def stopped(ds, folder, **options):
    with pytest.raises(Stop):
        write_dataset(ds, folder, **{"max_shard_samples": 10, "resume": True, **options})


def resumed(ds, folder, **options):
    return write_dataset(ds, folder, **{"max_shard_samples": 10, "resume": True, **options})["train"]


VIEWS = {
    "map": lambda ds, stop: (ds.map(f := Watched(stop)), f),
    "filter": lambda ds, stop: (ds.filter(f := Watched(stop, lambda row: row.n % 4)), f),
    "flat": lambda ds, stop: (ds.flat_map(f := Watched(stop, lambda row: [row] * (row.n % 4))), f),
    "batches": lambda ds, stop: (
        ds.flat_map(f := Watched(stop, lambda b: [*b, Row(len(b))]), batch_size=7),
        f,
    ),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_write_that_is_stopped_twice_ends_with_the_same_bytes_and_repeats_about_a_shard(tmp_path, view):
    ds, out = source(tmp_path, 200), tmp_path / "out"
    stopped(view(ds, 45)[0], out, num_workers=2)
    with pytest.raises(FileNotFoundError):
        atdata.load_dataset(out)
    stopped(view(ds, 170)[0], out)
    last, function = view(ds, None)
    resumed(last, out)
    assert function.seen == list(range(function.seen[0], 200)) and 145 < function.seen[0] <= 170
    write_dataset(last, tmp_path / "once", max_shard_samples=10)
    assert files_in(out) == files_in(tmp_path / "once")


def test_a_filter_that_decides_anew_neither_repeats_nor_loses_a_row(tmp_path):
    ds = source(tmp_path, 900)
    stopped(ds.filter(Watched(850, lambda row: row.n % 3 == 0)), tmp_path / "out")
    assert numbers(resumed(ds.filter(lambda row: True), tmp_path / "out", resume="trust")) == [
        *range(0, 840, 3),
        *range(840, 900),
    ]


def test_a_dead_worker_is_an_error_and_the_write_resumes(tmp_path):
    ds = source(tmp_path, 60)
    with pytest.raises(AtdataError, match="orker"):
        resumed(ds.map(lambda row: os._exit(9) if row.n == 45 else row), tmp_path / "out", num_workers=2)
    assert numbers(resumed(ds.map(function := Watched()), tmp_path / "out", resume="trust")) == [*range(60)]
    assert function.seen[0] == 40


def adding(amount, stops):
    def function(row):
        if row.n in stops:
            raise Stop
        return Row(row.n + amount)

    return function


@pytest.mark.parametrize(
    "below", [lambda ds: ds, lambda ds: atdata.mix([ds], [1], tag="t", seed=0)], ids=["top", "below"]
)
@pytest.mark.parametrize("other", [adding(2000, []), lambda row: Row(row.n + 2000)], ids=["value", "code"])
def test_another_function_starts_afresh_unless_it_is_trusted(tmp_path, below, other):
    ds = source(tmp_path, 40)
    last = numbers(below(ds))[35]
    for folder in "xy":
        stopped(below(ds.map(adding(1000, [last]))), tmp_path / folder)
    assert {n // 1000 for n in numbers(resumed(below(ds.map(other)), tmp_path / "x"))} == {2}
    trusted = resumed(below(ds.map(other)), tmp_path / "y", resume="trust")
    assert [n // 1000 for n in numbers(trusted)] == [1] * 30 + [2] * 10


def test_finished_splits_are_kept_and_all_are_published_together(tmp_path):
    ds = source(tmp_path, 35)
    stopped({"train": ds.map(Watched()), "test": ds.map(Watched(25))}, tmp_path / "out")
    train, test = Watched(), Watched()
    resumed({"train": ds.map(train), "test": ds.map(test)}, tmp_path / "out")
    assert (train.seen, test.seen) == ([], list(range(20, 35)))
    for split in atdata.load_dataset(tmp_path / "out").values():
        assert numbers(split) == list(range(35)) and split.sample_type.__name__ == "Row"


@pytest.mark.parametrize(
    ("change", "options"),
    [
        (lambda ds: ds[::-1], {}),
        (lambda ds: ds.filter(lambda row: row.n != 3), {}),
        (lambda ds: ds, {"max_shard_samples": 11}),
        (lambda ds: ds, {"codec": "json"}),
        (lambda ds: ds, {"compression": "gzip"}),
        (lambda ds: ds, {"resume": False}),
    ],
)
def test_other_input_or_options_start_afresh(tmp_path, change, options):
    ds = source(tmp_path, 40)
    stopped(ds.map(Watched(35)), tmp_path / "out")
    written = resumed(change(ds).map(function := Watched()), tmp_path / "out", **options)
    assert numbers(written) == function.seen == numbers(change(ds))
    assert ".atdata-staging" not in files_in(tmp_path / "out")


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
def test_a_foreign_shard_resumes_unless_it_has_changed(tmp_path, name):
    def load(first=0):
        if first or not (tmp_path / name).exists():
            write_maps(tmp_path / name, [{"n": n or first} for n in range(40)])
        return atdata.load_dataset(tmp_path / name, Row, split="train")

    for folder in "xy":
        stopped(load().map(Watched(35)), tmp_path / folder)
    assert numbers(resumed(load().map(function := Watched()), tmp_path / "x")) == list(range(40))
    assert function.seen[0] == 30
    assert numbers(resumed(load(99).map(Watched()), tmp_path / "y")) == [99, *range(1, 40)]


def test_a_staged_shard_that_is_gone_is_made_again(tmp_path):
    ds = source(tmp_path, 40)
    stopped(ds.map(Watched(35)), tmp_path / "out")
    next((tmp_path / "out/.atdata-staging").rglob("*000001.tar")).unlink()
    assert numbers(resumed(ds.map(function := Watched()), tmp_path / "out")) == list(range(40))
    assert function.seen[0] == 10


def test_a_function_that_now_gives_another_type_is_refused(tmp_path):
    ds = source(tmp_path, 40)
    stopped(ds.map(Watched(35)), tmp_path / "out")
    with pytest.raises(SchemaError, match="Leave out resume=True"):
        resumed(ds.map(lambda row: {"m": row.n}), tmp_path / "out", resume="trust")


def test_damage_can_be_skipped_from_where_it_stopped_the_write_but_not_forgotten(tmp_path):
    def dark(row):
        if row.n == 25:
            raise atdata.ShardError("too dark")
        return row

    ds = source(tmp_path, 60)
    with pytest.raises(ShardError):
        resumed(ds.map(Watched(None, dark)), tmp_path / "out")
    with pytest.warns(AtdataWarning, match="too dark"):
        stopped(ds.map(function := Watched(55, dark)), tmp_path / "out", on_error="warn")
    assert function.seen[0] == 20
    with pytest.raises(ShardError):
        resumed(ds.map(Watched(None, dark)), tmp_path / "out")
    with pytest.warns(AtdataWarning, match="left out 1 damaged sample"):
        assert len(resumed(ds.map(Watched(None, dark)), tmp_path / "out", on_error="warn")) == 59


def test_an_append_that_was_overtaken_while_stopped_still_numbers_its_keys_last(tmp_path):
    ds = source(tmp_path, 30)
    stopped(ds.map(Watched(25)), tmp_path / "out", append=True)
    write_dataset(rows(70, 73), tmp_path / "out", append=True)
    written = resumed(ds.map(Watched()), tmp_path / "out", append=True)
    assert numbers(written) == [70, 71, 72, *range(30)] and written.column("__key__") == numbered(33)


@pytest.mark.parametrize(
    ("mode", "where"), [("fresh", "disk"), ("overwrite", "disk"), ("append", "disk"), ("append", "bucket")]
)
@pytest.mark.slow
def test_a_kill_at_any_write_leaves_the_old_or_the_new_and_resumes_to_the_new_once(
    tmp_path, request, mode, where
):
    bucket = request.getfixturevalue("s3_bucket") if where == "bucket" else None
    place, options = (bucket.url, bucket.options) if bucket else (tmp_path, None)
    command = [sys.executable, "-m", "support.killed_job", tmp_path, place, mode, json.dumps(options)]
    runs = [*map(json.loads, subprocess.check_output(command, cwd=Path(__file__).parents[1]).splitlines())]
    old, new = None if mode == "fresh" else OLD, OLD * (mode == "append") + NEW
    assert len(runs) > 15 and (runs[0]["between"], runs[-1]["between"]) == (old, new)
    for run in runs:
        assert run["between"] in (old, new)
        assert (run["end"], run["keys"], run["left"]) == (new, numbered(len(new)), [])
    assert {tuple(run["calls"]) for run in runs} == {(0, 1, 2, 3, 4), (2, 3, 4), ()}
