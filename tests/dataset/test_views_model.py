"""Any composition of views gives what the same steps give on a plain list."""

import functools
import math
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import atdata
from atdata.local import LocalIndex
from support.view_data import KINDS, Number, Row, numbers, row, unweighted, written

COUNT = 20
ends = st.none() | st.integers(-25, 25)
seeds = st.integers(0, 3)


def _steps(others):
    return st.one_of(
        st.tuples(st.just("slice"), ends, ends, st.sampled_from([None, None, 1, 2, 3, -1, -2])),
        st.tuples(st.just("select"), st.lists(st.integers(-100, 100), max_size=25)),
        st.tuples(st.just("shuffle"), seeds),
        st.tuples(st.just("shard"), st.integers(1, 4), st.integers(0, 3)),
        st.tuples(st.just("train_test_split"), seeds, st.sampled_from(["train", "test"])),
        st.tuples(st.just("filter"), st.integers(2, 5), st.booleans()),
        st.tuples(st.just("map"), st.integers(1, 1000), st.sampled_from(["typed", "lambda", "dict"])),
        st.tuples(st.just("narrow")),
        st.tuples(st.just("twice"), st.booleans()),
        *([st.tuples(st.just("concatenate"), others, st.booleans())] if others is not None else []),
        *([st.tuples(st.just("interleave"), others, st.integers(1, 3))] if others is not None else []),
    )


def _programs(others=None):
    return st.tuples(st.sampled_from(KINDS), st.lists(_steps(others), max_size=5))


programs = _programs(_programs())


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    root = tmp_path_factory.mktemp("views")
    for number, kind in enumerate(KINDS):
        written(root / kind, range(100 * number, 100 * number + COUNT), kind)
    counting = written(root / "counting", range(5000), per_shard=5000)

    @functools.cache
    def order(count, seed):
        return numbers(counting[:count].shuffled(seed=seed, window=None))

    return root, order


def run(world, program):
    """Return a dataset of `Row`s, and the numbers that it should hold."""
    root, order = world
    kind, steps = program
    ds = atdata.load_dataset(root / kind, Row, split="train")
    model = list(range(100 * KINDS.index(kind), 100 * KINDS.index(kind) + COUNT))
    for step in steps:
        count = len(model)
        match step:
            case "slice", start, stop, stride:
                ds, model = ds[start:stop:stride], model[start:stop:stride]
            case "select", rows:
                rows = [r % count - count * (r < 0) for r in rows] if count else []
                ds, model = ds.select(rows), [model[r] for r in rows]
            case "shuffle", seed:
                ds, model = ds.shuffle(seed), [model[r] for r in order(count, seed)]
            case "shard", parts, part:
                sizes = [len(model[first::parts]) for first in range(parts)]
                start = sum(sizes[: part % parts])
                ds, model = ds.shard(parts, part % parts), model[start : start + sizes[part % parts]]
            case "train_test_split", seed, side if count > 1:
                mixed, size = [model[r] for r in order(count, seed)], math.ceil(count / 4)
                try:
                    ds = ds.train_test_split(0.25, seed)[side]
                except atdata.errors.ArgumentError as error:
                    assert "twice" in str(error)
                    continue
                model = mixed[:size] if side == "test" else mixed[size:]
            case "filter", divisor, eager:
                ds = ds.filter(lambda s, divisor=divisor: s.n % divisor, eager=eager)
                model = [n for n in model if n % divisor]
            case "map", offset, how:
                ds, model = _mapped(ds, offset, how), [n + offset for n in model]
            case ("narrow",):
                ds = _mapped(ds.as_type(Number), 0, "typed")
            case "twice", in_turns:
                ds = (atdata.interleave if in_turns else atdata.concatenate)([ds, ds])
                model = [n for n in model for _ in range(2)] if in_turns else model * 2
            case "concatenate", other, first:
                pairs = [(ds, model), run(world, other)][:: 1 if first else -1]
                ds, model = atdata.concatenate([d for d, _ in pairs]), pairs[0][1] + pairs[1][1]
            case "interleave", other, weight:
                second, values = run(world, other)
                due = [((turn + 0.5) / weight, 0, n) for turn, n in enumerate(model)]
                due += [(turn + 0.5, 1, n) for turn, n in enumerate(values)]
                ds, model = atdata.interleave([ds, second], [weight, 1]), [n for *_, n in sorted(due)]
                ds = unweighted(ds)
    return ds, model


def _mapped(ds, offset, how):
    def typed(sample) -> Row:
        return row(sample.n + offset)

    if how == "typed":
        return ds.map(typed)
    return ds.map(lambda s: typed(s) if how == "lambda" else vars(typed(s))).as_type(Row)


@settings(max_examples=250)
@given(program=programs, size=st.integers(1, 9), drop_last=st.booleans())
def test_samples_and_batches_are_those_of_the_list(world, program, size, drop_last):
    ds, model = run(world, program)
    assert list(ds) == [row(n) for n in model]
    assert bool(ds) == bool(model)

    ds, _ = run(world, program)  # With nothing counted or filtered yet.
    batches = list(ds.ordered(size, drop_last=drop_last))
    expected = [model[at : at + size] for at in range(0, len(model), size)]
    assert [batch.n for batch in batches] == [e for e in expected if len(e) == size or not drop_last]
    assert all(batch.pixels.tolist() == [[n] * 3 for n in batch.n] for batch in batches)


@settings(max_examples=100)
@given(program=programs, at=st.integers(0, 1000))
def test_length_and_indexing_agree_with_the_list_or_name_a_remedy(world, program, at):
    ds, model = run(world, program)
    may_refuse = "foreign.gz" in repr(program) or "filter" in repr(program)
    try:
        assert len(ds) == len(model)
        for position in (at % len(model), -1) if model else ():
            assert ds[position].n == model[position]
        with pytest.raises(IndexError):
            ds[len(model)]
    except atdata.errors.UnsupportedError as error:
        assert may_refuse and ("eager=True" in str(error) or "atdata convert" in str(error))


@settings(max_examples=100)
@given(program=programs, size=st.none() | st.integers(1, 9), taken=st.integers(0, 12), shuffled=st.booleans())
@pytest.mark.slow
def test_a_pickled_view_resumes_where_another_stopped(world, program, size, taken, shuffled):
    def reader(ds):
        return ds.shuffled(size, seed=1) if shuffled else ds.ordered(size)

    def flat(items):
        return [n for item in items for n in ([item.n] if size is None else item.n)]

    ds, model = run(world, program)
    whole = flat(reader(ds))
    assert sorted(whole) == sorted(model)
    first = reader(ds)
    before = [item for _, item in zip(range(taken), first, strict=False)]
    second = reader(pickle.loads(pickle.dumps(run(world, program)[0])))
    second.load_state_dict(first.state_dict())
    assert flat(before) + flat(second) == whole


@settings(max_examples=100)
@given(program=programs)
@pytest.mark.slow
def test_a_saved_view_comes_back_the_same(world, program):
    ds, model = run(world, program)
    index = LocalIndex()
    entry = index.save("view", ds)
    assert entry.num_samples[entry.splits[0]] in (None, len(model))
    loaded = atdata.load_dataset("@local/view", Row, split=entry.splits[0])
    assert list(loaded) == [row(n) for n in model]
    assert index.save("view", loaded).version == entry.version
    shares = [unweighted(loaded[:]).ordered(rank=rank, world_size=3, equal_steps=False) for rank in range(3)]
    assert sorted(n for share in shares for n in numbers(share)) == sorted(model)
