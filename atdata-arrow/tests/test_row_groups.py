"""A column is read several row groups at a time, and a group has a limit."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import atdata
from atdata_arrow._parquet import Parquet


def written(path, sizes):
    numbers = np.random.default_rng(0).integers(0, 1 << 60, sum(sizes))
    with pq.ParquetWriter(path, pa.schema([("n", pa.int64())]), write_page_checksum=True) as out:
        for some in np.split(numbers, np.cumsum(sizes)[:-1]):
            out.write_table(pa.table({"n": some}))
    return numbers


def test_a_column_is_whole_across_runs_and_empty_groups(tmp_path):
    numbers = written(path := tmp_path / "a.parquet", [300_000, 0, 7, 400_000, 0, 1, 200_000])
    assert np.array_equal(atdata.load_dataset(path, split="train").column("n"), numbers)


def test_damage_in_a_run_counts_only_for_its_own_group(tmp_path):
    numbers = written(path := tmp_path / "a.parquet", [100, 100, 100])
    data, chunk = bytearray(path.read_bytes()), pq.read_metadata(path).row_group(1).column(0)
    data[chunk.dictionary_page_offset + 200] ^= 1
    path.write_bytes(data)
    ds = atdata.load_dataset(path, split="train")
    assert np.array_equal(ds[200:].column("n"), numbers[200:])
    with pytest.raises(atdata.ShardError, match="rows 100 to 199"):
        ds.column("n")


def test_a_group_that_claims_too_many_rows_is_refused_at_once(tmp_path):
    class Boasting(Parquet):
        name, suffixes = "boasting", (".boast",)

        def outline(self, file):
            return replace(super().outline(file), groups=[1 << 40])

        @atdata.hookimpl
        def atdata_shard_formats(self):
            return [self]

    written(path := tmp_path / "a.boast", [3])
    with (
        atdata.plugins.using(Boasting()),
        pytest.raises(atdata.errors.FormatError, match="smaller row groups"),
    ):
        atdata.load_dataset(path)
