"""What users' functions are declared to return, and making samples of what they do return."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, partial
from itertools import repeat, starmap
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

from atdata._samples.batch import SampleBatch
from atdata._samples.derived import Borrowed, derived, fields_of, is_made
from atdata._samples.layout import is_sample_type, layout_of
from atdata._samples.lazy_batch import UnreadColumn
from atdata._samples.mismatch import describe
from atdata._samples.sample import DictSample


class Unfit(Exception):
    """A function's result that is not what it should be. It completes "the function returned ..."."""


def return_type(function: Callable[[Any], Any], *, several: bool) -> type | None:
    """Return the sample type that a function is declared to return, or with `several` to return many of."""
    declared = _declared(function)
    if several and not _is_dict(declared):
        declared = next(iter(get_args(declared)), None)
    if _is_dict(declared):
        return DictSample
    return declared if is_sample_type(declared) else None


def _is_dict(declared: Any) -> bool:
    return (get_origin(declared) or declared) in (dict, DictSample)


def _declared(function: Callable[[Any], Any]) -> Any:
    while isinstance(function, partial):
        function = function.func
    if isinstance(function, type):
        return function if is_sample_type(function) else None
    target = function if inspect.isroutine(function) else type(function).__call__
    try:
        declared = getattr(target, "__annotations__", {}).get("return")
        if isinstance(declared, str) and inspect.isfunction(plain := getattr(target, "__func__", target)):
            # Only the return annotation has to resolve. A class local to a function is among the closure.
            holder = type("Holder", (), {"__annotations__": {"return": declared}})
            names = dict(inspect.getclosurevars(plain).nonlocals)
            return get_type_hints(holder, plain.__globals__, names)["return"]
    except (NameError, AttributeError, TypeError, ValueError):
        return None
    return declared


def as_sample(value: Any, returns: type | None) -> Any:
    """Other mappings than `dict` keep their class and its methods, unless a `dict` was declared."""
    if returns is None and type(value) is dict:
        return DictSample(value)
    if type(value) is dict or (returns is DictSample and isinstance(value, Mapping)):
        value = value if isinstance(value, DictSample) else DictSample(value)
    if value is None or (returns and not isinstance(value, returns)):
        raise Unfit(f"{describe(value)}, not {returns.__name__ if returns else 'a sample'}")
    count = field_count(type(value))  # type: ignore[arg-type]
    return value if count is None or len(value.__dict__) <= count else _with_new_fields(value, returns)


@lru_cache(maxsize=256)
def field_count(cls: type | None) -> int | None:
    """Return None unless any further attribute of such a sample must have been set from outside."""
    return (
        len(layout_of(cls).fields)
        if is_sample_type(cls) and cls.__dictoffset__ and layout_of(cls).inert
        else None
    )


def _with_new_fields(sample: Any, returns: type | None) -> Any:
    """A function has set attributes that are no fields, and which a batch or a write would drop."""
    cls, fields = type(sample), layout_of(type(sample)).fields
    known = {field.attribute for field in fields}
    new = {n: v for n, v in vars(sample).items() if n not in known and n[0] != "_" and not hasattr(cls, n)}
    if not new:
        return sample
    if returns or not is_made(cls):
        name = next(iter(new))
        raise Unfit(
            f"a {cls.__name__} on which it has set {name!r}, which is no field of that class. Add the field "
            f"to the class, or return a dict, as in {{**row, {name!r}: ...}}"
        )
    columns = (*(Borrowed(field.name, cls) for field in fields), *starmap(Borrowed.like, new.items()))
    return layout_of(derived(cls.__name__, columns)).build([*fields_of(sample).values(), *new.values()])


def as_samples(result: Any, returns: type | None, *, columns: bool) -> list[Any]:
    """Take an iterable of samples, a data frame or, if `columns`, also a mapping of columns."""
    if isinstance(result, SampleBatch):
        result = _samples_in(result)
    elif (table := _frame_columns(result)) is not None or (columns and isinstance(result, Mapping)):
        result = _rows_of(result if table is None else table)
        if returns in (None, DictSample):
            return result
    elif isinstance(result, str | bytes | Mapping) or not isinstance(result, Iterable):
        raise Unfit(f"{describe(result)}, not a list of samples{' or a mapping of columns' * columns}")
    return [as_sample(value, returns) for value in result]


def _frame_columns(result: Any) -> dict[Any, Any] | None:
    """Return the columns of a table of pandas, Arrow or Polars, which would iterate over something else."""
    if hasattr(type(result), "to_pydict"):
        return result.to_pydict()
    if not (hasattr(type(result), "columns") and hasattr(type(result), "to_dict")):
        return None
    if len(set(result.columns)) < len(result.columns):
        raise Unfit("a DataFrame that names a column twice")
    return {name: result[name].to_list() for name in result.columns}


def _samples_in(batch: SampleBatch[Any]) -> Iterable[Any]:
    """Return a batch's samples as its columns have them now. The function may have changed those."""
    layout, samples = batch._layout, batch._samples
    fields = {field.attribute: field for field in layout.fields} if layout else {}
    if not batch._columns:
        return batch
    columns = {
        name: batch._rows(name, True) if batch._shapes.get(name) else column
        for name, column in batch._columns.items()
    }
    rows = _rows_of(columns)
    if len(rows) != len(batch):
        raise Unfit(f"a batch of {len(batch):,} rows, with columns of {len(rows):,}")
    for number, row in enumerate(rows):
        old = samples[number] if samples else None
        if layout is None:  # A field that this sample lacked has None in the column.
            rows[number] = DictSample({n: v for n, v in row.items() if v is not None or n in (old or row)})
        else:
            rows[number] = object.__new__(layout.cls) if old is None else copy.copy(old)
            for name, value in row.items():
                array = name in fields and fields[name].is_array and type(value) in (int, float, bool)
                object.__setattr__(rows[number], name, columns[name][number, ...] if array else value)
    return rows


def _rows_of(result: Mapping[Any, Any]) -> list[Any]:
    columns = {}
    for name, column in result.items():
        column = column.values_or_files() if type(column) is UnreadColumn else column
        if (
            isinstance(column, str | bytes | Mapping)
            or not hasattr(column, "__len__")
            or getattr(column, "ndim", 1) == 0
        ):
            raise Unfit(f"{describe(column)} for {name!r}, not a column with a value for each row")
        numbers = isinstance(column, np.ndarray) and column.ndim == 1 and column.dtype.kind in "biuf"
        columns[str.__str__(name) if isinstance(name, str) else name] = column.tolist() if numbers else column
    if len(lengths := {len(column) for column in columns.values()}) > 1:
        listed = ", ".join(f"{name!r} has {len(column):,}" for name, column in columns.items())
        raise Unfit(f"columns of {len(lengths)} different lengths: {listed}")
    return list(map(DictSample, map(zip, repeat(columns), zip(*columns.values(), strict=True))))
