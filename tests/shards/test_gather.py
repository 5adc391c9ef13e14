"""Plain shards on this disk are read by the kernel, ahead of their turn, and else by its twin."""

import ctypes
import errno
import multiprocessing
import os
import platform
import resource
import shutil
import signal
import struct
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import atdata
from atdata import _kernel
from support.http_server import FileServer
from support.tars import Row, members_of, rows, tar_bytes, unbatch
from support.training_data import (
    Item,
    damage,
    flat,
    items,
    make,
    resumed,
    saved,
    steps,
    warnings_allowed,
    write,
)

COUNT = 20_000
WAYS = {"ordered": lambda ds, size: ds.ordered(size), "shuffled": lambda ds, size: ds.shuffled(size, seed=0)}


@pytest.fixture
def preads(monkeypatch):
    """The start of each call of `os.pread`."""
    calls, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda file, size, at: calls.append(at) or pread(file, size, at))
    return calls


@pytest.fixture(scope="module")
def copy_of(tmp_path_factory):
    """Like `make` with COUNT samples, but each layout is written once, and then copied."""

    @cache
    def written(shards, kind):
        write(folder := tmp_path_factory.mktemp("written"), COUNT, shards, kind)
        return folder

    def copy(folder, shards=1, kind="ours"):
        shutil.copytree(written(shards, kind), folder, dirs_exist_ok=True)
        if kind == "ours":
            return atdata.load_dataset(folder, Item, split="train")
        return atdata.Dataset[Item](sorted(folder.glob("*.tar")))

    return copy


@pytest.fixture
def ds(tmp_path, copy_of):
    return copy_of(tmp_path / "local", 4)


def plainly(read):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_kernel, "native", None)
        return read()


def order(ds, **options):
    return flat(steps(ds.shuffled(100, seed=0, **options)))


def by_kernel(preads):
    """Offsets and probes are read by Python, and where there is a kernel nothing else is."""
    return len(preads) < 100 or _kernel.native is None


