"""Every order is fixed for good. A value here that no longer holds is a broken promise, not a stale test."""

import hashlib
from collections import Counter

import numpy as np
import pytest

import atdata
from support.training_data import Item, flat, make, resumed, steps


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("orders")
    shapes = {"small": (10, 2), "ours": (5000, 11), "tar": (5000, 11, "tar"), "gz": (600, 40, "tar.gz")}
    return {name: make(folder / name, *shape) for name, shape in shapes.items()}


def on_ranks(ds, ranks, state=None, **options):
    readers = [ds.shuffled(8, rank=rank, world_size=ranks, **options) for rank in range(ranks)]
    return [resumed(reader, state) if state else reader for reader in readers]


def after_a_change_of_ranks(ds, **options):
    first = ds.shuffled(8, rank=0, world_size=3, **options)
    steps(first, 50)
    return on_ranks(ds, 2, first.state_dict(), **options)


ORDERS = {
    "exact, small": lambda d: on_ranks(d["small"], 1, seed=0),
    "exact": lambda d: on_ranks(d["ours"], 1, seed=0),
    "exact, epoch 1": lambda d: on_ranks(d["ours"], 1, seed=0, epoch=1),
    "exact, negative seed": lambda d: on_ranks(d["ours"], 1, seed=-1),
    "exact, 3 ranks": lambda d: on_ranks(d["ours"], 3, seed=0),
    "exact, 3 then 2 ranks": lambda d: after_a_change_of_ranks(d["ours"], seed=0),
    "blocks": lambda d: on_ranks(d["ours"], 1, seed=0, window="1MB"),
    "blocks, one window": lambda d: on_ranks(d["ours"], 1, seed=0, window="100MB"),
    "blocks, 3 ranks": lambda d: on_ranks(d["ours"], 3, seed=0, window="1MB"),
    "blocks, 3 then 2 ranks": lambda d: after_a_change_of_ranks(d["ours"], seed=0, window="1MB"),
    "blocks, foreign": lambda d: on_ranks(d["tar"], 2, seed=0, window="1MB"),
    "windows": lambda d: on_ranks(d["gz"][10:], 1, seed=0, window="100KB"),
    "lanes": lambda d: on_ranks(d["tar"], 1, seed=0, window="1MB"),
    "lanes, auto": lambda d: on_ranks(d["gz"], 1, seed=0),
    "shuffle": lambda d: [d["ours"].shuffle(42).ordered(8)],
    "train_test_split": lambda d: [d["ours"].train_test_split(0.1)["test"].ordered(8)],
    "interleave": lambda d: [atdata.interleave([d["ours"][:300], d["ours"][300:400]], [3, 1]).ordered(8)],
    "interleave, seeded": lambda d: [
        atdata.interleave([d["ours"][:300], d["ours"][300:400]], [3, 1], seed=0).ordered(8)
    ],
}

GOLDEN = {
    "exact, small": ("exact", [2, 7, 4, 1, 8, 6], "32c2849533991904"),
    "exact": ("exact", [2521, 1670, 1717, 3015, 4458, 1403], "c282b57fc4fdc86c"),
    "exact, epoch 1": ("exact", [4445, 2495, 2860, 4687, 1735, 869], "ad80dbef0b253161"),
    "exact, negative seed": ("exact", [3279, 640, 3300, 710, 318, 1096], "51dc656068cc4370"),
    "exact, 3 ranks": ("exact", [2521, 1670, 1717, 3015, 4458, 1403], "fc7f4856c48d5d1e"),
    "exact, 3 then 2 ranks": ("exact", [415, 191, 2306, 4294, 2360, 1127], "3f3f564aee660ee7"),
    "blocks": ("blocks", [4727, 2408, 2420, 1916, 2410, 730], "8693bc37ab46f2c6"),
    "blocks, one window": ("blocks", [4149, 3441, 2340, 2098, 2176, 958], "c25da963ccadb013"),
    "blocks, 3 ranks": ("blocks", [4727, 2408, 2420, 1916, 2410, 730], "ff2f61116bbc658b"),
    "blocks, 3 then 2 ranks": ("blocks", [4155, 3569, 2146, 3975, 3935, 3526], "02541894dbdfa80d"),
    "blocks, foreign": ("blocks", [4727, 2408, 2420, 1916, 2410, 730], "d3a1feb85de39553"),
    "windows": ("windows", [44, 37, 81, 32, 92, 31], "34defc0de597071c"),
    "lanes": ("lanes", [2291, 3251, 4144, 1858, 1424, 967], "2d19c313e8967e52"),
    "lanes, auto": ("lanes", [480, 411, 546, 447, 358, 511], "816ede1592c89d13"),
    "shuffle": ("ordered", [2773, 2413, 2469, 3790, 2630, 1720], "d8130ad28195d1d8"),
    "train_test_split": ("ordered", [2521, 1670, 1717, 3015, 4458, 1403], "3b686ba74fd524d2"),
    "interleave": ("ordered", [0, 1, 300, 2, 3, 4], "18424e7edfd2a914"),
    "interleave, seeded": ("ordered", [0, 1, 300, 2, 3, 4], "ecf0d10c4b3cf264"),
}


