import shutil

import pytest

import atdata
from atdata.errors import CheckpointError, ShardError
from support.training_data import (
    KINDS,
    Item,
    damage,
    flat,
    make,
    resumed,
    saved,
    steps,
    warnings_allowed,
    write,
)

ORDERS = {
    "ordered": lambda ds, size, **options: ds.ordered(size, **options),
    "auto": lambda ds, size, **options: ds.shuffled(size, seed=0, **options),
    "window": lambda ds, size, **options: ds.shuffled(size, seed=0, window="16KB", **options),
}


@pytest.mark.parametrize("size", [None, 3])
@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.slow
def test_resuming_at_10_and_again_at_20_equals_one_run(tmp_path, server, remote, kind, order, size):
    ds = make(tmp_path / "ds", 100, 3, kind, url=remote and f"{server.url}/ds")
    ds = ds.map(lambda item: Item(-item.number, item.values))
    reader, parts = ORDERS[order](ds, size), []
    for count in (10, 10, None):
        parts += steps(reader, count)
        reader = resumed(ORDERS[order](ds, size), saved(reader))
    assert parts == steps(ORDERS[order](ds, size))
    assert sorted(flat(parts)) == list(range(-99, 1))


@pytest.mark.parametrize("order", ORDERS)
def test_resuming_among_skipped_samples(tmp_path, order):
    ds = make(tmp_path, 30)
    damage(tmp_path / "train-000000.tar", 0, 7, 8, 29)
    with warnings_allowed():
        whole = steps(ORDERS[order](ds, 4, on_error="warn"))
        for count in range(len(whole) + 1):
            first = ORDERS[order](ds, 4, on_error="warn")
            before = steps(first, count)
            second = resumed(ORDERS[order](ds, 4, on_error="warn"), saved(first))
            assert before + steps(second) == whole
    assert sorted(flat(whole)) == sorted(set(range(30)) - {0, 7, 8, 29})


@pytest.mark.parametrize("order", ORDERS)
def test_resuming_past_a_foreign_shard_that_is_cut_short(tmp_path, order):
    ds = make(tmp_path, 60, 3, "tar")
    shard = tmp_path / "train-000001.tar"
    shard.write_bytes(shard.read_bytes()[: 7 * 1024 + 550])
    with warnings_allowed():
        whole = steps(ORDERS[order](ds, 4, on_error="warn"))
        for count in range(len(whole) + 1):
            first = ORDERS[order](atdata.Dataset[Item](ds.shard_list), 4, on_error="warn")
            before = steps(first, count)
            second = ORDERS[order](atdata.Dataset[Item](ds.shard_list), 4, on_error="warn")
            assert before + steps(resumed(second, saved(first))) == whole
    assert sorted(flat(whole)) == [*range(27), *range(40, 60)]


def test_an_error_is_not_counted_as_received(tmp_path):
    ds = make(tmp_path, 10)
    sound = (tmp_path / "train-000000.tar").read_bytes()
    damage(tmp_path / "train-000000.tar", 5)
    reader = ds.ordered(2)
    assert steps(reader, 2) == [[0, 1], [2, 3]]
    for _ in range(2):
        with pytest.raises(ShardError):
            next(reader)
    (tmp_path / "train-000000.tar").write_bytes(sound)
    again = atdata.load_dataset(tmp_path, Item, split="train").ordered(2)
    assert steps(resumed(again, saved(reader))) == [[4, 5], [6, 7], [8, 9]]


def test_a_state_brings_its_epoch_and_a_drawn_seed(ds):
    first = ds.shuffled(4, epoch=7)
    steps(first, 5)
    assert steps(resumed(ds.shuffled(4), saved(first))) == steps(first)


@pytest.mark.parametrize("kind", KINDS)
def test_a_state_serves_a_copy_of_the_data(tmp_path, kind):
    ds = make(tmp_path / "a", 40, 2, kind)
    first = ds.shuffled(4, seed=0)
    steps(first, 3)
    shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=shutil.copyfile)
    copy = atdata.load_dataset(tmp_path / "b", Item, split="train")
    assert steps(resumed(copy.shuffled(4, seed=0), saved(first))) == steps(first)


