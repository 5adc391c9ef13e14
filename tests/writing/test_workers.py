import os
import random
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import atdata
from atdata import write_dataset
from atdata._shards.grouping import SingleMember
from atdata._shards.writer import Sharding, ShardsWriter
from atdata._storage.local import LocalSource
from atdata.errors import ArgumentError, AtdataWarning, SchemaError, ShardError
from support.typed_data import Row, numbers, rows, write_maps
from support.written import files_in, numbered, source


def sums(batch):
    return [Row(sum(batch.n)), Row(len(batch))]


VIEWS = {
    "copy": lambda ds: ds,
    "map": lambda ds: ds.shuffle(1).map(lambda row: Row(row.n * 2)),
    "dicts": lambda ds: ds.filter(lambda row: row.n > 90).map(lambda row: {"n": row.n}),
    "flat": lambda ds: ds.flat_map(lambda row: [row] * (row.n % 3)),
    "batches": lambda ds: ds.flat_map(sums, batch_size=16),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.slow
def test_the_shards_are_the_same_bytes_for_any_number_of_workers(tmp_path, view):
    ds = view(source(tmp_path, 300))
    for workers in (0, 2):
        written = write_dataset(ds, tmp_path / str(workers), max_shard_samples=25, num_workers=workers)[
            "train"
        ]
        assert list(written) == list(ds)
    flat = "flat_map" in repr(ds)
    assert written.column("__key__") == (numbered(len(written)) if flat else ds.column("__key__"))
    assert files_in(tmp_path / "0") == files_in(tmp_path / "2")


@pytest.mark.parametrize("limit", [{}, {"max_shard_samples": 500}, {"max_shard_size": "400kB"}], ids=str)
def test_a_dataset_gives_the_bytes_that_its_samples_give_one_by_one(tmp_path, limit):
    ds = source(tmp_path, 1200).map(lambda batch: {"text": ["x" * n for n in batch.n]}, batch_size=100)
    write_dataset(ds, tmp_path / "steps", **limit)
    write_dataset(iter(ds), tmp_path / "samples", **limit)
    steps, samples = (files_in(tmp_path / name) for name in ("steps", "samples"))
    assert steps.pop("atdata.json").replace(b',\n     "copied": true', b"") == samples.pop("atdata.json")
    assert steps == samples


def test_what_has_been_read_is_not_kept_in_memory(tmp_path):
    ds = write_dataset(({"blob": bytes(7000)} for _ in range(1001)), tmp_path / "in")["train"]
    sizes = atdata.concatenate([ds] * 12).map(lambda sample: Row(len(sample["blob"])))
    tracemalloc.start()
    try:
        write_dataset(sizes, tmp_path / "out")
        assert tracemalloc.get_traced_memory()[1] < 35e6
    finally:
        tracemalloc.stop()


def test_functions_get_the_same_batches_and_draws_in_any_workers(tmp_path):
    ds = source(tmp_path, 200).filter(lambda row: random.random() < 0.7).flat_map(sums, batch_size=4)

    def written(seed, workers):
        random.seed(seed)
        return numbers(write_dataset(ds, tmp_path / f"{seed}-{workers}", num_workers=workers)["train"])

    assert written(0, 0) == (one := written(0, 1)) == written(0, 3) != written(1, 3)
    assert len(set(one[1::2])) > 1


def test_a_few_slow_samples_are_shared_by_all_workers(tmp_path):
    ds = source(tmp_path, 8).map(lambda row: time.sleep(0.02) or Row(os.getpid()))
    processes = set(numbers(write_dataset(ds, tmp_path / "out", num_workers=2)["train"]))
    assert len(processes) == 2 and os.getpid() not in processes


@pytest.mark.parametrize("workers", [0, 2])
def test_a_function_s_error_arrives_with_its_type_shard_and_key(tmp_path, workers):
    class Odd(Exception):
        def __init__(self, n, why):
            super().__init__(f"{n} is {why}")

    def function(row):
        if row.n == 75:
            raise Odd(row.n, "odd")
        return row

    with pytest.raises(Odd, match=r"(?s)75 is odd.*train-000001\.tar, sample '000075'"):
        write_dataset(
            source(tmp_path, 99).map(function), tmp_path / "out", max_shard_samples=9, num_workers=workers
        )
    assert files_in(tmp_path / "out") == {}


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("odd_one", [Row("seven"), {"n": 7}], ids=["value", "type"])
def test_a_sample_that_does_not_fit_is_named_by_its_number(tmp_path, workers, odd_one):
    ds = source(tmp_path, 30).filter(lambda row: row.n % 2).map(lambda row: odd_one if row.n == 21 else row)
    with pytest.raises(SchemaError, match="sample number 10:"):
        write_dataset(ds, tmp_path / "out", num_workers=workers)


@pytest.mark.parametrize("workers", [0, 2])
def test_damage_is_an_error_or_is_left_out_and_counted(tmp_path, workers):
    def function(row):
        if row.n == 30:
            raise atdata.ShardError("too dark")
        return row

    source(tmp_path, 40)
    with open(tmp_path / "source/train-000000.tar", "r+b") as shard:
        shard.seek(5 * 1024 + 513)
        shard.write(b"!")
    ds = atdata.load_dataset(tmp_path / "source", Row, split="train").map(function)
    with pytest.raises(ShardError, match="000005"):
        write_dataset(ds, tmp_path / "out", num_workers=workers)
    with pytest.warns(AtdataWarning) as warned:
        written = write_dataset(ds, tmp_path / "out", num_workers=workers, on_error="warn")["train"]
    assert numbers(written) == [n for n in range(40) if n not in (5, 30)]
    assert written.column("__key__") == [f"{n:06d}" for n in numbers(written)]
    first, second, total = (str(warning.message) for warning in warned)
    assert "000005" in first and "'000030': too dark" in second and "left out 2 damaged samples" in total


def test_foreign_compressed_shards_and_large_samples_go_through_workers(tmp_path):
    write_maps(
        tmp_path / "in/a.tar.gz", [{"n": n, "blob": bytes([n]) * 400_000 * (n > 70)} for n in range(80)]
    )
    ds = atdata.load_dataset(tmp_path / "in", split="train").map(
        lambda row: {"n": row["n"], "blob": row["blob"]}
    )
    assert list(write_dataset(ds, tmp_path / "out", num_workers=2)["train"]) == list(ds)


@pytest.mark.parametrize("workers", [0, 2])
def test_tables_and_joins_are_written_in_order(tmp_path, workers):
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(pa.table({"m": range(900)}), tmp_path / "m.parquet", row_group_size=130)
    table = atdata.load_dataset(tmp_path / "m.parquet", split="train")
    joined = atdata.join([source(tmp_path, 900), table]).shuffle(1)
    parts = {"a": table.map(lambda row: Row(row.m)), "b": joined.map(lambda row: Row(row.n + row.m))}
    written = write_dataset(parts, tmp_path / "out", num_workers=workers)
    assert (numbers(written["a"]), numbers(written["b"])) == ([*range(900)], [2 * row.n for row in joined])


def test_appended_samples_go_on_counting_and_rewrite_no_shard(tmp_path):
    ds, out = source(tmp_path, 10), tmp_path / "out"
    write_dataset(ds, out, append=True)
    before = (out / "train-000000.tar").stat()
    write_dataset(ds.filter(lambda row: row.n % 2), out, append=True, num_workers=2)
    write_dataset(iter(rows(2)), out, append=True)
    with atdata.DatasetWriter(out, append=True) as writer:
        writer.write(Row(7))
    written = write_dataset([], out, append=True)["train"]
    assert numbers(written) == [*range(10), 1, 3, 5, 7, 9, 0, 1, 7]
    assert written.column("__key__") == numbered(18)
    assert (out / "train-000000.tar").stat().st_mtime_ns == before.st_mtime_ns


def test_two_appenders_both_land_with_keys_of_their_own(tmp_path):
    def function(row):
        if row.n == 0:
            write_dataset(rows(50, 53), tmp_path / "out", append=True)
        return row

    written = write_dataset(source(tmp_path, 4).map(function), tmp_path / "out", append=True)["train"]
    assert numbers(written) == [50, 51, 52, 0, 1, 2, 3] and written.column("__key__") == numbered(7)


def test_appending_another_type_or_codec_is_refused_before_the_work(tmp_path):
    ds, calls = source(tmp_path, 50), []
    before = files_in(tmp_path / "source")
    with pytest.raises(SchemaError):
        write_dataset(ds.map(lambda row: calls.append(row) or {"m": 1}), tmp_path / "source", append=True)
    with pytest.raises(SchemaError, match="stored with codec='msgpack', not 'json'"):
        write_dataset(ds.map(calls.append), tmp_path / "source", append=True, codec="json")
    assert len(calls) == 1 and files_in(tmp_path / "source") == before


@pytest.mark.parametrize(
    "options",
    [{"num_workers": -1}, {"engine": "spark"}, {"on_error": "skip"}, {"append": True, "overwrite": True}],
    ids=str,
)
def test_a_wrong_option_is_refused_and_nothing_is_made(tmp_path, options):
    with pytest.raises(ArgumentError, match=next(iter(options))):
        write_dataset(rows(3), tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("options", [{"num_workers": 2}, {"resume": True}], ids=str)
def test_a_generator_is_written_here_and_that_is_said(tmp_path, options):
    with pytest.warns(AtdataWarning, match="apply to a Dataset"):
        assert numbers(write_dataset(iter(rows(3)), tmp_path, **options)["train"]) == [0, 1, 2]


def test_the_bar_shows_when_asked_for_and_not_in_a_log(tmp_path, capsys):
    ds = source(tmp_path, 5)
    write_dataset(ds, tmp_path / "quiet")
    assert capsys.readouterr() == ("", "")
    write_dataset({"train": ds, "test": rows(2)}, tmp_path / "shown", progress=True)
    printed = capsys.readouterr().err
    assert "Writing train, test" in printed and "100%" in printed


@pytest.mark.parametrize(("size", "most"), [(9000, None), (1 << 30, 4), (100, None), (1 << 30, None)])
def test_a_block_of_records_makes_the_same_shards_as_one_at_a_time(tmp_path, size, most):
    records, solo = [bytes([n]) * (513 + 97 * n) for n in range(30)], SingleMember("msgpack", 512)
    single, block = (
        ShardsWriter(LocalSource(), str(tmp_path / name), "{}.tar".format, Sharding(size, most))
        for name in "ab"
    )
    for record in records:
        single.add(record, solo)
    for some in (records[:11], [], records[11:]):
        padded = b"".join(record + bytes(-len(record) % 512) for record in some)
        block.add_block(padded, np.array([*map(len, some)], np.int64), solo)
    assert single.close() == block.close() and files_in(tmp_path / "a") == files_in(tmp_path / "b")


plain_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(st.characters())
    | st.just(b"\x93NUMPY"),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner)
        | st.dictionaries(st.sampled_from(["a", "__atdata__", 1]), inner, max_size=2)
    ),
    max_leaves=4,
)


@settings(max_examples=60)
@given(st.lists(plain_values, min_size=1, max_size=3), st.sampled_from(["a", "__key__", "__atdata__"]))
@example([1 << 64], "a")
@example([["\ud800"]], "a")
@example([{"a": [1.5, None]}, {"a": []}], "a")
def test_dicts_that_are_encoded_a_step_at_a_time_are_stored_as_those_one_by_one(
    tmp_path_factory, values, name
):
    def stored(samples):
        try:
            [shard] = atdata.write_dataset(samples, folder / "out", overwrite=True)["train"].shard_list
        except atdata.AtdataError as error:
            return str(error)
        return Path(shard).read_bytes()

    folder = tmp_path_factory.mktemp("dicts")
    ds = source(folder, len(values)).map(lambda batch: {name: [values[n] for n in batch.n]}, batch_size=3)
    assert stored(ds) == stored(iter(ds))
