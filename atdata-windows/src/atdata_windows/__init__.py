"""Windows over neighbouring rows. Users call `Dataset.windows`."""

from __future__ import annotations

import atdata

__all__: list[str] = []


@atdata.hookimpl
def atdata_operations() -> list[type]:
    from atdata_windows._part import Windowed

    return [Windowed]
