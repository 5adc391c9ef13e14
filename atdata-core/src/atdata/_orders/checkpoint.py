"""The saved state of an iterator: a few numbers, as JSON."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec

from atdata.errors import CheckpointError

VERSION = 2
MOST_STAGES = 100
SEEDS = range(-(1 << 63), 1 << 64)

Method = Literal["ordered", "exact", "blocks", "windows", "lanes"]
"""`blocks` is the windowed shuffle. `windows` leaves the blocks in order, and `lanes` needs no counts."""
_Number = Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)]
_Ranks = Annotated[int, msgspec.Meta(ge=1, le=1 << 16)]


class Checkpoint(msgspec.Struct, frozen=True, omit_defaults=True):
    version: Annotated[int, msgspec.Meta(ge=1)]
    dataset: str
    method: Method
    seed: int
    epoch: _Number
    window: Annotated[int, msgspec.Meta(ge=1, lt=1 << 62)] | None
    stages: Annotated[list[tuple[_Ranks, _Number]], msgspec.Meta(min_length=1, max_length=MOST_STAGES)]
    mark: tuple[_Number, list[tuple[_Number, _Number, _Number]]] | None
    """For uncounted shards: a position at or before the stages' sum, and the lanes' cursors there."""
    batches: str | None = None
    """Stands for a budget or groups, and the column behind them. Only this needs version 2."""

    def as_dict(self) -> dict[str, Any]:
        return msgspec.json.decode(msgspec.json.encode(self))


def parse(state: Mapping[str, Any]) -> Checkpoint:
    version = state.get("version") if isinstance(state, Mapping) else None
    if type(version) is int and version > VERSION:
        raise CheckpointError(
            f"The checkpoint has format version {version}, and this release reads up to {VERSION}. "
            "Upgrade atdata."
        )
    try:
        checkpoint = msgspec.convert(state, Checkpoint)
    except msgspec.ValidationError as error:
        raise malformed(str(error)) from None
    if checkpoint.seed not in SEEDS:
        raise malformed("its seed has over 64 bits")
    if (checkpoint.window is None) != (checkpoint.method in ("ordered", "exact")):
        raise malformed("its window doesn't suit its order")
    if checkpoint.mark and checkpoint.mark[0] > sum(taken for _, taken in checkpoint.stages):
        raise malformed("its mark lies past its position")
    return checkpoint


def malformed(problem: str) -> CheckpointError:
    return CheckpointError(
        f"The checkpoint is malformed: {problem}. Pass what state_dict() returned, unchanged."
    )
