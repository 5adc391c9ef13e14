"""Datasets side by side. Users call `atdata.join`."""

from __future__ import annotations

import atdata

__all__: list[str] = []


@atdata.hookimpl
def atdata_operations() -> list[type]:
    from atdata_join._joined import Joined

    return [Joined]
