"""`LocalIndex`, the index behind `@local/...`."""

from typing import TYPE_CHECKING

from atdata import _forwarded

__all__ = ["LocalIndex"]

if TYPE_CHECKING:
    from atdata_index_sqlite.index import LocalIndex
else:
    __getattr__ = _forwarded.getter("local", __all__)
