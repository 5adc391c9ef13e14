"""Sample types made of other types' fields, for a view with fewer or more of them."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, NamedTuple, get_args, get_origin

import numpy as np
from numpy.typing import NDArray

from atdata._samples.annotations import hints_of, marks_of
from atdata._samples.kinds import SCALARS, required
from atdata._samples.layout import is_sample_type, layout_of
from atdata._samples.links import Held, marker_of
from atdata._samples.markers import Ragged, StoredAs
from atdata._samples.media import MediaType
from atdata._samples.mismatch import describe
from atdata._samples.rebuild import _Sample, attribute_names
from atdata.errors import SchemaError

_UNDECLARED: dict[str, Any] = {"any": Any, "array": NDArray, "ints": list[int], **SCALARS}
_UNDECLARED |= {f"{name} | None": cls | None for name, cls in SCALARS.items()}
_UNDECLARED["ragged"] = Annotated[NDArray, Ragged]


LACKING: Any = Ellipsis
"""No stored value is this."""


class Borrowed(NamedTuple):
    """A field of a derived type."""

    name: str
    """As stored."""
    source: type | str
    """The class that has the field, or a key of `_UNDECLARED`."""
    optional: bool = False
    """Whether a sample without an undeclared field has None there. Of the type "maybe", it has `LACKING`."""
    called: str | None = None
    """Its name in `source`, if that is another."""
    held: bool = False
    """Whether its marker leaves it undecoded, for a type that also has the fields that it is linked to."""

    @staticmethod
    def like(name: str, value: Any) -> Borrowed:
        """Return one for a field of no declared type, of which this is the first value."""
        return Borrowed(name, "array") if isinstance(value, np.ndarray) else Borrowed(name, "any", True)


@cache
def derived(name: str, columns: tuple[Borrowed, ...]) -> type:
    """The fields keep their types, markers and defaults. The class has none of their classes' methods.

    If it lacks fields that its own are linked to, `wider` gives the type to decode in its place.
    """
    attributes = attribute_names([column.name for column in columns])
    specs, after_default = [], False
    for column in columns:
        annotation, default = _declaration(column, columns)
        if attributes[column.name] != column.name:
            annotation = Annotated[annotation, StoredAs(column.name)]
        field = (
            dataclasses.field(default_factory=default)
            if default
            else dataclasses.field(kw_only=after_default)
        )
        specs.append((attributes[column.name], annotation, field))
        after_default |= default is not None
    namespace = {"__atdata_attributes__": attributes, "__module__": __name__}
    cls: Any = dataclasses.make_dataclass(name, specs, bases=(_Sample,), namespace=namespace)
    cls.__atdata_recipe__ = derived, (name, columns)
    return cls


def wider(cls: type) -> type | None:
    """Return a type that also holds the fields without which those of `cls` can't be decoded, if any."""
    make, arguments = vars(cls).get("__atdata_recipe__", (None, ()))
    if make is not derived:
        return None
    name, columns = arguments
    lacking = dict.fromkeys((need, own.source) for own in columns for need in _lacking(own, columns))
    taken = {column.name for column in columns}
    extra = [Borrowed(need, source, held=True) for need, source in lacking if need not in taken]
    # Which picture is the first, and which view of a file, goes by their order in the class.
    return derived(name, tuple(sorted((*columns, *extra), key=_place))) if extra else None


def _place(column: Borrowed) -> int:
    names = [] if isinstance(column.source, str) else [own.name for own in layout_of(column.source).fields]
    return names.index(column.called or column.name) if names else 0


def _new_names(source: type | str, columns: tuple[Borrowed, ...]) -> dict[str, str]:
    return {column.called or column.name: column.name for column in columns if column.source is source}


def _lacking(column: Borrowed, columns: tuple[Borrowed, ...]) -> list[str]:
    links = None if isinstance(column.source, str) or column.held else layout_of(column.source).links
    needed = links.needed(column.called or column.name) if links else []
    return [name for name in needed if name not in _new_names(column.source, columns)]


def _markers_needed(source: type, name: str) -> list[MediaType]:
    layout = layout_of(source)
    markers = {field.name: marker_of(field) for field in layout.fields}
    return list(filter(None, map(markers.get, layout.links.needed(name) if layout.links else ())))


def _declaration(column: Borrowed, columns: tuple[Borrowed, ...]) -> tuple[Any, Any]:
    if column.source == "maybe":
        return Any, lambda: LACKING
    if isinstance(column.source, str):
        return _UNDECLARED[column.source], type(None) if column.optional else None
    field = next(
        field for field in layout_of(column.source).fields if field.name == (column.called or column.name)
    )
    annotation = hints_of(column.source)[field.attribute]
    if (marker := marker_of(field)) and layout_of(column.source).links:
        media: Any = required(field.kind)
        marks = [mark for mark in marks_of(annotation) if mark is not marker and mark != marker]
        if _lacking(column, columns):
            marks += filter(None, [marker.detached(_markers_needed(column.source, field.name))])
        else:
            marks += [marker.renamed(_new_names(column.source, columns)), *[Held()] * column.held]
        array = media.array.annotation
        array = array if media is field.kind else array | None
        annotation = Annotated[array, *marks] if marks else array
    if column.called and get_origin(annotation) is Annotated:
        inner, *marks = get_args(annotation)
        marks = [mark for mark in marks if not isinstance(mark, StoredAs)]
        annotation = Annotated[inner, *marks] if marks else inner
    return annotation, field.default


def fields_of(sample: Any) -> Mapping[Any, Any]:
    """Return a sample's values by their stored names."""
    if isinstance(sample, Mapping):
        return sample
    if not is_sample_type(type(sample)):
        raise SchemaError(
            f"A sample is {describe(sample)}, which has no named fields. "
            "Let the function given to map return a dict or a packable."
        )
    return {field.name: getattr(sample, field.attribute) for field in layout_of(type(sample)).fields}


def is_made(cls: Any) -> bool:
    """Whether atdata made this sample type, so that it has no methods of a user's."""
    return isinstance(cls, type) and issubclass(cls, _Sample)
