"""What runs in worker processes, and what comes back from them."""

import gc
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading

import numpy as np
import psutil
import pytest
import torch

import atdata
from atdata.errors import AccessError, MissingFileError, UnsupportedError
from atdata.torch import DataLoader, collate
from support.training_data import Item, damage, flat, make, resumed, saved, steps


@pytest.mark.parametrize("kind", ["ours", "tar.gz"])
def test_map_runs_in_every_worker_even_with_one_shard(tmp_path, kind):
    ds = make(tmp_path, 40, 1, kind).map(lambda item: {"number": item.number, "process": os.getpid()})
    batches = list(DataLoader(ds, 5, True, seed=0, num_workers=4))
    processes = set(flat(batch.process.tolist() for batch in batches))
    assert sorted(flat(steps(batches))) == list(range(40))
    assert len(processes) == 4 and os.getpid() not in processes


def test_persistent_workers_stay(ds):
    loader = DataLoader(ds.map(lambda _: os.getpid()), 50, num_workers=2, persistent_workers=True)
    assert torch.cat(list(loader)).tolist() == torch.cat(list(loader)).tolist()


def test_foreign_shards_are_scanned_once_before_the_workers_start(tmp_path, monkeypatch):
    ds, log = make(tmp_path / "ds", 60, 3, "tar"), tmp_path / "scans"
    scan = atdata._shards.counting.scan

    def logged(*arguments, **options):
        with log.open("a") as file:
            print(os.getpid(), file=file)
        return scan(*arguments, **options)

    monkeypatch.setattr(atdata._shards.counting, "scan", logged)
    assert len(steps(DataLoader(ds, 4, True, num_workers=2))) == 15
    assert log.read_text().split() == [str(os.getpid())] * 3


def draws(item):
    return {"number": item.number, "draws": np.array([random.random(), np.random.rand(), torch.rand(())])}


def drawn(loader, count=None):
    return flat(batch.draws.flatten().tolist() for _, batch in zip(range(count or 99), loader, strict=False))


@pytest.mark.parametrize("shuffle", [False, True])
def test_random_functions_depend_on_the_step_and_not_on_workers_or_resuming(ds, shuffle):
    def loader(rank=0, seed=0, **options):
        return DataLoader(ds.map(draws), 10, shuffle, seed=seed, rank=rank, world_size=2, **options)

    alone, first = loader(), loader(num_workers=2)
    epochs = [drawn(alone), drawn(alone)]
    before = drawn(first, 2)
    second = resumed(loader(num_workers=3, persistent_workers=True), saved(first))
    assert [before + drawn(second), drawn(second)] == epochs
    everything = flat([*epochs, drawn(loader(rank=1)), drawn(loader(seed=1))])
    assert len(set(everything)) == len(everything) == 600


@pytest.mark.parametrize("workers", [0, 1])
def test_the_callers_random_numbers_are_left_alone(ds, workers):
    def after(work):
        random.seed(0), np.random.seed(0), torch.manual_seed(0)
        work()
        return random.random(), np.random.rand(), torch.rand(()).item()

    loader = DataLoader(ds.map(draws), 10, True, seed=0, num_workers=workers)
    assert after(lambda: list(loader)) == after(lambda: None)


@pytest.mark.parametrize("workers", [0, 2])
def test_damage_arrives_in_its_turn_with_type_shard_and_key(tmp_path, workers):
    ds = make(tmp_path, 200)
    damage(tmp_path / "train-000000.tar", 151)
    loader = DataLoader(ds, 2, num_workers=workers)
    loop = iter(loader)
    assert flat(steps(loop, 75)) == list(range(150))
    for _ in range(2):
        with pytest.raises(atdata.ShardError, match=r"train-000000\.tar: sample '0*151'"):
            next(loop)
    assert saved(loader)["stages"] == [[1, 150]]


def test_a_shard_that_has_gone_arrives_as_its_own_error(ds):
    os.remove(ds.shard_list[3])
    with pytest.raises(MissingFileError, match="train-000003"):
        list(DataLoader(ds, 4, num_workers=2))


def test_a_refused_request_comes_after_the_batches_before_it_and_can_be_retried(tmp_path, server):
    ds = make(tmp_path / "ds", 40, 2, url=f"{server.url}/ds")
    fault = server.fail("train-000001.tar", status=403, times=1000)
    loop, got = iter(DataLoader(ds, 4, num_workers=2)), []
    with pytest.raises(AccessError, match="train-000001"):
        for batch in loop:
            got += batch.number.tolist()
    assert got and got == flat(steps(iter_until_error(ds.ordered(4))))
    fault.times = 0
    assert got + flat(steps(loop)) == list(range(40))


def iter_until_error(source):
    with pytest.raises(AccessError):
        yield from source


def test_an_error_in_map_keeps_its_class_and_attributes(ds):
    class Refused(OSError):
        def __init__(self, number, *, reason):
            super().__init__(f"{number} is {reason}")
            self.number, self.lock = number, threading.Lock()

    def refuse(item):
        if item.number == 30:
            raise Refused(item.number, reason="unfit")
        return item

    with pytest.raises(Refused) as caught:
        list(DataLoader(ds.map(refuse), 4, num_workers=2))
    assert (str(caught.value), caught.value.number) == ("30 is unfit", 30)
    caught.match(r"train-000002\.tar, sample '0*30'")
    caught.match("in refuse")


