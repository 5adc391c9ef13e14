"""Writing to the terminal. No text that passes through here is obeyed as markup or a control code."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal, TypeVar

import typer
from rich.console import Console
from rich.progress import track
from rich.table import Table
from rich.text import Text

from atdata.kit.samples import counted
from atdata_cli._preview import printable

T = TypeVar("T")
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
DatasetPath = Annotated[
    str,
    typer.Argument(metavar="PATH", help="A shard, pattern, folder or URL, or a name such as @local/digits."),
]
Split = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="A split, or a part such as 'test[100:]'. Default: the first."),
]
Config = Annotated[
    str | None, typer.Option("--config", metavar="NAME", help="A configuration of the dataset's card.")
]

_CLOSED_PIPE = 141  # What a shell reports for a program that SIGPIPE ended.
_UNLIMITED = 100_000


def console() -> Console:
    """In a pipe, lines are never wrapped."""
    return Console(width=None if sys.stdout.isatty() else _UNLIMITED)


def write(text: str) -> None:
    try:
        print(text, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again at exit.
        raise typer.Exit(_CLOSED_PIPE) from None


def _show(renderable: Any, **options: Any) -> None:
    screen = console()
    with screen.capture() as captured:
        screen.print(renderable, **options)
    write("\n".join(row.rstrip() for row in captured.get().splitlines()))


def line(text: str = "", style: str = "") -> None:
    _show(Text(printable(text), style), soft_wrap=True)


def remark(label: Literal["error", "warning", "note"], text: str, *more: str) -> None:
    """Write a line to the standard error, and any `more` indented below it."""
    style = {"error": "bold red", "warning": "bold yellow", "note": "dim"}[label]
    text = "\n  ".join(map(printable, (text, *more)))
    Console(stderr=True).print(Text.assemble((f"{label}: ", style), text), soft_wrap=True)


def table(heads: Sequence[str] | None, rows: Iterable[Sequence[str]], numeric: Sequence[str] = ()) -> None:
    rows = list(rows)
    grid = Table(box=None, pad_edge=False, show_header=heads is not None)
    for head in heads or [""] * len(rows[0]):
        grid.add_column(
            Text(printable(head)), justify="right" if head in numeric else "left", overflow="fold"
        )
    for row in rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    _show(grid)


def json_line(value: Any) -> None:
    """Only ASCII is written, so the control codes of any encoding are escaped."""
    write(json.dumps(value, allow_nan=False))


def with_progress(verb: str, shards: Sequence[T]) -> Iterable[T]:
    """Show a bar while the caller goes through the shards, if the standard error is a terminal."""
    if not sys.stderr.isatty():
        return shards
    return track(
        shards, f"{verb} {counted(len(shards), 'shard')}", console=Console(stderr=True), transient=True
    )
