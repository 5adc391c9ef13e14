"""Whatever is done to a dataset, each result is that of a plain list, or a clear error.

To add a view, write a function in `support/operations.py`. To add anything else, write a rule.
`ATDATA_MACHINE_SECONDS=600 pytest tests/model` searches with new seeds for that long. A find is not
shrunk, which would take minutes.
"""

import inspect
import os
import random
import shutil
import sys
import time
from contextlib import suppress
from functools import partial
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
from support.http_server import FileServer
from support.operations import OPERATIONS, seeds
from support.view_data import KINDS, numbers, row
from support.world import PER_SHARD, PLACES, View, World, attempt, check, damaged, rewrite

pytestmark = pytest.mark.slow

SECONDS = float(os.environ.get("ATDATA_MACHINE_SECONDS", 0))
MOST_ROWS = 200
fractions = st.floats(0, 0.999)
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


def _next_with_ctrl_c(loop, call):
    """Python handles a signal as a function is entered. Return the batch, or None if it came in time."""
    left, before = [call], sys.gettrace()

    def trace(frame, event, argument):
        left[0] -= frame.f_globals.get("__name__", "").startswith("atdata")
        if left[0] == 0 and not frame.f_code.co_flags & inspect.CO_GENERATOR:
            left[0] = -1
            raise KeyboardInterrupt

    try:
        sys.settrace(trace)
        return next(loop)
    except KeyboardInterrupt:
        return None
    finally:
        sys.settrace(before)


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

    @rule(
        view=views,
        order=orders,
        size=st.integers(1, 4),
        presses=st.lists(st.tuples(st.integers(1, 12) | st.integers(1, 300), st.booleans()), max_size=5),
    )
    def train_with_ctrl_c(self, view, order, size, presses):
        """After each press, the same loop goes on, or a new loader from the old one's state."""

        def started(state=None):
            options = {"shuffle": True, "seed": order["seed"], "window": order["window"]} if order else {}
            loader = atdata.torch.DataLoader(view.ds, size, **options)
            if state:
                loader.load_state_dict(state)
            return loader, iter(loader)

        seen = []
        with attempt(view) as result, suppress(StopIteration):
            loader, loop = started()
            for call, anew in presses:
                if (batch := _next_with_ctrl_c(loop, call)) is not None:
                    seen += batch.n.tolist()
                elif anew and len(seen) < len(view.model):
                    loader, loop = started(loader.state_dict())
            for batch in loop:
                seen += batch.n.tolist()
        check(view, seen, result, in_order=not order, skipping=False)

    @rule(
        view=views,
        other=views,
        order=orders,
        stages=st.lists(
            st.tuples(jobs, st.sampled_from(["go on", "change", "skip", "rewind"]), st.integers(0, 3)),
            max_size=5,
        ),
    )
    def steer(self, view, other, order, stages):
        """Whatever a run did on the way, its steps are those of the mixture that it ended with."""
        if not (view.model and other.model) or view.hurt or other.hurt:
            return
        changes, steps, history = {}, [], [(None, 0)]

        def started(state, rank=0, **job):
            mixed = atdata.mix([view.ds, other.ds], [2, 1], 10 + 40 * len(history), changes=changes)
            start = (
                partial(mixed.shuffled, virtual_ranks=6, **order | {"epoch": 0}) if order else mixed.ordered
            )
            run = start(rank=rank, equal_steps=False, **job)
            if state:
                run.load_state_dict(state)
            return run

        with attempt(view, other):
            for job, action, count in stages:
                if action == "rewind" and len(history) > 1:
                    history.pop()
                state, position = history[-1]
                steps = [(start, rows) for start, rows in steps if start < position]
                if action == "change":
                    changes[position] = [count, 1]
                ranks = [started(state, rank, **job) for rank in range(job["world_size"])]
                width = (job["batch_size"] or 1) * len(ranks)
                if action == "skip":
                    assert {run.skip(count) for run in ranks} == {count}
                    position += count * width
                else:
                    for items in zip(*(islice(run, count) for run in ranks), strict=True):
                        steps.append((position, _flat(items)))
                        position += width
                assert sum(ranks[-1].drawn().values()) == position
                history.append((ranks[0].state_dict(), position))
            whole = _flat(started(None))
            assert all(sorted(whole[start : start + len(rows)]) == sorted(rows) for start, rows in steps)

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

    @rule(
        view=views,
        most=st.integers(3, 12),
        group_by=st.sampled_from([None, "n"]),
        steps=st.integers(0, 4),
        ranks=st.integers(1, 2),
    )
    def batch_by_size_and_resume(self, view, most, group_by, steps, ranks):
        if view.changed:
            return
        seen, start = [], partial(view.ds.shuffled, atdata.Budget("pixels", most), seed=0, group_by=group_by)
        with attempt(view) as result:
            before = start()
            seen += _flat(islice(before, steps))
            for rank in range(ranks):
                after = start(rank=rank, world_size=ranks, equal_steps=False)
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
            with suppress(FileNotFoundError):  # A download that was read ahead may end just now.
                if (data := bytearray(path.read_bytes())) and chance.random() < 0.5:
                    at = chance.randrange(len(data))
                    data[at] ^= 1
                    path.write_bytes(data[:at] if cut else data)


@pytest.mark.timeout(SECONDS + 600)
def test_every_result_is_that_of_a_list_or_a_clear_error(tmp_path, monkeypatch):
    monkeypatch.setattr(paging.IN_MEMORY, "most", paging.IN_MEMORY.most)
    search = settings(
        max_examples=30, stateful_step_count=25, derandomize=not SECONDS, phases=[Phase.generate]
    )
    end = time.monotonic() + SECONDS
    with FileServer(tmp_path) as server:
        world = World(tmp_path, server.url)
        while True:
            run_state_machine_as_test(lambda: Machine(world), settings=search)
            if time.monotonic() > end:
                break
