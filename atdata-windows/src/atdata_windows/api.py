"""What `Dataset.windows` forwards to."""

from __future__ import annotations

import operator
import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

from atdata import Dataset
from atdata.errors import ArgumentError, SchemaError
from atdata.kit import Plan, plan_of, view
from atdata.kit.columns import KeyTable, all_names, no_field
from atdata.kit.reading import views
from atdata.kit.samples import Decoder
from atdata_windows._forms import FARTHEST, LONGEST, Window, form_of, mask_of
from atdata_windows._part import Windowed

__all__ = ["windows"]

_EXAMPLE = "as in windows({'frame': [-1, 0], 'action': range(16)}, within='episode')"


def windows(dataset: Dataset[Any], offsets: Mapping[str, Iterable[int]], within: str | None) -> Dataset[Any]:
    """Return the view of `dataset` that `Dataset.windows` describes, with its `offsets` and `within`."""
    if not isinstance(offsets, Mapping) or not offsets:
        raise ArgumentError(f"windows takes the offsets of one or more fields, {_EXAMPLE}.")
    if not isinstance(within, str | None):
        raise ArgumentError(f"within is the name of one column, {_EXAMPLE}, not {reprlib.repr(within)}.")
    given = {name: _offsets(name, own) for name, own in offsets.items()}
    plan = views.settled(plan_of(dataset))
    plan.exact_length("windows")
    plan.check_seekable("windows")
    names = all_names(plan)
    for name in given:
        if name not in names and (names or not isinstance(name, str)):
            raise no_field(str(name), names)
        if mask_of(name) in names:
            raise SchemaError(
                f"windows adds the field {mask_of(name)!r}, which is there already. Rename or remove it."
            )
    part = Windowed(plan, [Window(name, own, form_of(plan, name)) for name, own in given.items()], within)
    part.runs  # noqa: B018  # A wrong `within` is refused now, not at the first batch.
    made = Plan.of([part], Decoder.of(part.row_type), plan.classes)
    made = replace(made, weighted=plan.weighted, unseeded=plan.unseeded)
    KeyTable.pass_on(plan, made)
    words = ", ".join(f"{name} at {_shown(own)}" for name, own in given.items())
    return view(dataset, made, f"windows({words}{'' if within is None else f', within={within!r}'})")


def _offsets(name: Any, given: Any) -> tuple[int, ...]:
    try:
        listed = [] if isinstance(given, bytes | set | frozenset | Mapping) else [*islice(given, LONGEST + 1)]
        offsets = () if bool in map(type, listed) else tuple(map(operator.index, listed))
    except TypeError:
        offsets = ()
    if not offsets:
        raise ArgumentError(
            f"The offsets of {name!r} must be a list or a range of one or more whole numbers of rows, "
            f"{_EXAMPLE}, not {reprlib.repr(given)}."
        )
    if len(offsets) > LONGEST or max(map(abs, offsets)) > FARTHEST:
        raise ArgumentError(
            f"A window has up to {LONGEST:,} offsets, each within {FARTHEST:,} rows, and that of {name!r} "
            "is larger. Use a stride, as in range(0, 100_000, 10)."
        )
    return offsets


def _shown(offsets: tuple[int, ...]) -> str:
    if len(offsets) <= 6:
        return str(list(offsets))
    return f"[{offsets[0]}, {offsets[1]}, …, {offsets[-1]}]"
