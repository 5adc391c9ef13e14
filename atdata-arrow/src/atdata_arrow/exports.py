"""`to_pandas`, `to_parquet`, `to_hf` and the Arrow stream."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np

from atdata.errors import ArgumentError, SchemaError, require
from atdata.kit import Plan
from atdata.kit.files import Writable, location_of, open_source, urls
from atdata.kit.reading import plan_seed
from atdata.kit.samples import kinds_of
from atdata_arrow._export_columns import Columns, columns_of, runs
from atdata_arrow._row_groups import UNSTEADY, learn_types, row_groups


def to_pandas(plan: Plan) -> Any:
    pandas = require("pandas", extra="convert", purpose="to_pandas")
    columns = Columns({name: [] for name in kinds_of(plan.layout)})
    for block, _ in runs(plan):
        columns.extend(columns_of(block.sound_samples()))
    series = {name: _series(pandas, values) for name, values in columns.values.items()}
    return pandas.DataFrame(series, index=pandas.RangeIndex(columns.length), copy=False)


def _series(pandas: Any, values: list[Any]) -> Any:
    """Left alone, pandas makes floats of ints that have a gap, which rounds those above 2**53."""
    classes = set(map(type, values))
    present = classes - {type(None)}
    if present == {bool} and classes != present:
        return pandas.Series(values, dtype="boolean")
    if present == {int}:
        lowest, highest = (end(filter(None, values), default=0) for end in (min, max))
        for dtype in (np.int64, np.uint64):
            if np.iinfo(dtype).min <= lowest and highest <= np.iinfo(dtype).max:
                gaps = np.array([value is None for value in values])
                data = np.array([value or 0 for value in values], dtype)
                return pandas.Series(pandas.arrays.IntegerArray(data, gaps) if gaps.any() else data)
    objects = pandas.Series(np.fromiter(values, object, len(values)), dtype=object)
    return objects.infer_objects() if len(present) == 1 else objects


def to_parquet(plan: Plan, history: str, path: Any, storage_options: Mapping[str, Any] | None) -> None:
    require("pyarrow.parquet", extra="convert", purpose="to_parquet")
    from atdata_arrow._export_arrays import Fields

    url = location_of(path)
    if os.path.isdir(url) or os.fspath(path).endswith("/"):
        raise ArgumentError(f"{urls.redact(url)} is a folder. Name the file, as in 'data.parquet'.")
    if any(url == file.url for file in plan.files):
        raise ArgumentError(f"{urls.redact(url)} is a shard of this dataset. Write to another file.")
    source, fields = open_source(url, storage_options, cache=False), Fields(plan.layout)
    # A Parquet file has one schema. If late samples widen it, the first pass goes on to learn all of it.
    seed = plan_seed(plan)
    for _ in range(2):
        groups = row_groups(plan, history, fields, seed)
        try:
            with source.create(url, size_hint=_size_hint(plan)) as out:
                _write(groups, out)
            return
        except _Widened:
            for _ in groups:
                pass
    raise SchemaError(f"{urls.redact(url)} was not written: {UNSTEADY}")


def to_hf(plan: Plan, history: str, streaming: bool) -> Any:
    require("datasets", extra="hf", purpose="to_hf")
    from atdata_arrow import _to_hf

    return _to_hf.streamed(plan, history) if streaming else _to_hf.mapped(plan, history)


def arrow_stream(plan: Plan, history: str, requested_schema: Any) -> Any:
    pa = require("pyarrow", extra="parquet", purpose="The Arrow stream")
    from atdata_arrow._export_arrays import Fields

    fields = Fields(plan.layout)
    learn_types(plan, history, fields)
    first = next(groups := row_groups(plan, history, fields, plan_seed(plan)))

    def batches() -> Iterator[Any]:
        for group in chain([first], groups):
            if odd := [field.name for field in group.schema if field not in list(first.schema)]:
                raise SchemaError(
                    f"{history}: {odd[0]!r} changes its type after the first rows, and a stream can't. "
                    "Declare the field's type, or use to_parquet."
                )
            yield from group.to_batches()

    return pa.RecordBatchReader.from_batches(first.schema, batches()).__arrow_c_stream__(requested_schema)


def _size_hint(plan: Plan) -> int:
    """An upload's part size depends on it. Decoded pictures are far larger than stored ones."""
    return 4 * sum(
        shard.file.info.size or 0 if shard.file and not (shard.entry or shard.opened) else shard.data_size()
        for shard in plan.leaves
    )


class _Widened(Exception):
    """Raised through `Source.create`, so that the file begun with the narrower schema never appears."""


def _write(groups: Iterator[Any], out: Writable) -> None:
    import pyarrow.parquet as pq

    first = next(groups)
    with pq.ParquetWriter(_Sink(out), first.schema, write_page_checksum=True) as writer:
        for group in chain([first], groups):
            if not group.schema.equals(writer.schema, check_metadata=True):
                raise _Widened
            if group.num_rows:
                writer.write_table(group)


class _Sink(io.RawIOBase):
    def __init__(self, out: Writable) -> None:
        self._out = out

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._out.write(bytes(data))
        return len(data)
