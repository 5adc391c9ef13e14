"""The marker `Sound`."""

from __future__ import annotations

import io
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from atdata.errors import require
from atdata_media import _containers
from atdata_media._lengths import check_whole, container_of
from atdata_media._marker import Marker, check_claim
from atdata_media._mp3 import with_true_length

Samples = NDArray[np.float32]
"""A row for each moment, and a column for each channel."""


@cache
def _library(name: str) -> Any:
    return require(name, extra="audio", purpose="Sound")


@dataclass(frozen=True, repr=False)
class Sound(Marker):
    """Decodes sound to `float32` in -1 to 1: `(samples,)`, or `(samples, channels)` unless `mono`.

    `rate` is the samples a second to resample to. None leaves each file at its own.

    >>> wave: Annotated[NDArray, Sound(rate=16000), Pad(0), Member("flac", "wav", "mp3")]
    """

    rate: int | None = None
    mono: bool = True

    media = "sound"

    def __post_init__(self) -> None:
        if self.rate is not None:
            self._settle("rate", self._whole("rate", self.rate, 1_000_000))
        self._flags("mono")

    def read(self, stored: memoryview | NDArray[Any], draw: int, out: NDArray[Any] | None) -> NDArray[Any]:
        if isinstance(stored, memoryview):
            check_whole(stored)
            samples, rate = self._by_av(stored) if _needs_av(stored) else self._by_soundfile(stored)
        else:
            samples, rate = _columns(stored), self.rate or 0
        if self.mono:
            channels = samples.shape[1]  # NumPy's mean is slow along so short an axis.
            samples = samples[:, 0] if channels == 1 else sum(samples.T[1:], samples[:, 0]) / channels
        if self.rate and self.rate != rate and len(samples):
            samples = _library("soxr").resample(samples, rate, self.rate)
        samples = np.ascontiguousarray(samples)
        return np.clip(samples, -1, 1, out=samples)

    def _check(self, count: int, channels: int, rate: int) -> None:
        longest = max(count, count * (self.rate or rate) // rate)
        check_claim(f"{count / rate:,.0f} s of sound", 4 * channels * longest)

    def _by_soundfile(self, file: memoryview) -> tuple[Samples, int]:
        soundfile = _library("soundfile")
        try:
            with soundfile.SoundFile(io.BytesIO(with_true_length(file))) as sound:
                if sound.format == "FLAC" and sound.frames >= 1 << 62:
                    return self._of_unknown_length(file), sound.samplerate
                self._check(sound.frames, sound.channels, sound.samplerate)
                samples = sound.read(dtype="float32", always_2d=True)
                # An mp3's length may be a little too high.
                if len(samples) < sound.frames and sound.format != "MP3":
                    raise ValueError(f"it is cut short: it has {len(samples):,} of {sound.frames:,} samples")
                return samples, sound.samplerate
        except soundfile.LibsndfileError as error:
            raise ValueError(error.error_string or "it is damaged or cut short") from None

    def _of_unknown_length(self, file: memoryview) -> Samples:
        """libsndfile can't read a FLAC that was written to a pipe."""
        with _containers.av().open(io.BytesIO(file), "r", "flac") as container:
            return self._decoded(container)[0]

    def _by_av(self, file: memoryview) -> tuple[Samples, int]:
        with _containers.opened(file) as container:
            return self._decoded(container)

    def _decoded(self, container: Any) -> tuple[Samples, int]:
        if not container.streams.audio:
            raise TypeError("it has no sound")
        av, stream = _containers.av(), container.streams.audio[0]
        rate, channels = stream.rate, stream.channels
        self._check((container.duration or 0) * rate // av.time_base, channels, rate)
        floats, pieces, count = av.AudioResampler("fltp"), [], 0
        for packet in container.demux(stream):
            if packet.is_corrupt:
                raise ValueError("it is damaged or cut short")
            for frame in packet.decode():
                rate, count = frame.sample_rate, count + frame.samples
                self._check(count, channels, rate)
                pieces += [piece.to_ndarray() for piece in floats.resample(frame)]
        if not pieces:
            raise ValueError("none of its sound can be decoded")
        samples = np.concatenate(pieces, axis=1).T
        if container.format.name.startswith("mov") and stream.duration:
            # An encoder fills up its last frame, and only the container knows by how much.
            stated = round(stream.duration * stream.time_base * rate)
            samples = samples[:stated] if len(samples) - stated < pieces[-1].shape[1] else samples
        return samples, rate

    def encode(self, value: Any, extensions: tuple[str, ...] = ()) -> Any:
        if not isinstance(value, np.ndarray):
            raise TypeError("a sound is the bytes of a file, or an array of floats")
        samples = _columns(value)
        if not (np.abs(samples) <= 1).all():
            raise ValueError("its values must lie in -1 to 1")
        if self.rate is None:  # A file would have to claim one.
            return value
        file, steps = io.BytesIO(), samples * 32768
        narrow = bool((steps == np.rint(steps)).all() and (steps < 32768).all())
        data = steps.astype(np.int16) if narrow else samples
        flac = narrow and len(data) and data.shape[1] <= 8 and "flac" in extensions and extensions[0] != "wav"
        form = "FLAC" if flac else "WAV"
        _library("soundfile").write(file, data, self.rate, "PCM_16" if narrow else "FLOAT", format=form)
        written = bytearray(file.getvalue())
        # This chunk holds the time of writing, and equal samples should give equal bytes.
        if not narrow and (peak := written.find(b"PEAK", 0, 80)) > 0:
            written[peak + 12 : peak + 16] = bytes(4)
        return bytes(written)

    def header(self, file: memoryview) -> dict[str, Any] | None:
        if _needs_av(file):
            return None
        try:
            about = _library("soundfile").info(io.BytesIO(with_true_length(file)))
        except _library("soundfile").LibsndfileError:
            return None
        return {"rate": about.samplerate, "seconds": about.duration, "channels": about.channels}


def _needs_av(file: memoryview) -> bool:
    return container_of(file) not in (None, "ogg")


def _columns(array: NDArray[Any]) -> Samples:
    if array.dtype.kind != "f" or array.ndim not in (1, 2) or not all(0 < n <= 256 for n in array.shape[1:]):
        raise TypeError(
            f"an array of {array.dtype}{list(array.shape)} is no sound, which is floats of (samples,) or "
            "(samples, channels)"
        )
    return (array[:, None] if array.ndim == 1 else array).astype(np.float32)
