"""The views that the state machine makes, each of a dataset and of its plain list."""

import math
import os
import pickle
from pathlib import Path

from hypothesis import strategies as st

import atdata
from atdata.local import LocalIndex
from support.view_data import Row, numbers, row, unweighted
from support.world import MAPPED, View

OPERATIONS = {}
ends, seeds = st.none() | st.integers(-20, 20), st.integers(0, 3)


def operation(function):
    """Register `function(world, draw, view, other)`, which returns a new `View`."""
    OPERATIONS[function.__name__] = function
    return function


@operation
def sliced(world, draw, view, other):
    part = slice(draw(ends), draw(ends), draw(st.sampled_from([None, None, 2, -1, -3])))
    return view.becomes(view.ds[part], view.model[part])


@operation
def selected(world, draw, view, other):
    count = len(view.model)
    rows = draw(st.lists(st.integers(-count, count - 1), max_size=15)) if count else []
    return view.becomes(view.ds.select(rows), [view.model[r] for r in rows])


@operation
def shuffled(world, draw, view, other):
    seed = draw(seeds)
    return view.becomes(view.ds.shuffle(seed), [view.model[r] for r in world.order(len(view.model), seed)])


@operation
def sharded(world, draw, view, other):
    parts = draw(st.integers(1, 3))
    part, sizes = draw(st.integers(0, parts - 1)), [len(view.model[first::parts]) for first in range(parts)]
    return view.becomes(view.ds.shard(parts, part), view.model[sum(sizes[:part]) :][: sizes[part]])


@operation
def split(world, draw, view, other):
    count = len(view.model)
    if count < 2:
        return view
    mixed = [view.model[r] for r in world.order(count, 0)]
    try:
        return view.becomes(view.ds.train_test_split(0.25)["train"], mixed[math.ceil(count / 4) :])
    except atdata.errors.ArgumentError as error:
        assert "on both sides, since" in str(error)
        return view


@operation
def filtered(world, draw, view, other):
    divisor, eager = draw(st.integers(2, 5)), draw(st.booleans())
    ds = view.ds.filter(lambda sample: sample.n % divisor, eager=eager)
    return view.becomes(ds, [n for n in view.model if n % divisor], lazy=not eager)


def _moved(sample) -> Row:
    return row(sample.n + MAPPED)


@operation
def mapped(world, draw, view, other):
    return view.becomes(view.ds.map(_moved), [n + MAPPED for n in view.model])


@operation
def mapped_in_batches(world, draw, view, other):
    ds = view.ds.map(lambda batch: [_moved(sample) for sample in batch], batch_size=draw(st.integers(1, 4)))
    return view.becomes(ds.as_type(Row), [n + MAPPED for n in view.model])


@operation
def ordered_by_number(world, draw, view, other):
    reverse = draw(st.booleans())
    return view.becomes(view.ds.sort("n", reverse=reverse), sorted(view.model, reverse=reverse))


@atdata.packable
class Twice:
    twice: int


def _twice(sample) -> Twice:
    return Twice(2 * sample.n)


def _aligned(sample) -> Row:
    assert sample.twice == 2 * sample.n
    return Row(sample.n, sample.pixels)


@operation
def joined(world, draw, view, other):
    return view.becomes(atdata.join([view.ds, view.ds.map(_twice)]).map(_aligned), view.model)


@operation
def mixed(world, draw, view, other):
    models = view.model, other.model
    if not all(models):
        return view
    weights, length = [draw(st.integers(1, 3)), 1], draw(st.integers(1, 30))
    model = [models[part][r] for part, r in world.mixture([*map(len, models)], weights, length)]
    # A shuffle of the mixture itself draws other rows, so the machine has a rule of its own for that.
    return view.becomes(atdata.mix([view.ds, other.ds], weights, num_samples=length)[:], model, other)


@operation
def written_and_appended(world, draw, view, other):
    if not (view.model and other.model):
        return view
    options = {"path": Path(os.environ["ATDATA_HOME"]).with_name(world.name()), "max_shard_samples": 7}
    first = atdata.write_dataset(view.ds.map(_moved), **options)["train"]
    both = atdata.write_dataset(other.ds.map(_moved), **options, append=True)["train"]
    assert numbers(first) == [n + MAPPED for n in view.model]
    return View(both, [n + MAPPED for n in view.model + other.model], frozenset())


@operation
def flattened_and_written(world, draw, view, other):
    def copies(sample):
        return [_moved(sample)] * (sample.n % 3)

    model = [n + MAPPED for n in view.model for _ in range(n % 3)]
    if not model:
        return view
    size = draw(st.none() | st.integers(1, 4))
    function = (lambda batch: [copy for sample in batch for copy in copies(sample)]) if size else copies
    ds = view.ds.flat_map(function, batch_size=size)
    path = Path(os.environ["ATDATA_HOME"]).with_name(world.name())
    return View(atdata.write_dataset(ds, path, max_shard_samples=7)["train"], model, frozenset())


@operation
def as_parquet(world, draw, view, other):
    if not view.model:
        return view
    path = Path(os.environ["ATDATA_HOME"]).with_name(f"{world.name()}.parquet")
    view.ds.to_parquet(path)
    return View(atdata.load_dataset(path, Row, split="train"), view.model, frozenset())


@operation
def concatenated(world, draw, view, other):
    return view.becomes(atdata.concatenate([view.ds, other.ds]), view.model + other.model, other)


@operation
def interleaved(world, draw, view, other):
    weight = draw(st.integers(1, 3))
    due = [((turn + 0.5) / weight, 0, n) for turn, n in enumerate(view.model)]
    due += [(turn + 0.5, 1, n) for turn, n in enumerate(other.model)]
    ds = unweighted(atdata.interleave([view.ds, other.ds], [weight, 1]))
    return view.becomes(ds, [n for *_, n in sorted(due)], other)


@operation
def piled_up(world, draw, view, other):
    """Deep enough to be folded."""
    ds, model = view.ds, view.model
    for _ in range(draw(st.integers(8, 12))):
        ds, model = atdata.concatenate([ds[1:], ds[:1]])[::-1], (model[1:] + model[:1])[::-1]
    return view.becomes(ds, model)


@operation
def pickled(world, draw, view, other):
    for base in view.bases:
        base.copied = True
    return view.becomes(pickle.loads(pickle.dumps(view.ds)), view.model)


@operation
def saved_and_loaded(world, draw, view, other):
    entry = LocalIndex().save(name := world.name(), view.ds)
    assert entry.num_samples[entry.splits[0]] in (None, len(view.model))
    ds = atdata.load_dataset(f"@local/{name}", Row, split=entry.splits[0], cache=draw(st.booleans()))
    return view.becomes(ds, view.model)
