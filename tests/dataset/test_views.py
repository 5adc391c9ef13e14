import functools
import pickle
import random
from collections import Counter

import numpy as np
import pytest

import atdata
from atdata.errors import ArgumentError, SchemaError, UnsupportedError
from support.http_server import FileServer
from support.remote_data import Blob, bare_tar, rows, write_rows
from support.view_data import KINDS, Number, Row, doubled, numbers, odd, row, written


@pytest.fixture
def ds(tmp_path):
    return written(tmp_path / "set", range(20))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("size", [1, 3, 64])
def test_filter_and_map_give_the_same_samples_in_batches(tmp_path, kind, size):
    ds = written(tmp_path, range(20), kind)
    cases = [
        (ds.filter(odd), list(range(1, 20, 2))),
        (ds.map(doubled), list(range(0, 40, 2))),
        (ds.filter(odd).map(doubled), list(range(2, 40, 4))),
        (ds.map(doubled).filter(odd), []),
    ]
    for view, expected in cases:
        assert numbers(view) == expected
        assert [n for batch in view.ordered(size) for n in batch.n] == expected
        assert [n for batch in view.shuffled(size, seed=0) for n in batch.n] == numbers(view.shuffled(seed=0))


@pytest.mark.parametrize("kind", KINDS)
def test_views_of_many_chunks_keep_their_order(tmp_path, kind):
    ds, model = written(tmp_path, range(6000), kind, per_shard=2500), list(range(6000))
    picks = random.Random(0).choices(model, k=5000)
    assert numbers(ds.select(picks)) == picks
    assert numbers(ds.select(sorted(picks))) == sorted(picks)
    assert numbers(ds[::-1].filter(odd)[100:-100:3]) == model[::-2][100:-100:3]
    assert numbers(atdata.interleave([ds[3000:], ds[:3000]])) == [
        n + h for n in range(3000) for h in (3000, 0)
    ]
    assert numbers(atdata.concatenate([ds[4000:], ds[:10], ds])) == model[4000:] + model[:10] + model
    assert sorted(mixed := numbers(ds.shuffle(1))) == model != mixed


PICKS = {
    "slice": lambda ds: ds[25:30],
    "stride": lambda ds: ds[::12],
    "select": lambda ds: ds.select([50, 3, 22, 3]),
    "shuffle": lambda ds: ds.shuffle(0)[:5],
    "shard": lambda ds: ds.shard(12, 7),
    "train_test_split": lambda ds: ds.train_test_split(5)["test"],
    "concatenate": lambda ds: atdata.concatenate([ds[50:52], ds[1:4]]),
    "interleave": lambda ds: atdata.interleave([ds[:30], ds[30:]], seed=0)[:5],
    "map": lambda ds: ds.map(lambda sample: sample)[40:45].as_type(Blob),
}


@pytest.mark.parametrize("size", [None, 2])
@pytest.mark.parametrize("pick", PICKS)
def test_picking_views_fetch_no_sample_that_they_leave_out(tmp_path, pick, size):
    write_rows(tmp_path, 60, max_shard_samples=20)
    with FileServer(tmp_path) as server:
        view = PICKS[pick](atdata.load_dataset(f"{server.url}/", Blob, split="train"))
        count = len(view)
        assert server.sent(".tar") == 0
        assert sum(len(item) if size else 1 for item in view.ordered(size)) == count
        assert 0 < server.sent(".tar") <= count * 21_000


def test_picking_from_a_foreign_shard_decodes_only_what_is_picked(tmp_path):
    shard = bytearray(bare_tar(rows(10, size=100)))
    shard[512] = 0xC1  # No msgpack value starts so.
    (tmp_path / "a.tar").write_bytes(shard)
    ds = atdata.Dataset[Blob](tmp_path / "a.tar")
    assert sorted(sample.number for sample in ds[1:].shuffle(0)) == list(range(1, 10))
    with pytest.raises(atdata.AtdataError, match="000000"):
        list(ds[:1])


def test_picked_batches_are_made_without_sample_objects(ds, monkeypatch):
    view = atdata.concatenate([ds.shuffle(0)[:10], ds.filter(odd, eager=True).shard(2, 0)])
    monkeypatch.setattr(Row, "__init__", lambda *_: pytest.fail("a sample was built"))
    assert [batch.pixels.shape for batch in view.ordered(10)] == [(10, 3), (5, 3)]


