"""A mixture is a stream: its changes, its passes and epochs, and changing course at a resume."""

from collections import Counter
from functools import partial
from typing import Annotated

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.typing import NDArray

import atdata
from atdata.errors import ArgumentError, CheckpointError, UnsupportedError
from atdata.local import LocalIndex
from support.http_server import FileServer
from support.training_data import flat, make, resumed, saved, steps

COUNTS = {"web": 3000, "code": 700, "math": 40, "one": 1}
WEIGHTS = {"web": 7, "code": 3}
ANNEAL = {"web": 1, "code": 1, "math": 2}
lines = st.fixed_dictionaries(dict.fromkeys(COUNTS, st.sampled_from([0, 1, 1, 2.5, 7, 100])))
lines = lines.filter(lambda line: any(line.values()))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("sources")


@pytest.fixture(scope="module")
def sources(folder):
    pairs = enumerate(COUNTS.items())
    return {name: make(folder / name, count, min(count, 3), start=10_000 * n) for n, (name, count) in pairs}


@pytest.fixture(scope="module")
def first_two(sources):
    return {name: sources[name] for name in WEIGHTS}


def numbers(reader):
    return np.array(flat(steps(reader)), int)


def global_batches(ds, size, ranks, state=None, count=None, **options):
    start = ds.shuffled if "seed" in options else ds.ordered
    readers = [start(size // ranks, rank=rank, world_size=ranks, **options) for rank in range(ranks)]
    each = [steps(resumed(reader, state) if state else reader, count) for reader in readers]
    return [flat(step) for step in zip(*each, strict=True)], saved(readers[-1])


def expected_shares(weights, changes, count):
    rates = np.zeros((count, len(COUNTS)))
    for row, line in sorted({0: weights, **changes}.items()):
        rates[row:] = [line.get(name, 0) / sum(line.values()) for name in COUNTS]
    return rates


@settings(max_examples=25)
@given(lines, st.dictionaries(st.integers(0, 1500), lines, max_size=6), st.booleans())
def test_each_stretch_has_its_shares_and_each_pass_each_sample_once(sources, weights, changes, shuffle):
    mixed = atdata.mix(sources, weights, 1500, changes=changes)
    reader = mixed.shuffled(64, seed=1) if shuffle else mixed.ordered(64)
    found, rates = numbers(reader), expected_shares(weights, changes, 1500)
    taken = found[:, None] // 10_000 == np.arange(len(COUNTS))
    assert rates[taken].all() and abs(np.cumsum(taken - rates, axis=0)).max() < 3
    assert reader.drawn() == dict(zip(COUNTS, taken.sum(0), strict=True))
    for own, count in zip(taken.T, COUNTS.values(), strict=True):
        assert all(len(set(one)) == len(one) for one in np.split(found[own], range(count, 1500, count)))


def test_rounding_does_not_add_up_over_many_changes(sources):
    changes = {10 * n: {"web": 96 - n % 2, "code": n % 2, "math": 4} for n in range(200)}
    found = numbers(atdata.mix(sources, WEIGHTS, 2000, changes=changes).ordered(500)) // 10_000
    assert np.bincount(found) == pytest.approx([1910, 10, 80], abs=1)


def test_no_row_depends_on_the_length_on_later_changes_or_on_the_order_of_the_sources(sources, first_two):
    short = numbers(atdata.mix(first_two, {"web": 0.7, "code": 0.3}, 333).shuffled(50, seed=4))
    long = atdata.mix(dict(reversed(sources.items())), WEIGHTS, 10**12, changes={333: ANNEAL})
    assert flat(steps(long.shuffled(111, seed=4), 3)) == short.tolist()
    assert numbers(long.shuffle(4)[:333].ordered(100)).tolist() == short.tolist()


def test_the_orders_never_change(sources):
    mixed = atdata.mix(
        sources, WEIGHTS, 10**12, seed=3, changes={1001: ANNEAL, 2000: dict.fromkeys(COUNTS, 1)}
    )
    found = [numbers(mixed[start : start + 6].ordered(6)).tolist() for start in (998, 2000, 10**12 - 6)]
    for options in ({}, {"window": "100KB"}, {"window": "100KB", "virtual_ranks": 3}):
        found.append(mixed.shuffled(6, seed=5, epoch=1, **options).samples_at(1000).column("number").tolist())
    weighted = atdata.interleave([sources["web"], sources["code"]], [2, 1])
    found += [steps(weighted.shuffled(6, seed=5, window=window), 1)[0] for window in (None, "100KB")]
    found += steps(sources["web"].shuffled(6, seed=5, window="100KB", virtual_ranks=3), 1)
    assert found == [
        [10374, 1769, 1770, 10227, 20039, 1771],
        [10091, 30000, 20027, 745, 10092, 20025],
        [30000, 20010, 20006, 30000, 10451, 538],
        [1649, 20011, 10193, 30000, 20027, 1687],
        [2422, 20011, 10030, 30000, 20027, 2740],
        [30000, 30000, 1390, 20025, 20035, 2820],
        [210, 10660, 1212, 393, 10558, 1343],
        [2422, 10523, 2381, 2817, 10068, 1928],
        [2344, 214, 1525, 1938, 388, 235],
    ]


def test_equal_sources_have_other_neighbours_in_each_round(sources):
    found = (
        numbers(atdata.mix([sources["web"][n * 100 : n * 100 + 100] for n in range(30)]).ordered(30)) // 100
    )
    rounds = found.reshape(100, 30)
    assert (np.sort(rounds) == np.arange(30)).all() and len({tuple(own) for own in rounds}) == 100


@pytest.mark.parametrize("options", [{}, {"seed": 0}, {"seed": 0, "window": "200KB", "virtual_ranks": 12}])
def test_a_steered_run_on_other_ranks_is_one_that_had_the_change_all_along(sources, first_two, options):
    steered = atdata.mix(sources, WEIGHTS, 2400, changes={480: ANNEAL})
    before, state = global_batches(atdata.mix(first_two, WEIGHTS, 1000), 24, 2, count=20, **options)
    after, _ = global_batches(steered, 24, 3, state, **options)
    assert before + after == global_batches(steered, 24, 1, **options)[0]
    web = [number for number in flat(before + after) if number < 10_000]
    assert len(set(web)) == len(web) == pytest.approx(336 + 480, abs=12)


def test_a_windowed_mixture_keeps_its_order_on_any_other_ranks(first_two):
    mixed, options = atdata.mix(first_two, WEIGHTS, 1500), {"seed": 0, "window": "200KB"}
    before, state = global_batches(mixed, 20, 4, count=11, **options)
    after, _ = global_batches(mixed, 21, 3, state, **options)
    assert sorted(flat(before + after)) == sorted(flat(global_batches(mixed, 20, 4, **options)[0]))
    assert len(set(flat(before + after))) == 1500
    with pytest.raises(CheckpointError, match="virtual_ranks=4, not 8"):
        global_batches(mixed, 16, 1, state, virtual_ranks=8, **options)


@pytest.mark.parametrize(
    "options", [{"shuffle": False}, {"shuffle": True}, {"shuffle": True, "window": "99KB"}]
)
def test_each_epoch_of_a_loader_goes_on_where_the_one_before_ended(first_two, options):
    loader = atdata.torch.DataLoader(atdata.mix(first_two, {"web": 6, "code": 1}, 700), 64, seed=0, **options)
    seen = Counter(flat(flat(steps(loader) for _ in range(5))))
    assert set(seen.values()) == {1} and loader.drawn() == {"web": 3000, "code": 500}
    longer = atdata.mix(first_two, {"web": 6, "code": 1}, 800)
    with pytest.raises(CheckpointError, match="Pass num_samples=700"):
        atdata.torch.DataLoader(longer, 64, seed=0, **options).load_state_dict(loader.state_dict())


@pytest.mark.parametrize(
    ("other", "problem"),
    [
        ({"changes": {99: ANNEAL}}, "drawn up to row 100, and this mixture has a change at row 99"),
        ({"weights": {"web": 1, "code": 1}}, "other weights"),
        ({"num_samples": 99}, "Raise num_samples"),
        ({"seed": 1}, "seed=0"),
        ({"datasets": lambda given: given | {"code": given["code"][1:]}}, "other data"),
    ],
)
def test_a_mixture_that_differs_in_rows_already_drawn_is_refused(sources, other, problem):
    arguments = {"weights": WEIGHTS, "num_samples": 500}
    next(run := atdata.mix(sources, **arguments).shuffled(100, seed=0))
    changed = arguments | other | {"datasets": other.get("datasets", dict)(sources)}
    with pytest.raises(CheckpointError, match=problem):
        atdata.mix(**changed).shuffled(100, seed=0).load_state_dict(saved(run))


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({-1: WEIGHTS}, "row of a change must be a whole number"),
        ({1.5: WEIGHTS}, "row of a change must be a whole number"),
        ({5: {"web": 0}}, "All weights from row 5 on are zero"),
        ({5: {"wbe": 1}}, "'wbe' is no source. Did you mean 'web'"),
        ({5: [1, 1]}, "two mappings"),
        ([WEIGHTS], "changes maps a row"),
    ],
)
def test_changes_that_make_no_sense_are_refused(sources, changes, problem):
    with pytest.raises(ArgumentError, match=problem):
        atdata.mix(sources, WEIGHTS, changes=changes)


