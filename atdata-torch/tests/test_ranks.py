import pytest

import atdata
from atdata.errors import ArgumentError, AtdataWarning, UnsupportedError
from support.training_data import Item, damage, flat, make, resumed, saved, steps, warnings_allowed


def sizes(ds, batch_size, ranks, **options):
    readers = [ds.ordered(batch_size, rank=rank, world_size=ranks, **options) for rank in range(ranks)]
    return [list(map(len, reader)) for reader in readers]


@pytest.mark.parametrize(
    ("count", "options", "expected"),
    [
        (11, {}, [[2, 2, 2], [2, 2, 1]]),
        (11, {"drop_last": True}, [[2, 2], [2, 2]]),
        (9, {}, [[2, 2, 1], [2, 1, 1]]),
        (9, {"equal_steps": False}, [[2, 2, 1], [2, 2]]),
    ],
)
def test_the_tail_rule(ds, count, options, expected):
    assert sizes(ds[:count], 2, 2, **options) == expected


def test_what_equal_steps_cannot_keep_is_refused_in_order_and_reported_in_a_shuffle(ds):
    with pytest.raises(atdata.errors.ArgumentError, match=r"last 1 of 5 .* equal_steps=False .* drop_last"):
        sizes(ds[:5], 1, 2)
    with pytest.warns(AtdataWarning, match=r"last 1 .* equal_steps=False"):
        assert len(list(ds[:5].shuffled(1, seed=0, rank=0, world_size=2))) == 2
    assert sizes(ds[:5], 1, 2, drop_last=True) == [[1, 1], [1, 1]]
    assert sizes(ds[:5], 1, 2, equal_steps=False) == [[1, 1, 1], [1, 1]]


def test_ranks_read_consecutive_parts_in_order(ds):
    parts = [flat(steps(ds.ordered(8, rank=rank, world_size=3))) for rank in range(3)]
    assert parts == [list(range(34)), list(range(34, 67)), list(range(67, 100))]


def test_an_unknown_length_is_refused_before_the_first_step(ds, tmp_path, server):
    with pytest.raises(UnsupportedError, match="eager=True"):
        ds.filter(lambda item: item.number % 2).ordered(2, rank=0, world_size=2)
    with pytest.raises(UnsupportedError, match=r"train-000000\.tar\.gz.*atdata convert"):
        make(tmp_path / "gz", 10, 2, "tar.gz").shuffled(2, seed=0, rank=0, world_size=2)
    server.ranges = False
    with pytest.raises(UnsupportedError, match="Range"):
        make(tmp_path / "plain", 10, 2, "tar", url=f"{server.url}/plain").ordered(2, rank=1, world_size=2)


def test_our_shards_need_no_ranges(tmp_path, server):
    server.ranges = False
    ds = make(tmp_path / "ds", 90, 4, url=f"{server.url}/ds")
    ranks = [steps(ds.shuffled(4, seed=0, window="10KB", rank=rank, world_size=3)) for rank in range(3)]
    assert sorted(flat(flat(ranks))) == list(range(90)) != flat(flat(ranks))
    assert [len(own) for own in ranks] == [8, 8, 8]


@pytest.mark.parametrize(
    "options",
    [{"world_size": 2}, {"seed": 0, "rank": 2, "world_size": 2}, {"seed": 0, "world_size": 0}, {"epoch": -1}],
)
def test_bad_arguments_are_refused_at_once(ds, options):
    with pytest.raises(ArgumentError):
        ds.shuffled(2, **options)


@pytest.mark.parametrize(("ranks", "size"), [(1, 12), (3, 4), (4, 3)])
def test_the_exact_shuffle_keeps_its_global_batches_on_other_ranks(ds, ranks, size):
    whole = steps(ds.shuffled(12, seed=1))
    before = ds.shuffled(6, seed=1, rank=1, world_size=2)
    steps(before, 3)
    after = [
        steps(resumed(ds.shuffled(size, seed=1, rank=rank, world_size=ranks), saved(before)))
        for rank in range(ranks)
    ]
    assert [flat(step) for step in zip(*after, strict=True)] == whole[3:]


def test_skipping_damage_keeps_the_ranks_in_step(tmp_path):
    ds = make(tmp_path, 12)
    damage(tmp_path / "train-000000.tar", 1, 2, 3)
    with warnings_allowed():
        readers = [ds.ordered(2, rank=rank, world_size=2, on_error="warn") for rank in range(2)]
        batches = [list(reader) for reader in readers]
    assert [[[item.number for item in batch] for batch in own] for own in batches] == [
        [[0], [], [4, 5]],
        [[6, 7], [8, 9], [10, 11]],
    ]
    assert [reader.skipped for reader in readers] == [3, 0]
    assert saved(readers[0]) == saved(readers[1])


@pytest.mark.parametrize("window", ["auto", "500KB"])
def test_ranks_and_workers_together_fetch_a_remote_dataset_about_once(tmp_path, server, window):
    make(tmp_path / "ds", 2000, 3, width=500)
    got = []
    for rank in range(4):
        ds = atdata.load_dataset(f"{server.url}/ds/", Item, split="train")
        options = {"seed": 0, "window": window, "rank": rank, "world_size": 4, "num_workers": 2}
        got += flat(steps(atdata.torch.DataLoader(ds, 32, shuffle=True, **options)))
    assert sorted(got) == list(range(2000))
    assert server.sent() <= 1.2 * sum(path.stat().st_size for path in (tmp_path / "ds").glob("*.tar"))
