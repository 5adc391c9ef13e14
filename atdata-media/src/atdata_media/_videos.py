"""A video's frames: when each is shown, and decoding some of them with as few others as possible."""

from __future__ import annotations

import struct
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from atdata_media import _containers

_MOST_LEADING = 32
"""Frames that are stored after the first key frame but shown before it, or that the decoder holds back."""


class Video:
    """The moving pictures of an open container. Times are in ticks of `tick` seconds."""

    def __init__(self, container: Any) -> None:
        self._container, self._stream = container, _containers.moving(container)
        if self._stream is None:
            raise TypeError("it has no video. Sound() reads its sound")
        self._decoder = decoder = self._stream.codec_context
        if decoder is None:
            raise ValueError("FFmpeg has no decoder for it")
        self.height, self.width = decoder.height, decoder.width
        if not 0 < self.height * self.width <= _containers.MOST_PIXELS:
            raise ValueError(
                f"it claims frames of no size, or over the limit of {_containers.MOST_PIXELS:,} pixels"
            )
        decoder.options = {"max_pixels": str(_containers.MOST_PIXELS)}
        decoder.thread_count = 1  # The workers are the threads.
        self.tick = float(self._stream.time_base)
        self._packets: list[Any] = []
        self._shown: dict[int, int] = {}
        """The number of each frame's packet, by its time. Empty if the packets have no times."""

    def stated(self) -> tuple[int, int] | None:
        """Return when it starts and ends, if an index says so, and lets `near` find any part."""
        stream = self._stream
        index: Any = stream.index_entries if self._container.format.name.startswith("mov") else ()
        if not (0 < stream.frames == len(index) and index[0].is_keyframe and stream.duration):
            return None
        return stream.start_time, stream.start_time + stream.duration

    def near(self, start: float, stop: float) -> NDArray[np.int64]:
        """Return the times of the frames between two times, and of some around those."""
        self._container.seek(int(start), stream=self._stream)
        packets, later = list[Any](), 0
        for packet in self._container.demux(self._stream):
            packets += [packet] if packet.size else []
            # Frames are stored out of order, but never after more than a few that are shown later.
            if (later := later + (packet.pts is not None and packet.pts > stop)) > _MOST_LEADING:
                break
        if packets and packets[0].pts is not None and packets[0].pts > start:
            self._container.seek(self._stream.index_entries[0].timestamp, stream=self._stream)
            return self.times()
        return self._times_of(packets)

    def times(self) -> NDArray[np.int64]:
        """Return the times of all frames. Taking the packets out decodes nothing."""
        return self._times_of([packet for packet in self._container.demux(self._stream) if packet.size])

    def _times_of(self, packets: list[Any]) -> NDArray[np.int64]:
        if not packets or any(packet.is_corrupt for packet in packets):
            raise ValueError("it is damaged or cut short")
        # A clip that was cut out of another may begin with frames that rest on some which are gone.
        self._packets = packets = packets[next((n for n, p in enumerate(packets) if p.is_keyframe), 0) :]
        counted = self._container.format.name in ("avi", "mpeg", "mpegvideo")
        if counted or any(packet.pts is None for packet in packets):
            self.tick = 1 / float(self._stream.guessed_rate or self._stream.average_rate or 25)
            return np.arange(len(packets) - self._lost_by_count())
        self._shown = {packet.pts: number for number, packet in enumerate(packets) if not packet.is_discard}
        if leading := [time for time in self._shown if time < packets[0].pts]:
            last = max(map(self._shown.__getitem__, leading))
            for time in set(leading) - {frame.pts for frame in self._head(last + 1)}:
                del self._shown[time]
        if not self._shown:
            raise ValueError("it has no frames")
        return np.array(sorted(self._shown))

    def _head(self, count: int) -> list[Any]:
        """Return what the first packets give."""
        frames = []
        for packet in (*self._packets[:count], None):
            with suppress(_containers.av().InvalidDataError):
                frames += self._decoder.decode(packet)
        self._decoder.flush_buffers()
        return frames

    def _lost_by_count(self) -> int:
        count = min(len(self._packets), _MOST_LEADING // 4)
        return min(count - len(self._head(count)), count - 1) if self._decoder.has_b_frames else 0

    def frames(self, times: Collection[int]) -> Iterator[tuple[int, Any]]:
        """Yield the frames that are shown at these times, each with its time."""
        wanted = set(times)
        for time, frame in (self._by_seeking if self._shown else self._by_counting)(wanted):
            if frame.is_corrupt:
                raise ValueError("one of its frames is damaged")
            wanted.remove(time)
            yield time, frame
        if wanted:
            raise ValueError(f"its frame at {min(wanted) * self.tick:.2f} s is damaged or missing")

    def _by_seeking(self, wanted: set[int]) -> Iterator[tuple[int, Any]]:
        packets, shown, decoder = self._packets, self._shown, self._decoder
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
                        yield frame.pts, frame
            decoder.flush_buffers()

    def _by_counting(self, wanted: set[int]) -> Iterator[tuple[int, Any]]:
        """For formats whose packets don't say when they are shown. Only frames in order can be skipped."""
        before = [] if self._decoder.has_b_frames else self._packets[: min(wanted) + 1]
        first = max((number for number, packet in enumerate(before) if packet.is_keyframe), default=0)
        frames = (
            frame for packet in (*self._packets[first:], None) for frame in self._decoder.decode(packet)
        )
        for number, frame in zip(range(first, max(wanted) + 1), frames, strict=False):
            if number in wanted:
                yield number, frame


def orientation_of(frame: Any) -> int:
    """Return how a player turns and mirrors a frame, as an EXIF orientation. Phones often ask for that."""
    matrix = frame.side_data.get(_containers.av().sidedata.sidedata.Type.DISPLAYMATRIX)
    a, b, _, c, d = struct.unpack_from("=5i", bytes(matrix)) if matrix else (1, 0, 0, 0, 1)
    if abs(a) >= abs(b):
        return ((1, 4), (2, 3))[a < 0][d < 0]
    return ((5, 8), (6, 7))[c < 0][b < 0]
