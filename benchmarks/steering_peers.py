"""Other loaders' shuffled batches of token rows, each from its own format, as one array a batch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def _table(ds: Any) -> pa.Table:
    ids = ds.column("ids")
    return pa.table({"ids": pa.FixedSizeListArray.from_arrays(ids.ravel(), ids.shape[1])})


def write_for_zephon(sources: Sequence[Any], folder: Path) -> None:
    for number, source in enumerate(sources):
        (folder / str(number)).mkdir(parents=True)
        pq.write_table(_table(source), folder / str(number) / "0.parquet", row_group_size=1024)


def zephon(folder: Path, weights: Sequence[float], size: int) -> Iterator[Any]:
    """It shuffles within blocks of neighbours. Large fetches make it eight times as quick as its default."""
    from zephon import Pipeline
    from zephon.io import Dataset
    from zephon.work import StaticMixtureWorkSource

    shares = {str(number): weight / sum(weights) for number, weight in enumerate(weights)}
    datasets = [Dataset.from_path(name, str(folder / name)) for name in shares]
    work = StaticMixtureWorkSource(datasets, shares, chunk_size=4096, shuffle_block_size=1024)
    for batch in Pipeline(work).fetch(max_batch=4096).batch(microbatch_size=size):
        yield np.stack([record.payload["ids"] for record in batch.records])


def write_for_lancedb(ds: Any, folder: Path) -> None:
    import lancedb

    lancedb.connect(folder).create_table("rows", _table(ds))


def lancedb(folder: Path, size: int) -> Iterator[Any]:
    """Its default makes a list of each row. Views of Arrow's memory are quicker."""
    from lancedb import connect
    from lancedb.streaming import StreamingDataset

    def arrays(batch: pa.RecordBatch) -> list[Any]:
        return list(batch["ids"].flatten().to_numpy().reshape(len(batch), -1))

    rows = iter(StreamingDataset(connect(folder).open_table("rows"), read_batch_size=1024, transform=arrays))
    while some := list(islice(rows, size)):
        yield np.stack(some)
