"""`num_workers` on `ordered` and `shuffled`."""

import gc
import multiprocessing
import os
import random
import subprocess
import sys
import threading

import numpy as np
import pytest

import atdata
from atdata.errors import AtdataWarning, WorkerError
from support.training_data import KINDS, Item, damage, flat, make, resumed, saved, steps

WIDE = 20_000


def same(item):
    return item


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize("size", [None, 4])
@pytest.mark.slow
def test_no_batch_depends_on_the_workers_and_a_kept_one_never_changes(tmp_path, kind, mapped, size):
    ds = make(tmp_path, 61, 3, kind, width=WIDE)
    ds = ds.map(same) if mapped else ds
    expected = steps(ds.shuffled(size, seed=0))
    for workers in (0, 3):
        got, kept = [], []
        for step, batch in enumerate(ds.shuffled(size, seed=0, num_workers=workers)):
            got += steps([batch])
            kept += [(batch.number, batch.values[..., -5:])] * (step % 3 == 0)
        assert got == expected
        assert all((numbers == values.T).all() for numbers, values in kept)


def test_threads_decode_and_processes_run_functions(tmp_path):
    def helpers():
        threads = [thread for thread in threading.enumerate() if thread.name.startswith("atdata-worker")]
        return bool(threads), len(set(multiprocessing.active_children()) - others)

    gc.collect()
    ds, others = make(tmp_path, 100), set(multiprocessing.active_children())
    for source, expected in ((ds, (True, 0)), (ds.map(same), (False, 3))):
        batches = source.ordered(2, num_workers=3)
        next(batches)
        assert helpers() == expected
        del batches
        assert helpers() == (False, 0)


def test_threads_take_over_where_arrays_change_shape(tmp_path):
    items = [Item(n, np.full(3 + n // 20, n, np.float32)) for n in range(80)]
    ds = atdata.write_dataset(items, tmp_path)["train"]
    assert flat(ds.ordered(2, num_workers=3)) == items


def test_a_random_map_draws_the_same_for_any_workers_and_after_resuming(tmp_path):
    ds = make(tmp_path, 40).map(lambda _: {"number": random.random() + np.random.rand()})
    expected = steps(ds.shuffled(4, seed=0, num_workers=1))
    first = ds.shuffled(4, seed=0, num_workers=3)
    before = steps(first, 3)
    assert before + steps(resumed(ds.shuffled(4, seed=0, num_workers=2), saved(first))) == expected
    assert len(set(flat(expected + steps(ds.shuffled(4, seed=0, epoch=1, num_workers=1))))) == 80


@pytest.mark.parametrize("mapped", [False, True])
def test_damage_comes_in_its_turn_or_is_skipped(tmp_path, mapped):
    ds = make(tmp_path, 200)
    ds = ds.map(same) if mapped else ds
    damage(tmp_path / "train-000000.tar", 151)
    batches = ds.ordered(2, num_workers=3)
    assert flat(steps(batches, 75)) == list(range(150))
    with pytest.raises(atdata.ShardError, match="000151"):
        next(batches)
    with pytest.warns(AtdataWarning, match="000151"):
        assert flat(steps(ds.ordered(2, num_workers=3, on_error="warn"))) == [*range(151), *range(152, 200)]


def test_a_dead_worker_is_an_error_that_keeps_the_position(tmp_path):
    batches = (
        make(tmp_path, 40)
        .map(lambda item: os._exit(7) if item.number == 21 else item)
        .ordered(4, num_workers=2)
    )
    assert flat(steps(batches, 5)) == list(range(20))
    with pytest.raises(WorkerError, match="status 7"):
        next(batches)
    assert saved(batches)["stages"] == [[1, 20]]


ALONE = """
import os, sys, atdata
ds = atdata.load_dataset(sys.argv[1], split="train").map(lambda item: item)
unfinished = ds.ordered(4, num_workers=2)
next(unfinished)
assert "torch" not in sys.modules
assert sys.platform != "linux" or "/dev/shm" not in open("/proc/self/maps").read()
"""


def test_workers_need_neither_torch_nor_dev_shm_and_end_with_the_program(tmp_path):
    make(tmp_path, 60, width=WIDE)
    done = subprocess.run(
        [sys.executable, "-c", ALONE, tmp_path], capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stderr) == (0, "")
