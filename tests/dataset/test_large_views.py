"""No view holds a table of all rows, however many lie below it."""

import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import atdata
from atdata._orders.choices import Interleaved
from atdata._orders.permutation import key_of, scramble
from atdata.local import LocalIndex
from support.linked_data import linked
from support.view_data import Number, Row, doubled, numbers, written

STATE = {
    "version": 1,
    "dataset": "24529df6c617becf2fb8358b432f8ea6",
    "method": "ordered",
    "seed": 0,
    "epoch": 0,
    "window": None,
    "stages": [[1, 32]],
    "mark": None,
}
REST = [17, 18, 1, 41, 37, 4, 47, 43]
PILES = {
    "slices": lambda ds, turn: ds[1:],
    "shuffles": lambda ds, turn: ds.shuffle(turn),
    "rows taken out": lambda ds, turn: atdata.concatenate([ds[:5], ds[6:]]),
    "halves in turns": lambda ds, turn: atdata.interleave([ds.shard(2, 0), ds.shard(2, 1)], seed=turn),
}


@pytest.mark.parametrize("pile", PILES)
def test_piled_views_of_a_million_rows_take_no_table(tmp_path, pile):
    ds = linked(tmp_path, map(Number, range(20_000)), 50)
    ds.head()
    tracemalloc.start()
    try:
        for turn in range(40):
            ds = PILES[pile](ds, turn)
        ds[12345], ds.ordered().state_dict()
        assert tracemalloc.get_traced_memory()[1] < 4 * len(ds)
    finally:
        tracemalloc.stop()


def test_taking_rows_out_again_and_again_keeps_maps_and_stays_small(tmp_path):
    ds = written(tmp_path, range(100), per_shard=30)
    view, model = atdata.concatenate([ds, ds.map(doubled)]), [*range(100), *range(0, 200, 2)]
    for _ in range(60):
        view, model = atdata.concatenate([view[:70], view[71:]]), model[:70] + model[71:]
    assert numbers(view) == numbers(pickle.loads(pickle.dumps(view))) == model
    assert len(view.shard_list) <= 2048


@pytest.mark.parametrize("between", [4, 8, 16, 40])
def test_views_between_the_concatenations_dont_let_the_shards_double_without_end(tmp_path, between):
    view = written(tmp_path, range(60), per_shard=15)
    for _ in range(12):
        for _ in range(between):
            view = view[::-1]
        view = atdata.concatenate([view[:5], view[6:]])
        assert len(view.shard_list) <= 2048
    assert numbers(view) == [*range(5), *range(17, 60)]


def piled(ds):
    for turn in range(20):
        ds = ds.shuffle(turn)[1:]
    return ds


def test_a_folded_view_is_saved_without_a_copy(tmp_path):
    view = piled(written(tmp_path, range(60)).select([*range(60), 3]))
    LocalIndex().save("piled", view)
    loaded = atdata.load_dataset("@local/piled", Row, split="train")
    assert numbers(loaded) == numbers(view)
    assert set(loaded.shard_list) == set(view.shard_list)


def test_a_checkpoint_that_1_0_saved_of_piled_views_resumes(tmp_path):
    atdata.write_dataset(({"n": n} for n in range(60)), tmp_path, max_shard_samples=25)
    samples = piled(atdata.load_dataset(tmp_path, split="train")).ordered()
    samples.load_state_dict(STATE)
    assert numbers(samples) == REST


def test_a_checkpoint_that_1_0_saved_of_many_parts_of_the_same_shards_resumes(tmp_path):
    atdata.write_dataset(({"n": n} for n in range(120)), tmp_path, max_shard_samples=2)
    ds = atdata.load_dataset(tmp_path, split="train")
    for turn in range(3):
        ds = ds.shuffle(turn)[1:]
    view = atdata.concatenate([ds.shard(20, part).shuffle(part) for part in range(20)]).shuffle(0)[:40]
    samples = view.ordered()
    samples.load_state_dict({**STATE, "dataset": "0959a02f7233bff7fcc3d8cb1b5bde37"})
    assert numbers(samples) == [102, 22, 11, 5, 106, 96, 39, 112]


weights = st.sampled_from([1.0, 1.0, 2.0, 3.0, 0.1, 7.5, 1e-90, 1e90]) | st.floats(0.01, 100)


@settings(max_examples=200)
@given(
    parts=st.lists(st.tuples(st.integers(0, 400), weights), min_size=1, max_size=6),
    seed=st.none() | st.integers(0, 9),
    stride=st.sampled_from([1, 7, -61]),
)
def test_interleaving_without_a_table_is_sorting_all_turns_by_their_time(parts, seed, stride):
    times = []
    for number, (count, weight) in enumerate(parts):
        words = scramble(np.arange(count), key_of("interleave", seed or 0, number))
        moments = 0.5 if seed is None else (words >> np.uint64(11)) / 2.0**53
        times.append((np.arange(count) + moments) / weight)
    table = np.argsort(np.concatenate(times), kind="stable")
    positions = np.arange(len(table))[::stride]
    assert Interleaved(*zip(*parts, strict=True), seed)[positions].tolist() == table[positions].tolist()
