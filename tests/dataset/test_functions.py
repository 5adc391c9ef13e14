"""`map` in batches, `flat_map`, and functions that call their sample damaged."""

import pickle
import random
from collections import UserDict
from collections.abc import Iterator

import numpy as np
import pytest

import atdata
from atdata.errors import UnsupportedError
from support.tars import Row, rows, unbatch
from support.training_data import make, resumed, saved, warnings_allowed


@pytest.fixture
def ds(tmp_path):
    return atdata.write_dataset(rows(600), tmp_path / "rows", max_shard_samples=70)["train"]


def numbers(samples):
    return [sample.number for sample in samples]


def doubled(batch):
    return {"number": 2 * np.array(batch.number), "pair": np.ones((len(batch), 2))}


@pytest.mark.parametrize("size", [1, 7, 256, 1000])
def test_a_function_gets_whole_batches(ds, size):
    sizes = []
    mapped = ds.map(lambda batch: sizes.append(len(batch)) or doubled(batch), batch_size=size)
    assert numbers(mapped.ordered()) == list(range(0, 1200, 2))
    assert sizes == [len(range(600)[at : at + size]) for at in range(0, 600, size)]


def test_a_batched_map_is_a_view_like_any_other(ds):
    mapped = ds.map(doubled, batch_size=16).map(lambda row: {"number": row.number + 1, "pair": row.pair})
    assert (len(mapped), mapped[7].number, next(mapped.ordered(5)).pair.shape) == (600, 15, (5, 2))
    first = mapped.shuffled(50, seed=0)
    before = next(first).number
    rest = [
        numbers(unbatch(resumed(mapped.shuffled(9, seed=0, rank=r, world_size=2), saved(first))))
        for r in (0, 1)
    ]
    assert sorted(before + rest[0] + rest[1]) == list(range(1, 1200, 2))


def test_the_annotation_of_many_samples_gives_the_type(ds):
    def batched(batch) -> list[Row]:
        return list(batch)

    def flat(row) -> Iterator[Row]:
        yield row

    for view in (ds.map(batched, batch_size=8), ds.flat_map(flat), ds.flat_map(batched, batch_size=8)):
        assert (view.sample_type, list(view.ordered())) == (Row, rows(600))


@pytest.mark.parametrize(
    ("result", "problem"),
    [
        ({"a": [1]}, "1 rows for 4. To change their number, use flat_map"),
        ({"a": [1] * 4, "b": [1]}, "'a' has 4, 'b' has 1"),
        ({"a": "text"}, "the str 'text' for 'a', not a column"),
        (None, "None, not a list of samples"),
    ],
)
def test_a_result_of_another_shape_is_an_error(ds, result, problem):
    with pytest.raises(atdata.SchemaError, match=f"train-000000.tar, sample '000000'.*{problem}"):
        ds.map(lambda batch: result, batch_size=4).head()


def test_parts_with_different_functions_keep_their_order(ds):
    mixed = atdata.interleave(
        [ds[:20].map(doubled, batch_size=4), ds[:20].map(lambda row: {"number": -row.number})]
    )
    assert numbers(mixed.ordered()) == [value for n in range(20) for value in (2 * n, -n)]


def test_flat_map_gives_any_number_of_samples(ds, tmp_path):
    flat = ds.flat_map(lambda row: [row] * (row.number % 3)).filter(lambda row: row.number != 2)
    expected = [n for n in range(600) for _ in range(n % 3) if n != 2]
    assert numbers(flat.ordered()) == numbers(unbatch(flat.ordered(7))) == expected
    assert {len(batch) for batch in flat.ordered(7, drop_last=True)} == {7}
    assert sorted(numbers(flat.shuffled(seed=0))) == expected
    assert numbers(atdata.write_dataset(flat, tmp_path / "flat")["train"]) == expected


def test_what_flat_map_can_t_do_is_refused_with_the_advice_to_write_it(ds):
    flat = ds.flat_map(lambda row: [row, row])
    for action in (
        lambda: len(flat),
        lambda: flat[0],
        lambda: flat[:5],
        lambda: flat.shuffle(0),
        lambda: flat.filter(bool, eager=True),
        lambda: flat.ordered(rank=0, world_size=2),
        lambda: flat.ordered().state_dict(),
        lambda: flat.ordered().load_state_dict(ds.ordered().state_dict()),
    ):
        with pytest.raises(UnsupportedError, match=r"flat_map.*write_dataset"):
            action()


def refusing(samples):
    if {13, 14, 300} & set(numbers(samples)):
        raise atdata.ShardError("it is blurred")
    return list(samples)


VIEWS = {
    "map": lambda ds, function: ds.map(lambda row: function([row])[0]),
    "filter": lambda ds, function: ds.filter(lambda row: function([row])),
    "batched": lambda ds, function: ds.map(function, batch_size=8),
    "flat": lambda ds, function: ds.flat_map(lambda row: function([row])),
    "flat, batched": lambda ds, function: ds.flat_map(function, batch_size=8),
}


