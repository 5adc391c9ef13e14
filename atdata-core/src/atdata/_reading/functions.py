"""What users' functions are declared to return, and making samples of what they do return."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import repeat
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

from atdata._samples.batch import SampleBatch
from atdata._samples.layout import is_sample_type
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
    if type(value) is dict or (returns is DictSample and isinstance(value, Mapping)):
        value = value if isinstance(value, DictSample) else DictSample(value)
    if value is None or not isinstance(value, returns or object):
        raise Unfit(f"{describe(value)}, not {returns.__name__ if returns else 'a sample'}")
    return value


def as_samples(result: Any, returns: type | None, *, columns: bool) -> list[Any]:
    """Take an iterable of samples or, if `columns`, also a mapping of columns."""
    if columns and isinstance(result, Mapping):
        result = _rows_of(result)
        if returns in (None, DictSample):
            return result
    elif isinstance(result, str | bytes | Mapping) or not isinstance(result, Iterable | SampleBatch):
        raise Unfit(f"{describe(result)}, not a list of samples{' or a mapping of columns' * columns}")
    return [as_sample(value, returns) for value in result]


def _rows_of(result: Mapping[Any, Any]) -> list[Any]:
    columns = {}
    for name, column in result.items():
        if (
            isinstance(column, str | bytes | Mapping)
            or not hasattr(column, "__len__")
            or getattr(column, "ndim", 1) == 0
        ):
            raise Unfit(f"{describe(column)} for {name!r}, not a column with a value for each row")
        numbers = isinstance(column, np.ndarray) and column.ndim == 1 and column.dtype.kind in "biuf"
        columns[name] = column.tolist() if numbers else column
    if len(lengths := {len(column) for column in columns.values()}) > 1:
        listed = ", ".join(f"{name!r} has {len(column):,}" for name, column in columns.items())
        raise Unfit(f"columns of {len(lengths)} different lengths: {listed}")
    return list(map(DictSample, map(zip, repeat(columns), zip(*columns.values(), strict=True))))
