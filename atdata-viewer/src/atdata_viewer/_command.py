"""`atdata view`."""

from __future__ import annotations

import signal
from importlib.util import find_spec
from typing import Annotated

import typer

from atdata.errors import require

_PATH = "A shard, pattern, folder or URL, or a name such as @local/digits. Without one, all names are listed."


def view(
    path: Annotated[str | None, typer.Argument(metavar="[PATH]", help=_PATH)] = None,
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="Default: a free one.", show_default=False)
    ] = 0,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the URL.")] = False,
    config: Annotated[
        str | None, typer.Option(metavar="NAME", help="A configuration of the dataset's card.")
    ] = None,
) -> None:
    """Browse, filter and correct a dataset in the browser."""
    for library in ("starlette", "uvicorn", "PIL", "pyarrow", "duckdb"):
        if find_spec(library) is None:  # Importing them all now would delay the first rows.
            require(library, extra="viewer", purpose="atdata view")
    from atdata_viewer._catalog import Catalog
    from atdata_viewer._memory import be_sparing
    from atdata_viewer._serving import serve

    be_sparing()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that temporary files are deleted.
    serve(Catalog(path, config), port, open_browser=not no_browser)
