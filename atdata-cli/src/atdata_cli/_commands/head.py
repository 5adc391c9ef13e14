"""`atdata head`."""

from __future__ import annotations

import base64
import datetime as dt
import math
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any

import numpy as np
import typer

from atdata import Dataset, load_dataset
from atdata.kit import plan_of
from atdata.kit.samples import KEY, describe_file, extensions, fields_of, is_sample_type
from atdata_cli._commands import output
from atdata_cli._first_rows import HeadRow, head_rows
from atdata_cli._preview import cells_of, field_types, summary, words_for

_CHARACTERS = 100
_NARROWEST_COLUMN = 14


def head(
    path: output.DatasetPath,
    n: Annotated[int, typer.Option("-n", min=0, metavar="N", help="How many samples.")] = 5,
    split: output.Split = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object a line, uncut.")] = False,
    keys: Annotated[bool, typer.Option("--keys", help="Show every key, even a mere number.")] = False,
    whole: Annotated[
        bool, typer.Option("--whole", help="With --json, print media too, not only their kind and size.")
    ] = False,
    config: output.Config = None,
) -> None:
    """Print the first samples."""
    dataset = chosen_split(path, split, config, quiet=as_json)
    if as_json:
        for look in head_rows(plan_of(dataset), n):
            output.json_line(_line(look, keys, {} if whole else look.files))
        return
    rows, keyed = [], keys
    for look in head_rows(plan_of(dataset), n):
        cells = cells_of(look.sample).items()
        row = {name: words_for(value, look.files.get(name), _CHARACTERS) for name, value in cells}
        rows.append({KEY: summary(look.key or "", _CHARACTERS)} | row)
        keyed |= look.named or bool(look.files)
    names = list(field_types(plan_of(dataset).layout, rows))
    names = [KEY] * keyed + [name for name in names if name != KEY]
    rows = [{name: row[name] for name in names if name in row} for row in rows]
    if len(names) * _NARROWEST_COLUMN <= output.console().width or not rows:
        if names:
            output.table(names, ([row.get(name, "") for name in names] for row in rows))
        return
    for number, row in enumerate(rows):
        output.table([f"sample {number}", ""], [*row.items(), *[("", "")] * (number < len(rows) - 1)])


def chosen_split(path: str, split: str | None, config: str | None, *, quiet: bool) -> Dataset[Any]:
    """Without a `split`, return the first."""
    if split is not None:
        return load_dataset(path, split=split, name=config)
    if not (splits := load_dataset(path, name=config)):
        raise typer.Exit
    name, dataset = next(iter(splits.items()))
    if len(splits) > 1 and not quiet:
        output.remark("note", f"This is '{name}'. The splits are {', '.join(splits)}; choose with --split.")
    return dataset


def _line(look: HeadRow, keyed: bool, files: dict[str, bytes]) -> Any:
    if not (keyed or files):
        return as_json_value(look.sample)
    cells = cells_of(look.sample)
    short = {name: f"<{words}>" for name in cells if (words := describe_file(files.get(name)))}
    return as_json_value({KEY: look.key} | cells | short)


def as_json_value(value: Any) -> Any:
    if isinstance(value, Enum):
        return as_json_value(value.value)
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind in "biu":
            return value.tolist()
        as_text = value.dtype.kind in "mM" or value.dtype.type in (np.longdouble, np.clongdouble)
        return as_json_value((value.astype(str) if as_text else value).tolist())
    if isinstance(value, Decimal):  # SQL gives these for sums.
        return int(value) if value == int(value) else float(value)
    if isinstance(value, float) and not math.isfinite(value):
        return {"inf": "Infinity", "-inf": "-Infinity"}.get(str(value), "NaN")
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, list | tuple):
        return list(map(as_json_value, value))
    if isinstance(value, dict) or is_sample_type(type(value)):
        pairs = [[as_json_value(key), as_json_value(item)] for key, item in fields_of(value).items()]
        keyed = {str(key): item for key, item in pairs}
        return keyed if len(keyed) == len(pairs) else pairs  # 1 and "1" are one key in JSON.
    for field_type in extensions.current().field_types:
        for cls in type(value).__mro__[:-1]:
            if found := field_type.for_annotation(cls):
                return as_json_value(found.encode(value))
    return value.isoformat() if isinstance(value, dt.date) else str(value)
