"""The command `atdata view`, which shows a dataset in the browser."""

from __future__ import annotations

from typing import Any

import atdata

__all__: list[str] = []


@atdata.hookimpl
def atdata_commands() -> list[Any]:
    from atdata_viewer._command import view  # Every process imports this package, and few need Typer.

    return [view]
