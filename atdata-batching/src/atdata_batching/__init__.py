"""Rows and batches that are planned from the samples' sizes. Users call `pack`, or pass a `Budget`."""

from __future__ import annotations

import atdata

__all__: list[str] = []


@atdata.hookimpl
def atdata_operations() -> list[type]:
    from atdata_batching._pack import Packed

    return [Packed]
