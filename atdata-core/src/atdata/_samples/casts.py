"""The one rule by which datasets combine, and what it does to each one's samples."""

from __future__ import annotations

import copy
import dataclasses
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from atdata._samples import kinds
from atdata._samples.derived import fields_of, is_made
from atdata._samples.layout import Field, SampleLayout, is_sample_type, kinds_of, layout_of
from atdata._samples.lazy_batch import decoded
from atdata._samples.media import Media, crops_again
from atdata._samples.mismatch import Mismatch
from atdata._samples.rebuild import rebuild
from atdata._samples.sample import DictSample, from_plain, kind_of, to_plain
from atdata._samples.schema import Schema
from atdata._samples.stored_schema import StoredSchema, schema_of, without_classes
from atdata._samples.untyped import UNTYPED
from atdata._samples.widening import Clash, widened
from atdata._samples.written import reading
from atdata.errors import SchemaError

Numbers = Mapping[str, tuple[int, ...]]
"""For some fields, the new number of each class."""


@dataclass(frozen=True)
class Cast:
    """What takes the rows of one schema to another. Calling it converts a sample."""

    sample_type: type | None = None
    """The class to give them, or None if they keep theirs."""
    numbers: Numbers = dataclasses.field(default_factory=dict)

    def __call__(self, sample: Any) -> Any:
        sample = converted(sample, self.sample_type) if self.sample_type else sample
        return renumbered(sample, self.numbers) if self.numbers else sample


def unify(schemas: Sequence[Schema]) -> tuple[Schema, list[Cast]]:
    classes: dict[str, dict[tuple[str, int], int]] = {}
    tables = []
    for schema in schemas:
        table = {
            name: class_numbers(classes.setdefault(name, {}), names) for name, names in schema.classes.items()
        }
        tables.append({name: new for name, new in table.items() if new != tuple(range(len(new)))})
    names = {name: [text for text, _ in known] for name, known in classes.items()}
    typed = list({schema.sample_type: schema for schema in schemas if schema.sample_type}.values())
    if not typed:
        merged = {name: field for schema in reversed(schemas) for name, field in schema.items()}
        whole = Schema([merged[name] for name in dict.fromkeys(n for schema in schemas for n in schema)])
        return whole.naming(names), [Cast(None, table) for table in tables]
    cls = _one_class(typed, names)
    whole = Schema.of(cls, names)
    for schema in schemas:
        if schema.sample_type is None:
            _check_untyped(schema, whole)
    pairs = zip(schemas, tables, strict=True)
    return whole, [Cast(None if schema.sample_type is cls else cls, table) for schema, table in pairs]


def class_numbers(known: dict[tuple[str, int], int], names: Sequence[str]) -> tuple[int, ...]:
    """Return the number of each name among those that are `known`, which gains the new ones."""
    uses: Counter[str] = Counter()  # ImageNet has two classes named "crane", which must stay apart.
    numbers = []
    for name in names:
        uses[name] += 1
        numbers.append(known.setdefault((name, uses[name]), len(known)))
    return tuple(numbers)


def _one_class(typed: list[Schema], classes: Mapping[str, list[str]]) -> type:
    """Return the first one's class if it holds them all, since it may have methods, and else a new one."""
    types: list[Any] = [schema.sample_type for schema in typed]
    first, own = types[0], {f.name: list(f.classes) for f in layout_of(types[0]).fields if f.classes}
    if len(types) == 1 and (not own or own == classes):
        return first
    stored = list(map(_described, types))
    try:
        whole = reduce(widened, stored)
    except Clash as clash:
        raise _clash(clash.args[0], typed) from None
    holds_all = all(
        _essence(one) == _essence(two) for one, two in zip(stored[0]["types"], whole["types"], strict=False)
    )
    if holds_all and (own == classes or not is_made(first)):
        return first
    whole = Schema.of(rebuild(whole), classes).stored() or {}  # This drops the types that are no longer used.
    return rebuild(whole)


def _described(cls: type) -> StoredSchema:
    try:
        return without_classes(schema_of(layout_of(cls)))
    except SchemaError:  # What a map returns need not be storable.
        fields = [{"name": field.name, "type": field.kind.name} for field in layout_of(cls).fields]
        return {"version": 1, "types": [{"name": cls.__name__, "fields": fields}]}


def _essence(described: dict[str, Any]) -> Any:
    return [(f["name"], f["type"], f.get("ragged"), f.get("pad")) for f in described.get("fields", ())]


def _clash(name: str, schemas: Sequence[Schema]) -> SchemaError:
    found = list(dict.fromkeys(schema[name].type if name in schema else "" for schema in schemas))
    if "" in found:
        return SchemaError(
            f"The datasets' fields differ: only some have {name!r}. Leave it out with select_columns, or "
            "add it to the others with map."
        )
    return SchemaError(
        f"The datasets' fields differ: {name!r} is {' in one, and '.join(found[:2])} in another"
        f"{', whose fields differ' * (len(found) < 2)}. Give it one type, with as_type or map."
    )


def _check_untyped(schema: Schema, whole: Schema) -> None:
    """Its first sample must have the fields that the others declare, and no further ones."""
    fields = layout_of(whole.sample_type or object).fields
    taken = {name for field in fields for name in (field.name, *field.members)}
    lacking = [
        f.name
        for f in fields
        if f.default is None and not f.is_key and schema.keys().isdisjoint((f.name, *f.members))
    ]
    if odd := ([name for name in schema if name not in taken] or lacking) if schema else []:
        raise _clash(odd[0], [schema, whole])
    for declared in fields:
        kind = kinds.required(declared.kind)
        seen = schema[declared.name].type if declared.name in schema else "None"
        fitting = (kind.name, "None", "int" * (kind.name == "float"))
        if isinstance(kind, kinds.Scalar) and kind.wire is not bytes and seen not in fitting:
            raise _clash(declared.name, [whole, schema])


