"""The loader's arguments, epochs and states."""

import pytest
import torch

import atdata
from atdata.errors import ArgumentError, AtdataWarning, CheckpointError, UnsupportedError
from atdata.torch import DataLoader
from support.training_data import KINDS, damage, flat, make, resumed, saved, steps

WORKERS = [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}]
workers = pytest.mark.parametrize("workers", WORKERS, ids=["alone", "workers", "persistent"])


def epoch_of(ds, number, size=10):
    return steps(ds.shuffled(size, seed=0, epoch=number))


def test_it_is_a_torch_loader(ds):
    loader = DataLoader(ds, batch_size=32, num_workers=2)
    assert isinstance(loader, torch.utils.data.DataLoader)
    assert (loader.dataset, loader.batch_size, loader.num_workers, len(loader)) == (ds, 32, 2, 4)
    assert len(DataLoader(ds, 32, drop_last=True)) == 3
    assert len(DataLoader(ds, None)) == 100


def test_8_shards_2_ranks_2_workers(ds):
    loaders = [DataLoader(ds, 8, True, seed=0, rank=rank, world_size=2, num_workers=2) for rank in (0, 1)]
    for _ in range(2):
        ranks = [steps(loader) for loader in loaders]
        assert sorted(flat(flat(ranks))) == list(range(100))
        assert list(map(len, ranks)) == list(map(len, loaders)) == [7, 7]


@workers
def test_epochs_advance_by_themselves(ds, workers):
    loader = DataLoader(ds, 10, shuffle=True, seed=0, **workers)
    first, second = steps(loader), steps(loader)
    assert first != second and [first, second] == [epoch_of(ds, 0), epoch_of(ds, 1)]
    loader.set_epoch(7)
    assert [steps(loader), steps(loader), loader.epoch] == [epoch_of(ds, 7), epoch_of(ds, 8), 9]
    loader.sampler.set_epoch(0)
    assert steps(loader) == first


@workers
@pytest.mark.parametrize("shuffle", [False, True])
def test_resuming_at_90_gives_10_then_100_and_100(ds, workers, shuffle):
    unbroken = DataLoader(ds, 10, shuffle, seed=0, **workers)
    loop = iter(unbroken)
    steps(loop, 9)
    loader = resumed(DataLoader(ds, 10, shuffle, seed=0, **workers), saved(unbroken))
    epochs = [steps(loader) for _ in range(3)]
    assert [len(flat(epoch)) for epoch in epochs] == [10, 100, 100]
    assert epochs == [steps(loop), steps(unbroken), steps(unbroken)]
    assert (len(loader), loader.epoch) == (10, 3)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.slow
def test_what_workers_have_read_ahead_is_not_counted(tmp_path, server, kind, remote):
    ds = make(tmp_path / "ds", 100, 3, kind, url=remote and f"{server.url}/ds").map(lambda item: item)
    loader, parts = DataLoader(ds, 3, True, seed=0, num_workers=2, prefetch_factor=8), []
    for count, number in ((10, 1), (10, 0), (None, 0)):
        parts += steps(loader, count)
        loader = resumed(DataLoader(ds, 3, True, seed=0, num_workers=number), saved(loader))
    assert parts == epoch_of(ds, 0, 3)


@workers
def test_a_loop_that_is_left_early_is_followed_by_a_whole_new_epoch(ds, workers):
    loader = DataLoader(ds, 10, True, seed=0, **workers)
    assert steps(loader, 3) == epoch_of(ds, 0)[:3]
    state = saved(loader)
    assert steps(loader) == epoch_of(ds, 1)
    assert steps(resumed(loader, state)) == epoch_of(ds, 0)[3:]
    steps(loader, 3)
    loader.set_epoch(loader.epoch)
    assert steps(loader) == epoch_of(ds, 1)