@pytest.mark.parametrize("value", [threading.Lock, multiprocessing.Queue])
def test_what_cannot_be_sent_back_is_an_error_and_no_hang(ds, value):
    with pytest.raises(UnsupportedError, match="num_workers=0"):
        list(DataLoader(ds.map(lambda _: {"value": value()}), 4, num_workers=1))


@pytest.mark.parametrize("persistent", [False, True])
def test_a_loop_goes_on_after_a_worker_was_killed(ds, tmp_path, persistent):
    def die_once(item):
        if item.number == 50 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return item

    loop, got = iter(DataLoader(ds.map(die_once), 10, num_workers=1, persistent_workers=persistent)), []
    with pytest.raises(RuntimeError, match="worker"):
        for batch in loop:
            got += batch.number.tolist()
    assert got + flat(steps(loop)) == list(range(100))


def test_leaving_loops_and_keeping_batches_leaves_no_process_or_descriptor(tmp_path, server, capfd):
    local = make(tmp_path / "ds", 300, 2, width=10_000)
    remote = atdata.load_dataset(f"{server.url}/ds/", Item, split="train")
    process = psutil.Process()
    gc.collect()
    others, before = set(multiprocessing.active_children()), process.num_fds()
    kept = list(DataLoader(local, 1, num_workers=2))
    for ds in (local, remote) * 5:
        for _ in DataLoader(ds, 8, True, num_workers=2):
            break
    assert set(multiprocessing.active_children()) <= others
    assert process.num_fds() - len(process.net_connections()) < before + 20
    assert all((batch.values == number).all() for number, batch in enumerate(kept))
    assert capfd.readouterr().err == ""


def test_a_class_of_a_function_comes_back_as_itself(ds):
    @atdata.packable
    class Local:
        number: int
        lock = threading.Lock()

        def double(self):
            return 2 * self.number

    method = Local.double
    for loader in (
        DataLoader(ds.as_type(Local), 4, num_workers=1),
        DataLoader(ds.filter(bool).map(lambda item: Local(item.number)), 4, num_workers=1),
        torch.utils.data.DataLoader(ds.as_type(Local), 4, num_workers=1, collate_fn=collate),
    ):
        assert list(next(iter(loader))) == [Local(0), Local(1), Local(2), Local(3)]
    assert Local.double is method


NOTEBOOK = """
import enum, sys, torch, atdata
from numpy.typing import NDArray
from atdata.torch import DataLoader, collate

class Parity(enum.Enum):
    EVEN = 0
    ODD = 1

@atdata.packable
class Cell:
    number: int
    values: NDArray
    parity: Parity = Parity.EVEN

    def scaled(self):
        return self.number * scale

scale = 1
atdata.local.LocalIndex().save("items", atdata.load_dataset(sys.argv[1], split="train"))
stored = atdata.load_dataset("@local/items", split="train")
cells = stored.map(lambda item: Cell(item.number, item.values, Parity(item.number % 2)))
both = {"num_workers": 1, "multiprocessing_context": sys.argv[2]}

loader = DataLoader(cells, 8, True, seed=0, persistent_workers=True, **both)
for epoch in range(2):
    assert [cell.number for batch in loader for cell in batch] == [
        item.number for item in stored.shuffled(seed=0, epoch=epoch)
    ]
# Torch's own loader is read to its end. Left early, its spawned worker sometimes aborts, with any dataset.
batches = [next(iter(loader)), list(torch.utils.data.DataLoader(cells, 8, collate_fn=collate, **both))[0]]
scale = 3
for batch in batches:
    assert batch.values.shape == (8, 3)
    for cell in batch:
        assert type(cell) is Cell and cell.parity is Parity(cell.number % 2)
        assert cell.scaled() == 3 * cell.number
first = next(iter(DataLoader(stored, 4, collate_fn=lambda items: items[::-1], **both)))
assert first == stored.head(4)[::-1] and type(first[0]) is stored.sample_type
"""


@pytest.mark.parametrize("start", ["fork", "spawn"])
@pytest.mark.slow
def test_lambdas_and_types_of_a_notebook_or_the_index(ds, tmp_path, start):
    command = [sys.executable, "-c", NOTEBOOK, tmp_path / "ds", start]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and not done.stderr, done.stderr


@pytest.mark.parametrize("workers", [0, 2])
def test_a_dataset_serves_torchs_own_loader(ds, workers):
    sampler = torch.utils.data.DistributedSampler(ds, num_replicas=2, rank=1, seed=0)
    batches = list(
        torch.utils.data.DataLoader(ds, 8, sampler=sampler, num_workers=workers, collate_fn=collate)
    )
    assert flat(steps(batches)) == list(sampler)
    assert all(torch.equal(batch.values[:, 0], batch.number.float()) for batch in batches)


def test_worker_init_fn_runs_in_processes_that_torch_knows_as_workers(ds, tmp_path):
    def note(number):
        info = torch.utils.data.get_worker_info()
        (tmp_path / f"worker-{number}").write_text(f"{info.id} of {info.num_workers}")

    assert len(steps(DataLoader(ds, 10, num_workers=2, worker_init_fn=note))) == 10
    assert [(tmp_path / f"worker-{n}").read_text() for n in range(2)] == ["0 of 2", "1 of 2"]
    with pytest.raises(ZeroDivisionError):
        list(DataLoader(ds, 10, num_workers=1, worker_init_fn=lambda number: 1 / number))
