"""`Schema`: what the fields of a row are, and what their values mean."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from atdata._samples import kinds
from atdata._samples.files import PICTURES, format_of
from atdata._samples.layout import Field, layout_of
from atdata._samples.markers import Pad, Ragged
from atdata._samples.media import media_in
from atdata._samples.stored_schema import StoredSchema, schema_of
from atdata.errors import DatasetNotFoundError, _safe, _suggest

if TYPE_CHECKING:
    from atdata._samples.casts import Cast

Classes = Mapping[str, tuple[str, ...]]
"""The names that the numbers in some fields stand for."""


@dataclass(frozen=True)
class SchemaField:
    """What is known about the field `name`."""

    name: str
    type: str
    """As in `"int"`, `"list[str]"` or `"array[float32]"`."""
    classes: list[str] | None = None
    """The name that each number stands for."""
    media: str | None = None
    """One of "picture", "sound" and "video", for a field that is stored as such files."""
    rate: int | None = None
    """Of sound that is decoded at one rate: its samples a second."""
    varies: bool = False
    """Whether its arrays are declared to differ in shape, by `Ragged` or `Pad`."""

    @property
    def meaning(self) -> str:
        """Its classes, media and rate, in a few words."""
        names = self.classes or []
        classes = f"{len(names):,} classes: {', '.join(names[:8])}{', ...' * (len(names) > 8)}"
        words = [names and classes, self.media, self.rate and f"{self.rate:,} Hz", self.varies and "varies"]
        return "; ".join(word for word in words if isinstance(word, str))


class Schema(Mapping[str, SchemaField]):
    """A dataset's `fields` by name, in the order of its columns. It prints as a table.

    `sample_type` is the class that declares them, if any does.

    >>> ds.schema
    field   type
    number  int
    text    str
    >>> ds.schema["number"].classes is None
    True
    """

    def __init__(self, fields: Sequence[SchemaField], sample_type: type | None = None) -> None:
        self._fields = {field.name: field for field in fields}
        self.sample_type = sample_type
        """The class that declares the fields, or None if they are only those of a first sample."""

    @staticmethod
    def of(sample_type: type, classes: Mapping[str, Sequence[str]] | None = None) -> Schema:
        """Describe a `sample_type`. `classes` gives some of its fields the names of their numbers."""
        return Schema(list(map(_declared, layout_of(sample_type).fields)), sample_type).naming(classes or {})

    @staticmethod
    def like(values: Mapping[Any, Any]) -> Schema:
        """Describe samples without a class, by the `values` of one."""
        return Schema([_observed(name, value) for name, value in values.items()])

    @staticmethod
    def of_labels(classes: Mapping[str, Sequence[str]]) -> Schema:
        """Describe samples of which only the `classes` of some fields are known."""
        return Schema([SchemaField(name, "int", list(names)) for name, names in classes.items()])

    @staticmethod
    def unify(*schemas: Schema) -> tuple[Schema, list[Cast]]:
        """Return one schema for the rows of all `schemas`, and for each the cast that takes its rows there.

        Fields are matched by name, types widen, and classes are numbered by name, the first schema's first.
        What can't combine raises a `SchemaError` with the field's name.
        """
        from atdata._samples.casts import unify

        return unify(schemas)

    def naming(self, classes: Mapping[str, Sequence[str]]) -> Schema:
        """Return the schema with these names of `classes`, in the fields that hold whole numbers."""
        fields = [
            replace(field, classes=list(classes[name])) if classes.get(name) and _is_label(field) else field
            for name, field in self._fields.items()
        ]
        return Schema(fields, self.sample_type)

    @property
    def classes(self) -> dict[str, tuple[str, ...]]:
        """The class names of each field that has some."""
        return {name: tuple(field.classes) for name, field in self._fields.items() if field.classes}

    def stored(self) -> StoredSchema | None:
        """Return it as a manifest holds it, or None without a class."""
        if self.sample_type is None:
            return None
        stored = schema_of(layout_of(self.sample_type))
        for entry in stored["types"][0]["fields"]:
            entry |= {"classes": names} if (names := self[entry["name"]].classes) else {}
        return stored

    def __getitem__(self, name: str) -> SchemaField:
        if name not in self._fields:
            hint = _suggest(str(name), map(str, self._fields))
            raise DatasetNotFoundError(f"The schema has no field {name!r}.{hint}")
        return self._fields[name]

    def __contains__(self, name: object) -> bool:
        return name in self._fields

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        rows = [(_safe(str(field.name)), field.type, _safe(field.meaning)) for field in self.values()]
        rows.insert(0, ("field", "type", "meaning" * any(meaning for _, _, meaning in rows)))
        first, second = (max(len(row[column]) for row in rows) for column in (0, 1))
        return "\n".join(f"{a:{first}}  {b:{second}}  {c}".rstrip() for a, b, c in rows)


def classes_in(stored: Any) -> dict[str, tuple[str, ...]]:
    """Return the class names in a stored schema. One that is malformed has none, and `rebuild` refuses it."""
    try:
        fields = stored["types"][0]["fields"]
        return {field["name"]: tuple(map(str, field["classes"])) for field in fields if field.get("classes")}
    except (AttributeError, LookupError, TypeError):
        return {}


def _is_label(field: SchemaField) -> bool:
    return "int" in field.type or field.type in ("Any", "None", "list", "array")


def _declared(field: Field) -> SchemaField:
    marker = next(media_in(field.kind), None)
    kind = kinds.required(field.kind)
    array = isinstance(kind, kinds.Plugged) and kind.field_type.stacks
    # `convert` gives a picture's field a member of its own name, or a numbered one.
    own = (field.name, "picture", *PICTURES)
    picture = array and any(name.rpartition(".")[2].partition("-")[0] in own for name in field.members)
    return SchemaField(
        field.name,
        field.kind.name,
        list(field.classes) or None,
        marker.media if marker else "picture" if picture or kind.name == "image" else None,
        getattr(marker, "rate", None),
        isinstance(field.batching, Ragged | Pad),
    )


def _observed(name: Any, value: Any) -> SchemaField:
    if isinstance(value, np.ndarray):
        picture = str(name).rpartition(".")[2] in PICTURES
        return SchemaField(name, f"array[{value.dtype}]", media="picture" if picture else None)
    file = format_of(value)
    value = kinds.as_python(value)
    return SchemaField(
        name, "None" if value is None else type(value).__name__, media=file.kind if file else None
    )


def class_name(label: Any, classes: Sequence[str]) -> str | None:
    """Return the name of a label's class. A label may have none, as -1 has."""
    return classes[label] if type(label) is int and 0 <= label < len(classes) else None
