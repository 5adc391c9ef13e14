"""`atdata.mix`."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import atdata
from atdata.errors import ArgumentError
from atdata.local import LocalIndex
from support.http_server import FileServer
from support.tars import rows
from support.training_data import flat, make, resumed, saved, steps

COUNTS = [3000, 700, 1, 2, 40, 513]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("sources")


@pytest.fixture(scope="module")
def sources(folder):
    return [make(folder / str(n), count, min(count, 3), start=10_000 * n) for n, count in enumerate(COUNTS)]


def numbers(ds):
    return np.array(flat(steps(ds.ordered(256))), int)


@settings(max_examples=30)
@given(
    st.lists(st.sampled_from([0, 1, 2.5, 7, 100]), min_size=1, max_size=6).filter(any),
    st.integers(0, 4000),
    st.integers(0, 9),
)
def test_every_prefix_has_the_shares_and_each_pass_has_each_sample_once(sources, weights, count, seed):
    found = numbers(atdata.mix(sources[: len(weights)], weights, count, seed))
    assert len(found) == count
    for source, weight in enumerate(weights):
        own = found // 10_000 == source
        errors = np.cumsum(own) - np.arange(1, count + 1) * weight / sum(weights)
        assert abs(errors).max(initial=0) <= len(weights) and abs(errors[-1:]).max(initial=0) < 1
        taken = found[own] % 10_000
        passes = np.split(taken, range(COUNTS[source], len(taken), COUNTS[source]))
        assert all(len(set(one)) == len(one) for one in passes)
        assert COUNTS[source] < 40 or len({tuple(one) for one in passes}) == len(passes)


def test_the_weights_hold_when_shuffled_and_after_resuming_on_other_ranks(sources):
    mixed = atdata.mix({"a": sources[0], "b": sources[1], "c": sources[4]}, {"c": 1, "a": 7, "b": 2})
    assert len(mixed) == 3740 and "a: 0.873 passes, b: 1.069 passes, c: 9.35 passes" in repr(mixed)
    first = mixed.shuffled(100, seed=0)
    seen = flat(steps(first, 10))
    assert np.bincount(np.array(seen) // 10_000)[[0, 1, 4]] / 1000 == pytest.approx([0.7, 0.2, 0.1], abs=0.04)
    for rank in range(3):
        seen += flat(steps(resumed(mixed.shuffled(32, seed=0, rank=rank, world_size=3), saved(first))))
    assert Counter(seen) == Counter(flat(steps(mixed.shuffled(500, seed=0))))


def test_a_trillion_rows_take_no_table(sources):
    mixed = atdata.mix(sources[:3], [7, 2, 1], 10**12)
    assert np.bincount(numbers(mixed[-1000:]) // 10_000).tolist() == [700, 200, 100]
    assert len(next(mixed.shuffled(64, seed=0))) == 64


def test_the_order_never_changes(sources, tmp_path):
    assert numbers(atdata.mix(sources, [5, 4, 1, 1, 3, 2], seed=3)[1000:1016]).tolist() == [
        20000,
        40002,
        10353,
        2552,
        50017,
        10354,
        40007,
        2553,
        2554,
        40009,
        10377,
        2555,
        50048,
        10378,
        30000,
        2556,
    ]
    assert numbers(atdata.mix(sources[:2], [1, 3], (1 << 50) - 1)[-6:]).tolist() == [
        1756,
        10021,
        10254,
        10255,
        1757,
        10176,
    ]
    large = make(tmp_path, 1100, width=10_000)  # The largest block holds three of these, not four.
    assert numbers(atdata.mix([large], [1])[:8]).tolist() == [6, 7, 8, 21, 22, 23, 213, 214]


def test_remote_sources_give_the_same_rows_by_blocks(sources, folder):
    with FileServer(folder) as server:
        remote = [atdata.load_dataset(f"{server.url}/{n}/", split="train") for n in range(2)]
        found = numbers(atdata.mix(remote, [9, 1], 500))
        assert len(server.requests) < 120
    assert found.tolist() == numbers(atdata.mix(sources[:2], [9, 1], 500)).tolist()


@pytest.mark.parametrize("tag", [None, "source"])
def test_a_mixture_is_saved_without_a_copy(sources, atdata_home, tag):
    mixed = atdata.mix({"web": sources[1], "code": sources[4][::2]}, {"web": 1, "code": 1}, 90, tag=tag)
    LocalIndex().save("mixed", mixed)
    loaded = atdata.load_dataset("@local/mixed", split="train")
    assert numbers(loaded).tolist() == numbers(mixed).tolist() and not list(atdata_home.rglob("*.tar"))
    if tag:
        names = ["code" if number >= 40_000 else "web" for number in numbers(mixed)]
        assert (
            loaded.column("source") == [name for batch in mixed.ordered(8) for name in batch.source] == names
        )
        assert all(len(set(batch.source)) == 1 for batch in mixed.shuffled(8, seed=0, group_by="source"))


@pytest.mark.parametrize(
    ("weights", "problem"),
    [
        ({"a": 1, "b": -1}, "'b' must be a finite number"),
        ({"a": float("nan"), "b": 1}, "'a' must be a finite number"),
        ({"a": float("inf"), "b": 1}, "'a' must be a finite number"),
        ({"a": "1", "b": 1}, "'a' must be a finite number"),
        ({"a": 0, "b": 0}, "All weights are zero"),
        ({"a": 1, "c": 0}, r"\['a', 'b'\], but the weights are \['a', 'c'\]"),
        ({"a": 1, "b": 1}, "'b' is empty, but has a weight"),
        ([1, 0], "two mappings"),
    ],
)
def test_weights_that_make_no_sense_are_refused(sources, weights, problem):
    with pytest.raises(ArgumentError, match=problem):
        atdata.mix({"a": sources[4], "b": sources[4][:0]}, weights)


def test_sources_must_have_the_same_fields(sources, tmp_path):
    other = atdata.write_dataset(rows(3), tmp_path)["train"]
    with pytest.raises(atdata.SchemaError, match="only some have 'values'"):
        atdata.mix([sources[4], other], [1, 1])
    alike = [ds.select_columns(["number"]) for ds in (sources[4], other, other.as_type(dict), other[:0])]
    assert len(next(atdata.mix(alike, [1, 1, 1, 0]).ordered(6)).number) == 6
