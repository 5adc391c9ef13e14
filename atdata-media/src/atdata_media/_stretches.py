"""Which stretch of a recording is taken. What a given draw yields is frozen, as the orders are."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from dataclasses import replace
from random import Random
from typing import Any, Self

from numpy.typing import NDArray

from atdata.errors import ArgumentError
from atdata.media import MediaType, StoredMedia
from atdata_media._marker import Marker

Span = tuple[float, float]
"""A start and an end, in seconds."""

_ROUNDED = 0.01
"""Seconds by which a span may pass the end of its recording. Annotations are rounded about so far."""


class Timed(Marker):
    """A marker of sound or video, with the options that choose a stretch of it."""

    seconds: float | None
    at: str
    span: tuple[str, str] | None

    def _read(self, stored: Any, draw: int, out: NDArray[Any] | None, span: Span | None) -> NDArray[Any]:
        raise NotImplementedError

    def _check_stretch(self) -> None:
        name, span = type(self).__name__, self.span
        if self.seconds is not None:
            self._settle("seconds", self._number("seconds", self.seconds, 1e-6, 1e6))
        if self.at not in ("start", "center", "random"):
            raise ArgumentError(f"{name}: at must be 'start', 'center' or 'random', not {self.at!r}.")
        if self.at != "start" and self.seconds is None:
            raise ArgumentError(f"{name}: at says where a stretch lies, so it needs one, as in seconds=3.")
        if span is None:
            return
        if not isinstance(span, tuple | list) or len(span) != 2 or not all(type(n) is str for n in span):
            raise ArgumentError(f"{name}: span names two fields, as in span=('start', 'end'), not {span!r}.")
        self._settle("span", tuple(span))

    def needs(self, name: str, fields: Mapping[str, MediaType | None]) -> tuple[str, ...]:
        if marked := [own for own in self.span or () if fields.get(own)]:
            raise TypeError(f"{marked[0]!r} has a marker too, and must hold seconds")
        return self.span or ()

    def renamed(self, names: Mapping[str, str]) -> Self:
        return replace(self, span=self.span and tuple(names.get(own, own) for own in self.span))  # type: ignore[type-var]

    def read(self, stored: memoryview | NDArray[Any], draw: int, out: NDArray[Any] | None) -> NDArray[Any]:
        if self.span:
            raise TypeError(f"it needs the fields {self.span[0]!r} and {self.span[1]!r} beside it")
        return self._read(stored, draw, out, None)

    def read_linked(self, media: StoredMedia, out: NDArray[Any] | None) -> NDArray[Any]:
        for name, value in zip(self.span or (), media.others, strict=True):
            if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
                raise TypeError(f"{name!r} is {value!r}, and must be a number of seconds")
        return self._read(media.stored, media.draw, out, (float(media.others[0]), float(media.others[1])))

    def _within(self, span: Span | None, duration: float) -> Span:
        """Return a span, or the whole recording, after checking that it lies inside."""
        start, end = span or (0, duration)
        if span and not (0 <= start < min(end, duration) and end <= duration + _ROUNDED):
            raise TypeError(
                f"its span, from {start:g} to {end:g} s, is no stretch of the recording, which lasts "
                f"{duration:g} s. Correct {' or '.join(map(repr, self.span or ()))}"
            )
        return start, min(end, duration)

    def _share(self, draw: int) -> float:
        """Return how much of the time that is left over comes before the stretch: from 0 to under 1."""
        # Without the text, the moment would go with a crop's area, which is the draw's first number too.
        return Random(f"at {draw}").random() if self.at == "random" else 0.5 * (self.at == "center")
