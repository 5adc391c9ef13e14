"""Edits and splits as views. Users call them as methods of `Dataset`."""

from __future__ import annotations

import atdata

__all__: list[str] = []


@atdata.hookimpl
def atdata_operations() -> list[type]:
    from atdata_edit._edited import Edited

    return [Edited]
