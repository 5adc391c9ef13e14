"""Giving several plans one schema, so that their rows can stand in one dataset."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from atdata._reading import columns
from atdata._reading.branch import Branch, Convert, Renumber, Retype
from atdata._reading.plan import Plan
from atdata._samples.casts import Cast, reads_alike
from atdata._samples.decoder import Decoder
from atdata._samples.layout import is_sample_type
from atdata._samples.schema import Classes, Schema
from atdata.errors import SchemaError


def unified(plans: Sequence[Plan], *, check_untyped: bool = False) -> list[Plan]:
    """Return the plans with one class and one numbering of labels, or refuse with the field's name.

    A dataset without a class is read for that only beside one that has a class, or with `check_untyped`.
    """
    first = plans[0]
    alike = all((plan.sample_type, plan.classes) == (first.sample_type, first.classes) for plan in plans)
    if alike and (is_sample_type(first.sample_type) or not check_untyped or len(plans) == 1):
        return list(plans)
    look = check_untyped or any(is_sample_type(plan.sample_type) for plan in plans)
    schemas = {id(plan): _schema(plan, look) for plan in {id(plan): plan for plan in plans}.values()}
    whole, casts = Schema.unify(*schemas.values())
    filled = [schema for schema in schemas.values() if schema]
    if (
        check_untyped
        and whole.sample_type is None
        and (odd := [n for n in whole if not all(n in s for s in filled)])
    ):
        raise SchemaError(
            f"The datasets' fields differ: only some have {odd[0]!r}. Give them the same, with "
            "select_columns, as_type or map."
        )
    cast_of = dict(zip(schemas, casts, strict=True))
    return [plan.with_branches(partial(_cast, cast_of[id(plan)], whole.classes, plan)) for plan in plans]


def numbered_alike(plans: Sequence[Plan]) -> list[Plan]:
    """Return a dataset's splits, in which each label means the same class. Their types stay."""
    if all(plan.classes == plans[0].classes for plan in plans):
        return list(plans)
    whole, casts = Schema.unify(*(Schema.of_labels(plan.classes) for plan in plans))
    return [
        plan.with_branches(partial(_cast, cast, {name: whole.classes[name] for name in plan.classes}, plan))
        if cast.numbers
        else plan
        for plan, cast in zip(plans, casts, strict=True)
    ]


def _schema(plan: Plan, look: bool) -> Schema:
    if is_sample_type(plan.sample_type):
        return Schema.of(plan.sample_type, plan.classes)
    if look and (plan.sample_type is not object or _has_fields(plan)):
        return columns.schema_of_plan(plan)
    return Schema.of_labels(plan.classes)


def _has_fields(plan: Plan) -> bool:
    """A function that declares no type may return anything, such as tuples."""
    try:
        return bool(columns.first_fields(plan))
    except SchemaError:
        return False


def _cast(cast: Cast, classes: Classes, plan: Plan, branch: Branch) -> Branch:
    if (cls := cast.sample_type) and not branch.transforms and reads_alike(branch.sample_type, cls):
        branch = branch.then(Retype(Decoder.of(cls, branch.decoder.codec), plan.given))
    elif cls:
        branch = branch.then(Convert(cls, given=plan.given))
    return replace(branch.then(Renumber(cast.numbers)) if cast.numbers else branch, classes=classes)
