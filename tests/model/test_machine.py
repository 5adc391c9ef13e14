"""Whatever is done to a dataset, each result is that of a plain list, or a clear error.

To add a view, write a function under `@operation`. To add anything else, write a rule.
`ATDATA_MACHINE_SECONDS=600 pytest tests/model` searches with new seeds for that long. A find is not
shrunk, which would take minutes.
"""

import math
import os
import pickle
import random
import shutil
import time
from itertools import islice
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    Bundle,
    RuleBasedStateMachine,
    initialize,
    rule,
    run_state_machine_as_test,
)

import atdata
from atdata._shards import paging
from atdata.local import LocalIndex
from support.http_server import FileServer
from support.view_data import KINDS, Row, numbers, row
from support.world import MAPPED, PER_SHARD, PLACES, View, World, attempt, check, damaged, rewrite

SECONDS = float(os.environ.get("ATDATA_MACHINE_SECONDS", 0))
MOST_ROWS = 200
OPERATIONS = {}
ends, seeds, fractions = st.none() | st.integers(-20, 20), st.integers(0, 3), st.floats(0, 0.999)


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
    return view.becomes(view.ds.train_test_split(0.25)["train"], mixed[math.ceil(count / 4) :])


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
    return view.becomes(atdata.mix([view.ds, other.ds], weights, num_samples=length), model, other)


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
def concatenated(world, draw, view, other):
    return view.becomes(atdata.concatenate([view.ds, other.ds]), view.model + other.model, other)


@operation
def interleaved(world, draw, view, other):
    weight = draw(st.integers(1, 3))
    due = [((turn + 0.5) / weight, 0, n) for turn, n in enumerate(view.model)]
    due += [(turn + 0.5, 1, n) for turn, n in enumerate(other.model)]
    ds = atdata.interleave([view.ds, other.ds], [weight, 1])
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


orders = st.none() | st.fixed_dictionaries(
    {"seed": seeds, "epoch": st.integers(0, 1), "window": st.sampled_from(["auto", "3KB", "20KB", None])}
)
jobs = st.fixed_dictionaries(
    {
        "batch_size": st.none() | st.integers(1, 4),
        "world_size": st.integers(1, 3),
        "num_workers": st.sampled_from([0] * 10 + [1, 3]),
    }
)
sources = {
    "kind": st.sampled_from(KINDS),
    "place": st.sampled_from(PLACES),
    "count": st.sampled_from([4, 13]),
}


def _flat(items):
    batches = (item if isinstance(item, atdata.SampleBatch) else [item] for item in items)
    return [sample.n for batch in batches for sample in batch]


