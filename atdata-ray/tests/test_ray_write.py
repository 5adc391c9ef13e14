import datetime as dt
import enum
import os
import tarfile
import time
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import ray
from numpy.typing import NDArray

import atdata
from atdata.errors import AtdataWarning
from support.cloud import s3_bucket, s3_server  # noqa: F401

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ray"), pytest.mark.usefixtures("cluster")]


@pytest.fixture
def row():
    @atdata.packable
    class Row:
        id: int

    return Row


def ids(dataset):
    return [sample.id for sample in dataset]


def keys(dataset):
    names = []
    for shard in dataset.shard_list:
        with tarfile.open(shard) as tar:
            names += tar.getnames()
    return names


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_rows_keep_their_order_and_get_unique_keys(tmp_path, row):
    def slow_at_first(batch):
        time.sleep(1 if batch["id"][0] == 0 else 0)
        return batch

    blocks = ray.data.range(3000, override_num_blocks=10).map_batches(slow_at_first, batch_size=None)
    written = atdata.ray.write(blocks, tmp_path, row, max_shard_size="8kB")["train"]
    assert ids(written) == list(range(3000)) and written.sample_type is row
    assert len(set(keys(written))) == 3000 and len({key[:6] for key in keys(written)}) > 1
    assert max(map(os.path.getsize, written.shard_list)) <= 8000
    assert not blocks.context.execution_options.preserve_order


def test_many_small_blocks_make_one_shard(tmp_path, row):
    atdata.ray.write(ray.data.range(100, override_num_blocks=20), tmp_path, row, compression="gzip")
    assert sorted(os.listdir(tmp_path)) == [
        "atdata.json",
        "train-000000.gz.columns",
        "train-000000.gz.offsets",
        "train-000000.tar.gz",
    ]
    assert ids(atdata.load_dataset(tmp_path, split="train")) == list(range(100))


@pytest.mark.parametrize("joined", [False, True])
def test_every_field_type_survives_the_round_trip(tmp_path, joined):
    class Colour(enum.Enum):
        RED = 1
        BLUE = 2

    @atdata.packable
    class Point:
        x: float
        colour: Colour

    @atdata.packable
    class Rich:
        text: str
        raw: bytes
        count: int | None
        huge: int
        either: int | float
        pair: tuple[int, str]
        scores: dict[int, float]
        points: list[Point]
        point: Point | None
        day: dt.date
        when: dt.datetime
        anything: Any
        fixed: NDArray[np.float16]
        ragged: NDArray
        mask: NDArray | None
        scalar: NDArray

    samples = [
        Rich(
            f"{n:03d}",
            bytes(n),
            None if n < 20 else 2**60 + n,
            2**64 - 1 if n == 30 else -n,
            n if n < 20 else n / 2,
            (n, "a"),
            {n: 0.5},
            [Point(n / 2, Colour.BLUE)] * (n % 3),
            None if n < 25 else Point(1.0, Colour.RED),
            dt.date(2020, 1, 1),
            dt.datetime(2020, 1, 1, 1, 1, 1, n),
            [{"a": (1, 2)}, 3, None][n % 3] if n > 12 else None,
            np.full((2, 2), n, np.float16),
            np.arange(n, dtype=np.int16),
            None if n < 12 or n == 22 else np.ones(2, bool),
            np.array(n, ">i4"),
        )
        for n in range(40)
    ]
    dataset = atdata.write_dataset(samples, tmp_path / "a")["train"]
    blocks = atdata.ray.read(dataset, block_size="8kB")
    back = atdata.ray.write(blocks.repartition(1) if joined else blocks, tmp_path / "b", Rich)["train"]
    assert [sample.packed for sample in back] == [sample.packed for sample in samples]


def test_what_rays_own_operations_return_is_accepted(tmp_path):
    @atdata.packable
    class Embedded:
        id: int
        vector: NDArray[np.float32]
        pair: list[int]
        note: str = "none"

    def embed(batch):
        return batch | {
            "vector": np.ones((len(batch["id"]), 3), np.float32),
            "pair": [[1, 2]] * len(batch["id"]),
        }

    frame = pd.DataFrame({"id": [0, 1], "vector": [[1.0, 1, 1]] * 2, "pair": [[1, 2]] * 2})
    splits = {"train": ray.data.range(2).map_batches(embed), "test": ray.data.from_pandas(frame)}
    expected = [Embedded(n, np.ones(3, np.float32), [1, 2]) for n in range(2)]
    assert [list(split) for split in atdata.ray.write(splits, tmp_path, Embedded).values()] == [expected] * 2


