"""CBOR and JSON codecs, PIL images, bfloat16 arrays and zstd shards for atdata.

Every process that uses atdata imports this package, so each library is imported only when it is needed.
"""

from __future__ import annotations

import atdata
from atdata_codecs._bfloat16 import Bfloat16Array
from atdata_codecs._cbor import Cbor
from atdata_codecs._image import PilImage
from atdata_codecs._json import Json
from atdata_codecs._zstd import Zstd

__all__: list[str] = []


@atdata.hookimpl
def atdata_codecs() -> list[atdata.Codec]:
    return [Cbor(), Json()]


@atdata.hookimpl
def atdata_field_types() -> list[atdata.FieldType]:
    return [PilImage(), Bfloat16Array()]


@atdata.hookimpl
def atdata_compressions() -> list[atdata.Compression]:
    return [Zstd()]
