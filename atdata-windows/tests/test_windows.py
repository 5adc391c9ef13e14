import enum
import io
import pickle
import random
import tarfile
from typing import Annotated, Any

import msgpack
import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.typing import NDArray

import atdata
from atdata.errors import AtdataWarning
from atdata.local import LocalIndex
from support.http_server import FileServer

EPISODES = [episode for episode, length in enumerate([5, 1, 9, 2, 23]) for _ in range(length)]
COUNT = len(EPISODES)
OFFSETS = {"state": [-1, 0], "action": range(4), "reward": [3, -7, 3]}


@atdata.packable
class Step:
    episode: int
    n: int
    state: NDArray[np.float32]
    action: list[float]
    reward: float


def step(n):
    return Step(EPISODES[n], n, np.float32([n, -n]), [n + 0.5, n + 0.25, 1.0], n / 4)


STEPS = list(map(step, range(COUNT)))


def window(n, offsets, episodes=EPISODES):
    """Return the rows of a window and where it is padded, by walking from its centre."""
    rows = []
    for offset in offsets:
        row, way = n, 1 if offset > 0 else -1
        while row != n + offset and 0 <= row + way < len(episodes) and episodes[row + way] == episodes[n]:
            row += way
        rows.append(row)
    return rows, [row != n + offset for row, offset in zip(rows, offsets, strict=True)]


def check(row, offsets=OFFSETS, episodes=EPISODES):
    n = int(row["n"])
    assert row["episode"] == EPISODES[n]
    for name, own in offsets.items():
        rows, padded = window(n, own, episodes)
        assert type(row[name]) is np.ndarray
        assert np.array_equal(row[name], [STEPS[at][name] for at in rows]), (name, n)
        assert row[f"{name}_is_pad"].dtype == bool and row[f"{name}_is_pad"].tolist() == padded
    return n


def rows_of(batches):
    return [{name: batch[name][at] for name in batch.keys()} for batch in batches for at in range(len(batch))]  # noqa: SIM118


def written(samples, path, **options):
    return atdata.write_dataset(samples, path, **options)["train"]


def table(path):
    columns = {name: [own[name] for own in STEPS] for name in ("episode", "n", "action", "reward")}
    states = pa.FixedShapeTensorArray.from_numpy_ndarray(np.stack([own.state for own in STEPS]))
    pq.write_table(pa.table(columns | {"state": states}), path.with_suffix(".parquet"), row_group_size=7)
    return atdata.load_dataset(path.with_suffix(".parquet"), split="train")


def foreign(path, samples=None):
    with tarfile.open(path.with_suffix(".tar"), "w") as tar:
        for n, sample in enumerate(samples or STEPS):
            data = sample.packed if isinstance(sample, Step) else msgpack.packb(sample)
            (member := tarfile.TarInfo(f"{n:06d}.msgpack")).size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return atdata.load_dataset(path.with_suffix(".tar"), split="train")


@atdata.packable
class Doubled(Step):
    half: float = 0.0

    def __post_init__(self):
        self.half = self.n / 2


def typed(row) -> Step:
    return Step(**row)


def arrays(path):
    return atdata.from_arrays(**{name: np.array([own[name] for own in STEPS]) for name in dict(STEPS[0])})


SOURCES = {
    "tar": lambda path: written(STEPS, path, max_shard_samples=6),
    "gzip": lambda path: written(STEPS, path, max_shard_samples=16, compression="gzip"),
    "parquet": table,
    "arrays": arrays,
    "foreign": foreign,
    "join": lambda path: atdata.join(
        [written(STEPS, path).select_columns(["n", "state"]), table(path).remove_columns(["n", "state"])]
    ),
    "picked": lambda path: written(STEPS[::-1], path, max_shard_samples=6).shuffle(0).sort("n"),
    "filtered": lambda path: written([own for own in STEPS for own in (own, step(0))], path)[::2].filter(
        bool
    ),
    "concatenated": lambda path: atdata.concatenate([written(STEPS[:9], path), table(path)[9:]]),
    "edited": lambda path: written([*STEPS[:3], step(0), *STEPS[4:]], path).update(
        {"000003": dict(STEPS[3])}
    ),
    "mapped": lambda path: written(STEPS, path).map(lambda row: {**row}),
    "mapped to a class": lambda path: written(STEPS, path).map(typed),
    "constructed": lambda path: written(STEPS, path).as_type(Doubled),
}


