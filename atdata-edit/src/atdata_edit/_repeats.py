"""Whether a view holds one sample twice, so that a split of it could have that sample on both sides."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from atdata.kit import Part, Plan
from atdata.kit.orders import Pick, Program, nesting, walk
from atdata.kit.samples import KEY
from atdata.kit.shards import Ints, grouped

_AT_ONCE = 1 << 20


def repeated_row(plan: Plan) -> str | None:
    """Return why its samples may repeat, or None if none does. Most views tell without a pass."""
    plans = walk(plan, lambda plan: filter(None, map(_source_of, plan.shards)))
    views = [view for own in plans for view in walk(own.rows, lambda rows: rows.below)]
    if any(view.repeats for view in views):
        return "is a mixture, which can repeat samples"
    names = [_name_of(part) for own in plans for part in own.shards if not _source_of(part)]
    mentions = sum(len(own.shards) for own in plans)
    tables = any(isinstance(view, Pick) and isinstance(view.choice(), np.ndarray | Program) for view in views)
    if not tables and len(set(names)) + len(plans) - 1 == mentions:
        return None
    seen: dict[object, np.ndarray] = {}
    for start in range(0, count := plan.rows.count(), _AT_ONCE):
        for part, rows in _stored(plan, np.arange(start, min(start + _AT_ONCE, count))):
            if _name_of(part) not in seen:
                seen[_name_of(part)] = np.zeros(part.count(), bool)
            taken, rows = seen[_name_of(part)], np.sort(rows)
            if len(again := rows[taken[rows] | (np.diff(rows, prepend=-1) == 0)]):
                return f"holds row {again[0]:,} of {part} twice"
            taken[rows] = True
    return None


def _source_of(part: Part) -> Plan | None:
    origin = part.origin(KEY)
    return origin.child if origin else None


def _name_of(part: Part) -> object:
    """A file that was loaded twice is still one file."""
    return part.file.url if part.file else id(part)


@nesting
def _stored(plan: Plan, positions: Ints) -> list[tuple[Part, Ints]]:
    numbers, rows = plan.rows.resolve(positions)

    def each() -> Iterator[tuple[Part, Ints]]:
        for number, here in grouped(numbers).items():
            child = _source_of(part := plan.shards[number])
            yield from _stored(child, rows[here]) if child else [(part, rows[here])]

    return list(each())
