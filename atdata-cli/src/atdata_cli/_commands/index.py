"""`atdata ls`, `log`, `save` and `rm`."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from atdata import Index, load_dataset, open_index
from atdata.errors import AtdataError
from atdata_cli._commands import output
from atdata_cli._commands.asking import differences
from atdata_cli._preview import summary
from atdata_names import Entry, index_of, parse_reference, reference_to

Name = Annotated[str, typer.Argument(metavar="NAME", help="As in digits, digits@2 or @team/digits.")]


def ls(
    prefix: Annotated[str, typer.Argument(metavar="[INDEX]", help="As in @team.")] = "@local",
    as_json: output.Json = False,
) -> None:
    """List the named datasets."""
    index = open_index(prefix)
    entries = index.list()
    if as_json:
        for entry in entries:
            output.json_line(_facts(index, entry))
    elif entries:
        rows = [
            (f"@{index.prefix}/{e.name}", str(e.version), _splits(e), _created(e), summary(_about(e), 80))
            for e in entries
        ]
        output.table(["name", "version", "splits", "created", "description"], rows, numeric=["version"])
    else:
        name = "NAME" if index.prefix == "local" else f"@{index.prefix}/NAME"
        output.remark("note", f"@{index.prefix} has no datasets. Name one with `atdata save PATH {name}`.")


def log(name: Name, as_json: output.Json = False) -> None:
    """Show a name's versions, newest first, what each changed, and where it came from."""
    index = _index_of(name)
    entries = index.versions(name)[::-1] if parse_reference(name)[2] is None else [index.get(name)]
    for entry in entries:
        lineage = index.lineage(entry.name, entry.version).split("\n")
        changes = _changes(index, entry)
        if as_json:
            output.json_line(_facts(index, entry) | {"lineage": lineage, "changes": changes})
            continue
        if entry is not entries[0]:
            output.line()
        output.line(f"{reference_to(index, entry)}  {_created(entry)}  {_splits(entry)}", "bold")
        for text in filter(None, (_about(entry), _in_words(changes), *lineage)):
            output.line(f"  {text}")


def save(
    path: output.DatasetPath,
    name: Annotated[str, typer.Argument(metavar="NAME", help="As in digits or @team/digits.")],
    split: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Save only this split, or a part such as 'train[:10%]'."),
    ] = None,
    description: Annotated[str, typer.Option(metavar="TEXT", help="What the dataset is.")] = "",
    tags: Annotated[list[str] | None, typer.Option("--tag", metavar="TAG", help="May be repeated.")] = None,
    copy: Annotated[bool, typer.Option("--copy", help="Copy the samples into the index's store.")] = False,
    config: output.Config = None,
) -> None:
    """Give a dataset a name, as a new version unless it is unchanged."""
    index = _index_of(name)
    data = load_dataset(path, split=split, name=config)
    entry = index.save(name, data, description=description, tags=tags or (), copy=copy)
    output.line(f"Saved as {reference_to(index, entry)}: {_splits(entry)}")


def rm(name: Name) -> None:
    """Forget a name, or one version. Only the index's own copies are deleted."""
    index = _index_of(name)
    index.remove(name)
    output.line(f"Removed {name if name.startswith('@') else f'@{index.prefix}/{name}'}")


def _changes(index: Index, entry: Entry) -> dict[str, int] | str | None:
    """Count the rows that differ from the version before, or say why that can't be done."""
    if not (earlier := [own for own in index.versions(entry.name) if own.version < entry.version]):
        return None
    try:
        found = differences(
            *(load_dataset(reference_to(index, own), index=index) for own in (earlier[-1], entry))
        )
    except AtdataError as error:
        return f"not compared: {error}"
    return {
        word: sum(len(vars(own)[word]) for own in found.values()) for word in ("added", "removed", "changed")
    }


def _in_words(changes: dict[str, int] | str | None) -> str | None:
    return (
        ", ".join(f"{rows:,} {word}" for word, rows in changes.items())
        if isinstance(changes, dict)
        else changes
    )


def _index_of(name: str) -> Index:
    return index_of(name if name.startswith("@") else "@local/" + name)


def _splits(entry: Entry) -> str:
    return ", ".join(
        name if count is None else f"{name} ({count:,})" for name, count in entry.num_samples.items()
    )


def _created(entry: Entry) -> str:
    return f"{entry.created.astimezone():%Y-%m-%d %H:%M}"


def _about(entry: Entry) -> str:
    return " ".join(filter(None, [entry.description, *(f"#{tag}" for tag in entry.tags)]))


def _facts(index: Index, entry: Entry) -> dict[str, Any]:
    return {
        "name": entry.name,
        "version": entry.version,
        "path": reference_to(index, entry),
        "splits": dict(entry.num_samples),
        "description": entry.description,
        "tags": list(entry.tags),
        "created": entry.created.isoformat(),
    }