def in_child(function):
    child = multiprocessing.get_context("fork").Process(target=function, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize("kind", ["ours", "tar"])
@pytest.mark.parametrize(("count", "width", "shards"), [(COUNT, 3, 1), (COUNT, 3, 200), (2000, 3000, 3)])
def test_the_kernel_gives_what_a_call_for_each_sample_gives(tmp_path, preads, kind, count, width, shards):
    ds = make(tmp_path, count, shards, kind, width=width)
    expected = plainly(lambda: unbatch(ds.shuffled(100, seed=0)))
    assert sorted(expected, key=lambda item: item.number) == items(count, width=width)
    assert len(preads) > count // 2
    for read in (lambda: unbatch(ds.shuffled(100, seed=0)), lambda: list(ds.shuffled(seed=0))):
        preads.clear()
        assert read() == expected
        assert by_kernel(preads)


@pytest.mark.parametrize(("count", "width", "shards"), [(COUNT, 3, 1), (COUNT, 3, 30), (1400, 6000, 3)])
def test_one_core_reads_what_several_do(tmp_path, count, width, shards):
    ds = make(tmp_path, count, shards, width=width)

    def read_on(cores):
        os.sched_setaffinity(0, cores)
        assert unbatch(ds.ordered(100)) == items(count, width=width)

    read_on(os.sched_getaffinity(0))
    in_child(lambda: read_on({min(os.sched_getaffinity(0))}))


@pytest.mark.parametrize("size", [10, 10_000])
def test_ordinary_members_are_read_by_the_kernel(tmp_path, preads, size):
    members = [
        (f"{number:05d}.{name}", value)
        for number in range(1500)
        for name, value in [("cls", b"%d" % number), ("bin", bytes([number % 256]) * size), ("json", b"[1]")]
    ]
    (tmp_path / "s.tar").write_bytes(tar_bytes(members))
    ds = atdata.load_dataset(tmp_path / "s.tar", split="train")
    expected = plainly(lambda: list(ds.shuffled(seed=0)))
    preads.clear()
    found = list(ds.shuffled(seed=0))
    assert by_kernel(preads)
    assert found == expected
    assert {type(sample["bin"]) for sample in found} == {bytes}


@settings(max_examples=15)
@given(st.lists(st.integers(0, 300_000), min_size=1, max_size=8), st.integers(1, 5), st.integers(0, 99))
def test_samples_of_any_sizes_come_back_equal(tmp_path_factory, sizes, shards, seed):
    folder, samples = tmp_path_factory.mktemp("sizes"), [Row(n, "x" * (n % 700)) for n in range(1600)]
    for at, size in enumerate(sizes):
        samples[at * 199].text = "y" * size
    atdata.write_dataset(samples, folder, max_shard_samples=-(-1600 // shards))
    ds = atdata.load_dataset(folder, Row, split="train")
    assert sorted(unbatch(ds.shuffled(64, seed=seed)), key=lambda row: row.number) == samples
    assert unbatch(ds.ordered(64)) == samples
    kept = np.flatnonzero(np.random.default_rng(seed).random(1600) < 0.9).tolist()
    assert list(ds.select(kept)) == [samples[row] for row in kept]


def test_a_view_may_repeat_rows_and_mix_runs_with_scattered_ones(ds, preads):
    scattered = np.random.default_rng(0).integers(0, COUNT, 6000).tolist()
    wanted = [*scattered, *range(COUNT), *range(COUNT), *scattered * 7]
    assert flat(steps(ds.select(wanted).ordered(100))) == wanted
    assert by_kernel(preads)


def test_unlike_shards_are_read_together(ds, tmp_path):
    other = make(tmp_path / "other", 2000, 2, "tar", start=COUNT)
    assert sorted(order(atdata.concatenate([ds, other]))) == list(range(COUNT + 2000))


def test_what_was_read_ahead_is_not_in_a_checkpoint(ds):
    first = ds.shuffled(100, seed=0)
    before = flat(steps(first, 70))
    assert before + flat(steps(resumed(ds.shuffled(64, seed=0), saved(first)))) == plainly(lambda: order(ds))


@pytest.mark.parametrize("way", WAYS)
def test_damage_is_an_error_when_its_sample_is_due(tmp_path, copy_of, way):
    ds = copy_of(tmp_path)
    expected = flat(steps(WAYS[way](ds, 100)))
    damage(tmp_path / "train-000000.tar", expected[9000])
    samples = WAYS[way](atdata.load_dataset(tmp_path, ds.sample_type, split="train"), None)
    assert flat(steps(samples, 9000)) == expected[:9000]
    with pytest.raises(atdata.ShardError, match=f"train-000000.tar.*{expected[9000]:06d}"):
        next(samples)


def test_warn_skips_only_the_damaged_samples(tmp_path, copy_of):
    ds = copy_of(tmp_path)
    expected = order(ds)
    damage(tmp_path / "train-000000.tar", expected[9000], expected[15_000])
    ds = atdata.load_dataset(tmp_path, ds.sample_type, split="train")
    with warnings_allowed() as caught:
        assert order(ds, on_error="warn") == expected[:9000] + expected[9001:15_000] + expected[15_001:]
    assert len(caught) == 2


def cut_short(path):
    os.truncate(path, 2048)


def overwritten(path):
    with path.open("r+b") as file:
        file.write(tar_bytes(members_of([Row(-1, "")] * 10_000)))


def replaced(path):
    path.with_name("new").write_bytes(tar_bytes(members_of([Row(-1, "")])))
    path.with_name("new").replace(path)


@pytest.mark.parametrize(("kind", "way"), [("ours", "ordered"), ("ours", "shuffled"), ("tar", "shuffled")])
@pytest.mark.parametrize("change", [cut_short, overwritten, replaced, os.remove])
def test_a_shard_that_changes_while_it_is_read_is_an_error(tmp_path, copy_of, kind, way, change):
    ds = copy_of(tmp_path, 1, kind)
    expected, batches = flat(steps(WAYS[way](ds, 100))), WAYS[way](ds, 100)
    found = flat(steps(batches, 20))
    change(tmp_path / "train-000000.tar")
    with pytest.raises(atdata.AtdataError, match=r"train-000000.tar (changed after|does not exist)"):
        for batch in batches:
            found += batch.number
    assert found == expected[: len(found)]


@pytest.mark.parametrize("kind", ["ours", "tar"])
@pytest.mark.parametrize("way", WAYS)
def test_a_forked_child_and_its_parent_both_go_on(tmp_path, copy_of, kind, way):
    ds = copy_of(tmp_path, 2, kind)
    batches = WAYS[way](ds, 100)
    before = flat(steps(batches, 50))
    expected = flat(steps(WAYS[way](ds, 100)))

    def go_on():
        assert before + flat(steps(batches)) == expected

    in_child(go_on)
    go_on()


def test_batches_that_are_kept_never_change(ds):
    batches = list(ds.shuffled(100, seed=0))
    assert all((batch.values == np.array(batch.number)[:, None]).all() for batch in batches)
    assert all(batch.values.flags.writeable for batch in batches)


@pytest.mark.parametrize("odd", [np.zeros(4, np.float32), np.zeros((1, 3), np.float32)])
def test_an_array_unlike_the_first_is_an_error_in_its_batch_and_alone_is_read(tmp_path, odd):
    samples = items(3000)
    samples[2050].values = odd
    ds = atdata.write_dataset(samples, tmp_path)["train"]
    assert unbatch(ds.ordered(1)) == samples
    batches = ds.ordered(100)
    assert flat(steps(batches, 20)) == list(range(2000))
    with pytest.raises(atdata.SchemaError, match="holds arrays of shapes"):
        next(batches)


def test_text_that_is_no_utf_8_costs_only_its_sample(tmp_path):
    (tmp_path / "s.tar").write_bytes(tar_bytes(members_of(rows(3000))).replace(b"text 2050", b"text\xff2050"))
    with warnings_allowed():
        batches = atdata.Dataset[Row](tmp_path / "s.tar")[:].ordered(100, on_error="warn")
        assert unbatch(batches) == rows(2050) + rows(949, 2051)


@pytest.mark.parametrize(("count", "ranks"), [(6000, 3), (6001, 3), (6299, 3), (6050, 1)])
@pytest.mark.parametrize("drop_last", [False, True])
def test_each_rank_gets_the_batches_that_the_twins_give(tmp_path, count, ranks, drop_last):
    ds = make(tmp_path, count, 3)
    for rank in range(ranks):
        read = partial(ds.shuffled, 100, seed=0, rank=rank, world_size=ranks, drop_last=drop_last)
        assert steps(read()) == plainly(lambda read=read: steps(read()))


def test_threads_read_at_once(ds):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(order, [ds] * 4)) == [order(ds)] * 4


@pytest.mark.real_fsync
def test_signals_and_a_cold_cache_lose_nothing(ds, tmp_path, preads):
    expected, done = order(ds), threading.Event()

    def interrupt():
        while not done.wait(0.0002):
            os.kill(os.getpid(), signal.SIGUSR1)

    for path in tmp_path.glob("local/*.tar"):
        with path.open("rb") as file:
            os.fsync(file.fileno())  # Only pages that are on the disk can be dropped.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    before, sender = signal.signal(signal.SIGUSR1, lambda *_: None), threading.Thread(target=interrupt)
    sender.start()
    try:
        preads.clear()
        assert order(ds) == expected
        assert by_kernel(preads)
    finally:
        done.set()
        sender.join()
        signal.signal(signal.SIGUSR1, before)


def test_paused_iterators_hold_no_descriptor_and_no_thread(ds):
    expected, process = order(ds), psutil.Process()
    before = process.num_fds(), process.num_threads()
    paused = [ds.shuffled(100, seed=0) for _ in range(30)]
    assert [flat(steps(batches, 20)) for batches in paused] == [expected[:2000]] * 30

    def hold_more():
        return process.num_fds() > before[0] or process.num_threads() > before[1]

    deadline = time.monotonic() + 30
    while hold_more() and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not hold_more()


def test_a_file_system_in_memory_is_read_alike(ds, preads):
    expected = order(ds)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        in_memory = make(Path(folder), COUNT, 4)
        in_memory.select(range(0, COUNT, 5000)).head(4)  # Reads the offsets.
        preads.clear()
        assert order(in_memory) == expected
    assert by_kernel(preads)


@pytest.fixture
def cached(tmp_path, copy_of, atdata_home):
    """A remote dataset that is whole in the cache, its server, and its shards' cached files."""
    copy_of(tmp_path / "served", 2)
    with FileServer(tmp_path / "served") as server:
        ds = atdata.load_dataset(f"{server.url}/", Item, split="train", cache=True)
        assert flat(steps(ds.ordered(100))) == list(range(COUNT))
        yield ds, server, list(atdata_home.glob("cache/*/*.tar-*/*.whole"))


def test_cached_shards_are_read_by_the_kernel_and_count_as_used(cached, ds, preads):
    remote, server, files = cached
    sent, batches = server.sent(), remote.shuffled(100, seed=0, window=None)
    found = flat(steps(batches, 20))
    for path in files:
        os.utime(path, (0, 0))
    preads.clear()
    found += flat(steps(batches))
    assert (by_kernel(preads), server.sent()) == (True, sent)
    assert [path.stat().st_mtime > 0 for path in files] == [True, True]
    assert found == order(ds)


@pytest.mark.parametrize("change", [cut_short, os.remove])
def test_a_cached_shard_that_goes_while_it_is_read_is_fetched_again(cached, change):
    remote, server, files = cached
    sent, batches = server.sent(), remote.ordered(100)
    found = flat(steps(batches, 20))
    for path in files:
        change(path)
    assert found + flat(steps(batches)) == list(range(COUNT))
    assert server.sent() > sent


def forbid(call):
    """Make a system call fail with EPERM in this thread and its later ones, as a container's filter does."""
    load_number, if_equal, answer, eperm, allow = 0x20, 0x15, 0x06, 0x50000 | errno.EPERM, 0x7FFF0000
    rules = [(load_number, 0, 0, 0), (if_equal, 0, 1, call), (answer, 0, 0, eperm), (answer, 0, 0, allow)]
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    prctl, no_new_privileges, seccomp = ctypes.CDLL(None).prctl, 38, 22
    assert prctl(no_new_privileges, *map(ctypes.c_long, (1, 0, 0, 0))) == 0
    assert prctl(seccomp, ctypes.c_long(2), struct.pack("HP", len(rules), ctypes.addressof(program))) == 0


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the numbers are those of x86-64")
@pytest.mark.parametrize("calls", [[327], [221], [56, 435]], ids=["preadv2", "fadvise", "threads"])
def test_a_system_that_forbids_a_call_gives_the_same_samples(ds, calls):
    expected = order(ds)

    def read():
        for call in calls:
            forbid(call)
        assert order(ds) == expected

    in_child(read)


def test_more_shards_than_the_limit_of_open_files(tmp_path):
    ds = make(tmp_path, 3000, 300)

    def read():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        assert sorted(order(ds)) == list(range(3000))

    in_child(read)