class Machine(RuleBasedStateMachine):
    views = Bundle("views")

    def __init__(self, world):
        super().__init__()
        self.world, self.bases, self.folder = world, [], world.root / world.name()
        os.environ["ATDATA_HOME"] = str(self.folder / "home")
        self.cache = self.folder / "home" / "cache"

    def teardown(self):
        shutil.rmtree(self.folder, ignore_errors=True)

    @initialize(target=views, paged=st.booleans(), **sources)
    def begin(self, paged, kind, place, count):
        paging.IN_MEMORY.most = 0 if paged else 1 << 30
        return self.load(kind, place, count)

    @rule(target=views, **sources)
    def load(self, kind, place, count):
        number = len(self.bases)
        self.bases.append(base := self.world.base(self.folder / str(number), number, kind, place, count))
        return View(base.ds, list(range(base.first, base.first + count)), frozenset([base]))

    @rule(target=views, view=views, other=views, data=st.data())
    def make_view(self, view, other, data):
        for name in data.draw(st.lists(st.sampled_from(sorted(OPERATIONS)), min_size=1, max_size=4)):
            with attempt(view, other):
                made = OPERATIONS[name](self.world, data.draw, view, other)
                if len(made.model) <= MOST_ROWS and len(made.ds.shard_list) <= 2000:
                    view = made
        if on_error := data.draw(st.sampled_from([None, "raise", "warn"])):  # None leaves it uncounted.
            self.read(view, None, on_error)
        return view

    @rule(view=views, order=orders, on_error=st.sampled_from(["raise", "warn"]))
    def read(self, view, order, on_error):
        seen = []
        with attempt(view) as result:
            for sample in (
                view.ds.shuffled(on_error=on_error, **order) if order else view.ds.ordered(on_error=on_error)
            ):
                assert sample == row(sample.n)
                seen.append(sample.n)
        check(view, seen, result, in_order=not order, skipping=on_error == "warn")

    @rule(view=views, at=fractions)
    def index(self, view, at):
        if view.model:
            with attempt(view):
                assert view.ds[int(at * len(view.model))].n == view.model[int(at * len(view.model))]
        with attempt(view):
            assert len(view.ds) == len(view.model)

    @rule(
        view=views,
        order=orders,
        stages=st.lists(st.tuples(jobs, st.integers(0, 6)), min_size=1, max_size=3),
        on_error=st.sampled_from(["raise", "warn"]),
    )
    def stop_and_resume(self, view, order, stages, on_error):
        """Each stage has its own ranks and batch size, and takes some steps. The last takes the rest."""
        seen, state = [], None
        with attempt(view) as result:
            for number, (job, steps) in enumerate(stages, 1):
                # Ranks that skip damage keep in step by batches alone.
                if view.hurt and job["world_size"] > 1:
                    job = job | {"batch_size": job["batch_size"] or 2}
                start = view.ds.shuffled if order else view.ds.ordered
                options = {"on_error": on_error, "equal_steps": False, **job, **(order or {})}
                ranks = [start(rank=rank, **options) for rank in range(job["world_size"])]
                for rank in ranks:
                    if state:
                        rank.load_state_dict(state)
                    seen += _flat(islice(rank, None if number == len(stages) else steps))
                state = ranks[0].state_dict()
        alone = all(job["world_size"] == 1 for job, _ in stages)
        in_order = not order and alone and not result.refused
        check(view, seen, result, in_order=in_order, skipping=on_error == "warn")

    @rule(view=views)
    def read_a_column(self, view):
        with attempt(view):
            assert list(view.ds.column("n")) == view.model

    @rule(view=views, length=st.integers(3, 8), split=st.booleans())
    def pack(self, view, length, split):
        if view.model and not view.changed:
            with attempt(view):
                rows = list(view.ds.pack("pixels", length, split=split))
                tokens = [n for packed in rows for n in packed.pixels[packed.segment_ids > 0].tolist()]
                expected = [n for n in view.model for _ in range(3)]
                assert tokens == expected if split else sorted(tokens) == sorted(expected)

    @rule(view=views, most=st.integers(3, 12), steps=st.integers(0, 4), ranks=st.integers(1, 2))
    def batch_by_size_and_resume(self, view, most, steps, ranks):
        if view.changed:
            return
        seen, budget = [], atdata.Budget("pixels", most)
        with attempt(view) as result:
            before = view.ds.shuffled(budget, seed=0)
            seen += _flat(islice(before, steps))
            for rank in range(ranks):
                after = view.ds.shuffled(budget, seed=0, rank=rank, world_size=ranks, equal_steps=False)
                after.load_state_dict(before.state_dict())
                seen += _flat(after)
        check(view, seen, result, in_order=False, skipping=False)

    def _sound_shard(self, which, at):
        base = self.bases[int(which * len(self.bases))]
        number = int(at * base.count) // PER_SHARD
        return (None, None) if number in base.hurt else (base, number)

    @rule(which=fractions, shard=fractions, how=st.sampled_from(["flip", "cut", "page"]), at=fractions)
    def damage_a_shard(self, which, shard, how, at):
        base, number = self._sound_shard(which, shard)
        if base:
            rewrite(base.shard(number), damaged(base.shard(number).read_bytes(), base.kind, how, at))
            base.hurt.add(number)

    @rule(which=fractions, shard=fractions, count=st.sampled_from([3, PER_SHARD]))
    def replace_a_shard(self, which, shard, count):
        base, number = self._sound_shard(which, shard)
        # Until a foreign shard has been read, nothing says what it should hold.
        if base and base.kind.startswith("foreign"):
            if base.hurt or base.copied:
                return
            assert numbers(base.ds.ordered()) == list(range(base.first, base.first + base.count))
        if base:
            self.world.replace(base, number, count)

    @rule()
    def clear_the_cache(self):
        shutil.rmtree(self.cache, ignore_errors=True)

    @rule(seed=st.integers(0, 1000), cut=st.booleans())
    def damage_the_cache(self, seed, cut):
        chance = random.Random(seed)
        for path in sorted(filter(Path.is_file, self.cache.rglob("*"))):
            if (data := bytearray(path.read_bytes())) and chance.random() < 0.5:
                at = chance.randrange(len(data))
                data[at] ^= 1
                path.write_bytes(data[:at] if cut else data)


@pytest.mark.timeout(SECONDS + 600)
def test_every_result_is_that_of_a_list_or_a_clear_error(tmp_path, monkeypatch):
    monkeypatch.setattr(paging.IN_MEMORY, "most", paging.IN_MEMORY.most)
    search = settings(
        max_examples=50, stateful_step_count=25, derandomize=not SECONDS, phases=[Phase.generate]
    )
    end = time.monotonic() + SECONDS
    with FileServer(tmp_path) as server:
        world = World(tmp_path, server.url)
        while True:
            run_state_machine_as_test(lambda: Machine(world), settings=search)
            if time.monotonic() > end:
                break
