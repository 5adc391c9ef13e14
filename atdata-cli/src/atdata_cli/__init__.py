"""The `atdata` command, and how datasets look in a notebook."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import atdata

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run a command, and exit: 0 on success, 1 on an error or damage, 2 on wrong usage."""
    from atdata_cli import _commands  # Every process imports this package, and few need Typer.

    _commands.main(arguments)


@atdata.hookimpl(trylast=True)
def atdata_html(value: Any) -> str:
    from atdata_cli._html import html_of

    return html_of(value)
