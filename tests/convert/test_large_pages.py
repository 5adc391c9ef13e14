"""Columns of large values are read without pyarrow's reader, and must come out the same."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import atdata
from atdata.errors import FormatError
from support.converting import values

RANDOM = np.random.default_rng(0)
BLOBS = [None if n % 7 == 3 or 40 < n < 60 else RANDOM.bytes(n % 50) * (n < 90) for n in range(120)]
TABLE = pa.table(
    {
        "blob": BLOBS,
        "tags": [[n] * (n % 3) for n in range(120)],
        "text": pa.array(["é" * (n % 4) for n in range(120)], pa.large_string()),
        "file": [{"bytes": blob, "path": "p"} if n % 5 else None for n, blob in enumerate(BLOBS)],
    }
)


@pytest.fixture(autouse=True)
def all_values_are_large(monkeypatch):
    for name in ("LARGE_VALUE", "LARGE_COLUMN"):
        monkeypatch.setattr(f"atdata._importing.formats.large_pages.{name}", 0)
    monkeypatch.setattr("atdata._importing.formats.arrow.BATCH", 1000)


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": "none", "use_dictionary": False, "row_group_size": 50},
        {"compression": "zstd", "dictionary_pagesize_limit": 200, "data_page_size": 1, "write_batch_size": 9},
        {"compression": "gzip", "write_page_checksum": True},
        {"use_dictionary": False, "column_encoding": {"blob": "DELTA_BYTE_ARRAY"}, "compression": "brotli"},
    ],
)
def test_every_way_of_writing_gives_the_same_values(tmp_path, version, options):
    alone = pa.table([TABLE["text"]], pa.schema([pa.field("text", pa.large_string(), nullable=False)]))
    for table in (TABLE, alone):
        pq.write_table(table, tmp_path / "a.parquet", data_page_version=version, **options)
        ds = atdata.convert(tmp_path / "a.parquet", tmp_path / "out", overwrite=True)["train"]
        assert values(ds) == [tuple(row.values()) for row in table.to_pylist()]


def test_damage_to_any_byte_of_a_page_is_an_error_or_changes_nothing(tmp_path):
    table, path = TABLE.select(["blob"])[:6], tmp_path / "a.parquet"
    pq.write_table(table, path, write_page_checksum=True, write_statistics=False)
    whole, refused = path.read_bytes(), 0
    for at in range(4, 4 + pq.read_metadata(path).row_group(0).column(0).total_compressed_size):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :])
        try:
            ds = atdata.convert(path, tmp_path / str(at))["train"]
        except FormatError:
            refused += 1
        else:
            assert [sample.blob for sample in ds] == BLOBS[:6]
    assert refused > 40


@pytest.mark.parametrize("bit", [1, 128])
def test_damage_to_any_byte_of_the_footer_is_an_error_or_keeps_the_rows(tmp_path, bit):
    path = tmp_path / "a.parquet"
    pq.write_table(TABLE.select(["blob", "tags"])[:3], path, write_statistics=False, store_schema=False)
    whole = path.read_bytes()
    for at in range(len(whole) - 8 - pq.read_metadata(path).serialized_size, len(whole) - 8):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ bit]) + whole[at + 1 :])
        with suppress(FormatError):
            assert len(atdata.convert(path, tmp_path / str(at))["train"]) == 3