def test_a_state_from_the_disk_serves_the_same_data_on_a_server(ds, server):
    first = ds.shuffled(4, seed=0)
    steps(first, 3)
    remote = atdata.load_dataset(f"{server.url}/ds/", Item, split="train")
    assert steps(resumed(remote.shuffled(4, seed=0), saved(first))) == steps(first)


@pytest.mark.parametrize("kind", KINDS)
def test_a_state_of_other_data_is_refused(tmp_path, kind):
    ds = make(tmp_path / "a", 20, 2, kind)
    state = saved(ds.ordered(2))
    others = [make(tmp_path / "b", 20, 2, kind, start=1), ds[1:], ds.shuffle(0), ds.filter(bool)]
    for other in [*others, atdata.Dataset[Item](ds.shard_list[::-1])]:
        with pytest.raises(CheckpointError, match="other data"):
            other.ordered(2).load_state_dict(state)


def test_a_state_of_another_order_is_refused(ds):
    state = saved(ds.shuffled(2, seed=0))
    for reader, word in [
        (ds.ordered(2), "ordered"),
        (ds.shuffled(2, seed=1), "seed=0"),
        (ds.shuffled(2, seed=0, window="1MB"), "window=None"),
    ]:
        with pytest.raises(CheckpointError, match=word):
            reader.load_state_dict(state)


@pytest.mark.parametrize(
    "change",
    [
        {"version": 0},
        {"version": "1"},
        {"method": "other"},
        {"method": "blocks"},
        {"seed": None},
        {"seed": 1 << 70},
        {"epoch": -1},
        {"stages": []},
        {"stages": [[0, 4]]},
        {"stages": [[1, 101]]},
        {"stages": [[1, 1]] * 101},
        {"mark": [5, [[0, 0, 0]]]},
    ],
    ids=lambda change: str(change)[:30],
)
def test_a_malformed_state_is_refused_and_changes_nothing(ds, change):
    reader = ds.shuffled(2)
    steps(reader, 2)
    state = saved(reader)
    with pytest.raises(CheckpointError, match="malformed"):
        reader.load_state_dict(state | change)
    assert saved(reader) == state


@pytest.mark.parametrize("state", [None, {}, "{}", {"model": 1}])
def test_what_is_no_state_is_refused(ds, state):
    with pytest.raises(CheckpointError, match="state_dict"):
        ds.ordered().load_state_dict(state)


def test_a_newer_state_is_refused(ds):
    with pytest.raises(CheckpointError, match=r"version 4.*Upgrade"):
        ds.ordered().load_state_dict({"version": 4})


def test_the_state_stays_small_until_the_ranks_have_changed_too_often(tmp_path):
    ds = make(tmp_path, 300)
    state = saved(ds.ordered())
    for change in range(101):
        reader = resumed(ds.ordered(1, rank=0, world_size=1 + change % 2, equal_steps=False), state)
        next(reader)
        if change < 100:
            state = saved(reader)
    with pytest.raises(CheckpointError, match="100 times"):
        reader.state_dict()


@pytest.mark.parametrize("order", ["ordered", "window"])
@pytest.mark.parametrize("kind", ["ours", "tar"])
def test_resuming_fetches_nothing_that_is_finished(tmp_path, server, kind, order):
    names = write(tmp_path / "ds", 1000, 2, kind, width=4000)

    def read():
        ds = atdata.Dataset[Item]([f"{server.url}/ds/{name}" for name in names])
        return ds.ordered(10) if order == "ordered" else ds.shuffled(10, seed=0, window="800KB")

    first = read()
    steps(first, 90)
    state, rest = saved(first), steps(first)
    server.reset()
    assert steps(resumed(read(), state)) == rest
    # A tenth is left. The window, or the request of 4 MiB, in which the state lies is fetched again.
    size = sum((tmp_path / "ds" / name).stat().st_size for name in names)
    assert server.sent(".tar") <= size / 10 + (4 << 20 if order == "ordered" else 800_000)