def test_set_epoch_keeps_a_loaded_position_in_that_epoch_only(ds):
    first = DataLoader(ds, 10, True, seed=0)
    first.set_epoch(4)
    steps(first, 3)
    for number, expected in ((4, epoch_of(ds, 4)[3:]), (5, epoch_of(ds, 5))):
        loader = resumed(DataLoader(ds, 10, True, seed=0), saved(first))
        assert (loader.epoch, saved(loader)) == (4, saved(first))
        loader.set_epoch(number)
        assert steps(loader) == expected


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_state_after_the_last_batch_and_one_after_the_loop(ds, shuffle):
    first = DataLoader(ds, 50, shuffle, seed=0)
    inside = [saved(first) for _ in first][-1]
    loader = resumed(DataLoader(ds, 50, shuffle, seed=0), inside)
    assert (loader.epoch, steps(loader), loader.epoch) == (0, [], 1)
    loader = resumed(DataLoader(ds, 50, shuffle, seed=0), saved(first))
    assert (loader.epoch, steps(loader)) == (1, steps(first))


def test_an_iterator_takes_its_epoch_at_the_first_batch(ds):
    loader = DataLoader(ds, 10, True, seed=0)
    iter(loader)
    assert steps(loader) == epoch_of(ds, 0)
    loop = iter(loader)
    loader.set_epoch(5)
    assert steps(loop) == epoch_of(ds, 5)
    assert (next(loop, None), loader.epoch) == (None, 6)


def test_two_loops_at_once(ds):
    loader = DataLoader(ds, 10, True, seed=0, num_workers=1)
    first, second = zip(*zip(loader, loader, strict=True), strict=True)
    assert [steps(first), steps(second)] == [epoch_of(ds, 0), epoch_of(ds, 1)]
    loader = DataLoader(ds, 10, num_workers=1, persistent_workers=True)
    with pytest.raises(UnsupportedError, match="two loaders"):
        list(zip(loader, loader, strict=True))


def test_without_a_seed_torchs_generator_draws_one_that_the_state_keeps(ds):
    torch.manual_seed(1)
    first, other = DataLoader(ds, 10, True), DataLoader(ds, 10, True)
    torch.manual_seed(1)
    assert steps(DataLoader(ds, 10, True)) == steps(first) != steps(other)
    steps(first, 4)
    state = saved(first)
    steps(resumed(other, state))
    assert steps(other) == steps(first)
    twins = [DataLoader(ds, 10, True, generator=torch.Generator().manual_seed(2)) for _ in range(2)]
    assert steps(twins[0]) == steps(twins[1])


@pytest.mark.parametrize("kind", KINDS)
def test_an_iterators_state_serves_a_loader(tmp_path, kind):
    ds = make(tmp_path, 40, 3, kind)
    for reader, shuffle in ((ds.ordered(4), False), (ds.shuffled(4, seed=0, epoch=2), True)):
        steps(reader, 4)
        assert steps(resumed(DataLoader(ds, 4, shuffle, num_workers=1), saved(reader))) == steps(reader)


def test_a_state_of_other_data_is_refused(ds):
    with pytest.raises(CheckpointError, match="other data"):
        DataLoader(ds[1:]).load_state_dict(DataLoader(ds).state_dict())


@workers
def test_a_lazy_filter_gives_full_batches_and_no_length(ds, workers):
    loader = DataLoader(ds.filter(lambda item: item.number % 3 == 0), 8, **workers)
    assert steps(list(loader)) == [list(range(start, min(start + 24, 100), 3)) for start in range(0, 100, 24)]
    with pytest.raises(TypeError, match="eager=True"):
        len(loader)
    with pytest.raises(TypeError, match="eager=True"):
        DataLoader(loader.dataset, 8, rank=0, world_size=2)


@workers
def test_damage_is_skipped_warned_of_and_counted_in_the_main_process(tmp_path, workers):
    ds = make(tmp_path, 12)
    damage(tmp_path / "train-000000.tar", 5)
    loader = DataLoader(ds, 4, on_error="warn", **workers)
    with pytest.warns(AtdataWarning, match="000005"):
        batches = list(loader)
    assert [batch.number.tolist() for batch in batches] == [[0, 1, 2, 3], [4, 6, 7, 8], [9, 10, 11]]
    assert loader.skipped == 1