def test_an_arrow_map_is_a_dict_and_zones_keep_their_names(tmp_path):
    @atdata.packable
    class Mapped:
        pairs: dict[str, int]
        moments: dict[str, dt.datetime]
        at: dt.datetime

    pairs, noon = [("a", 1), ("b", 2)], dt.datetime(2024, 6, 1, 12, tzinfo=ZoneInfo("Europe/Oslo"))
    moment = pa.timestamp("us", "Europe/Oslo")
    table = pa.table({
        "pairs": pa.array([pairs], pa.map_(pa.string(), pa.int64())),
        "moments": pa.array([[("a", noon)]], pa.map_(pa.string(), moment)),
        "at": pa.array([noon], moment),
    })  # fmt: skip
    (sample,) = atdata.ray.write(ray.data.from_arrow(table), tmp_path, Mapped)["train"]
    assert (sample.pairs, sample.moments, sample.at) == (dict(pairs), {"a": noon}, noon)
    assert sample.at.tzinfo is sample.moments["a"].tzinfo is noon.tzinfo


def test_a_key_column_gives_the_keys(tmp_path, row):
    @atdata.packable
    class Named:
        name: Annotated[str, atdata.Member("__key__")]

    for number, (cls, item) in enumerate([(row, {"id": 1, "__key__": "cat"}), (Named, {"name": "cat"})]):
        written = atdata.ray.write(ray.data.from_items([item]), tmp_path / str(number), cls)
        assert keys(written["train"]) == ["cat.msgpack"]


def test_a_column_without_a_field_is_reported(tmp_path, row):
    with pytest.warns(AtdataWarning, match="left out the columns extra"):
        atdata.ray.write(ray.data.from_items([{"id": 1, "extra": 2}]), tmp_path, row)


def test_a_worker_killed_in_mid_write_leaves_each_row_once(tmp_path, die_once):
    @atdata.packable
    class Deadly:
        id: int

        def __post_init__(self):
            if self.id == 250:  # Its task has staged whole shards by now, and has one open.
                die_once()

    blocks, folder = ray.data.range(400, override_num_blocks=2), tmp_path / "set"
    written = atdata.ray.write(blocks, folder, Deadly, max_shard_samples=20)["train"]
    assert ids(written) == list(range(400)) and len(files(folder)) == 3 * 20 + 1


def test_a_failed_task_leaves_the_old_dataset_whole(tmp_path, row):
    atdata.write_dataset([row(7)], tmp_path)
    before = files(tmp_path)
    rows = ray.data.from_items([{"id": n} for n in range(50)] + [{"id": None}], override_num_blocks=2)
    with pytest.raises(atdata.SchemaError, match="field 'id' is None") as raised:
        atdata.ray.write(rows, tmp_path, row, max_shard_samples=10, overwrite=True)
    assert type(raised.value) is atdata.SchemaError and files(tmp_path) == before


def test_a_users_error_publishes_nothing(tmp_path, row):
    with pytest.raises(ray.exceptions.RayTaskError, match="ZeroDivisionError"):
        atdata.ray.write(ray.data.range(9).map(lambda r: {"id": 1 // (r["id"] - 8)}), tmp_path, row)
    assert files(tmp_path) == {}


def test_an_existing_split_is_refused_before_any_task_runs(tmp_path, row):
    atdata.write_dataset([row(7)], tmp_path)
    with pytest.raises(FileExistsError):
        atdata.ray.write(ray.data.range(1).map(lambda r: 1 // 0), tmp_path, row)
    with pytest.raises(ValueError, match="write_dataset"):
        atdata.ray.write([row(1)], tmp_path, row)


def test_no_rows_make_an_empty_split(tmp_path, row):
    atdata.ray.write(ray.data.range(3).filter(lambda r: False), tmp_path, row)
    assert list(atdata.load_dataset(tmp_path, split="train")) == []


def test_a_plugin_registered_at_run_time_reaches_the_workers(tmp_path, row):
    import json

    class Backward(atdata.Codec):
        name = "backward"

        def encode(self, data):
            return json.dumps(data).encode()[::-1]

        def decode(self, payload):
            return json.loads(payload[::-1])

    class Plugin:
        @atdata.hookimpl
        def atdata_codecs(self):
            return [Backward()]

    with atdata.plugins.using(Plugin()):
        written = atdata.ray.write(ray.data.range(3), tmp_path, row, codec="backward")["train"]
    assert keys(written)[0].endswith(".backward")
    assert atdata.ray.read(written).take_all() == [{"id": 0}, {"id": 1}, {"id": 2}]


def test_tasks_write_to_and_read_from_a_bucket(s3_bucket, row):  # noqa: F811
    written = atdata.ray.write(
        ray.data.range(50), s3_bucket.url, row, max_shard_samples=20, storage_options=s3_bucket.options
    )
    assert [r["id"] for r in atdata.ray.read(written["train"], block_size="10kB").take_all()] == list(
        range(50)
    )
