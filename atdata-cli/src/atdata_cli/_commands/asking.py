"""`atdata stats`, `query`, `diff` and `purge`."""

from __future__ import annotations

from typing import Annotated, Any

import typer

import atdata
from atdata import Dataset, load_dataset
from atdata.kit.samples import counted
from atdata_cli._commands import output
from atdata_cli._commands.head import as_json_value, chosen_split
from atdata_cli._preview import summary

_SHOWN_KEYS = 20
_CHARACTERS = 100


def stats(
    path: output.DatasetPath,
    split: output.Split = None,
    as_json: output.Json = False,
    config: output.Config = None,
) -> None:
    """Show each field's missing values, range, commonest values and exact copies."""
    found = chosen_split(path, split, config, quiet=as_json).describe()
    if as_json:
        return output.json_line(found.as_json())
    for line in repr(found).split("\n"):
        output.line(line)


def query(
    path: output.DatasetPath,
    sql: Annotated[
        str, typer.Argument(metavar="SQL", help="A SELECT, in which the dataset is the table ds.")
    ],
    split: output.Split = None,
    as_json: output.Json = False,
    config: output.Config = None,
) -> None:
    """Run a query, and print its result."""
    table = chosen_split(path, split, config, quiet=as_json).sql(sql)
    rows = (
        row
        for batch in table.to_batches(1024)
        for row in zip(*(c.to_pylist() for c in batch.columns), strict=True)
    )
    if as_json:
        for row in rows:
            output.json_line(as_json_value(dict(zip(table.column_names, row, strict=True))))
        return
    numeric = [
        field.name for field in table.schema if str(field.type).startswith(("int", "uint", "do", "fl", "dec"))
    ]
    texts = (
        [
            summary(value if isinstance(value, list | dict | bytes) else str(value), _CHARACTERS)
            for value in row
        ]
        for row in rows
    )
    output.table(table.column_names, texts, numeric)


def differences(old: Any, new: Any) -> dict[str, Any]:
    """Compare two mappings of split to dataset. A split that one lacks counts as empty."""

    def of(splits: Any, others: Any, name: str) -> Dataset[Any]:
        return splits[name] if name in splits else others[name][:0]

    return {name: atdata.diff(of(old, new, name), of(new, old, name)) for name in {**old, **new}}


def diff(
    old: Annotated[str, typer.Argument(metavar="OLD", help="A path, or a name such as @local/pets@1.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="Another.")],
    split: Annotated[str | None, typer.Option(metavar="NAME", help="Compare only this split.")] = None,
    as_json: output.Json = False,
) -> None:
    """List the keys of the samples that were added, removed and changed."""
    found = differences(
        *({split: load_dataset(path, split=split)} if split else load_dataset(path) for path in (old, new))
    )
    for name, own in found.items():
        if as_json:
            output.json_line({"split": name, **vars(own)})
            continue
        output.line(f"{name}: {own}", "bold")
        for word, keys in vars(own).items():
            more = f" and {len(keys) - _SHOWN_KEYS:,} more; --json lists all" * (len(keys) > _SHOWN_KEYS)
            if keys:
                output.line(f"  {word}: {', '.join(keys[:_SHOWN_KEYS])}{more}")


def purge(
    path: Annotated[str, typer.Argument(metavar="PATH", help="A folder or a bucket's prefix.")],
    keys: Annotated[list[str], typer.Argument(metavar="KEY...", help="The samples' keys.")],
    force: Annotated[bool, typer.Option("--force", help="Go on even if saved versions then break.")] = False,
    split: Annotated[str | None, typer.Option(metavar="NAME", help="Whose keys they are.")] = None,
) -> None:
    """Erase samples for good."""
    atdata.purge(path, keys, force, split=split)
    output.line(f"Erased {counted(len(set(keys)), 'sample')}.")
