"""The `atdata` command."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Sequence
from types import FunctionType
from typing import Annotated, Any, NoReturn

import typer

import atdata
from atdata.errors import AtdataError, AtdataWarning, FormatError
from atdata.kit.hooks import every_answer
from atdata.kit.shards import kernel
from atdata_cli._commands import (
    asking,
    cache,
    convert,
    head,
    index,
    inspect,
    offsets,
    output,
    plugins,
    verify,
)

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
app.command()(convert.convert)
app.command()(inspect.inspect)
app.command()(head.head)
app.command()(asking.stats)
app.command()(asking.query)
app.command()(asking.diff)
app.command()(asking.purge)
app.command()(verify.verify)
app.command()(offsets.offsets)
app.command()(index.ls)
app.command()(index.log)
app.command()(index.save)
app.command()(index.rm)
app.add_typer(cache.app, name="cache")
app.command("plugins")(plugins.list_plugins)

# The library's messages name Python's arguments.
_AS_OPTIONS = {
    "overwrite=True": "--overwrite",
    "append=True": "--append",
    "force=True": "--force",
    "resume=True": "--resume",
    "num_workers": "--num-workers",
    "max_shard_size": "--max-shard-size",
    "max_shard_samples": "--max-shard-samples",
    "sample_type=": "--type ",
    "a sample_type": "--type",
    "split=": "--split ",
    "Pass name=,": "Pass --config,",
    "Leave name out": "Leave --config out",
    ", or skip such samples with on_error='warn'": "",
}


@app.callback(invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
def _top(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", help="Print the version, and which kernel reads.")
    ] = False,
) -> None:
    """Convert, look at and check datasets in WebDataset tar shards."""
    if version:
        output.line(f"atdata {atdata.__version__}")
        output.line(f"kernel: {kernel.description}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        output.write(context.get_help())


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run a command, and exit: 0 on success, 1 on an error or damage, 2 on wrong usage."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.simplefilter("default", AtdataWarning)
        warnings.showwarning = lambda message, *_, **__: output.remark("warning", _reworded(message))
        try:
            _add_commands_of_plugins(sys.argv[1:] if arguments is None else arguments)
            status = app(arguments, prog_name="atdata", standalone_mode=False)
        except (KeyboardInterrupt, typer.Abort):
            status = 130
        except Exception as error:
            if os.environ.get("ATDATA_DEBUG"):
                raise
            status = _report(error)
    sys.exit(status or 0)


def _add_commands_of_plugins(arguments: Sequence[str]) -> None:
    """A command of our own needs none of them, and no plugin can replace it."""
    known = typer.main.get_group(app).commands
    if not (arguments and arguments[0] in known):
        for command in every_answer("atdata_commands", FunctionType):
            if typer.main.get_command_name(command.__name__) not in known:
                app.command()(command)


def _report(error: Any) -> int:
    if hasattr(error, "format_message"):  # Typer doesn't export the class of its usage errors.
        context = getattr(error, "ctx", None)
        command = context.command_path if context else "atdata"
        output.remark("error", f"{error.format_message()} See '{command} --help'.")
        return 2
    if isinstance(error, FormatError):  # It may list bad files and rows.
        output.remark("error", *_reworded(error).split("\n"))
    elif isinstance(error, AtdataError | OSError):
        output.remark("error", _reworded(error))
    else:
        output.remark("error", f"{type(error).__name__}: {error} (ATDATA_DEBUG=1 shows the traceback)")
    return 1


def _reworded(message: object) -> str:
    text = str(message)
    for argument, option in _AS_OPTIONS.items():
        text = text.replace(argument, option)
    return text
