"""The marker `Sound`."""

from __future__ import annotations

import io
import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from atdata.errors import ArgumentError
from atdata.kit.samples import rate_of
from atdata.media import StoredMedia, note_rate
from atdata_media import _tracks
from atdata_media._marker import LARGEST_RESULT, check_claim
from atdata_media._stretches import Span, Timed
from atdata_media._tracks import Samples, Track, library

_REACH = 512
"""Samples, at the lower of two rates, beyond which the resampler's filter has no effect."""


@dataclass(frozen=True, repr=False)
class Sound(Timed):
    """Decodes sound to `float32`, with full scale at 1: `(samples,)`, or `(samples, channels)` unless `mono`.

    `rate` is the samples a second to resample to. None leaves each file at its own. `span` names two fields
    that hold the start and the end of the part to take, in seconds. `seconds` takes that much, `at` the
    "start", at the "center" or at "random", and pads a shorter sound with silence.

    >>> wave: Annotated[NDArray, Sound(rate=16000, seconds=3, at="random"), Member("flac", "wav", "mp3")]
    """

    rate: int | None = None
    mono: bool = True
    _: KW_ONLY
    seconds: float | None = None
    at: Literal["start", "center", "random"] = "start"
    span: tuple[str, str] | None = None

    media = "sound"

    def __post_init__(self) -> None:
        if self.rate is not None:
            self._settle("rate", self._whole("rate", self.rate, 1_000_000))
        self._flags("mono")
        self._check_stretch()
        if self.rate and self.seconds and 4 * self.rate * self.seconds > LARGEST_RESULT:
            raise ArgumentError(
                f"{self.name} would take over {LARGEST_RESULT:,} bytes a sound. Ask for less."
            )

    @property
    def random(self) -> bool:
        return self.at == "random"

    def restored(self, media: StoredMedia) -> memoryview | NDArray[Any]:
        # Only at the same rate, since a copy keeps the array and declares the rate of the class that read it.
        alike = self.rate and isinstance(media.marker, Sound) and media.marker.rate == self.rate
        if alike and isinstance(media.stored, np.ndarray):
            return memoryview(self.encode(media.stored))
        return media.stored

    def _read(self, stored: Any, draw: int, out: NDArray[Any] | None, span: Span | None) -> NDArray[Any]:
        if not isinstance(stored, memoryview):
            if self.rate or self.seconds or span:
                raise TypeError(
                    "it is stored as an array, which has no rate. Read it with Sound(), or write it with a "
                    "marker that has its true rate, as in Sound(rate=44100)"
                )
            return np.ascontiguousarray(self._mixed(_columns(stored)))
        in_part = bool(self.seconds or span)
        with _tracks.opened(stored, in_part, self._check) as track:
            samples = self._part(track, draw, span) if in_part else self._resampled(track.whole(), track)
        samples = np.ascontiguousarray(samples)
        if not track.floats:  # Resampling and lossy codecs overshoot.
            np.clip(samples, -1, 1, out=samples)
        if self.rate is None:
            note_rate(samples, track.rate)
        return samples

    def _check(self, count: int, channels: int, rate: int) -> None:
        longest = max(count, count * (self.rate or rate) // rate)
        check_claim(f"{count / rate:,.0f} s of sound", 4 * channels * longest)

    def _mixed(self, samples: Samples) -> Samples:
        if not self.mono:
            return samples
        channels = samples.shape[1]  # NumPy's mean is slow along so short an axis.
        return samples[:, 0] if channels == 1 else sum(samples.T[1:], samples[:, 0]) / channels

    def _resampled(self, samples: Samples, track: Track) -> Samples:
        samples = self._mixed(samples)
        if self.rate and self.rate != track.rate and len(samples):
            samples = library("soxr").resample(samples, track.rate, self.rate)
        return samples

    def _part(self, track: Track, draw: int, span: Span | None) -> Samples:
        """Return a stretch of what decoding and resampling all of the sound would give."""
        length, rate = track.length, self.rate or track.rate
        start, stop = (int(time * rate + 0.5) for time in self._within(span, length / track.rate))
        if self.seconds is None:
            return self._between(track, rate, start, stop)
        count = max(round(self.seconds * rate), 1)
        self._check(count, track.channels, rate)
        spare = max(stop - start - count, 0)
        start += int(self._share(draw) * (spare + (self.at == "random")))
        samples = self._between(track, rate, start, min(start + count, stop))
        return np.pad(samples, [(0, count - len(samples)), (0, 0)][: samples.ndim])

    def _between(self, track: Track, rate: int, start: int, stop: int) -> Samples:
        if start >= stop:
            return self._mixed(np.zeros((0, track.channels), np.float32))
        # The resampler has to start at a moment that has a sample at both rates.
        steps = math.gcd(rate, track.rate)
        before, after = track.rate // steps, rate // steps
        reach = 0 if rate == track.rate else _REACH * (rate // track.rate + 1)
        first, last = max(start - reach, 0) // after, -(-(stop + reach) // after)
        samples = self._resampled(track.read(first * before, min(last * before, track.length)), track)
        return samples[start - first * after : stop - first * after]

    def encode(self, value: Any, extensions: tuple[str, ...] = ()) -> Any:
        if not isinstance(value, np.ndarray):
            raise TypeError("a sound is the bytes of a file, or an array of floats")
        samples = _columns(value)
        if not np.isfinite(samples).all():
            raise ValueError("its values must be finite")
        # Only a file has the times that a part needs, and a sound that was decoded has its rate.
        rate = self.rate or ((self.span or self.seconds) and rate_of(value))
        if self.seconds and not rate:
            raise TypeError("an array has no rate to count seconds by. Give the marker its true rate")
        if not rate:  # A file would have to claim one.
            return value
        file, steps = io.BytesIO(), samples * 32768
        narrow = bool((steps == np.rint(steps)).all() and (steps < 32768).all() and (steps >= -32768).all())
        data = steps.astype(np.int16) if narrow else samples
        flac = narrow and len(data) and data.shape[1] <= 8 and "flac" in extensions and extensions[0] != "wav"
        form = "FLAC" if flac else "WAV"
        library("soundfile").write(file, data, rate, "PCM_16" if narrow else "FLOAT", format=form)
        written = bytearray(file.getvalue())
        # This chunk holds the time of writing, and equal samples should give equal bytes.
        if not narrow and (peak := written.find(b"PEAK", 0, 80)) > 0:
            written[peak + 12 : peak + 16] = bytes(4)
        return bytes(written)

    def header(self, file: memoryview) -> dict[str, Any] | None:
        return _tracks.header(file)


def _columns(array: NDArray[Any]) -> Samples:
    if array.dtype.kind != "f" or array.ndim not in (1, 2) or not all(0 < n <= 256 for n in array.shape[1:]):
        raise TypeError(
            f"an array of {array.dtype}{list(array.shape)} is no sound, which is floats of (samples,) or "
            "(samples, channels)"
        )
    return (array[:, None] if array.ndim == 1 else array).astype(np.float32)
