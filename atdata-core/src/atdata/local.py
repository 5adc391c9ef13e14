"""`LocalIndex`, the index behind `@local/...`. The atdata-index-sqlite plugin provides it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from atdata.errors import NotInstalledError

if TYPE_CHECKING:
    from atdata_index_sqlite import LocalIndex

__all__ = ["LocalIndex"]


def __getattr__(name: str) -> Any:
    if name != "LocalIndex":
        raise AttributeError(f"module 'atdata.local' has no attribute {name!r}")
    try:
        import atdata_index_sqlite
    except ImportError as error:
        raise NotInstalledError(
            f"LocalIndex needs atdata-index-sqlite, which can't be imported ({error}). In a checkout of "
            "atdata, run pip install ./atdata-index-sqlite."
        ) from error
    return atdata_index_sqlite.LocalIndex
