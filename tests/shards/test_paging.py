"""Offsets that don't fit in memory are read from disk, with the same results."""

import pickle
import tracemalloc
from itertools import islice

import pytest

import atdata
from atdata._shards import paging
from support.http_server import FileServer
from support.linked_data import linked
from support.view_data import KINDS, Number, Row, numbers, written


@pytest.fixture
def no_room(monkeypatch):
    return lambda: monkeypatch.setattr(paging.IN_MEMORY, "most", 0)


def every_read(ds):
    views = [ds, ds[100:700:7], ds.shuffle(0)[:3], pickle.loads(pickle.dumps(ds))[::-500]]
    return [numbers(view.ordered()) for view in views], [b.n for b in ds.shuffled(64, seed=0, window="90KB")]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.slow
def test_paged_offsets_give_the_same_samples(tmp_path, monkeypatch, no_room, kind, remote):
    written(tmp_path, range(1500), kind, per_shard=1000)
    with FileServer(tmp_path) as server:
        names = "" if kind.startswith("ours") else f"train-{{0..1}}.tar{kind.removeprefix('foreign')}"
        path = f"{server.url if remote else tmp_path}/{names}"
        expected = every_read(atdata.load_dataset(path, Row, split="train"))
        no_room()
        for whole_up_to in (1 << 20, 100):
            monkeypatch.setattr(paging, "_READ_WHOLE", whole_up_to)
            assert every_read(atdata.load_dataset(path, Row, split="train")) == expected


@pytest.mark.parametrize("at", [3, 40, 500, -1])
def test_a_file_that_is_too_large_to_hold_is_verified_too(tmp_path, monkeypatch, no_room, at):
    written(tmp_path, range(100), per_shard=100)
    no_room()
    monkeypatch.setattr(paging, "_READ_WHOLE", 100)
    data = bytearray((path := tmp_path / "train-000000.offsets").read_bytes())
    data[at] ^= 1
    path.write_bytes(data)
    with pytest.raises(atdata.ShardError, match=r"offsets is damaged"):
        atdata.load_dataset(tmp_path, split="train")[0]


def test_memory_and_pickles_do_not_grow_with_the_shards_that_were_read(tmp_path, monkeypatch):
    ds = linked(tmp_path, map(Number, range(5000)), 200)
    monkeypatch.setattr(paging, "IN_MEMORY", type(paging.IN_MEMORY)(1 << 20))
    ds.head()
    tracemalloc.start()
    try:
        assert len(list(islice(ds.shuffled(256, seed=0), 8))) == 8
        assert tracemalloc.get_traced_memory()[0] < 3 * len(ds)
    finally:
        tracemalloc.stop()
    assert len(pickle.dumps(ds)) < len(ds) // 10


def test_a_glance_at_a_remote_shuffle_fetches_few_offsets(tmp_path):
    linked(tmp_path, map(Number, range(50)), 300)
    with FileServer(tmp_path) as server:
        assert len(atdata.load_dataset(f"{server.url}/", split="train").shuffle(0).head()) == 5
        assert len({request.path for request in server.asked(".offsets")}) <= 8
