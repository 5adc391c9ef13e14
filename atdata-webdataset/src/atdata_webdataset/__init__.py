"""What needs the webdataset library: its format for tensors, and datasets as its pipelines."""

from __future__ import annotations

from typing import Any

import numpy as np

import atdata

__all__: list[str] = []


class Tensors(atdata.Codec):
    holds_samples = False

    def __init__(self, name: str) -> None:
        self.name = name

    def decode(self, payload: bytes) -> Any:
        from webdataset import tenbin  # It imports torch, if that is there.

        return [np.array(array) for array in tenbin.decode_buffer(payload)]


@atdata.hookimpl
def atdata_codecs() -> list[atdata.Codec]:
    return [Tensors("ten"), Tensors("tb")]
