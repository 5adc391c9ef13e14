"""Markers that decode pictures, sound and video, and what a plugin needs to add its own."""

from typing import TYPE_CHECKING

from atdata import _forwarded
from atdata._samples.media import MediaType

__all__ = ["Frames", "MediaType", "Picture", "Sound", "read_picture", "resize"]

if TYPE_CHECKING:
    from atdata_media import Frames, Picture, Sound, read_picture, resize
else:
    __getattr__ = _forwarded.getter("media", __all__)