def summary(readers):
    ranks = [steps(reader) for reader in readers]
    method = readers[0].state_dict()["method"]
    return method, ranks[0][0][:6], hashlib.sha256(repr(ranks).encode()).hexdigest()[:16]


@pytest.mark.parametrize("name", ORDERS)
def test_the_order_is_the_one_of_every_release(data, name):
    assert summary(ORDERS[name](data)) == GOLDEN[name]


def test_a_state_of_version_1_resumes(data):
    state = {
        "version": 1,
        "dataset": "4e01547261b9ee6ea788a4f8a3cfdeaf",
        "method": "exact",
        "seed": 0,
        "epoch": 0,
        "window": None,
        "stages": [[1, 4]],
        "mark": None,
    }
    assert steps(resumed(data["small"].shuffled(4, seed=0), state)) == [[8, 6, 3, 0], [9, 5]]


def test_the_shuffle_view_has_the_order_of_the_exact_shuffle(data):
    assert steps(data["ours"].shuffle(9).ordered(64)) == steps(data["ours"].shuffled(64, seed=9, window=None))


@pytest.mark.parametrize("kind", ["ours", "tar"])
@pytest.mark.parametrize("window", [None, "40KB"])
def test_an_order_depends_on_no_place_compression_batch_size_or_earlier_read(tmp_path, server, kind, window):
    local = make(tmp_path / "a", 400, 9, kind)
    expected = flat(steps(local.shuffled(seed=0, window=window)))
    others = [local, make(tmp_path / "b", 400, 9, kind, url=f"{server.url}/b")]
    if window or kind == "ours":
        others.append(make(tmp_path / "c", 400, 9, f"{kind}.gz"))
    others.append(atdata.Dataset[Item](others[1].shard_list, cache=True))
    assert len(local) == 400
    for ds in others * 2:
        assert flat(steps(ds.shuffled(7, seed=0, window=window))) == expected


@pytest.mark.parametrize("count", [5, 4100])
def test_the_exact_shuffle_favours_no_sample_and_no_pair(data, count):
    ds, draws = data["ours"][:count], 1000
    firsts = np.array([steps(ds.shuffled(2, seed=0, epoch=epoch), 1)[0] for epoch in range(draws)])
    pairs = Counter(map(tuple, firsts * 5 // count))
    cells = 20 if count == 5 else 25
    chi_square = sum((seen - draws / cells) ** 2 / (draws / cells) for seen in pairs.values())
    assert len(pairs) == cells and chi_square < 52  # Chance exceeds that once in a thousand times.


@pytest.mark.parametrize(("kind", "at_least"), [("ours", 8), ("tar", 8)])
def test_a_small_window_mixes_data_that_is_sorted_by_class(data, kind, at_least):
    batches = steps(data[kind].shuffled(32, seed=0, window="250KB", drop_last=True))
    assert np.mean([len({number // 500 for number in batch}) for batch in batches]) >= at_least


def test_foreign_shards_are_mixed_up_to_the_end_of_the_epoch(tmp_path):
    last = flat(steps(make(tmp_path, 34 * 20, 34, "tar").shuffled(seed=0, window="70KB")))[-100:]
    assert len({number // 20 for number in last}) == 17


def test_a_position_holds_the_same_sample_asked_for_alone_or_among_many(tmp_path):
    view = make(tmp_path, 6000).shuffle(seed=3)
    assert flat(steps(view.ordered(100)))[::97] == [view[at].number for at in range(0, 6000, 97)]
