"""The importers of the core."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from atdata.hookspecs import hookimpl


@hookimpl
def atdata_importers() -> Iterable[Any]:
    # Only `convert` asks, so `import atdata` doesn't pay for them.
    from atdata._importing.formats import IMPORTERS

    return IMPORTERS
