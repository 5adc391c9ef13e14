"""A dataset's samples as Arrow tables, a few megabytes at a time."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from atdata.errors import SchemaError
from atdata.kit import Plan
from atdata.kit.columns import BOOL, FLOAT, INT, LIST, MAP, OTHER, TEXT, Ask, all_names, cells, names_of
from atdata.kit.samples import Mismatch, kinds, kinds_of, required
from atdata_arrow._export_columns import Columns, gathered

_EXAMPLES = {BOOL: False, INT: 0, FLOAT: 0.0, TEXT: ""}
UNSTEADY = (
    "the samples' fields differ from one pass to the next. Let the function given to map return a packable."
)


def row_groups(plan: Plan, history: str, fields: Any, seed: int, size: int = 16 << 20) -> Iterator[Any]:
    import pyarrow as pa

    from atdata_arrow._export_features import with_notes

    def table(columns: Columns) -> Any:
        with _explained(history):
            if columns.length and not columns.values:
                raise Mismatch("holds no field")
            return with_notes(pa.table(fields.take(columns)), fields, plan)

    return map(table, gathered(plan, size, stored=True, seed=seed))


def learn_types(plan: Plan, history: str, fields: Any) -> None:
    """Show `fields` what the stored values of fields without a fixed type are like."""
    declared = kinds_of(plan.layout)
    stored = plan.measurable and not plan.transforms
    names = [n for n in all_names(plan) if not _is_fixed(declared.get(n))] if stored else []
    forms: dict[str, set[int]] = {name: set() for name in names}
    for found in cells(plan, [Ask(name, (), frozenset()) for name in names], seed=0) if names else ():
        for name, own in zip(names, found, strict=True):
            forms[name] |= own.present
    nested = [name for name in names if forms[name] & {LIST, MAP, OTHER}]
    shown = {name: [_EXAMPLES[form] for form in forms[name] & _EXAMPLES.keys()] for name in names}
    with _explained(history):
        if stored and not declared:
            fields.take(Columns({name: [] for name in names_of(plan)}))
        for name in (name for name in names if shown[name] and name not in nested):
            fields.take(Columns({name: shown[name]}, len(shown[name])))
        for found in cells(plan, list(map(Ask, nested)), seed=0) if nested else ():
            fields.take(
                Columns(dict(zip(nested, (own.values() for own in found), strict=True)), len(found[0]))
            )


def _is_fixed(kind: Any) -> bool:
    inner = kind and required(kind)
    return (
        _is_fixed(inner.item)
        if isinstance(inner, kinds.Items)
        else isinstance(inner, kinds.Scalar | kinds.Plugged | kinds.Moment)
    )


@contextmanager
def _explained(history: str) -> Iterator[None]:
    try:
        yield
    except Mismatch as mismatch:
        problem = mismatch.explain("").removesuffix(".")
        raise SchemaError(
            f"{history}: {problem}, which a Parquet column can't hold. "
            "Convert the field with map, or leave it out with as_type."
        ) from None
