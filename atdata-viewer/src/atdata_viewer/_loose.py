"""A small folder of loose files, such as pictures, is shown from shards in the temporary folder."""

from __future__ import annotations

import atexit
import sys
import tempfile
from itertools import accumulate
from pathlib import Path
from typing import Any

import atdata
from atdata.errors import ArgumentError

_LARGEST = 2_000_000_000


def converted(folder: Path) -> atdata.DatasetDict[Any]:
    """The shards are deleted when the process ends."""
    sizes = (path.stat().st_size for path in folder.rglob("*") if path.is_file())
    if any(total > _LARGEST for total in accumulate(sizes)):
        raise ArgumentError(
            f"{folder} holds no shards, and over 2 GB of other files. Make shards of it once, with `atdata "
            "convert`, and view those."
        )
    print(f"{folder} holds no shards. Making some in the temporary folder.", file=sys.stderr)
    scratch = tempfile.TemporaryDirectory(prefix="atdata-view-", ignore_cleanup_errors=True)
    atexit.register(scratch.cleanup)
    return atdata.convert(folder, Path(scratch.name, folder.resolve().name), on_error="warn")