def test_functions_run_only_on_the_samples_that_are_read(ds):
    seen = []
    view = ds.map(lambda sample: seen.append(sample.n) or sample).select([4, 2])
    assert seen == []
    assert numbers(view) == seen == [4, 2]


def test_the_front_of_a_lazy_filter_stops_early(tmp_path):
    seen = []
    view = written(tmp_path, range(2000), per_shard=2000).filter(lambda s: seen.append(s) or s.n % 2)[:3]
    reader = iter(view)
    assert numbers(reader) == [1, 3, 5]
    reader.state_dict()
    assert len(seen) < 20


def test_an_eager_filter_asks_once_and_has_a_length(ds):
    asked = Counter()
    view = ds.filter(lambda sample: asked.update([sample.n]) or sample.n > 14, eager=True)
    assert (len(view), view[-1].n, numbers(view)) == (5, 19, [15, 16, 17, 18, 19])
    assert asked == Counter(range(20))


def test_a_lazy_filter_has_no_length(ds):
    for attempt in (len, lambda view: view[0], lambda view: view.ordered(rank=0, world_size=2)):
        with pytest.raises(UnsupportedError, match="eager=True"):
            attempt(ds.filter(odd))


@pytest.mark.parametrize("eager", [False, True])
def test_an_error_in_a_predicate_names_the_sample(ds, eager):
    with pytest.raises(ZeroDivisionError) as caught:
        list(ds.filter(lambda sample: 1 / (sample.n - 9), eager=eager))
    assert "train-000001.tar, sample '000009'" in caught.value.__notes__[0]


def test_a_stray_stop_iteration_is_not_the_end_of_the_data(ds):
    for view in (ds.map(lambda _: next(iter([]))), ds.filter(lambda _: next(iter([])))[:5]):
        with pytest.raises((RuntimeError, StopIteration)):
            list(view)


class Doubler:
    def __call__(self, sample) -> "Row":
        return doubled(sample)


def scaled(sample, factor) -> Number:
    return Number(sample.n * factor)


def as_dict(sample) -> dict[str, int]:
    return {"n": 2 * sample.n}


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (doubled, Row),
        (Doubler(), Row),
        (Doubler().__call__, Row),
        (functools.partial(scaled, factor=2), Number),
        (as_dict, atdata.DictSample),
        (lambda sample: Number(2 * sample.n), object),
    ],
)
def test_the_return_annotation_types_a_map(ds, function, expected):
    view = ds.map(function)[:3]
    assert view.sample_type is expected
    assert numbers(view) == next(view.ordered(3)).n == [0, 2, 4]


def test_a_map_that_breaks_its_annotation_is_an_error(ds):
    def wrong(sample) -> Number:
        return sample

    for function in (wrong, lambda sample: None):
        with pytest.raises(SchemaError, match="sample '000000': the function given to map returned"):
            list(ds.map(function))


def test_as_type_reads_fewer_fields_and_more_again(ds):
    narrow = ds.as_type(Number).filter(odd)
    assert narrow.head(2) == [Number(1), Number(3)]
    assert narrow.as_type(Row).head(1) == narrow[:1].as_type(Row).head() == [row(1)]
    assert ds.as_type(dict)[2]["n"] == 2


def test_the_parts_of_shard_differ_by_at_most_one(ds):
    parts = [numbers(ds.shard(6, index)) for index in range(6)]
    assert [len(part) for part in parts] == [4, 4, 3, 3, 3, 3]
    assert [n for part in parts for n in part] == list(range(20))
    assert len(ds.shard(50, 49)) == 0


@pytest.mark.parametrize(
    ("test_size", "expected"), [(0.1, 2), (0.11, 3), (0.35, 7), (5, 5), (np.int64(1), 1)]
)
def test_train_test_split_divides_without_overlap(ds, test_size, expected):
    parts = ds.train_test_split(test_size)
    assert list(parts) == ["train", "test"] and len(parts["test"]) == expected
    assert sorted(numbers(parts["train"]) + numbers(parts["test"])) == list(range(20))


def test_a_shuffle_without_a_seed_draws_one_and_keeps_it(ds):
    view = ds.shuffle()
    assert (
        numbers(view) == numbers(view) == numbers(pickle.loads(pickle.dumps(view))) != numbers(ds.shuffle())
    )


