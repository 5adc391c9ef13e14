"""How samples of a class are stored in a split, which may hold others already."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from atdata._samples.casts import Cast, converted
from atdata._samples.derived import fields_of
from atdata._samples.file_tracker import StoredFile
from atdata._samples.layout import is_sample_type, layout_of
from atdata._samples.markers import KEY
from atdata._samples.rebuild import rebuild
from atdata._samples.sample import DictSample, kind_of
from atdata._samples.schema import Classes, Schema
from atdata._samples.stored_schema import StoredSchema
from atdata._shards.manifest import Split
from atdata.errors import SchemaError


@dataclass(frozen=True)
class Fit:
    schema: StoredSchema | None
    """Of the whole split."""
    classes: Classes
    """Of a split without a schema."""
    cast: Cast
    """Its class is the split's for dicts that join typed samples, and `DictSample` the other way round."""

    @property
    def changes(self) -> bool:
        return bool(self.cast.sample_type or self.cast.numbers)

    def applied(self, sample: Any, files: Mapping[str, StoredFile] | None = None) -> Any:
        """`files` are those that its untouched fields were decoded from."""
        cls = self.cast.sample_type
        if cls is DictSample:
            return Cast(None, self.cast.numbers)(DictSample(fields_of(sample)))
        if cls and isinstance(sample, Mapping):
            fields = layout_of(cls).fields
            if odd := sample.keys() - {
                KEY,
                *(name for field in fields for name in (field.name, *field.members)),
            }:
                raise SchemaError(f"it has the field {min(map(str, odd))!r}, which {cls.__name__} lacks.")
            if odd := {
                f.name
                for f in fields
                if f.default is None and not any(n in sample for n in (f.name, *f.members))
            }:
                raise SchemaError(f"it lacks the field {min(odd)!r}, which {cls.__name__} has.")
            sample = _as_stored(sample, cls, files or {})
        return self.cast(sample)


def _as_stored(sample: Mapping[str, Any], cls: type, files: Mapping[str, StoredFile]) -> Any:
    """Return a dict as a sample whose markers have not run, since they will when it is read."""
    marked = layout_of(cls).marked
    for field in Schema.of(cls).values() if marked else ():
        marker = files[field.name].marker if field.name in files else None
        if field.rate and type(sample.get(field.name)) is not bytes and not (marker and marker in field.type):
            converted(sample, cls, marked - {field.name})  # It refuses an array, which has no rate.
    return converted(sample, cls, marked)


def fit_alone(sample_type: type, classes: Classes) -> Fit:
    kind_of(sample_type)  # Refuses what is neither a packable nor a mapping.
    typed = is_sample_type(sample_type)
    return Fit(Schema.of(sample_type, classes).stored(), {}, Cast()) if typed else Fit(None, classes, Cast())


def fit_after(old: Split, where: str, sample_type: type, classes: Classes) -> Fit:
    """Fit samples to a split that they are appended to. The rows that it has need no change."""
    alone = fit_alone(sample_type, classes)
    if not (old.shards or old.schema):
        return alone
    before, typed = rebuild(old.schema, where) if old.schema else None, is_sample_type(sample_type)
    new = Schema.of(sample_type, classes) if typed else Schema.of_labels(classes)
    if not (before and typed):
        names, [_, cast] = Schema.unify(Schema.of_labels(old.class_names), Schema.of_labels(new.classes))
        schema = Schema.of(before, names.classes).stored() if before else None
        cls = before or (DictSample if typed else None)
        return Fit(schema, {} if before else names.classes, Cast(cls, cast.numbers))
    try:
        whole, [_, cast] = Schema.unify(Schema.of(before), new)
    except SchemaError as error:
        raise SchemaError(
            f"{where} holds {before.__name__} samples, so {sample_type.__name__} samples can't be appended. "
            f"{error}"
        ) from None
    for field in whole.values():
        sides = [schema[field.name].type for schema in (Schema.of(before), new) if field.name in schema]
        if field.rate and any(side.startswith("array") for side in sides):
            raise SchemaError(
                f"{where}: {sample_type.__name__} samples can't be appended, since field '{field.name}' is "
                f"{sides[0]} there and {sides[1]} here, and a plain array has no rate. Write both with a "
                "marker that has their true rate."
            )
    return Fit(whole.stored(), {}, Cast(None, cast.numbers))
