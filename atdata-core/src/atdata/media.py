"""Markers that decode pictures, sound and video, and what a plugin needs to add its own."""

from typing import TYPE_CHECKING

from atdata import _forwarded
from atdata._samples.media import MediaType, StoredMedia
from atdata._samples.rates import note_rate

__all__ = [
    "Boxes", "Frames", "MediaType", "Picture", "Points", "Sound", "StoredMedia", "note_rate", "read_picture",
    "resize",
]  # fmt: skip

if TYPE_CHECKING:
    from atdata_media import Boxes, Frames, Picture, Points, Sound, read_picture, resize
else:
    __getattr__ = _forwarded.getter("media", __all__)
