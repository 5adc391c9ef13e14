"""Readers that are forked, spawned or abandoned."""

import math
import multiprocessing
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support.http_server import in_process
from support.remote_data import bare_tar, load, numbers, put, rows, write_rows

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*fork")]


def run(program):
    prelude = f"import sys; sys.path.insert(0, {str(Path(__file__).parents[1])!r})\n"
    command = [sys.executable, "-c", f"{prelude}from support.remote_data import *\n{program}"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize("store", ["http", "s3_bucket", "gcs_bucket"])
def test_a_dataset_in_use_works_in_a_worker_and_still_in_the_parent(request, dataset_url, store, method):
    options = None
    if store != "http":
        bucket = request.getfixturevalue(store)
        dataset_url, options = f"{bucket.url}/set", bucket.options
        write_rows(dataset_url, 60, max_shard_samples=20, storage_options=options)
    ds = load(dataset_url, storage_options=options)
    samples = iter(ds)
    next(samples)
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.apply_async(numbers, (ds,)).get(60) == list(range(60))
        pool.close()
        pool.join()
    assert numbers(samples) == list(range(1, 60))


@pytest.mark.parametrize("ranges", [True, False])
def test_a_loop_that_is_forked_midway_goes_on_in_both_processes(served, ranges):
    put(served / "s.tar", bare_tar(rows(90, size=1_000_000)))
    with in_process(served, ranges=ranges, delay=0.05) as server:
        samples = iter(load(f"{server.url}/s.tar"))
        next(samples)
        child = multiprocessing.get_context("fork").Process(
            target=lambda: sys.exit(numbers(samples) != list(range(1, 90))), daemon=True
        )
        child.start()
        child.join(60)
        assert child.exitcode == 0
        assert numbers(samples) == list(range(1, 90))


@pytest.mark.parametrize("ranges", [True, False])
def test_leaving_a_loop_early_leaks_nothing(server, dataset_url, ranges):
    server.ranges = ranges
    program = f"""
import psutil
def measure(loops):
    for _ in range(loops):
        for sample in load({dataset_url!r}):
            break
    me = psutil.Process()
    print(me.num_threads(), me.num_fds(), me.memory_info().rss >> 20)
measure(30)
measure(200)
"""
    before, after = ([*map(int, line.split())] for line in run(program).splitlines())
    assert after[0] == before[0]
    assert after[1] <= 45  # The pool keeps up to 33 connections.
    assert after[2] - before[2] < 50  # Keeping each loop's first shard would add 85 MB.


def test_a_stalled_request_that_nobody_wants_does_not_hold_up_exit(server, dataset_url):
    server.fail("train-000001.tar", stall=5, times=math.inf)
    assert run(f"print(next(iter(load({dataset_url!r}, storage_options=dict(timeout=600)))).number)") == "0\n"


def test_a_reader_that_pauses_holds_a_bounded_amount(server, served):
    with (served / "s.tar").open("wb") as out:
        out.write(bare_tar(rows(10, size=1_000_000)))
        out.truncate(2 << 30)
    samples = iter(load(f"{server.url}/s.tar"))
    next(samples)
    sent = None
    while sent != (sent := server.sent()):
        time.sleep(0.3)
    assert 8 << 20 < sent < 128 << 20