@pytest.fixture(params=SOURCES)
def source(request, tmp_path):
    return SOURCES[request.param](tmp_path / "steps")


@pytest.fixture
def steps(tmp_path):
    return SOURCES["tar"](tmp_path / "steps")


def test_each_row_has_its_neighbours_in_the_episode_however_it_is_read(source):
    ds = source.windows(OFFSETS, within="episode")
    every = list(range(COUNT))
    assert len(ds) == COUNT and ds.column_names == [*source.column_names, *(f"{n}_is_pad" for n in OFFSETS)]
    assert list(map(check, ds)) == list(map(check, rows_of(ds.ordered(7)))) == every
    assert [check(ds[n]) for n in (5, -1, 0)] == [5, COUNT - 1, 0]
    assert list(map(check, rows_of(ds.select([6, 6, 2]).ordered(3)))) == [6, 6, 2]
    for size in (None, "auto", "8KB"):
        order = list(map(check, rows_of(ds.shuffled(6, seed=0, window=size))))
        assert sorted(order) == every != order
    assert ds.column("__key__") == source.column("__key__") == next(ds.ordered(COUNT))["__key__"]
    assert ds[0].state.dtype == np.float32 and ds.column("n").tolist() == every
    assert np.array_equal(ds.column("action"), [row.action for row in ds])


def test_it_is_saved_written_pickled_and_narrowed(source, tmp_path):
    ds = source.windows(OFFSETS, within="episode")
    LocalIndex().save("windows", ds)
    saved = atdata.load_dataset("@local/windows", split="train")
    for same in (saved, written(ds, tmp_path / "copy"), pickle.loads(pickle.dumps(ds))):
        assert list(map(check, same)) == list(map(check, rows_of(same.ordered(9)))) == list(range(COUNT))
    few = ds.select_columns(["n", "episode", "action", "action_is_pad"])
    assert [check(row, {"action": range(4)}) for row in [*few, *rows_of(few.ordered(9))]] == [
        *range(COUNT)
    ] * 2
    assert ds.select_columns("state_is_pad")[5].state_is_pad.tolist() == [True, False]
    assert next(ds.select_columns("reward").ordered(2)).reward.tolist() == [[0.75, 0, 0.75], [1, 0, 1]]


def test_an_index_keeps_no_copy(steps, atdata_home):
    LocalIndex().save("windows", steps.windows(OFFSETS, within="episode").shuffle(1))
    saved = atdata.load_dataset("@local/windows", split="train")
    assert saved.shard_list == steps.shard_list and not list(atdata_home.rglob("*.tar"))
    assert list(map(check, saved)) == steps.shuffle(1).column("n").tolist()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["tar", "parquet", "join", "mapped"])
def test_workers_ranks_and_resuming_give_the_same_windows(kind, tmp_path):
    ds = SOURCES[kind](tmp_path / "steps").windows(OFFSETS, within="episode")
    order = list(map(check, rows_of(ds.shuffled(4, seed=1))))
    first = ds.shuffled(4, seed=1, num_workers=2)
    seen = [next(first), next(first)]
    rest = ds.shuffled(4, seed=1, num_workers=1)
    rest.load_state_dict(first.state_dict())
    assert list(map(check, rows_of([*seen, *rest]))) == order
    ranks = [batch for rank in (0, 1) for batch in ds.shuffled(4, seed=1, rank=rank, world_size=2)]
    assert sorted(map(check, rows_of(ranks))) == list(range(COUNT))


@atdata.packable
class Small:
    run: int
    n: int
    x: NDArray
    y: NDArray


