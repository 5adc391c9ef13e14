"""`Budget` and `group_by`."""

import hashlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import atdata
from atdata import Budget
from atdata.errors import ArgumentError, CheckpointError, UnsupportedError
from support.documents import documents, sizes_of, tokens
from support.http_server import FileServer
from support.training_data import flat, resumed, saved, steps, warnings_allowed

SIZES = sizes_of(900, 100)
WAYS = {
    "ordered": lambda ds, *size, **options: ds.ordered(*size, **options),
    "exact": lambda ds, *size, **options: ds.shuffled(*size, seed=1, window=None, **options),
    "windowed": lambda ds, *size, **options: ds.shuffled(*size, seed=1, window="200KB", **options),
}
RULES = [(Budget("ids", 300), None), (Budget("ids", 300), "bucket"), (7, "bucket")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("documents")


@pytest.fixture(scope="module")
def ds(folder):
    return documents(folder, SIZES)


@settings(max_examples=50)
@given(
    st.sampled_from(list(WAYS)),
    st.sampled_from(RULES),
    st.integers(0, 900),
    st.lists(st.integers(1, 5), min_size=2, max_size=2),
    st.data(),
)
def test_each_sample_comes_once_in_equal_steps_also_on_other_ranks(ds, way, rule, count, ranks, data):
    (size, group_by), view = rule, ds[:count]

    def start(rank, ranks):
        return WAYS[way](view, size, group_by=group_by, rank=rank, world_size=ranks)

    with warnings_allowed() as caught:
        whole = [steps(start(rank, ranks[0])) for rank in range(ranks[0])]
        first = start(0, ranks[0])
        stop = len(
            steps(first, data.draw(st.integers(0, len(whole[0])) | st.just(max(len(whole[0]) - 1, 0))))
        )
        assert steps(resumed(start(ranks[0] - 1, ranks[0]), saved(first))) == whole[-1][stop:]
        caught.clear()
        rest = [steps(resumed(start(rank, ranks[1]), saved(first))) for rank in range(ranks[1])]
    assert len(set(map(len, whole))) == len(set(map(len, rest))) == 1
    batches = flat(own[:stop] for own in whole) + flat(rest)
    assert len(set(flat(batches))) == len(flat(batches))
    assert len(flat(batches)) == count or (caught and count - len(flat(batches)) < 2 * ranks[1] * 7)
    for batch in batches:
        assert len(batch) <= 7 if size == 7 else len(batch) * max(SIZES[n] for n in batch) <= 300
        assert group_by is None or len({n % 3 for n in batch}) == 1


def test_little_is_padding_and_each_epoch_has_other_batches(ds):
    batches = list(ds.shuffled(Budget("ids", 1000), seed=0))
    assert sum(SIZES) / sum(batch.ids.size for batch in batches) > 0.9
    widths = [batch.ids.shape[1] for batch in batches]
    assert widths not in (sorted(widths), sorted(widths)[::-1])
    later = steps(ds.shuffled(Budget("ids", 1000), seed=0, epoch=1))
    assert {frozenset(batch.number) for batch in batches} != set(map(frozenset, later))


def test_a_size_may_be_a_number_inside_a_field(tmp_path):
    clips = [
        {"number": n, "meta": {"seconds": seconds}} for n, seconds in enumerate([0.5, 4, 0.25, 2, 2.0, 0])
    ]
    ds = atdata.write_dataset(clips, tmp_path)["train"]
    assert steps(ds.ordered(Budget("meta.seconds", 4.0))) == [[0, 2, 5], [1], [3, 4]]
    assert steps(ds.ordered(2, group_by="meta.seconds", drop_last=True)) == [[3, 4]]


@pytest.mark.parametrize("way", WAYS)
def test_workers_and_servers_change_no_batch(ds, folder, way):
    expected = steps(WAYS[way](ds, Budget("ids", 300)))
    assert steps(WAYS[way](ds, Budget("ids", 300), num_workers=2)) == expected
    with FileServer(folder) as server:
        assert (
            steps(WAYS[way](atdata.load_dataset(f"{server.url}/", split="train"), Budget("ids", 300)))
            == expected
        )


def test_the_orders_never_change(ds):
    large = atdata.concatenate([ds] * 19).select_columns(["ids", "number", "bucket"])  # Over one pool.
    found = [
        steps(way(large, size, group_by=group_by), 20) for way in WAYS.values() for size, group_by in RULES
    ]
    assert hashlib.sha256(str(found).encode()).hexdigest()[:16] == "6632807a40b778d5"


def test_a_checkpoint_is_bound_to_the_field_of_its_budget(ds):
    batches = ds.shuffled(Budget("ids", 300), seed=0)
    next(batches)
    assert (saved(batches)["version"], saved(ds.shuffled(8, seed=0))["version"]) == (2, 1)
    for size in (Budget(["ids", "ids"], 3000), 8):
        with pytest.raises(CheckpointError, match=r"saved with Budget\('ids', 300\)"):
            resumed(ds.shuffled(size, seed=0), saved(batches))


def test_damage_costs_only_its_sample(tmp_path):
    documents(tmp_path, [2] * 6, max_shard_samples=None)
    shard = tmp_path / "train-000000.tar"
    shard.write_bytes(shard.read_bytes().replace(tokens(2, 2).tobytes(), bytes(8)))
    ds = atdata.load_dataset(tmp_path, split="train")
    with pytest.raises(atdata.ShardError, match="sample '000002'"):
        list(ds.ordered(Budget("ids", 4)))
    with warnings_allowed():
        batches = ds.ordered(Budget("ids", 4), on_error="warn")
        assert (sorted(steps(batches)), batches.skipped) == ([[0, 1], [3], [4, 5]], 1)


def test_what_can_t_be_planned_is_refused_before_the_first_batch(ds):
    for action, error, problem in [
        (lambda: next(ds.ordered(Budget("ids", 50))), ArgumentError, r"sample '\d+'.*over the budget of 50"),
        (lambda: next(ds.ordered(4, group_by="buckets")), ArgumentError, "Did you mean 'bucket'"),
        (lambda: ds.ordered(group_by="bucket"), ArgumentError, "needs a batch_size"),
        (lambda: Budget("ids", np.nan), ArgumentError, "positive number"),
        (lambda: ds.map(lambda row: row).ordered(Budget("ids", 300)), UnsupportedError, "write_dataset"),
        (lambda: ds.filter(bool).shuffled(4, group_by="bucket"), UnsupportedError, "write_dataset"),
    ]:
        with pytest.raises(error, match=problem):
            action()