def test_a_shuffle_that_would_undo_the_changes_is_refused(sources):
    mixed = atdata.mix(sources, WEIGHTS, 200, changes={100: {"math": 1}})
    for view in (mixed[50:150], mixed.pack("values", 9), atdata.concatenate([mixed, mixed])):
        for shuffle in (view.shuffle, lambda view=view: next(view.shuffled(4)), partial(atdata.mix, [view])):
            with pytest.raises(UnsupportedError, match="undo the changes"):
                shuffle()
    assert len(numbers(mixed[:100].shuffled(9))) == 100
    assert flat(global_batches(mixed[50:150], 10, 2)[0]) == list(mixed[50:150].column("number"))
    assert set(numbers(mixed.map(lambda row: row).shuffled(10))[100:] // 10_000) == {2}


def test_a_saved_mixture_keeps_its_course_and_resumes_a_state_of_the_original(sources):
    mixed = atdata.mix(sources, WEIGHTS, 300, tag="source", changes={100: ANNEAL})
    assert "from row 100: web 25% (0.017 passes), code 25% (0.071 passes), math 50% (2.5 passes)" in repr(
        mixed
    )
    LocalIndex().save("steered", mixed)
    steps(run := mixed.shuffled(30, seed=0), 4)
    again = resumed(atdata.load_dataset("@local/steered", split="train").shuffled(30), saved(run))
    assert again.drawn() == run.drawn() and steps(again) == steps(run)


@pytest.mark.parametrize("window", [None, "100KB"])
def test_a_weighted_interleave_is_shuffled_within_each_source(sources, window):
    both = atdata.interleave([sources["code"], sources["web"]], [9, 1], seed=0)
    plain = numbers(both.ordered(500))
    before, state = global_batches(both, 20, 2, count=7, seed=0, window=window)
    found = np.array(flat(before + global_batches(both, 21, 3, state, seed=0, window=window)[0]))
    assert (found // 10_000 == plain // 10_000).all() and sorted(found) == sorted(plain)
    assert (found != plain).mean() > 0.9 and flat(global_batches(both, 20, 2)[0]) == plain.tolist()
    assert window or numbers(both.shuffle(0).ordered(500)).tolist() == found.tolist()


@pytest.mark.parametrize("tag", [None, "source"])
def test_ranks_fetch_each_sample_of_a_remote_mixture_about_once(sources, folder, tag):
    with FileServer(folder) as server:
        remote = {name: atdata.load_dataset(f"{server.url}/{name}/", split="train") for name in WEIGHTS}
        mixed = atdata.mix(remote, WEIGHTS, 1600, tag=tag)
        batches, _ = global_batches(mixed, 32, 4, seed=0)
        assert server.sent() < 1.3 * 1024 * 1600 and len(server.requests) < 800
    assert len(set(flat(batches))) == 1600
    codes = np.cumsum([sum(number >= 10_000 for number in batch) for batch in batches])
    assert abs(codes - 0.3 * 32 * np.arange(1, 51)).max() <= 4


def sized(tmp_path, count, name="a", start=0):
    rows = ({"number": start + n, "ids": [1] * (n * 7 % 23 + 1), "more": [1] * (n % 5)} for n in range(count))
    return atdata.write_dataset(rows, tmp_path / name)["train"]


@pytest.mark.parametrize("options", [{}, {"window": "60KB"}])
def test_a_budget_may_change_at_each_resume(tmp_path, options):
    ds, seen, state = sized(tmp_path, 900), [], None
    for most, count in [(50, 9), (200, 3), (30, 20), (400, None)]:
        run = ds.shuffled(atdata.Budget("ids", most), seed=0, **options)
        batches = steps(resumed(run, state) if state else run, count)
        assert 0.8 * most < max(len(own) * max(n * 7 % 23 + 1 for n in own) for own in batches) <= most
        seen, state = seen + batches, saved(run)
    assert sorted(flat(seen)) == list(range(900))
    assert [list(run.samples_at(step).column("number")) for step in range(len(seen))] == seen


def test_the_sizes_of_several_fields_add_up(tmp_path):
    batches = list(sized(tmp_path, 300).ordered(atdata.Budget(["ids", "more"], 90)))
    costs = [
        len(b) * max(len(ids) + len(more) for ids, more in zip(b.ids, b.more, strict=True)) for b in batches
    ]
    assert 85 < max(costs) <= 90 and sum(map(len, batches)) == 300


@pytest.mark.parametrize(
    "shape", [lambda n: (80, n), lambda n: (n, 80), lambda n: (2, 3, n), lambda n: (2, 1, 3, n)]
)
def test_a_budget_counts_the_axis_that_varies(tmp_path, shape):
    @atdata.packable
    class Utterance:
        mel: Annotated[NDArray, atdata.Pad(0)]

    ds = atdata.write_dataset([Utterance(np.ones(shape(n), bool)) for n in (50, 300, 70, 200)], tmp_path)[
        "train"
    ]
    assert [b.mel.shape for b in ds.ordered(atdata.Budget("mel", 300))] == [
        (count, *shape(n)) for count, n in [(2, 70), (1, 300), (1, 200)]
    ]


def test_a_mixture_under_a_budget_is_steered_from_its_next_pool_on(tmp_path):
    both = {"a": sized(tmp_path, 9000), "b": sized(tmp_path, 3000, "b", 10_000)}

    def run(length, changes=None):
        return atdata.mix(both, {"a": 1}, length, changes=changes).shuffled(atdata.Budget("ids", 900), seed=0)

    seen = steps(first := run(4500), 5)
    with pytest.raises(CheckpointError, match=r"plans that far ahead.*changes=\{4096:"):
        run(4500, {1000: {"b": 1}}).load_state_dict(saved(first))
    seen += steps(first)
    seen += steps(second := resumed(run(7000, {5000: {"b": 1}}), saved(first)), 3)
    assert second.drawn() == {"a": len(flat(seen)), "b": 0}
    seen += steps(last := resumed(run(7000, {5000: {"b": 1}}), saved(second)))
    assert len(set(flat(seen))) == len(flat(seen)) == 7000 and last.drawn() == {"a": 5000, "b": 2000}
    assert min(flat(seen)[5000:]) >= 10_000
