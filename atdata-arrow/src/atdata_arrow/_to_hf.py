"""`to_hf`: a dataset of HF datasets that lies in a temporary file, or one that streams."""

from __future__ import annotations

import json
import pickle
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pyarrow as pa

from atdata.errors import SchemaError
from atdata.kit import Plan
from atdata.kit.orders import Pick
from atdata.kit.reading import plan_seed
from atdata.kit.samples import pickled
from atdata_arrow._export_arrays import Fields
from atdata_arrow._export_features import feature_of
from atdata_arrow._features import features_of
from atdata_arrow._row_groups import UNSTEADY, learn_types, row_groups

_HAS_JSON = hasattr(datasets, "Json")
_STREAMED_GROUP, _PIECE_BYTES, _FEWEST_PIECES, _MOST_PIECES = 1 << 20, 16 << 20, 48, 48 << 10
"""Pieces come in multiples of 48, so that the usual numbers of ranks and workers divide them."""


class _Types:
    """Gives tables the types that users of HF datasets expect. It remembers the shapes of their arrays."""

    def __init__(self, first_axis_varies: bool) -> None:
        self._shapes: dict[str, list[int | None] | None] = {}
        self._varies = first_axis_varies

    def __call__(self, table: Any) -> tuple[Any, dict[str, Any]]:
        """Return the table, and its features."""
        noted, columns, found = features_of(table.schema), {}, {}
        for name, column in zip(table.column_names, table.columns, strict=True):
            own = noted.get(name, {})
            if own.get("_type") == "Array" and (shape := self._common_shape(name, column)):
                dtype = feature_of(column.type.field("data").type.value_type)["dtype"]
                found[name] = {"_type": f"Array{len(shape)}D", "shape": shape, "dtype": dtype}
                kind = _arrow_type(found[name])
                columns[name] = pa.chunked_array([kind.wrap_array(_nested(c, shape)) for c in column.chunks])
            else:
                columns[name] = column.cast(_narrow(column.type))
                found[name] = feature_of(columns[name].type, own)
                if '"Json"' in json.dumps(found[name]):
                    columns[name] = columns[name].cast(_arrow_type(found[name]))
        return pa.table(columns), found

    def _common_shape(self, name: str, column: Any) -> list[int | None] | None:
        """Its arrays may differ in their first axis only, and have two to five axes."""
        shape: list[int | None] | None = None
        if pa.types.is_struct(column.type) and not column.null_count and self._shapes.get(name, True):
            shapes = {tuple(own) for chunk in column.chunks for own in chunk.field("shape").to_pylist()}
            shapes |= {tuple(known)} if (known := self._shapes.get(name)) else set()
            if (
                len(rests := {own[1:] for own in shapes}) == 1
                and 1 <= len(rest := rests.pop()) <= 4
                and all(rest)
            ):
                shape = [shapes.pop()[0] if len(shapes) == 1 and not self._varies else None, *rest]
        self._shapes[name] = shape
        return shape


def _arrow_type(feature: Any) -> Any:
    return datasets.Features.from_dict({"": feature}).arrow_schema.field(0).type


def _narrow(kind: Any) -> Any:
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_narrow(field.type)) for field in kind])
    if pa.types.is_large_list(kind):
        return pa.list_(_narrow(kind.value_type))
    return {pa.large_string(): pa.string(), pa.large_binary(): pa.binary()}.get(kind, kind)


def _nested(chunk: Any, shape: list[Any]) -> Any:
    values = chunk.field("data").flatten()
    for length in reversed(shape[1:]):
        values = pa.ListArray.from_arrays(np.arange(0, len(values) + 1, length, dtype=np.int32), values)
    firsts = [found[0] for found in chunk.field("shape").to_pylist()]
    return pa.ListArray.from_arrays(np.cumsum([0, *firsts], dtype=np.int32), values)


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    """It lasts as long as this process: workers open the files by name, and `map` writes beside them."""
    return tempfile.TemporaryDirectory(prefix="atdata-to-hf-", ignore_cleanup_errors=True)


