"""What the markers share: options that are checked, and a name that spells them out."""

from __future__ import annotations

import ast
import dataclasses
import numbers
import operator
from typing import Any, Self

from atdata.errors import ArgumentError, FormatError
from atdata.media import MediaType

LARGEST_RESULT = 1 << 31
"""Bytes of one decoded sound or clip."""


class Marker(MediaType):
    """A frozen dataclass of options."""

    @property
    def name(self) -> str:  # type: ignore[override]
        """The class's name, with the options that differ from their defaults."""
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        given = (f"{f.name}={value!r}" for f in fields if (value := getattr(self, f.name)) != f.default)
        return f"{type(self).__name__}({', '.join(given)})"

    @property
    def releases_gil(self) -> bool:
        return True

    def __repr__(self) -> str:
        return self.name

    def for_name(self, name: str) -> Self | None:
        if not name.startswith(f"{type(self).__name__}(") or len(name) > 1000:
            return None
        call: Any = ast.parse(name, mode="eval").body
        try:
            return type(self)(**{option.arg: ast.literal_eval(option.value) for option in call.keywords})
        except TypeError:
            raise FormatError(f"{name} has options that this release lacks. Upgrade atdata.") from None

    def _settle(self, option: str, value: Any) -> None:
        object.__setattr__(self, option, value)

    def _flags(self, *options: str) -> None:
        for option in options:
            if type(value := getattr(self, option)) is not bool:
                raise ArgumentError(f"{type(self).__name__}: {option} must be True or False, not {value!r}.")

    def _whole(self, option: str, value: Any, most: int) -> int:
        if isinstance(value, bool) or not hasattr(value, "__index__") or not 0 < value <= most:
            raise ArgumentError(
                f"{type(self).__name__}: {option} must be a whole number from 1 to {most:,}, not {value!r}."
            )
        return operator.index(value)

    def _number(self, option: str, value: Any, least: float, most: float) -> float:
        if (
            isinstance(value, bool)
            or not isinstance(value, numbers.Real)
            or not least <= float(value) <= most
        ):
            raise ArgumentError(
                f"{type(self).__name__}: {option} must be a number from {least:g} to {most:g}, not {value!r}."
            )
        return float(value)

    def _size(self, size: Any) -> tuple[int, int] | None:
        if size is None:
            return None
        if not isinstance(size, tuple | list) or len(size) != 2:
            raise ArgumentError(
                f"{type(self).__name__}: size is (height, width), as in size=(224, 224), not {size!r}."
            )
        return self._whole("the height", size[0], 16384), self._whole("the width", size[1], 16384)


def check_claim(what: str, size: int) -> None:
    if size > LARGEST_RESULT:
        raise ValueError(
            f"it claims {what}, which would take {size:,} bytes, and the limit is {LARGEST_RESULT:,}. "
            "Cut it into pieces, or declare the field as bytes"
        )