@workers
def test_an_empty_dataset(ds, workers):
    loader = DataLoader(ds[:0], 4, True, seed=0, **workers)
    assert (list(loader), len(loader)) == ([], 0)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"shuffle": True, "rank": 0, "world_size": 2}, "pass a seed"),
        ({"world_size": 2}, "rank"),
        ({"rank": 1}, "rank"),
        ({"sampler": range(3)}, "collate_fn=atdata.torch.collate"),
        ({"in_order": False}, "order"),
        ({"num_worker": 2}, "Did you mean 'num_workers'"),
        ({"num_workers": -1}, "num_workers"),
        ({"batch_size": 0}, "batch_size"),
        ({"shuffle": True, "window": "much"}, "window"),
    ],
)
def test_bad_arguments_are_refused_at_once(ds, options, words):
    with pytest.raises(ArgumentError, match=words):
        DataLoader(ds, **options)


def test_splits_are_no_dataset(ds):
    with pytest.raises(ArgumentError, match="one split"):
        DataLoader(atdata.DatasetDict({"train": ds}))


def test_a_loader_built_from_its_parts_fails_rather_than_lose_the_order(ds):
    loader = DataLoader(ds, 4, True)
    with pytest.raises(UnsupportedError, match="no sampler"):
        list(torch.utils.data.DataLoader(loader.dataset, batch_sampler=loader.batch_sampler))


@workers
@pytest.mark.parametrize("collate_fn", [None, atdata.torch.collate])
def test_a_budget_gives_the_iterators_batches_and_the_length_of_each_epoch(ds, workers, collate_fn):
    budget = atdata.Budget("number", 400)
    loader = DataLoader(ds, budget, True, seed=0, collate_fn=collate_fn, **workers)
    for number in range(2):
        expected = steps(ds.shuffled(budget, seed=0, epoch=number))
        assert len(loader) == len(expected)
        loop = iter(loader)
        first = steps(loop, 3)
        assert (loader.steps_left, first + steps(loop)) == (len(expected) - 3, expected)


def test_going_back_past_a_loaded_state_is_refused(ds):
    first = DataLoader(ds, 10)
    first.set_epoch(2)
    with pytest.raises(atdata.errors.ArgumentError, match=r"loader\.epoch"):
        resumed(DataLoader(ds, 10), saved(first)).set_epoch(0)


def test_the_state_follows_a_loop_that_goes_on_after_set_epoch(ds):
    loader = DataLoader(ds, 10, True, seed=0)
    loop = iter(loader)
    next(loop)
    loader.set_epoch(0)
    next(loop)
    assert steps(resumed(DataLoader(ds, 10, True, seed=0), saved(loader))) == epoch_of(ds, 0)[2:]


@pytest.mark.parametrize("sets_epoch", [False, True])
def test_a_look_at_one_batch_keeps_a_loaded_state(ds, sets_epoch):
    next(iter(first := DataLoader(ds, 10)))
    loader = resumed(DataLoader(ds, 10), saved(first))
    next(iter(loader))
    if sets_epoch:
        loader.set_epoch(0)
    assert [sum(map(len, loader)) for _ in range(2)] == [90, 100]


def test_a_state_that_is_loaded_inside_a_loop_takes_that_loop_back(ds):
    loader, seen = DataLoader(ds[:40], 10), []
    for step, batch in enumerate(loader):
        seen.append(int(batch.number[0]))
        if step == 0:
            state = loader.state_dict()
        if step == 2:
            loader.load_state_dict(state)
    assert (seen, loader.epoch) == ([0, 10, 20, 10, 20, 30], 1)


def test_nested_tensors_and_objects_with_their_own_to_reach_the_device(ds):
    nested = ds.map(lambda item: {"target": {"boxes": torch.ones(1, 4)}})
    assert next(iter(DataLoader(nested, 2, device="meta")))["target"][0]["boxes"].is_meta

    def pack(samples):
        return torch.nn.utils.rnn.pack_sequence([torch.ones(2) for _ in samples])

    packed = next(iter(DataLoader(ds, 2, device="meta", collate_fn=pack)))
    assert packed.data.is_meta and packed.batch_sizes.is_cpu