def mapped(plan: Plan, history: str) -> Any:
    """A file has one schema. If late samples widen it, the first pass goes on to learn all of it."""
    fields, types, seed = Fields(plan.layout, json=_HAS_JSON), _Types(False), plan_seed(plan)
    path = Path(tempfile.mkdtemp(dir=_scratch().name), "samples.arrow")
    for _ in range(3):  # Whether arrays have a common shape may show only once their type is settled.
        tables = map(types, row_groups(plan, history, fields, seed))
        first, found = next(tables)
        steady, features = True, datasets.Features.from_dict(found)
        with pa.ipc.new_stream(str(path), first.schema.with_metadata(features.arrow_schema.metadata)) as out:
            for table, own in chain([(first, found)], tables):
                if steady := steady and own == found:
                    out.write_table(table)
        if steady:
            return datasets.Dataset.from_file(str(path), datasets.DatasetInfo(features=features))
    raise SchemaError(f"{history}: {UNSTEADY}")


def streamed(plan: Plan, history: str) -> Any:
    """The first rows give the features. Any dict is JSON, since later ones may have other keys."""
    fields, types, seed = Fields(plan.layout, json=_HAS_JSON and "always"), _Types(True), plan_seed(plan)
    _, found = types(next(row_groups(plan, history, fields, seed, _STREAMED_GROUP)))
    if '"dtype": "null"' in json.dumps(found):  # They don't show the type of some field.
        learn_types(plan, history, fields)
        _, found = types(next(row_groups(plan, history, fields, seed, _STREAMED_GROUP)))
    stream = _Stream(plan, history, fields, types, found, seed)
    features = datasets.Features.from_dict(found)
    return datasets.IterableDataset.from_generator(stream, features, gen_kwargs={"pieces": _pieces(plan)})


def _pieces(plan: Plan) -> list[tuple[int, int, bool]]:
    """Return stretches of rows, or of whole shards where those can only be read through."""
    if plan.forward_only or not plan.rows.measurable():
        return (
            [(n, n + 1, True) for n in range(len(plan.shards))]
            if plan.whole
            else [(0, len(plan.shards), True)]
        )
    count = plan.rows.count()
    pieces = min(
        _FEWEST_PIECES << (count * plan.sample_size // (_FEWEST_PIECES * _PIECE_BYTES)).bit_length(),
        _MOST_PIECES,
    )
    pieces = max(min(pieces, count), 1)
    return [(start, stop, False) for start, stop in pairwise(count * n // pieces for n in range(pieces + 1))]


@dataclass(frozen=True)
class _Stream:
    plan: Plan
    history: str
    fields: Fields
    types: _Types
    features: dict[str, Any]
    seed: int

    def __reduce__(self) -> tuple[Any, ...]:
        """HF datasets pickles with dill, which fails on some functions and classes that our pickler takes."""
        return _unpickled, (pickled(vars(self)),)

    def __call__(self, pieces: list[tuple[int, int, bool]]) -> Iterator[dict[str, Any]]:
        for start, stop, of_shards in pieces:
            if not of_shards:
                plan = replace(
                    self.plan, rows=Pick(self.plan.rows, "slice", start=start, stop=stop, step=None)
                )
            else:
                plan = self.plan.within(start, stop) if self.plan.whole else self.plan
            seed = self.seed and self.seed + start
            for group in row_groups(plan, self.history, self.fields, seed, _STREAMED_GROUP):
                if group.num_rows:
                    yield from self._rows(group)

    def _rows(self, group: Any) -> list[dict[str, Any]]:
        table, found = self.types(group)
        if odd := [name for name in found | self.features if found.get(name) != self.features.get(name)]:
            raise SchemaError(
                f"{self.history}: {odd[0]!r} changes its type or its shape after the first rows, and a "
                "stream can't. Declare the field's type, or leave out streaming=True."
            )
        return table.to_pylist()


def _unpickled(state: bytes) -> _Stream:
    return _Stream(**pickle.loads(state))
