"""`to_pandas`, `to_parquet`, `to_hf` and the Arrow stream."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np

from atdata.errors import ArgumentError, SchemaError, require
from atdata.kit import Plan
from atdata.kit.columns import BOOL, FLOAT, INT, LIST, MAP, OTHER, TEXT, Ask, all_names, cells, names_of
from atdata.kit.files import Writable, location_of, open_source, urls
from atdata.kit.reading import plan_seed
from atdata.kit.samples import Mismatch, kinds, kinds_of, required
from atdata_arrow._export_columns import Columns, columns_of, gathered, runs

_ROW_GROUP = 16 << 20
_EXAMPLES = {BOOL: False, INT: 0, FLOAT: 0.0, TEXT: ""}
_UNSTEADY = (
    "the samples' fields differ from one pass to the next. Let the function given to map return a packable."
)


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
        groups = _row_groups(plan, history, fields, seed)
        try:
            with source.create(url, size_hint=_size_hint(plan)) as out:
                _write(groups, out)
            return
        except _Widened:
            for _ in groups:
                pass
    raise SchemaError(f"{urls.redact(url)} was not written: {_UNSTEADY}")


def to_hf(plan: Plan, history: str) -> Any:
    datasets = require("datasets", extra="hf", purpose="to_hf")
    import pyarrow as pa

    from atdata_arrow._export_arrays import Fields
    from atdata_arrow._export_features import as_dataset

    fields = Fields(plan.layout, json=hasattr(datasets, "Json"))
    seed = plan_seed(plan)
    for _ in range(2):
        groups = list(_row_groups(plan, history, fields, seed))
        if all(group.schema == groups[-1].schema for group in groups):
            whole = pa.concat_tables(groups).replace_schema_metadata(groups[-1].schema.metadata)
            return as_dataset(datasets, whole)
        groups.clear()
    raise SchemaError(f"{history}: {_UNSTEADY}")


def arrow_stream(plan: Plan, history: str, requested_schema: Any) -> Any:
    pa = require("pyarrow", extra="parquet", purpose="The Arrow stream")
    from atdata_arrow._export_arrays import Fields

    fields = Fields(plan.layout)
    _learn_types(plan, history, fields)
    first = next(groups := _row_groups(plan, history, fields, plan_seed(plan)))

    def batches() -> Iterator[Any]:
        for group in chain([first], groups):
            if odd := [field.name for field in group.schema if field not in list(first.schema)]:
                raise SchemaError(
                    f"{history}: {odd[0]!r} changes its type after the first rows, and a stream can't. "
                    "Declare the field's type, or use to_parquet."
                )
            yield from group.to_batches()

    return pa.RecordBatchReader.from_batches(first.schema, batches()).__arrow_c_stream__(requested_schema)


def _learn_types(plan: Plan, history: str, fields: Any) -> None:
    """Show `fields` what the stored values of fields without a fixed type are like."""
    declared = kinds_of(plan.layout)
    stored = plan.measurable and not plan.transforms
    names = [n for n in all_names(plan) if not _is_fixed(declared.get(n))] if stored else []
    forms: dict[str, set[int]] = {name: set() for name in names}
    for found in cells(plan, [Ask(name, (), frozenset()) for name in names], seed=0) if names else ():
        for name, own in zip(names, found, strict=True):
            forms[name] |= own.present
    nested = [name for name in names if forms[name] & {LIST, MAP, OTHER}]
    shown = {name: [_EXAMPLES[form] for form in forms[name] & _EXAMPLES.keys()] for name in names}
    with _explained(history):
        if stored and not declared:
            fields.take(Columns({name: [] for name in names_of(plan)}))
        for name in (name for name in names if shown[name] and name not in nested):
            fields.take(Columns({name: shown[name]}, len(shown[name])))
        for found in cells(plan, list(map(Ask, nested)), seed=0) if nested else ():
            fields.take(
                Columns(dict(zip(nested, (own.values() for own in found), strict=True)), len(found[0]))
            )


def _is_fixed(kind: Any) -> bool:
    inner = kind and required(kind)
    return (
        _is_fixed(inner.item)
        if isinstance(inner, kinds.Items)
        else isinstance(inner, kinds.Scalar | kinds.Plugged | kinds.Moment)
    )


@contextmanager
def _explained(history: str) -> Iterator[None]:
    try:
        yield
    except Mismatch as mismatch:
        problem = mismatch.explain("").removesuffix(".")
        raise SchemaError(
            f"{history}: {problem}, which a Parquet column can't hold. "
            "Convert the field with map, or leave it out with as_type."
        ) from None


def _size_hint(plan: Plan) -> int:
    """An upload's part size depends on it. Decoded pictures are far larger than stored ones."""
    return 4 * sum(
        shard.file.info.size or 0 if shard.file and not (shard.entry or shard.opened) else shard.data_size()
        for shard in plan.leaves
    )


class _Widened(Exception):
    """Raised through `Source.create`, so that the file begun with the narrower schema never appears."""


def _row_groups(plan: Plan, history: str, fields: Any, seed: int) -> Iterator[Any]:
    import pyarrow as pa

    from atdata_arrow._export_features import with_notes

    def table(columns: Columns) -> Any:
        with _explained(history):
            if columns.length and not columns.values:
                raise Mismatch("holds no field")
            return with_notes(pa.table(fields.take(columns)), fields, plan)

    return map(table, gathered(plan, _ROW_GROUP, stored=True, seed=seed))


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
