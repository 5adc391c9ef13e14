"""Pictures, sound and video for atdata. Users take the markers from `atdata.media`.

Every process that uses atdata imports this package, so each library is imported only when it is needed.
"""

from __future__ import annotations

import atdata
from atdata_media._frames import Frames
from atdata_media._picture import Picture
from atdata_media._sound import Sound

__all__ = ["Frames", "Picture", "Sound"]


@atdata.hookimpl
def atdata_field_types() -> list[atdata.FieldType]:
    return [Picture(), Sound(), Frames(1)]
