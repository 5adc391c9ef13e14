"""The marker `Frames`."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from atdata.errors import ArgumentError
from atdata.media import StoredMedia
from atdata_media import _containers
from atdata_media._crops import AREA, Cropping, Extent, Geometry
from atdata_media._lengths import check_whole, container_of
from atdata_media._marker import LARGEST_RESULT, check_claim
from atdata_media._pixels import turned
from atdata_media._resizing import resize
from atdata_media._stretches import Span, Timed
from atdata_media._videos import Video, orientation_of


@dataclass(frozen=True, repr=False)
class Frames(Timed, Cropping):
    """Decodes `count` frames, evenly spaced in time from first to last, to `uint8[count, height, width, 3]`.

    A single frame is taken from the middle. `size`, `crop`, `flip`, `area` and `zoom` are as for `Picture`,
    and the same for all frames. `span`, `seconds` and `at` choose a stretch, as for `Sound`. A clip that is
    shorter than `seconds` goes on with its last frame.

    >>> clip: Annotated[NDArray, Frames(8, size=(224, 224), seconds=2, at="random"), Member("mp4")]
    """

    count: int
    size: tuple[int, int] | None = None
    _: KW_ONLY
    seconds: float | None = None
    at: Literal["start", "center", "random"] = "start"
    span: tuple[str, str] | None = None
    crop: Literal["center", "random", "fit"] | None = None
    flip: bool = False
    area: tuple[float, float] = AREA
    zoom: float = 1.0

    media = "video"

    def __post_init__(self) -> None:
        self._settle("count", self._whole("count", self.count, 100_000))
        self._check_crop()
        self._check_stretch()
        if self.size and 3 * self.count * self.size[0] * self.size[1] > LARGEST_RESULT:
            raise ArgumentError(f"{self.name} would take over {LARGEST_RESULT:,} bytes a clip. Ask for less.")

    @property
    def random(self) -> bool:
        return self.flip or "random" in (self.crop, self.at)

    @property
    def form(self) -> tuple[tuple[int, ...], np.dtype[Any]] | None:
        return ((self.count, *self.size, 3), np.dtype(np.uint8)) if self.size else None

    def geometry_of(self, media: StoredMedia) -> Geometry:
        if not isinstance(media.stored, memoryview):
            return self._geometry(Extent(*media.stored.shape[1:3]), media.draw)
        with _containers.opened(media.stored, in_part=True, probed=False) as container:
            video = Video(container)
            times = video.near(stated[0], stated[0]) if (stated := video.stated()) else video.times()
            [(_, frame)] = video.frames(times[:1].tolist())
            return self._geometry(Extent(frame.height, frame.width, orientation_of(frame)), media.draw)

    def _read(self, stored: Any, draw: int, out: NDArray[Any] | None, span: Span | None) -> NDArray[Any]:
        if not isinstance(stored, memoryview):
            return self._of_array(stored, draw, out)
        check_whole(stored)
        in_part, geometry = bool(self.seconds or span), None
        with _containers.opened(stored, in_part=in_part, probed=False) as container:
            video, converter = Video(container), _containers.av().video.reformatter.VideoReformatter()
            if self.size is None:
                check_claim(
                    f"frames of {video.width} x {video.height}", 3 * self.count * video.width * video.height
                )
            places = self._of_stretch(video, draw, span) if in_part else self._spread(video.times())
            for time, frame in video.frames(places):
                if geometry is None:
                    geometry = self._geometry(Extent(frame.height, frame.width, orientation_of(frame)), draw)
                    out = np.empty((self.count, *geometry.size, 3), np.uint8) if out is None else out
                assert out is not None
                self._place(converter, frame, geometry, out[places[time][0]])
                out[places[time][1:]] = out[places[time][0]]
        assert out is not None
        return out

    def _place(self, converter: Any, frame: Any, geometry: Geometry, out: NDArray[Any]) -> None:
        extent, window, cropped = geometry.extent, geometry.window(out), self.crop in ("center", "random")
        # FFmpeg scales a whole frame as it converts its colours, but can't take a part of one.
        height, width = extent[:2] if cropped else window.shape[:2][:: -1 if extent.orientation > 4 else 1]
        pixels = converter.reformat(frame, width, height, "rgb24", threads=1).to_ndarray()
        pixels = turned(pixels, extent.orientation)
        if cropped:
            resize(pixels, window, box=geometry.box, flip=geometry.flip)
        else:
            window[...] = pixels[:, ::-1] if geometry.flip else pixels

    def _of_stretch(self, video: Video, draw: int, span: Span | None) -> dict[int, list[int]]:
        times = None if (stated := video.stated()) else video.times()
        zero, end = stated if times is None else (times[0], times[-1] + _usual_gap(times))  # type: ignore[misc]
        start, end = (zero + time / video.tick for time in self._within(span, (end - zero) * video.tick))
        length = self.seconds / video.tick if self.seconds else end - start
        start += self._share(draw) * max(end - start - length, 0)
        times = video.near(start, min(start + length, end)) if times is None else times
        # The stretch begins with a frame, and its last frame is shown until its end.
        gap, first = _usual_gap(times), _shown_at(times, np.array([start]))[0]
        start = first if start - first < gap else start
        return self._spread(times, start, start + max(length - gap, 0), max(end - gap, start))

    def _spread(
        self, times: NDArray[Any], first: Any = None, last: Any = None, limit: float = np.inf
    ) -> dict[int, list[int]]:
        """Return the times of the frames that are wanted, each with its places in the result."""
        first, last = (times[0], times[-1]) if first is None else (first, last)
        moments = np.linspace(first, last, self.count) if self.count > 1 else np.array([(first + last) / 2])
        chosen: dict[int, list[int]] = {}
        for place, time in enumerate(_shown_at(times, np.minimum(moments, limit)).tolist()):
            chosen.setdefault(time, []).append(place)
        return chosen

    def _of_array(self, clip: NDArray[Any], draw: int, out: NDArray[Any] | None) -> NDArray[Any]:
        _check_clip(clip)
        # Just `count` frames are what this marker gave, which a function has changed and a write has stored.
        if (self.seconds or self.span) and len(clip) != self.count:
            raise TypeError(
                "it is stored as an array, whose frames have no times. Leave out seconds and span"
            )
        geometry = self._geometry(Extent(*clip.shape[1:3]), draw)
        out = np.empty((self.count, *geometry.size, 3), np.uint8) if out is None else out
        for number, places in self._spread(np.arange(len(clip))).items():
            resize(clip[number], geometry.window(out[places[0]]), box=geometry.box, flip=geometry.flip)
            out[places[1:]] = out[places[0]]
        return out

    def encode(self, value: Any, extensions: tuple[str, ...] = ()) -> Any:
        _check_clip(value)
        return value

    def header(self, file: memoryview) -> dict[str, Any] | None:
        return _containers.header(file) if container_of(file) not in (None, "gif") else None


def _usual_gap(times: NDArray[Any]) -> float:
    """Times are often rounded to milliseconds, so the usual gaps are averaged."""
    gaps = np.diff(times) if len(times) > 1 else np.ones(1)
    return float(gaps[np.abs(gaps - np.sort(gaps)[len(gaps) // 2]) <= 1].mean())


def _shown_at(times: NDArray[Any], moments: NDArray[Any]) -> NDArray[Any]:
    # Times are rounded, so a frame counts as shown a little before its own.
    early = np.diff(times).min() / 2 if len(times) > 1 else 0
    return times[np.maximum(np.searchsorted(times, moments + early, "right") - 1, 0)]


def _check_clip(value: Any) -> None:
    if not (
        isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.size and value.shape[3:] == (3,)
    ):
        raise TypeError("a clip is the bytes of a file, or an array of uint8[frames, height, width, 3]")
