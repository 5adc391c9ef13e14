"""What can stand beside a field's type in `Annotated[...]`."""

from __future__ import annotations

from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

from atdata.errors import ArgumentError, SchemaError

KEY = "__key__"


@dataclass(frozen=True, init=False)
class Member:
    """Names the tar member that a field takes: the first of `names` that a sample has.

    `Annotated[NDArray, Member("jpg", "png")]` takes either picture. `Member("__key__")` takes the key.
    """

    names: tuple[str, ...]

    def __init__(self, *names: str) -> None:
        if not names or not all(isinstance(name, str) and name.strip(".") for name in names):
            raise ArgumentError(f"Member takes extensions, as in Member('jpg', 'png'), not {names!r}.")
        object.__setattr__(self, "names", tuple(name.lstrip(".") for name in names))


@dataclass(frozen=True)
class Ragged:
    """Makes a batch hold this array field as a list: `Annotated[NDArray, Ragged]`."""


@dataclass(frozen=True)
class Pad:
    """Makes a batch pad this array field with `value`, at the end of each axis: `Annotated[NDArray, Pad(0)]`.

    `multiple` rounds the first axis up, so that batches have few shapes and a compiled step is reused. A
    tuple gives a number for each axis from the first on: `(1, 128)` rounds only the second.
    """

    value: bool | int | float | str = 0
    multiple: int | tuple[int, ...] = field(default=1, kw_only=True)

    def __post_init__(self) -> None:
        several = isinstance(self.multiple, tuple | list)
        given: Any = self.multiple if several else [self.multiple]
        whole = all(isinstance(n, Integral) and not isinstance(n, bool) for n in given)
        if not (given and whole and min(given) > 0 and max(given) < 1 << 31):
            raise ArgumentError(
                "Pad's multiple is a whole number from 1 to 2**31 - 1, or a tuple with one for each axis, "
                f"as in Pad(0, multiple=128), not {self.multiple!r}."
            )
        object.__setattr__(self, "multiple", tuple(map(int, given)) if several else int(given[0]))

    def _multiple_of(self, name: str, axis: int, varies: bool) -> int:
        """Return the number that an axis is rounded up to a multiple of."""
        if isinstance(self.multiple, tuple):
            return self.multiple[axis] if axis < len(self.multiple) else 1
        # One batch can't tell which axes vary in the dataset, and a guess would give some a wrong shape.
        if axis and varies and self.multiple > 1:
            raise SchemaError(
                f"field '{name}' varies along axis {axis}, and multiple={self.multiple} rounds only the "
                f"first. Give a number for each axis, as in multiple={(*[1] * axis, self.multiple)}."
            )
        return 1 if axis else self.multiple


@dataclass(frozen=True)
class StoredAs:
    """The stored name of a field of a rebuilt type, where that name is no Python identifier."""

    name: str


@dataclass(frozen=True)
class ClassNames:
    """What the numbers in a field of a rebuilt type stand for, so that a copy keeps that."""

    names: tuple[str, ...]
