"""The marker `Frames`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from atdata.errors import ArgumentError
from atdata_media import _containers
from atdata_media._lengths import check_whole, container_of
from atdata_media._marker import LARGEST_RESULT, Marker, check_claim
from atdata_media._resizing import resize


@dataclass(frozen=True, repr=False)
class Frames(Marker):
    """Decodes a video to `(count, height, width, 3)` `uint8`, evenly spaced in time from first to last.

    `size` is `(height, width)`. A single frame is taken from the middle.

    >>> clip: Annotated[NDArray, Frames(8, size=(224, 224)), Member("mp4")]
    """

    count: int
    size: tuple[int, int] | None = None

    media = "video"

    def __post_init__(self) -> None:
        self._settle("count", self._whole("count", self.count, 100_000))
        self._settle("size", self._size(self.size))
        if self.size and 3 * self.count * self.size[0] * self.size[1] > LARGEST_RESULT:
            raise ArgumentError(f"{self.name} would take over {LARGEST_RESULT:,} bytes a clip. Ask for less.")

    @property
    def form(self) -> tuple[tuple[int, ...], np.dtype[Any]] | None:
        return ((self.count, *self.size, 3), np.dtype(np.uint8)) if self.size else None

    def read(self, stored: memoryview | NDArray[Any], draw: int, out: NDArray[Any] | None) -> NDArray[Any]:
        if not isinstance(stored, memoryview):
            return self._of_array(stored, out)
        check_whole(stored)
        with _containers.opened(stored) as container:
            stream = _containers.moving(container)
            if stream is None:
                raise TypeError("it has no video. Sound() reads its sound")
            self._check(stream)
            # Taking the packets out decodes nothing, and tells just where each frame and key frame lies.
            packets = [packet for packet in container.demux(stream) if packet.size]
            if not packets or any(packet.is_corrupt for packet in packets):
                raise ValueError("it is damaged or cut short")
            timed = container.format.name != "avi" and all(packet.pts is not None for packet in packets)
            converter = _containers.av().video.reformatter.VideoReformatter()
            for places, frame in (self._by_seeking if timed else self._by_counting)(stream, packets):
                if frame.is_corrupt:
                    raise ValueError("one of its frames is damaged")
                turns = round(frame.rotation / 90) % 4  # Phones store an upright video on its side.
                size = self.size if out is None else out.shape[1:3]
                height, width = size[:: -1 if turns % 2 else 1] if size else (frame.height, frame.width)
                pixels = np.rot90(converter.reformat(frame, width, height, "rgb24").to_ndarray(), turns)
                out = np.empty((self.count, *pixels.shape), np.uint8) if out is None else out
                out[places] = pixels
        assert out is not None
        return out

    def _check(self, stream: Any) -> None:
        decoder = stream.codec_context
        if decoder is None:
            raise ValueError("FFmpeg has no decoder for it")
        pixels = decoder.width * decoder.height
        if not 0 < pixels <= _containers.MOST_PIXELS:
            raise ValueError(
                f"it claims frames of no size, or over the limit of {_containers.MOST_PIXELS:,} pixels"
            )
        if self.size is None:
            check_claim(f"frames of {decoder.width} x {decoder.height}", 3 * self.count * pixels)
        decoder.options = {"max_pixels": str(_containers.MOST_PIXELS)}
        decoder.thread_count = 1  # The workers are the threads.

    def _chosen(self, times: NDArray[Any]) -> dict[int, list[int]]:
        """Return the times of the frames that are wanted, each with its places in the result."""
        moments = (
            np.linspace(times[0], times[-1], self.count)
            if self.count > 1
            else times[[0, -1]].mean(keepdims=True)
        )
        # Times are rounded, often to milliseconds, so a frame counts as shown a little before its own.
        early = np.diff(times).min() / 2 if len(times) > 1 else 0
        chosen: dict[int, list[int]] = {}
        for place, time in enumerate(times[np.searchsorted(times, moments + early, "right") - 1].tolist()):
            chosen.setdefault(time, []).append(place)
        return chosen

    def _by_seeking(self, stream: Any, packets: list[Any]) -> Iterator[tuple[list[int], Any]]:
        shown = {packet.pts: number for number, packet in enumerate(packets) if not packet.is_discard}
        if not shown:
            raise ValueError("it has no frames")
        wanted, decoder = self._chosen(np.array(sorted(shown))), stream.codec_context
        keys = [number for number, packet in enumerate(packets) if packet.is_keyframe]
        runs: list[list[int]] = []  # Of packets: from a key frame, to the last that is needed.
        for time in sorted(wanted, key=shown.__getitem__):
            last = shown[time]
            # A frame that is stored after a key frame but shown before it needs the one before that.
            first = next((key for key in reversed(keys) if key <= last and packets[key].pts <= time), 0)
            while runs and first <= runs[-1][1] + 1:
                first = min(first, runs.pop()[0])
            runs.append([first, last])
        for first, last in runs:
            for packet in (*packets[first : last + 1], None):
                decoder.skip_frame = "DEFAULT" if packet is None or packet.pts in wanted else "NONREF"
                for frame in decoder.decode(packet):
                    if frame.pts in wanted and first <= shown[frame.pts] <= last:
                        yield wanted.pop(frame.pts), frame
            decoder.flush_buffers()
        if wanted:
            raise ValueError(
                f"its frame at {float(min(wanted) * stream.time_base):.2f} s is damaged or missing"
            )

    def _by_counting(self, stream: Any, packets: list[Any]) -> Iterator[tuple[list[int], Any]]:
        """For formats whose packets don't say when they are shown."""
        wanted = self._chosen(np.arange(len(packets)))
        frames = (frame for packet in (*packets, None) for frame in stream.codec_context.decode(packet))
        for number, frame in enumerate(frames):
            if number in wanted:
                yield wanted.pop(number), frame
        if wanted:
            raise ValueError(f"its frame number {min(wanted):,} is damaged or missing")

    def _of_array(self, clip: NDArray[Any], out: NDArray[Any] | None) -> NDArray[Any]:
        _check_clip(clip)
        out = np.empty((self.count, *clip.shape[1:]), np.uint8) if out is None else out
        for number, places in self._chosen(np.arange(len(clip))).items():
            for place in places:
                resize(clip[number], out[place])
        return out

    def encode(self, value: Any, extensions: tuple[str, ...] = ()) -> Any:
        _check_clip(value)
        return value

    def header(self, file: memoryview) -> dict[str, Any] | None:
        return _containers.header(file) if container_of(file) not in (None, "gif") else None


def _check_clip(value: Any) -> None:
    if not (
        isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.size and value.shape[3:] == (3,)
    ):
        raise TypeError("a clip is the bytes of a file, or an array of uint8[frames, height, width, 3]")
