"""Parquet files for tests."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def parquet(path, table=None, *, options=None, **columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns) if table is None else table, path, **(options or {}))
    return str(path)


def numbered(folder, files=3, rows=400, group=50, blob=0, **options):
    """Write files whose ids count through them, each row with `blob` random bytes. Return their paths."""
    paths = []
    for number in range(files):
        ids, random = range(number * rows, (number + 1) * rows), np.random.default_rng(number)
        columns = {"id": ids, "text": [f"row {n}" for n in ids], "blob": [random.bytes(blob) for _ in ids]}
        settings = {"row_group_size": group, "write_statistics": ["id", "text"], **options}
        paths.append(parquet(Path(folder) / f"part-{number}.parquet", options=settings, **columns))
    return paths


def ids(samples):
    return [sample.id for sample in samples]


def ids_of_batches(batches):
    return [n for batch in batches for n in batch.id]
