"""Views whose order holds weights, which a shuffle must keep: mixtures, and weighted interleaves."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from atdata._nesting import walk
from atdata._orders.rows import Chain, Pick, Rows
from atdata._reading.mixtures import Mixture
from atdata._reading.plan import Plan
from atdata.errors import UnsupportedError


def weighted_interleave(rows: Rows) -> Chain | None:
    """Return the parts of a view that is an interleave with unequal weights."""
    if isinstance(rows, Pick) and len(set(rows.arguments.get("weights", ()))) > 1:
        return rows.parent if isinstance(rows.parent, Chain) else None
    return None


def keeps_course(plan: Plan) -> bool:
    """Whether a shuffle of it stays within each source."""
    return isinstance(plan.rows, Mixture) or weighted_interleave(plan.rows) is not None


def seed_of_part(seed: int, number: int) -> int:
    return (seed + number) % (1 << 64) if number else seed


def shuffled_within(plan: Plan, seed: int) -> Plan:
    """Return a view that `keeps_course`, in the order of its exact shuffle."""
    if isinstance(rows := plan.rows, Mixture):
        return replace(plan, rows=rows.shuffled(seed))
    assert isinstance(rows, Pick) and isinstance(rows.parent, Chain)
    parts = [Pick(part, "shuffle", seed=seed_of_part(seed, n)) for n, part in enumerate(rows.parent.parts)]
    return replace(plan, rows=Pick(Chain(parts), "interleave", **rows.arguments))


def has_changes(plan: Plan) -> bool:
    """Whether it is built on rows of a mixture between which the weights change."""
    if "has changes" not in plan.memo:
        views = (view for own in plan.tree for view in walk(own.rows, _below))
        plan.memo["has changes"] = any(map(_spans_a_change, views))
    return plan.memo["has changes"]


def _below(rows: Rows) -> list[Rows]:
    """`mix` has seen to its sources. A slice or a select of a mixture answers for it."""
    return [] if isinstance(rows, Mixture) or _ends(rows) else list(rows.below)


def _ends(rows: Rows) -> tuple[Mixture, int, int] | None:
    """Return the mixture whose rows a view takes directly, and the first and the last of them."""
    if isinstance(rows, Mixture):
        return rows, 0, rows.count() - 1
    if isinstance(rows, Pick) and isinstance(rows.parent, Mixture) and len(choice := rows.choice()):
        if isinstance(choice, range):
            return rows.parent, min(choice[0], choice[-1]), max(choice[0], choice[-1])
        if isinstance(choice, np.ndarray):
            return rows.parent, int(choice.min()), int(choice.max())
    return None


def _spans_a_change(rows: Rows) -> bool:
    ends = _ends(rows)
    return ends is not None and any(ends[1] < start <= ends[2] for start in ends[0].starts)


def check_changes(plan: Plan, cause: str) -> None:
    if has_changes(plan):
        raise UnsupportedError(
            f"{cause} would undo the changes of the mixture that this dataset is built on. Pack, filter and "
            "edit each source first, and then mix. For fewer rows, lower num_samples."
        )


def check_shuffle(plan: Plan) -> None:
    if isinstance(plan.rows, Mixture):
        return
    check_changes(plan, "Shuffling")
    chain = weighted_interleave(plan.rows)
    if any(map(weighted_interleave, walk(plan.rows.below[0], _below))) if chain else plan.weighted:
        raise UnsupportedError(
            "Shuffling would undo the weights of the interleave that this dataset is built on. Make the "
            "interleave last, and shuffle that; or use concatenate, for no weights."
        )
