"""Mixtures of datasets. Users call `atdata.mix`."""

from __future__ import annotations

import atdata

__all__: list[str] = []


@atdata.hookimpl
def atdata_operations() -> list[type]:
    from atdata_mix._fixed_shares import FixedShares
    from atdata_mix._stream import Stream

    return [FixedShares, Stream]
