"""The guarantees, over random sizes, shards, batch sizes, ranks, workers, windows and resume points."""

import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import atdata
from support.http_server import FileServer
from support.training_data import KINDS, flat, make, resumed, saved, steps, warnings_allowed

pytestmark = pytest.mark.slow

VIEWS = {
    "whole": (lambda ds: ds, lambda numbers: numbers),
    "odd": (lambda ds: ds[1::2], lambda numbers: numbers[1::2]),
    "shuffled": (lambda ds: ds.shuffle(3), lambda numbers: numbers),
    "mapped": (lambda ds: ds.map(lambda item: item), lambda numbers: numbers),
    "eager": (lambda ds: ds.filter(lambda i: i.number % 3, eager=True), lambda ns: [n for n in ns if n % 3]),
    "lazy": (lambda ds: ds.filter(lambda i: i.number % 3), lambda ns: [n for n in ns if n % 3]),
}


@dataclass
class Run:
    count: int
    shards: int
    kind: str
    remote: bool
    view: str
    window: object
    batch_size: int | None
    ranks: int
    drop_last: bool
    equal_steps: bool

    @property
    def counted(self):
        return self.view != "lazy" and (self.kind != "tar.gz" or self.view not in ("whole", "mapped"))

    def read(self, ds, rank, ranks=None, batch_size=None, **changes):
        options = {"rank": rank, "world_size": ranks or self.ranks, "drop_last": self.drop_last}
        options |= {"equal_steps": self.equal_steps, "batch_size": batch_size or self.batch_size, **changes}
        if self.window == "ordered":
            return ds.ordered(**options)
        return ds.shuffled(seed=5, window=self.window, **options)

    def loader(self, ds, rank, workers):
        order = {} if self.window == "ordered" else {"shuffle": True, "seed": 5, "window": self.window}
        tail = {"drop_last": self.drop_last, "equal_steps": self.equal_steps}
        return atdata.torch.DataLoader(
            ds, self.batch_size, rank=rank, world_size=self.ranks, num_workers=workers, **order, **tail
        )


@st.composite
def runs(draw):
    kind = draw(st.sampled_from(KINDS))
    windows = ["ordered", "auto", 1, 5_000, 30_000, 200_000] + [None] * (kind != "tar.gz")
    batch_size = draw(st.sampled_from([2, 3, 4, 7, 16, 1, None]))
    run = Run(
        count=draw(st.integers(1, 40) | st.integers(100, 300)),
        shards=draw(st.sampled_from([*range(1, 13), 40])),
        kind=kind,
        remote=draw(st.integers(0, 3)) == 3,
        view=draw(st.sampled_from(["whole", "whole", *VIEWS])),
        window=draw(st.sampled_from(windows)),
        batch_size=batch_size,
        ranks=draw(st.integers(1, 5)),
        drop_last=batch_size is not None and draw(st.booleans()),
        equal_steps=draw(st.booleans()),
    )
    run.ranks = run.ranks if run.counted else 1
    if (run.kind, run.view) == ("tar.gz", "shuffled") and isinstance(run.window, int):
        run.window = 200_000  # Each window takes a pass over the shards, and too many are refused.
    return run


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")

    @contextmanager
    def open_run(run):
        with tempfile.TemporaryDirectory(dir=root) as name, warnings_allowed() as caught:
            url = f"{server.url}/{Path(name).name}/ds" if run.remote else None
            view, expect = VIEWS[run.view]
            ds = make(Path(name) / "ds", run.count, run.shards, run.kind, url=url)
            yield view(ds), expect(list(range(run.count))), caught

    with FileServer(root) as server:
        yield open_run


@settings(max_examples=100)
@given(run=runs())
def test_each_sample_comes_once_and_the_tail_follows_its_rule(opened, run):
    with opened(run) as (ds, expected, caught):
        ranks = [steps(run.read(ds, rank)) for rank in range(run.ranks)]
    got, size = flat(flat(ranks)), run.batch_size or 1
    assert len(set(got)) == len(got) and set(got) <= set(expected)
    assert all(1 <= len(batch) <= size for batch in flat(ranks))
    assert all(len(batch) == size for own in ranks for batch in own[: None if run.drop_last else -2])
    if run.equal_steps or run.drop_last:
        assert len(set(map(len, ranks))) == 1
    if run.drop_last:
        left_out = len(expected) % (size * run.ranks)
    elif run.equal_steps and (size == 1 or len(expected) < run.ranks):
        left_out = len(expected) % run.ranks
    else:
        left_out = 0
    assert len(expected) - len(got) == left_out
    assert bool(caught) == bool(left_out and not run.drop_last)


@settings(max_examples=80)
@given(run=runs(), data=st.data())
def test_any_ranks_state_resumes_every_rank_again_and_again(opened, run, data):
    with opened(run) as (ds, _, _):
        whole = [steps(run.read(ds, rank)) for rank in range(run.ranks)]
        readers, done = [run.read(ds, rank) for rank in range(run.ranks)], 0
        for _ in range(3):
            count = data.draw(st.integers(0, min(map(len, whole)) - done))
            assert [steps(reader, count) for reader in readers] == [own[done : done + count] for own in whole]
            state, done = saved(data.draw(st.sampled_from(readers))), done + count
            assert all(saved(reader) == state for reader in readers)
            readers = [resumed(run.read(ds, rank), state) for rank in range(run.ranks)]
        assert [steps(reader) for reader in readers] == [own[done:] for own in whole]
        assert steps(resumed(run.read(ds, 0), saved(readers[-1]))) == []


@settings(max_examples=80)
@given(run=runs(), data=st.data())
def test_other_ranks_and_batch_sizes_get_each_remaining_sample_once(opened, run, data):
    with opened(run) as (ds, expected, _):
        readers, got = [run.read(ds, rank) for rank in range(run.ranks)], []
        for _ in range(3):
            count = data.draw(st.integers(0, 8))
            parts = [steps(reader, count) for reader in readers]
            got += flat(flat(parts))
            state = saved(data.draw(st.sampled_from(readers)))
            ranks, size = data.draw(st.integers(1, 5 if run.counted else 1)), data.draw(st.integers(1, 6))
            readers = [
                resumed(run.read(ds, rank, ranks, size, drop_last=False, equal_steps=False), state)
                for rank in range(ranks)
            ]
            if len(set(map(len, parts))) > 1:
                break
        assert sorted(got + flat(flat(map(steps, readers)))) == expected


@settings(max_examples=40)
@given(run=runs(), data=st.data())
def test_the_loader_gives_the_same_batches_with_any_workers(opened, run, data):
    with opened(run) as (ds, _, _):
        rank = data.draw(st.integers(0, run.ranks - 1))
        whole = steps(run.read(ds, rank))
        count = data.draw(st.integers(0, len(whole)))
        first, second = (run.loader(ds, rank, data.draw(st.sampled_from([2, 1, 3, 0]))) for _ in range(2))
        assert steps(first, count) == whole[:count]
        assert steps(resumed(second, saved(first))) == whole[count:]
        assert steps(resumed(run.read(ds, rank), saved(first))) == whole[count:]
        if run.counted:
            assert len(second) == len(whole)
