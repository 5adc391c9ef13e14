"""Markers that decode pictures, sound and video, and what a plugin needs to add its own.

`Picture`, `Sound` and `Frames` come from the plugin atdata-media.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from atdata._samples.media import MediaType
from atdata._samples.pictures import read_picture
from atdata._samples.resizing import resize
from atdata.errors import require

if TYPE_CHECKING:
    from atdata_media import Frames, Picture, Sound

__all__ = ["Frames", "MediaType", "Picture", "Sound", "read_picture", "resize"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        extra = {"Picture": "images", "Sound": "audio", "Frames": "video"}.get(name)
        if extra is None:
            raise AttributeError(f"module 'atdata.media' has no attribute {name!r}.")
        return getattr(require("atdata_media", extra=extra, purpose=name), name)
