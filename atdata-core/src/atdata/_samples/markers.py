"""What can stand beside a field's type in `Annotated[...]`."""

from __future__ import annotations

from dataclasses import dataclass

from atdata.errors import ArgumentError

KEY = "__key__"


@dataclass(frozen=True, init=False)
class Member:
    """Names the tar member that a field takes: the first of these that a sample has.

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
    """Makes a batch pad this array field, at the end of each axis: `Annotated[NDArray, Pad(0)]`."""

    value: bool | int | float | str = 0


@dataclass(frozen=True)
class StoredAs:
    """The stored name of a field of a rebuilt type, where that name is no Python identifier."""

    name: str


@dataclass(frozen=True)
class ClassNames:
    """What the numbers in a field of a rebuilt type stand for, so that a copy keeps that."""

    names: tuple[str, ...]
