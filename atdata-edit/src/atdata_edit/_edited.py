"""The part that lays edits over a dataset. Any number of edits in a row make one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import xxhash

from atdata import SampleBatch
from atdata.errors import ArgumentError
from atdata.kit import Block, Plan
from atdata.kit.columns import KeyTable, Origin, all_names
from atdata.kit.samples import Decoder
from atdata.kit.shards import Fields, Ints
from atdata_edit._block import Changes, EditedBlock, amended
from atdata_edit._overlay import Overlay
from atdata_edit._patch import LARGEST, Patch, SavedPatch, taken


class _Arguments(msgspec.Struct):
    sources: dict[str, str | None]
    patches: dict[str, SavedPatch]


class Edited(Overlay):
    operation = "edit"

    def __init__(self, child: Plan, sources: Mapping[str, str | None], patches: Mapping[str, Patch]) -> None:
        super().__init__([child], None)
        self._changes, self._patches = (
            Changes(tuple(sources.items()), child.layout is not None),
            dict(patches),
        )

    @classmethod
    def restored(cls, children: Sequence[Plan], arguments: Mapping[str, Any]) -> Edited:
        [child], given = children, msgspec.convert(arguments, _Arguments)
        count = child.rows.count()
        return cls(
            child, given.sources, {name: Patch.restored(own, count) for name, own in given.patches.items()}
        )

    @property
    def arguments(self) -> dict[str, Any]:  # type: ignore[override]
        for name, patch in self._patches.items():
            if patch.size > LARGEST:
                raise ArgumentError(
                    f"The new values of {name!r} take {patch.size:,} bytes, and an index holds up to "
                    f"{LARGEST:,} for a field. Write them and join the result, or pass copy=True."
                )
        saved = {name: patch.saved() for name, patch in self._patches.items()}
        return msgspec.to_builtins(_Arguments(self._changes.sources, saved))

    def fingerprint(self) -> str:
        patches = {name: patch.digest for name, patch in self._patches.items()}
        facts = self.operation, self._changes.sources, patches, self.children[0].identity
        return xxhash.xxh3_128_hexdigest(msgspec.json.encode(facts, order="sorted"))

    def then(self, sources: Mapping[str, str | None], patches: Mapping[str, Patch]) -> Edited:
        """Return it with further changes, which go by the names that its fields have now."""
        before, merged = (
            self._changes,
            {name: own for name, own in self._patches.items() if name not in sources},
        )
        merged |= {new: self._patches[old] for new, old in sources.items() if old in self._patches}
        merged |= {name: merged[name].then(own) if name in merged else own for name, own in patches.items()}
        names = before.sources | {new: old and before.below(old) for new, old in sources.items()}
        return Edited(self.children[0], {new: old for new, old in names.items() if new != old}, merged)

    def origin(self, field: str) -> Origin | None:
        below, patch = self._changes.below(field), self._patches.get(field)
        if below is None and patch is None:
            return None
        return Origin(self.children[0] if below else None, below or "", patch.at if patch else None)

    def all_field_names(self, decoder: Decoder) -> list[str] | None:
        return list(
            self._changes.renamed(dict.fromkeys(all_names(self.children[0]))) | dict.fromkeys(self._patches)
        )

    def fields_below(self, fields: Fields) -> Fields:
        return fields and frozenset(filter(None, map(self._changes.below, fields)))

    def _values_at(self, rows: Ints) -> dict[str, tuple[Ints, Any]]:
        return {name: found for name, own in self._patches.items() if len((found := own.at(rows))[0])}

    def over(self, block: Block, rows: Ints) -> Block:
        patches = {name: Patch(*found) for name, found in self._values_at(rows).items()}
        return EditedBlock(block, self._changes, patches)

    def decoder_below(self, decoder: Decoder) -> Decoder | None:
        return self._changes.decoder_below(decoder, frozenset()) if decoder.layout else None

    def amended(self, batch: SampleBatch[Any], rows: Ints, decoder: Decoder) -> SampleBatch[Any] | None:
        return amended(batch, decoder, self._changes, self._values_at(rows))


def edited(
    plan: Plan,
    purpose: str,
    sample_type: type | None,
    classes: Mapping[str, tuple[str, ...]],
    sources: Mapping[str, str | None],
    patches: Mapping[str, Patch],
) -> Plan:
    """Return the plan with changes. The rows of `patches` are its positions."""
    count = plan.exact_length(purpose)
    plan.check_seekable(purpose)
    moved = _moved(plan, patches, count) if len(plan.shards) == 1 and plan.only_decodes else None
    if moved is not None and isinstance(earlier := plan.shards[0], Edited):
        made = replace(
            Plan.of([earlier.then(sources, moved)], Decoder.of(sample_type), classes), rows=plan.rows
        )
    else:
        made = Plan.of([Edited(plan, sources, patches)], Decoder.of(sample_type), classes)
    made = replace(made, weighted=plan.weighted, unseeded=plan.unseeded)
    KeyTable.pass_on(plan, made)
    return made


def _moved(plan: Plan, patches: Mapping[str, Patch], count: int) -> Mapping[str, Patch] | None:
    """Return the patches by the rows of the plan's one part, or None if it has one of those twice."""
    if plan.whole or not isinstance(plan.shards[0], Edited):
        return patches
    moved = {}
    for name, patch in patches.items():
        positions = np.arange(count) if patch.rows is None else patch.rows
        rows, first = np.unique(plan.rows.resolve(positions)[1], return_index=True)
        if len(rows) < len(positions):
            return None
        moved[name] = Patch(rows, taken(patch.values, first))
    return moved