@pytest.mark.parametrize("size", [1, 7, 256])
def test_shuffled_batches_of_small_rows_are_the_samples(tmp_path, size):
    """Whole batches of them come straight from the kernel."""
    rows = [Small(n // 50, n, np.full(2, n), np.ones(1, np.int8)) for n in range(9000)]
    ds = written(rows, tmp_path / "rows", max_shard_samples=4000)[: 900 if size == 1 else None]
    ds = ds.windows({"x": [2, -1, 40], "n": range(3)}, within="run")
    first = ds.shuffled(size, seed=0)
    batches = [next(first)]
    (rest := ds.shuffled(size, seed=0)).load_state_dict(first.state_dict())
    batches += rest
    order = np.concatenate([batch.n[:, 0] for batch in batches])
    assert order.tolist() == [row.n[0] for row in ds.shuffled(seed=0)]
    wanted = order[:, None] + [2, -1, 40]
    inside = np.clip(wanted, order[:, None] // 50 * 50, order[:, None] // 50 * 50 + 49)
    assert np.array_equal(np.concatenate([batch.x[..., 1] for batch in batches]), inside)
    assert np.array_equal(np.concatenate([batch.x_is_pad for batch in batches]), inside != wanted)
    for batch in batches[:: len(batches) // 5]:
        assert batch["__key__"] == [f"{n:06d}" for n in batch.n[:, 0]] and batch.y.shape == (len(batch), 1)
        assert batch.run == (batch.n[:, 0] // 50).tolist()


def test_a_checkpoint_of_other_windows_is_refused(steps):
    first = steps.windows({"state": [0, 1]}, within="episode").shuffled(4, seed=0)
    next(first)
    for other in (steps.windows({"state": [0, 2]}, within="episode"), steps.windows({"state": [0, 1]})):
        with pytest.raises(atdata.errors.CheckpointError):
            other.shuffled(4, seed=0).load_state_dict(first.state_dict())


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_remote_windows_are_the_local_ones(steps, tmp_path, workers):
    with FileServer(tmp_path) as server:
        ds = atdata.load_dataset(f"{server.url}/steps/", split="train", cache=False)
        for size in (None, "auto"):
            batches = ds.windows(OFFSETS, within="episode").shuffled(
                6, seed=0, window=size, num_workers=workers
            )
            assert sorted(map(check, rows_of(batches))) == list(range(COUNT))


@pytest.mark.parametrize("seed", range(30))
def test_any_offsets_and_runs(steps, seed):
    chance = random.Random(seed)
    runs = [chance.choice(["a", "b" * 500]) for _ in range(COUNT)] if seed % 2 else None
    offsets = {name: chance.choices(range(-12, 45), k=chance.randint(1, 9)) for name in ("state", "reward")}
    ds = steps.with_column("run", runs).windows(offsets, "run") if runs else steps.windows(offsets)
    picked = chance.choices(range(COUNT), k=9)
    rows = rows_of(ds.select(picked).ordered(chance.randint(1, 5)))
    assert [check(row, offsets, runs or [0] * COUNT) for row in rows] == picked


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("window", [None, "auto", "16KB"])
def test_offsets_with_gaps_over_row_groups(tmp_path, window, workers):
    pq.write_table(pa.table({"n": np.arange(3000)}), tmp_path / "a.parquet", row_group_size=500)
    offsets = np.arange(0, 400, 10)
    ds = atdata.load_dataset(tmp_path / "a.parquet", split="train").windows({"n": offsets})
    found = np.concatenate([batch.n for batch in ds.shuffled(50, seed=0, window=window, num_workers=workers)])
    assert np.array_equal(
        found[np.argsort(found[:, 0])], np.minimum(np.arange(3000)[:, None] + offsets, 2999)
    )


def test_a_run_goes_on_across_shards_and_may_be_named_by_a_nested_field(tmp_path):
    rows = [{"meta": {"run": n // 5}, "n": n} for n in range(10)]
    ds = written(rows, tmp_path / "rows", max_shard_samples=3).windows({"n": [-9, 9]}, within="meta.run")
    assert ds.column("n").tolist() == [[0, 4]] * 5 + [[5, 9]] * 5


def test_windows_of_windows_and_of_nothing(steps):
    twice = steps.windows({"n": [0, 1]}).select_columns("n").windows({"n": [0, 2]})
    assert twice[1].n.tolist() == next(twice[1:].ordered(3)).n[0].tolist() == [[1, 2], [3, 4]]
    assert list(empty := steps[:0].windows(OFFSETS, within="episode")) == [] and len(empty) == 0


class Gear(enum.Enum):
    LOW, HIGH = "low", "high"


@atdata.packable
class Pose:
    angle: float
    joints: NDArray


@atdata.packable
class Varied:
    text: str
    done: bool
    gap: int | None
    words: list[int]
    gear: Gear
    pose: Pose
    seen: dict[str, Any]
    boxes: Annotated[NDArray, atdata.Ragged]
    ids: Annotated[NDArray, atdata.Pad(-1, multiple=4)]


def varied(n):
    pose, seen = Pose(n / 2, np.full(2, n)), {"near": {"x": n}, "name": f"s{n}"}
    gear, ids = list(Gear)[n % 2], np.arange(n + 1)
    return Varied(f"t{n}", n == 1, n or None, [7] * n, gear, pose, seen, np.ones((n, 4)), ids)


def test_every_kind_of_field_gains_an_axis(tmp_path):
    base = written(map(varied, range(6)), tmp_path / "varied").as_type(Varied)
    ds = base.windows(dict.fromkeys(base.column_names, (0, 1)))
    LocalIndex().save("varied", ds)
    for same in (ds, atdata.load_dataset("@local/varied", split="train"), written(ds, tmp_path / "copy")):
        row, batch = same[0], next(same.ordered(5))
        assert list(batch) == list(same[:5]) and batch.ids.shape == (5, 2, 8)
        assert (row.text, row.gap, row.words, row.gear) == (
            ["t0", "t1"],
            [None, 1],
            [[], [7]],
            ["low", "high"],
        )
        assert (row.done.tolist(), row.ids.tolist()) == ([False, True], [[0, -1], [0, 1]])
        assert (row.pose["angle"].tolist(), row.pose["joints"].tolist()) == ([0, 0.5], [[0, 0], [1, 1]])
        assert (row.seen["near"]["x"].tolist(), row.seen["name"]) == ([0, 1], ["s0", "s1"])
        assert [boxes.shape for boxes in row.boxes] == [(0, 4), (1, 4)]
        assert batch.to_numpy()["pose"]["joints"].shape == (5, 2, 2)


def test_changing_one_window_changes_no_other(tmp_path):
    ds = written(map(varied, range(3)), tmp_path / "varied").windows({"words": [0, 0], "boxes": [0, 1]})
    first, second = next(ds[1:].ordered(2))
    first.words[0].append(0)
    first.boxes[1][:] = 0
    assert first.words[1] == [7] and second.boxes[0].all() and second.boxes[1].all()


def test_json_numbers_that_are_sometimes_whole_make_floats(tmp_path):
    ds = foreign(tmp_path / "rows", [{"reward": reward} for reward in (0, 0, 0, 0.5)]).windows(
        {"reward": [0, 1]}
    )
    assert next(ds.ordered(4)).reward.tolist() == [[0, 0], [0, 0], [0, 0.5], [0.5, 0.5]]


def test_class_names_follow_and_are_renumbered(tmp_path):
    def labelled(name, classes):
        (tmp_path / name).mkdir()
        for label in classes:
            (tmp_path / name / label).mkdir()
            PIL.Image.new("RGB", (2, 2)).save(tmp_path / name / label / "a.png")
        return atdata.convert(tmp_path / name, tmp_path / f"{name}-shards")["train"].select_columns("label")

    a, b = labelled("a", ["bee", "cat"]), labelled("b", ["ant", "bee"])
    below = atdata.concatenate([a, b]).windows({"label": [0]})
    above = atdata.concatenate([own.windows({"label": [0]}) for own in (a, b)])
    for ds in (below, above):
        assert ds.schema["label"].classes == ["bee", "cat", "ant"]
        assert next(ds.ordered(4)).label.tolist() == [[0], [1], [2], [0]]


def test_a_function_below_draws_once_for_a_window(steps):
    ds = steps.map(lambda row, rng: {"n": row.n, "noise": rng.random()}, rng=True).windows(
        {"noise": [0, 1, 2]}
    )
    noise = next(ds.shuffled(COUNT, seed=0)).noise
    assert (noise == noise[:, :1]).all() and len(set(noise[:, 0])) == COUNT


def test_damage_spoils_just_the_windows_that_hold_it(tmp_path):
    ds = written(STEPS, tmp_path / "steps")
    shard = tmp_path / "steps" / ds.shard_list[0]
    data = bytearray(shard.read_bytes())
    data[data.index(b"000020.msgpack") + 530] ^= 1
    shard.write_bytes(data)
    ds = atdata.load_dataset(tmp_path / "steps", split="train").windows({"state": [-1, 2]}, within="episode")
    with pytest.raises(atdata.ShardError, match="000020"):
        list(ds.ordered(4))
    with pytest.warns(AtdataWarning, match="000020"):
        kept = [n for batch in ds.ordered(4, on_error="warn") for n in batch.n]
        shuffled = [n for batch in ds.shuffled(4, seed=0, on_error="warn") for n in batch.n]
    assert sorted({*range(COUNT)} - {*kept}) == [18, 20, 21] and sorted(shuffled) == kept
    with pytest.raises(atdata.ShardError, match="000020"):
        list(ds.shuffled(4, seed=0))


def test_a_within_that_is_not_there_names_the_key_and_the_field(steps, tmp_path):
    with pytest.raises(atdata.errors.ArgumentError, match=r"'000000'.*'episod'.*Did you mean 'episode'"):
        steps.windows(OFFSETS, within="episod")
    for n, gap in enumerate([{}, {"run": None}, {"run": float("nan")}]):
        ds = foreign(tmp_path / f"rows{n}", [{"x": 1, "run": 1}, {"x": 2, **gap}])
        with pytest.raises(atdata.SchemaError, match=r"sample '000001' has no value in the field 'run'"):
            ds.windows({"x": [0]}, within="run")


def test_a_neighbour_that_lacks_the_field_or_differs_is_named(tmp_path):
    ds = foreign(tmp_path / "a", [{"x": [1]}] * 200 + [{"x": [1, 2]}, {"x": [1, 2]}, {"y": 0}])
    ds = ds.windows({"x": [0, 1]})
    with pytest.raises(atdata.SchemaError, match=r"'000199': field 'x' is a list of 1 in one row.*of 2"):
        ds[199]
    with pytest.raises(atdata.SchemaError, match=r"'000202': field 'x' is missing"):
        ds[201]


@pytest.mark.parametrize(
    ("offsets", "words"),
    [
        ({}, "one or more fields"),
        (["state"], "one or more fields"),
        ({"stat": [0]}, "Did you mean 'state'"),
        *(({"state": bad}, "offsets of 'state'") for bad in ([], 3, [0.5], "01", [True], {0, 1}, None, b"a")),
        ({"state": range(10**15)}, "up to 65,536"),
        ({"state": [10**30]}, "up to 65,536"),
    ],
)
def test_offsets_that_make_no_sense_are_refused(steps, offsets, words):
    with pytest.raises(atdata.errors.ArgumentError, match=words):
        steps.windows(offsets)


def test_what_has_no_rows_by_number_or_has_the_mask_already_is_refused(steps):
    with pytest.raises(atdata.errors.UnsupportedError, match="flat_map"):
        steps.flat_map(lambda row: [row]).windows(OFFSETS)
    with pytest.raises(atdata.errors.UnsupportedError, match="at random"):
        steps.map(lambda row: {**row, "episode": random.random()}).windows(OFFSETS, within="episode")
    with pytest.raises(atdata.SchemaError, match="'state_is_pad'"):
        steps.windows({"state": np.arange(2)}).windows({"state": [0]})
