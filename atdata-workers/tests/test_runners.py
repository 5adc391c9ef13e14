"""What every runner promises: order, errors in their turn, and nothing left behind."""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from itertools import count, islice

import numpy as np
import psutil
import pytest

from atdata._workers.buffers import Buffers, address_of
from atdata._workers.runner import Inline
from atdata_workers import Threads
from atdata_workers._serving import allocate
from atdata_workers.processes import Processes

RUNNERS = {
    "inline": Inline(),
    "threads": Threads(3),
    "processes": Processes(3),
    "balanced": Processes(3, balanced=2),
}
runners = pytest.mark.parametrize("runner", RUNNERS.values(), ids=RUNNERS)


@pytest.fixture(autouse=True)
def _nothing_is_left():
    gc.collect()
    children, maps = set(multiprocessing.active_children()), shared_maps()
    yield
    gc.collect()
    assert set(multiprocessing.active_children()) <= children and shared_maps() <= maps
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("atdata-worker")]


def shared_maps():
    if sys.platform != "linux":
        return 0
    with open("/proc/self/maps") as maps:
        return maps.read().count("memfd:atdata")


@runners
def test_results_come_in_the_order_of_the_tasks(runner):
    def work(number):
        time.sleep(0.02 * (number % 5 == 0))
        return number * number

    assert list(runner.run(work, range(20))) == [number * number for number in range(20)]
    assert list(runner.run(work, [])) == []


@runners
@pytest.mark.parametrize("where", ["work", "tasks"])
def test_an_error_comes_after_the_results_before_it(runner, where):
    def inverse(number):
        return 1 / (7 - number)

    got = []
    with pytest.raises(ZeroDivisionError):
        got.extend(
            runner.run(inverse, count()) if where == "work" else runner.run(abs, map(inverse, count()))
        )
    assert got == list(map(inverse, range(7)))


@runners
def test_only_a_few_tasks_are_drawn_ahead(runner):
    tasks = count()
    assert list(islice(runner.run(abs, tasks), 5)) == [0, 1, 2, 3, 4]
    assert next(tasks) <= 5 + 6


@pytest.mark.parametrize("size", [10, 20_000, 3_000_000])
def test_large_tasks_and_results_cross_whole(size):
    tasks = [(bytes([n]) * size, np.full(size, n, np.uint8), np.full((size, 2), n).T) for n in range(6)]
    for task, result in zip(tasks, Processes(2).run(lambda task: task, tasks), strict=True):
        assert task[0] == result[0] and all(map(np.array_equal, task[1:], result[1:]))
        assert result[1].flags.writeable


@pytest.mark.parametrize("balanced", [False, True])
@pytest.mark.parametrize(
    ("end", "words"),
    [(lambda: os.kill(os.getpid(), signal.SIGKILL), "memory"), (lambda: sys.exit(3), "status 3")],
)
def test_a_dead_worker_is_an_error_in_its_turn(end, words, balanced):
    got = []
    with pytest.raises(RuntimeError, match=words):
        got.extend(Processes(2, balanced=balanced).run(lambda n: end() if n == 5 else n, count()))
    assert got == [0, 1, 2, 3, 4]


def test_a_stuck_worker_times_out_and_is_stopped():
    with pytest.raises(RuntimeError, match="timed out"):
        list(Processes(1, timeout=0.1).run(time.sleep, [600]))


ORPHANS = """
import os, time
from atdata_workers.processes import Processes
results = Processes(2).run(lambda seconds: time.sleep(seconds) or os.getpid(), [0, 0, 600])
print(next(results), next(results), flush=True)
os.kill(os.getpid(), 9)
"""


def test_workers_end_when_their_parent_is_killed():
    # The output ends only when all who could write to it have gone.
    done = subprocess.run([sys.executable, "-c", ORPHANS], capture_output=True, text=True, timeout=120)
    assert len(set(done.stdout.split())) == 2 and not done.stderr


def test_spawned_workers_get_lambdas_and_give_back_the_callers_classes():
    class Local(int):
        pass

    runner = Processes(1, context=multiprocessing.get_context("spawn"))
    assert [(type(n), n) for n in runner.run(lambda n: Local(n + 1), [1, 2])] == [(Local, 2), (Local, 3)]


def filled(number, allocate=allocate):
    array = allocate((300, 256), np.dtype(np.int32))
    array[...] = number
    return array


@pytest.mark.parametrize("shared", [False, True])
def test_memory_is_used_again_but_never_while_a_view_of_it_is_kept(shared):
    buffers, kept, places = Buffers(), {}, set()
    runner = Processes(1) if shared else Threads(1)
    arrays = runner.run(filled if shared else lambda number: filled(number, buffers.allocate), range(100))
    for number, array in enumerate(arrays):
        places.add(address_of(array))
        if number % 20 == 0:
            kept[number] = memoryview(array[7:9].T)
    assert len(places) < 15
    assert all((np.asarray(view) == number).all() for number, view in kept.items())


def test_keeping_every_result_takes_no_descriptors_and_few_mappings():
    before = psutil.Process().num_fds()
    kept = list(Processes(1).run(filled, range(300)))
    assert all((array == number).all() for number, array in enumerate(kept))
    assert psutil.Process().num_fds() <= before + 2 and shared_maps() < 150


def test_a_result_that_a_forked_process_inherited_stays_as_it_was():
    arrays = Processes(1).run(filled, range(30))
    held = [next(arrays)]
    reader = Processes(1).run(lambda _: int(held[0].max()), range(9))
    assert next(reader) == 0
    held.clear()
    assert [int(array[0, 0]) for array in arrays] == list(range(1, 30))
    assert list(reader) == [0] * 8
