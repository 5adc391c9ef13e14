import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray
from numpy.typing import NDArray

import atdata
from support.http_server import FileServer

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ray"), pytest.mark.usefixtures("cluster")]


def write_numbers(folder, count=200, **options):
    """Each sample takes 2,048 bytes of tar. The type is the stored one."""

    @atdata.packable
    class Row:
        number: int
        image: NDArray[np.uint8]

    rows = (Row(n, np.full((30, 40), n % 256, np.uint8)) for n in range(count))
    atdata.write_dataset(rows, folder, **options)
    return atdata.load_dataset(folder, split="train")


def blocks_of(dataset):
    return [ray.get(block) for block in dataset.to_arrow_refs()]


def numbers_by_block(dataset):
    return [block["number"].to_pylist() for block in blocks_of(dataset) if block.num_rows]


def numbers(dataset):
    return [number for block in numbers_by_block(dataset) for number in block]


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_one_shard_is_cut_into_blocks_of_the_given_size(tmp_path, compression):
    dataset = write_numbers(tmp_path, compression=compression)
    blocks = numbers_by_block(atdata.ray.read(dataset, block_size=50 * 2048))
    assert blocks == [list(range(start, start + 50)) for start in range(0, 200, 50)]


def test_blocks_go_by_bytes_not_by_samples(tmp_path):
    samples = [{"number": n, "data": bytes(100_000 if n < 4 else 0)} for n in range(104)]
    dataset = atdata.write_dataset(samples, tmp_path)["train"]
    for view in (dataset, dataset[:104]):
        blocks = numbers_by_block(atdata.ray.read(view, block_size=100_000))
        assert blocks[:4] == [[0], [1], [2], [3]] and len(blocks) <= 6


def test_arrays_are_tensor_columns(tmp_path):
    batch = atdata.ray.read(write_numbers(tmp_path)).take_batch(16)
    assert (batch["image"].shape, batch["image"].dtype, batch["image"][9, 0, 0]) == (
        (16, 30, 40),
        np.uint8,
        9,
    )


def test_arrays_of_unequal_shape_are_tensor_columns_too(tmp_path):
    dataset = write_numbers(tmp_path, 6).map(lambda row: {"crop": row.image[: row.number + 1]})
    [block] = blocks_of(atdata.ray.read(dataset))
    assert isinstance(block["crop"].type, ray.data.extensions.ArrowVariableShapedTensorType)
    assert [crop.shape for crop in block["crop"].to_pylist()] == [(n + 1, 40) for n in range(6)]


VIEWS = {
    "shuffle": lambda ds: ds.shuffle(seed=3),
    "lazy filter": lambda ds: ds.filter(lambda row: row.number % 7 == 0 and row.number > 100),
    "map": lambda ds: ds.map(lambda row: {"number": -row.number}),
    "filter of a slice": lambda ds: ds[170:20:-1].filter(lambda row: row.number % 2),
    "shuffle of a filter": lambda ds: ds.filter(lambda row: row.number % 2).shuffle(seed=0),
    "concatenate": lambda ds: atdata.concatenate([ds, ds.map(lambda row: {**row, "number": -row.number})]),
    "empty": lambda ds: ds[:0],
}


@pytest.mark.parametrize("name", VIEWS)
def test_a_view_gives_the_same_samples_in_the_same_order(tmp_path, name):
    view = VIEWS[name](write_numbers(tmp_path, max_shard_samples=70))
    assert numbers(atdata.ray.read(view, block_size="100kB")) == [row.number for row in view]


def test_foreign_shards_are_read_whole_or_in_parts(tmp_path):
    write_numbers(tmp_path / "ours")
    with tarfile.open(tmp_path / "ours" / "train-000000.tar") as ours:
        for name, mode in (("a.tar", "w"), ("b.tar.gz", "w:gz")):
            with tarfile.open(tmp_path / name, mode) as theirs:
                for member in ours:
                    theirs.addfile(member, ours.extractfile(member))
    plain, packed = (atdata.Dataset(tmp_path / name) for name in ("a.tar", "b.tar.gz"))
    assert len(numbers_by_block(atdata.ray.read(plain, block_size="110kB"))) == 4
    assert (
        numbers(atdata.ray.read(atdata.concatenate([plain, packed]), block_size="110kB")) == [*range(200)] * 2
    )
    assert numbers(atdata.ray.read(packed[5:90], block_size="50kB")) == list(range(5, 90))


def test_planning_fetches_no_shard_and_no_offsets(tmp_path):
    write_numbers(tmp_path, max_shard_samples=100)
    with FileServer(tmp_path) as server:
        blocks = atdata.ray.read(atdata.load_dataset(f"{server.url}/", split="train"), block_size="100kB")
        assert {request.path for request in server.requests} == {"/atdata.json"}
        assert numbers(blocks) == list(range(200))


def test_a_killed_worker_loses_and_repeats_nothing(tmp_path, die_once):
    def step(row):
        if row.number == 120:
            die_once()
        return row

    dataset = write_numbers(tmp_path / "set").map(step)
    assert numbers(atdata.ray.read(dataset, block_size="100kB")) == list(range(200))


def test_damage_is_a_shard_error(tmp_path):
    dataset = write_numbers(tmp_path)
    shard = tmp_path / "train-000000.tar"
    shard.write_bytes(shard.read_bytes()[: 150 * 2048])
    with pytest.raises(atdata.ShardError, match=shard.name):
        atdata.ray.read(dataset, block_size="100kB").take_all()


def test_wrong_arguments_are_refused(tmp_path):
    dataset = write_numbers(tmp_path, 1000)
    with pytest.raises(ValueError, match="one of its splits"):
        atdata.ray.read(atdata.load_dataset(tmp_path))
    for size in ("large", 1):
        with pytest.raises(ValueError, match="block_size"):
            atdata.ray.read(dataset, block_size=size)


def test_parquet_and_a_packed_mixture_of_it_are_read_by_tasks(cluster, tmp_path):
    pq.write_table(
        pa.table({"ids": [[n] * 3 for n in range(200)]}), tmp_path / "a.parquet", row_group_size=30
    )
    table = atdata.load_dataset(tmp_path / "a.parquet", split="train")
    for ds in (table, atdata.mix([table[:50], table[50:]], [1, 1]).pack("ids", 8)):
        rows = atdata.ray.read(ds, block_size="2KB").take_all()
        assert sorted(list(row["ids"]) for row in rows) == sorted(list(row.ids) for row in ds)
