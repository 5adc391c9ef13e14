"""Choosing the type and the codec of a conversion's result."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy

from atdata import Schema
from atdata.errors import ArgumentError, SchemaError
from atdata.kit.files import some
from atdata.kit.hooks import warn
from atdata.kit.samples import Moment, StoredSchema, layout_of, rebuild, required, schema_of, without_classes
from atdata_convert._formats.shards import Copy
from atdata_convert._sink import Target
from atdata_convert._survey import ColumnSurvey, Survey


def for_rows(
    survey: Survey, sample_type: type | None, codec: str, neighbours: Sequence[StoredSchema], appending: bool
) -> tuple[Target, StoredSchema]:
    """`neighbours` are the schemas of the splits that the destination holds already, and keeps."""
    if sample_type is not None:
        target, schema = Target(survey, sample_type, True, codec), schema_of(layout_of(sample_type))
    elif len(survey.stated) == 1 and (stated := survey.stated[0]):
        remedy = " That is the type that the file was exported with; to choose another, pass a sample_type."
        target = Target(survey, exported := rebuild(stated, "The file"), True, codec, remedy)
        schema = schema_of(layout_of(exported))
    else:
        schema = survey.schema()
        target = Target(survey, rebuild(schema), False, codec)
        there = without_classes(neighbours[0]) if neighbours else None
        if there and there != schema and survey.columns.keys() <= _names(rebuild(there)):
            # A test split need not have a null everywhere that train has one.
            remedy = " That is the type of the other splits; to widen it, convert all splits at once."
            if appending:  # An append widens the type of its split.
                with suppress(SchemaError):
                    there = (
                        Schema.unify(Schema.of(rebuild(there)), Schema.of(rebuild(schema)))[0].stored()
                        or there
                    )
            target, schema = Target(survey, rebuild(there), True, codec, remedy), there
    for note in [*list(dict.fromkeys(survey.notes))[:20], *_surprises(target)]:
        warn(note)
    return target, _with_classes(schema, survey, neighbours)


def classes_in(schemas: Sequence[StoredSchema], name: str) -> list[str]:
    """Return the names of a field's classes. A later split may know more of them."""
    fields = (field for schema in schemas for field in schema["types"][0]["fields"])
    return max((field.get("classes", []) for field in fields if field["name"] == name), key=len, default=[])


def _with_classes(schema: StoredSchema, survey: Survey, neighbours: Sequence[StoredSchema]) -> StoredSchema:
    schema = deepcopy(schema)
    for field in schema["types"][0]["fields"]:
        column = survey.columns.get(name := field["name"]) or ColumnSurvey()
        known = classes_in(neighbours, name)
        theirs = any(name == other["name"] for found in neighbours for other in found["types"][0]["fields"])
        if column.classes and theirs and not known:
            raise SchemaError(
                f"The splits that are there don't record the classes of {name!r}, so its numbers may mean "
                "other classes in them. Convert all splits at once."
            )
        column.name_classes(known, first=True)
        if column.classes:
            field["classes"] = column.classes
    return schema


def _names(sample_type: type) -> set[str]:
    return {name for field in layout_of(sample_type).fields for name in (field.name, *field.members)}


def _surprises(target: Target) -> list[str]:
    assert target.sample_type is not None
    layout, notes = layout_of(target.sample_type), []
    names = _names(target.sample_type)
    if left := [repr(name) for name in target.survey.columns if name not in names]:
        notes.append(f"Left out the columns that {layout.name} has no field for: {some(left)}.")
    for field in layout.fields:
        kind, column = required(field.kind), target.survey.columns.get(field.name)
        if column is None or (target.declared and kind.wire is str):
            continue
        if kinds := sorted({text for shape in column.shape.within() for text in shape.as_text}):
            notes.append(f"Column {field.name!r} has {' and '.join(kinds)}, which are kept exactly, as text.")
        if not target.declared and any(shape.indexed == {True} for shape in column.shape.within()):
            notes.append(
                f"The pictures in {field.name!r} have a palette, and load as its colours. If they are masks, "
                "load them with a field marked atdata.media.Picture(mode='index'), which gives its numbers."
            )
        doubt = column.cells and column.cells.verdict()[1]
        if doubt and (not target.declared or kind.wire in (int, float) or isinstance(kind, Moment)):
            notes.append(f"Column {field.name!r} is read as text: {doubt}.")
    return notes


def for_shards(
    parts: Sequence[Copy], sample_type: type | None, codec: str | None
) -> tuple[Target, StoredSchema | None]:
    """Copied records keep their source's codec and, unless a type is given, its schema."""
    stored = [part.stored for part in parts]
    codecs = {split.codec if split else None for split in stored}
    if codec and {name or "msgpack" for name in codecs} != {codec}:
        raise ArgumentError(
            f"Shards are copied byte for byte, so they can't get the codec '{codec}'. To encode them anew, "
            "use write_dataset(load_dataset(source), dest, codec=...)."
        )
    schemas = [split.schema if split else None for split in stored]
    schema = schemas[0] if schemas.count(schemas[0]) == len(schemas) else None
    labels = [split.class_names if split else {} for split in stored]
    whole, casts = Schema.unify(*map(Schema.of_labels, labels))
    if renumbered := [name for cast in casts for name in cast.numbers]:
        raise SchemaError(
            f"The shards number the classes of {renumbered[0]!r} differently, and are copied byte for "
            "byte. To number them alike, use write_dataset(atdata.Dataset([...]), dest)."
        )
    if schema is None and all(schemas):
        with suppress(SchemaError):
            schema = Schema.unify(*(Schema.of(rebuild(one)) for one in schemas if one))[0].stored()
    if sample_type is not None:
        schema = Schema.of(sample_type, whole.classes).stored()
    elif schema is None and any(schemas):
        warn("The shards don't all have one stored schema, so the result has none. Give it a type.")
    return Target(Survey(), sample_type, True, codecs.pop() if len(codecs) == 1 else None), schema
