"""Sound that FFmpeg decodes. Where all packets are equally long, a stretch is found by counting them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import chain, dropwhile, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from atdata_media._containers import av

_RUN_UP = {"aac": 4, "mp2": 4, "mp2float": 4, "mp3": 32, "mp3float": 32, "opus": 50, "libopus": 50}
"""Packets that are decoded before a stretch and thrown away, since these codecs build on earlier ones."""
_RUN_UP_OF_HE_AAC = 64
_SECTION = 32
"""How many run-ups of AAC one decoder takes. It fills noisy bands from a generator whose state depends on all
that it has decoded. So each section has a new decoder, whether the whole sound is read or a part."""


class PacketTrack:
    def __init__(self, container: Any, check: Callable[[int, int, int], None]) -> None:
        if not container.streams.audio:
            raise TypeError("it has no sound")
        self._container, self._stream, self._check = container, container.streams.audio[0], check
        if (codec := self._stream.codec_context) is None:
            raise ValueError("FFmpeg has no decoder for it")
        self.rate, self.channels, self.floats = codec.sample_rate, codec.channels, "pcm_f" in codec.name
        self._in_mov = container.format.name.startswith("mov")
        self._run_up = _RUN_UP.get(codec.name, 0)
        if codec.name == "aac" and codec.profile != "LC":
            self._run_up = _RUN_UP_OF_HE_AAC
        self._section = _SECTION * self._run_up if codec.name == "aac" else None

    @cached_property
    def _all(self) -> list[Any]:
        """Taking the packets out decodes nothing."""
        return [packet for packet in self._container.demux(self._stream) if packet.size]

    @cached_property
    def _index(self) -> Any:
        """MP4's table of all packets, if the file has it and the packets are not at hand already."""
        entries = self._stream.index_entries if self._in_mov and "_all" not in vars(self) else ()
        return entries if 0 < len(entries) == self._stream.frames else None

    @property
    def _count(self) -> int:
        return len(self._index or self._all)

    def _packets(self, first: int, stop: int) -> Iterable[Any]:
        if self._index is None:
            return self._all[first:stop]
        # A seek goes to a packet at or before a time.
        self._container.seek(self._index[first].timestamp, stream=self._stream)
        place = self._index[first].pos
        found = dropwhile(lambda packet: packet.pos != place, self._container.demux(self._stream))
        return (packet for packet in islice(found, stop - first) if packet.size)

    def _pieces(self, first: int, stop: int) -> Iterator[list[NDArray[Any]]]:
        """Yield the samples of each of some packets, by channel, from a decoder of their own."""
        source, start = self._stream.codec_context, max(first - self._run_up, 0)
        decoder = av().CodecContext.create(source.codec, "r") if self._run_up else source
        if decoder is not source:
            decoder.extradata, decoder.layout = source.extradata, source.layout
            decoder.sample_rate = source.sample_rate
        floats = av().AudioResampler("fltp")
        # FFmpeg's decoders of those codecs keep no frames back. Others may.
        packets = chain(self._packets(start, stop), () if self._run_up else [None])
        for number, packet in enumerate(packets, start):
            if packet is not None and packet.is_corrupt:
                raise ValueError("it is damaged or cut short")
            try:
                frames = decoder.decode(packet)
            except av().InvalidDataError:
                if number >= first:
                    raise
                continue  # It lacks what came before it.
            if number >= first:
                self.rate = frames[0].sample_rate if frames else self.rate
                yield [piece.to_ndarray() for frame in frames for piece in floats.resample(frame)]

    def _decoded(self, first: int, stop: int) -> tuple[NDArray[np.float32], int]:
        """Return the samples of some packets, and how many of them the last one has."""
        pieces, count, step = [], 0, self._section or stop
        for start in range(first, stop, step):
            for piece in chain.from_iterable(self._pieces(start, min(start + step, stop))):
                count += piece.shape[1]
                self._check(count, self.channels, self.rate)
                pieces.append(piece)
        if not pieces:
            raise ValueError("none of its sound can be decoded")
        return np.concatenate(pieces, axis=1).T, pieces[-1].shape[1]

    def _trimmed(self, length: int, last: int) -> int:
        """An encoder fills up its last frame, and only the container knows by how much."""
        if not (self._in_mov and self._stream.duration):
            return length
        stated = round(self._stream.duration * self._stream.time_base * self.rate)
        return int(stated) if 0 < length - stated < last else length

    @cached_property
    def _whole(self) -> NDArray[np.float32]:
        self._check((self._container.duration or 0) * self.rate // av().time_base, self.channels, self.rate)
        count = len(self._all) if "_index" not in vars(self) else self._count
        samples, last = self._decoded(0, max(count, 1))
        return samples[: self._trimmed(len(samples), last)]

    def whole(self) -> NDArray[np.float32]:
        return self._whole

    @cached_property
    def _grid(self) -> tuple[int, int, int] | None:
        """The samples of a packet, those that the start lacks, and the length; or None if packets differ."""
        if not self._run_up or (count := self._count) < 64:
            return None
        if "opus" in self._stream.codec_context.name:  # Its packets may each have another length.
            self._index = None
            if len({packet.duration for packet in self._all[1:-2]}) > 1:
                return None
        # The decoder leaves out what the encoder has added at both ends.
        head, tail = (
            [sum(p.shape[1] for p in own) for own in self._pieces(at, at + 8)] for at in (0, count - 8)
        )
        size = head[-1]
        if not size or len(tail) < 8 or (head[-2], tail[0]) != (size, size):
            return None
        skipped, last = 8 * size - sum(head), next(filter(None, reversed(tail)))
        return size, skipped, self._trimmed((count - 8) * size - skipped + sum(tail), last)

    @property
    def length(self) -> int:
        return self._grid[2] if self._grid else len(self._whole)

    def read(self, start: int, stop: int) -> NDArray[np.float32]:
        if self._grid is None:
            return self._whole[start:stop]
        size, skipped, _ = self._grid
        first, last = (start + skipped) // size, min(-(-(stop + skipped) // size), self._count)
        first = 0 if first < 8 else first - first % (self._section or 1)
        before = max(first * size - skipped, 0)
        samples = self._decoded(first, last)[0][start - before : stop - before]
        if len(samples) < stop - start:
            raise ValueError(f"its sound at {start / self.rate:.2f} s is damaged or missing")
        return samples