@pytest.mark.parametrize("view", VIEWS)
def test_a_function_may_call_its_sample_damaged(ds, view):
    samples = VIEWS[view](ds, refusing).ordered(on_error="warn")
    with warnings_allowed() as caught:
        assert numbers(samples) == [n for n in range(600) if n not in (13, 14, 300)]
    assert samples.skipped == 3
    assert "train-000004.tar, sample '000300': it is blurred" in str(caught[-1].message)
    found = []
    with pytest.raises(atdata.ShardError, match=r"(?s)it is blurred.*sample '000013'"):
        found.extend(VIEWS[view](ds, refusing).ordered())
    assert numbers(found) == list(range(13))


@pytest.mark.parametrize("size", [None, 1, 7, 1000])
def test_a_flat_map_keeps_the_order_of_parts_that_take_turns(ds, size):
    turns, sizes = atdata.interleave([ds[:300], ds[300:].map(list, batch_size=50).as_type(Row)]), []

    def twice(given):
        sizes.append(len(samples := list(given) if size else [given]))
        return [sample for sample in samples for _ in range(2)]

    assert numbers(turns.flat_map(twice, batch_size=size)) == [n for n in numbers(turns) for _ in range(2)]
    assert max(sizes) == size or not size or 100 < max(sizes) < size


def test_a_function_that_changed_its_batch_before_refusing_gets_the_others_unchanged(ds):
    def shifted(batch):
        batch.number[:] = [number + 1000 for number in batch.number]
        if 1300 in batch.number:
            raise atdata.ShardError("it is blurred")
        return batch

    with warnings_allowed():
        found = numbers(ds.map(shifted, batch_size=64).ordered(on_error="warn"))
    assert found == [n + 1000 for n in range(600) if n != 300]


@pytest.mark.parametrize("view", VIEWS)
def test_any_other_error_keeps_its_type_and_is_never_skipped(ds, view):
    with pytest.raises(ZeroDivisionError, match=r"train-000000.tar, sample '000000'"):
        list(VIEWS[view](ds, lambda samples: 1 / 0).ordered(on_error="warn"))


class Encoding(UserDict):
    def words(self):
        return self["ids"]


def test_any_mapping_gives_columns_and_keeps_its_class_unless_a_dict_is_declared(ds):
    def declared(row) -> dict:
        return Encoding(ids=[row.number])

    encoded = ds.map(lambda row: Encoding(ids=[row.number]))
    assert encoded[3].words() == [3]
    assert next(encoded.ordered(2))["ids"] == next(ds.map(declared).ordered(2)).ids == [[0], [1]]
    assert type(ds.map(declared)[0]) is atdata.DictSample


def test_only_arrays_that_share_a_batch_must_agree(tmp_path):
    arrays = [{"wave": np.zeros(size)} for size in (9, 3, 3, 5, 5, 9, 7, 8)]
    ds = atdata.write_dataset(arrays, tmp_path)["train"]
    short = ds.filter(lambda clip: len(clip.wave) < 6)
    assert [batch.wave.shape for batch in short.ordered(2)] == [(2, 3), (2, 5)]
    assert [len(batch) for batch in ds.select([1, 1, 2, 6, 7]).ordered(3, drop_last=True)] == [3]


def test_interleave_refuses_an_order_in_which_its_weights_would_not_hold(tmp_path):
    ds = make(tmp_path, 20)
    weighted = atdata.interleave([ds, ds], weights=[3, 1])[:30]
    assert (
        len(list(weighted.ordered())) == 30 and len(list(atdata.interleave([ds, ds]).shuffled(seed=0))) == 40
    )
    inside = atdata.interleave([weighted, ds], weights=[2, 1])
    for action in (lambda: next(weighted.shuffled(seed=0)), weighted.shuffle, inside.shuffle):
        with pytest.raises(atdata.errors.UnsupportedError, match="Make the interleave last"):
            action()


def test_a_row_that_skipped_damage_put_out_of_reach_names_that(ds):
    def sharp(sample):
        return refusing([sample])

    with (
        warnings_allowed(),
        pytest.raises(IndexError, match="597 samples, once a filter has skipped 3 damaged"),
    ):
        list(ds.filter(sharp).select([599]).ordered(on_error="warn"))


@pytest.mark.parametrize("workers", [0, 2])
def test_an_eager_filter_takes_batches_and_workers(tmp_path, workers):
    ds = atdata.write_dataset(({"n": n} for n in range(600)), tmp_path)["train"].filter(lambda row: row.n % 2)
    options = {"eager": True, "num_workers": workers}
    by_batch = ds.filter(lambda batch: np.array(batch.n) % 3 == 0, batch_size=50, **options)
    assert (
        list(by_batch)
        == list(ds.filter(lambda row: row.n % 3 == 0, **options))
        == [{"n": n} for n in range(3, 600, 6)]
    )
    assert by_batch.sample_type is ds.sample_type and len(pickle.loads(pickle.dumps(by_batch))) == 100
    with pytest.raises(atdata.errors.ArgumentError, match="a truth value for each"):
        ds.filter(lambda batch: batch.n, batch_size=50, **options)
    with pytest.raises(atdata.errors.UnsupportedError, match="draws at random"):
        ds.map(lambda row: {"x": random.random()}).filter(lambda row: row.x > 0.5, **options)
    with pytest.raises(atdata.errors.ArgumentError, match="eager=True"):
        ds.filter(bool, batch_size=5)
