"""Pictures, sound and video for atdata. Users take the markers from `atdata.media`.

Every process that uses atdata imports this package, so each library is imported only when it is needed.
"""

from __future__ import annotations

import atdata
from atdata.kit.samples import PICTURES
from atdata_media._boxes import Boxes, Points
from atdata_media._crops import Extent, misfit
from atdata_media._frames import Frames
from atdata_media._headers import extent_of
from atdata_media._moved import Moved
from atdata_media._picture import MovedMask, Picture
from atdata_media._pixels import PictureCodec, open_picture, orientation_of, pillow, read_picture
from atdata_media._resizing import resize
from atdata_media._sound import Sound

__all__ = [
    "Boxes",
    "Extent",
    "Frames",
    "Picture",
    "Points",
    "Sound",
    "extent_of",
    "misfit",
    "open_picture",
    "orientation_of",
    "pillow",
    "read_picture",
    "resize",
]


@atdata.hookimpl
def atdata_field_types() -> list[atdata.FieldType]:
    return [Picture(), Sound(), Frames(1), Boxes("image"), Points("image"), Moved(), MovedMask()]


@atdata.hookimpl(trylast=True)
def atdata_codecs() -> list[atdata.Codec]:
    return list(map(PictureCodec, PICTURES))
