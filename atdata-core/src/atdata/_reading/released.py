"""Plans as the checkpoints of release 1.1 know them: its mixtures, shuffled `interleave`s and packs."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from atdata._nesting import walk
from atdata._orders.rows import Chain, Pick, Rows, from_recipe
from atdata._reading.plan import Plan
from atdata._reading.weights import seed_of_part
from atdata._shards.counts import ShardCounts
from atdata._shards.part import Part
from atdata.errors import AtdataError


def as_released(plan: Plan) -> Plan | None:
    """Return the plan that the same calls made then, or None if they can't be followed."""
    plans: dict[int, Plan] = {}
    parts: dict[Part, Part] = {}
    try:
        for own in plan.tree:
            for part in own.shards:
                children = [plans[id(child)] for child in part.children]
                same = all(a is b for a, b in zip(children, part.children, strict=True))
                if part not in parts:
                    known_by = getattr(part, "released_arguments", None) or part.arguments
                    same = same and known_by == part.arguments
                    parts[part] = part if same else part.restored(children, part.arguments)
                    if not same and known_by is not part.arguments:
                        vars(parts[part])["arguments"] = known_by
            shards = tuple(parts[part] for part in own.shards)
            views = walk(own.rows, lambda view: view.below)
            more: dict[str, Any] = {view.operation: view.as_released for view in views if view.operation}
            more["interleave"] = _interleave
            made = replace(
                own, shards=shards, rows=from_recipe(own.rows.recipe(), ShardCounts(shards), more=more)
            )
            plans[id(own)] = own if made.identity == own.identity else made
    except (AtdataError, ValueError):
        return None
    return plans[id(plan)]


def _interleave(chain: Chain, **arguments: Any) -> Rows:
    shuffled = [part for part in chain.parts if isinstance(part, Pick) and part.op == "shuffle"]
    seeds = [part.arguments["seed"] for part in shuffled]
    weighted = len(set(arguments["weights"])) > 1
    if weighted and seeds and seeds == [seed_of_part(seeds[0], n) for n in range(len(chain.parts))]:
        plain = _interleave(Chain([part.parent for part in shuffled]), **arguments)
        return Pick(plain, "shuffle", seed=seeds[0])
    return Pick(chain, "interleave", **arguments)