def test_interleave_follows_its_weights_and_its_seed(tmp_path):
    ds = written(tmp_path, range(1200), per_shard=1200)
    a, b = ds[:600], ds[600:]
    assert numbers(atdata.interleave([a[:4], b[:2]])) == [0, 600, 1, 601, 2, 3]
    mixed, again, other = (
        numbers(atdata.interleave([a, b], weights=[3, 1], seed=seed)) for seed in (0, 0, 1)
    )
    assert mixed == again != other
    assert [n for n in mixed if n < 600] + [n for n in mixed if n >= 600] == list(range(1200))
    assert abs(sum(n < 600 for n in mixed[:400]) - 300) <= 3


@pytest.mark.parametrize("combine", [atdata.concatenate, atdata.interleave])
def test_datasets_with_other_fields_do_not_combine(ds, combine):
    with pytest.raises(SchemaError, match="only some have 'pixels'"):
        combine([ds, ds.as_type(Number)])


def test_views_piled_up_by_a_loop_still_read_and_pickle(tmp_path):
    ds, model = written(tmp_path, range(600), per_shard=250), list(range(600))
    joined = ds[:1]
    for turn in range(1, 500):
        ds, model = ds[1:][::-1], model[1:][::-1]
        joined = atdata.concatenate([joined, ds[:1]])
        assert turn % 100 or numbers(joined)[-1] == model[0]
    assert numbers(pickle.loads(pickle.dumps(ds))) == model
    assert len(list(pickle.loads(pickle.dumps(joined)))) == 500


@pytest.mark.parametrize(
    ("split", "expected"),
    [
        ("train[:10%]", [0, 1]),
        ("train[-10%:]", [18, 19]),
        ("train[12.5%:25%]", [2, 3, 4]),
        ("train[:0]", []),
        ("train[18:100]", [18, 19]),
        ("val[:1]+training[-1:]", [100, 19]),
        ("train+validation", [*range(20), 100, 101]),
    ],
)
def test_split_takes_slices_and_sums(tmp_path, split, expected):
    atdata.write_dataset({"train": map(row, range(20)), "validation": map(row, [100, 101])}, tmp_path)
    assert numbers(atdata.load_dataset(tmp_path, split=split)) == expected


def test_percentages_that_meet_lose_and_repeat_nothing(ds, tmp_path):
    parts = "+".join(f"train[{start}%:{min(start + 7, 100)}%]" for start in range(0, 100, 7))
    assert numbers(atdata.load_dataset(tmp_path / "set", split=parts)) == list(range(20))


@pytest.mark.parametrize(
    "attempt",
    [
        lambda ds: ds[::0],
        lambda ds: ds.select([True, False]),
        lambda ds: ds.select([0.5]),
        lambda ds: ds.select(3),
        lambda ds: ds.select("12"),
        lambda ds: ds.shuffle(seed=1.5),
        lambda ds: ds.shard(0, 0),
        lambda ds: ds.shard(2, 2),
        lambda ds: ds.train_test_split(0),
        lambda ds: ds.train_test_split(1.0),
        lambda ds: ds.train_test_split(20),
        lambda ds: ds.train_test_split("0.1"),
        lambda ds: ds.filter("n > 3"),
        lambda ds: ds.map(None),
        lambda ds: ds.as_type("Row"),
        lambda ds: atdata.concatenate([]),
        lambda ds: atdata.concatenate(ds),
        lambda ds: atdata.concatenate(None),
        lambda ds: atdata.interleave([ds, [1]]),
        lambda ds: atdata.interleave([ds, ds], weights=3),
        lambda ds: atdata.interleave([ds, ds], weights=[1]),
        lambda ds: atdata.interleave([ds, ds], weights=[1, 0]),
        lambda ds: atdata.interleave([ds, ds], weights=[1, float("nan")]),
    ],
)
def test_a_bad_argument_is_refused_at_once(ds, attempt):
    with pytest.raises(ArgumentError):
        attempt(ds)


@pytest.mark.parametrize("number", [20, -21, 2**63])
def test_a_row_outside_the_dataset_is_an_index_error(ds, number):
    with pytest.raises(IndexError, match="outside"):
        ds.select([number])
    with pytest.raises(IndexError, match="outside"):
        ds[number]