def reads_alike(source: type, target: type) -> bool:
    """Whether reading stored samples as `target` gives what reading them as `source` and converting does."""
    if not is_sample_type(source):
        return True
    old, new = layout_of(source), layout_of(target)
    wanted = {field.name: field for field in new.fields}
    return old.inert and new.inert and all(_same_source(field, wanted[field.name]) for field in old.fields)


def _same_source(old: Field, new: Field) -> bool:
    defaults = old.default is None or (new.default is not None and repr(old.default()) == repr(new.default()))
    return defaults and old.members in ((), new.members)


def converted(sample: Any, cls: type, kept: Collection[str] = ()) -> Any:
    """Return a sample as one of `cls`, which has its fields or some of them. No constructor runs again.

    The fields in `kept` have their values as they are.
    """
    if type(sample) is cls:
        return sample
    values = fields_of(sample)
    result: Any = object.__new__(cls)
    own = {f.name: f.kind for f in layout_of(type(sample)).fields} if is_sample_type(type(sample)) else {}
    layout, found = layout_of(cls), []
    try:
        for target in layout.fields:
            name = next((name for name in (target.name, *target.members) if name in values), None)
            value = (target.default or type(None))() if name is None else values[name]
            kind = own.get(target.name, UNTYPED)
            if target.name in layout.marked and (inner := _inner_class(target, value)):
                value = converted(value, inner)
            elif name is not None and target.name not in kept and not _is_same(kind, target.kind):
                try:
                    value = target.kind.decode(kind.encode(decoded(value)))
                except Mismatch as mismatch:
                    raise mismatch.within(target.name) from None
            found.append(value)
        found = layout.links.resolved(found) if layout.links else found
    except Mismatch as mismatch:
        raise SchemaError(mismatch.explain(cls.__name__)) from None
    for target, value in zip(layout.fields, found, strict=True):
        object.__setattr__(result, target.attribute, value)
    return result


def retyped(sample: Any, cls: type) -> Any:
    """Return a function's result as `cls` would read it, were it stored. No marker decodes a value twice."""
    source = kind_of(type(sample))
    target = reading(kind_of(cls), source)
    values = dict(sample) if isinstance(sample, Mapping) else sample
    if not (isinstance(source, SampleLayout) and isinstance(target, SampleLayout) and source.marked):
        made = from_plain(target, to_plain(source, values))
        return DictSample(made) if type(made) is dict else made
    own, wanted, values = kinds_of(source), kinds_of(target), dict(fields_of(sample))
    done = {n for n in source.marked if wanted.get(n, UNTYPED) is not UNTYPED and _is_same(own[n], wanted[n])}
    for field in target.fields:
        if inner := _inner_class(field, values.get(field.name)):
            values[field.name], done = retyped(values[field.name], inner), done | {field.name}
    for group in links.groups if (links := target.links) else ():
        # New boxes lie in the picture that the function gave. Both are decoded, unless that crops it again.
        new, again = (group & target.marked) - done, {n for n in group & done if crops_again(wanted[n])}
        stay = links and all(name in own and again.intersection(links.needed(name)) for name in new)
        done = done | new if stay else done - group
    try:
        plain = source.encode(sample, dict.fromkeys(done))
        return target.build(
            [values[f.name] if f.name in done else target.read_field(f, plain) for f in target.fields]
        )
    except Mismatch as mismatch:
        raise SchemaError(mismatch.explain(target.name)) from mismatch.__cause__


def _inner_class(field: Field, value: Any) -> type | None:
    """Return the field's class if that has markers, and the value is a sample, perhaps of another class."""
    kind = kinds.required(field.kind) if is_sample_type(type(value)) else None
    return kind.cls if isinstance(kind, SampleLayout) and kind.marked else None


def _is_same(source: kinds.Kind, target: kinds.Kind) -> bool:
    """Two classes or enums of one name may differ."""
    source, target = kinds.required(source), kinds.required(target)
    same_class = getattr(source, "cls", None) is getattr(target, "cls", None)
    detached = isinstance(target, Media) and target.field_type.is_detached
    as_array = isinstance(source, Media) and (detached or source.array.name == target.name)
    return target is UNTYPED or as_array or (source.name == target.name and same_class)


def renumbered(sample: Any, numbers: Numbers) -> Any:
    if isinstance(sample, Mapping):
        sample = copy.copy(sample) if isinstance(sample, DictSample) else DictSample(sample)
        sample.update(
            {name: new_numbers(sample[name], numbers[name]) for name in numbers.keys() & sample.keys()}
        )
    elif is_sample_type(type(sample)):
        sample = copy.copy(sample)
        for field in layout_of(type(sample)).fields:
            if table := next((numbers[n] for n in (field.name, *field.members) if n in numbers), None):
                object.__setattr__(
                    sample, field.attribute, new_numbers(getattr(sample, field.attribute), table)
                )
    return sample


def new_numbers(value: Any, table: Sequence[int]) -> Any:
    """Renumber a label, or a list or an array of them. One that names no class, such as -1, stays."""
    if isinstance(value, list | tuple):
        return type(value)(new_numbers(item, table) for item in value)
    if isinstance(value, np.ndarray) and value.dtype.kind in "iu":
        wide = np.promote_types(value.dtype, np.min_scalar_type(max(table)))
        return np.array(new_numbers(value.tolist(), table), wide).reshape(value.shape)
    value = kinds.as_python(value)
    return table[value] if type(value) is int and 0 <= value < len(table) else value
