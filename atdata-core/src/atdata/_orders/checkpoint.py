"""The saved state of an iterator: a few numbers, as JSON."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec

from atdata.errors import CheckpointError

VERSION = 3
MOST_STAGES = 100
MOST_CHANGES = 32
"""Of the global batch size or the budget, in an epoch."""
SEEDS = range(-(1 << 63), 1 << 64)

Method = Literal["ordered", "exact", "blocks", "windows", "lanes"]
"""`blocks` is the windowed shuffle. `windows` leaves the blocks in order, and `lanes` needs no counts."""
_Number = Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)]
_Positive = Annotated[int, msgspec.Meta(ge=1, lt=1 << 62)]
_Ranks = Annotated[int, msgspec.Meta(ge=1, le=1 << 16)]
_IN_THE_MARK = ("virtual_ranks", "mixture", "budgets", "cuts")
"""Version 3 has no keys of its own: `torch.distributed.checkpoint` loads only those of a fresh state."""


class Drawn(msgspec.Struct, frozen=True, array_like=True):
    """What the rows that a mixture has given depend on, beside the samples of its sources."""

    length: _Number
    reach: _Number
    """The rows that were taken or planned, in all epochs."""
    stretches: _Number
    course: str
    """Stands for the names and the weights in those stretches."""
    seeds: list[int]


class Checkpoint(msgspec.Struct, frozen=True, omit_defaults=True):
    dataset: str
    method: Method
    seed: int
    epoch: _Number
    window: _Positive | None
    stages: Annotated[list[tuple[_Ranks, _Number]], msgspec.Meta(min_length=1, max_length=MOST_STAGES)]
    mark: tuple[_Number, list[tuple[_Number, _Number, _Number]]] | None
    """For uncounted shards: a position at or before the stages' sum, and the lanes' cursors there."""
    batches: str | None = None
    """Stands for a budget or groups, and the column behind them. This needs version 2."""
    steps: list[tuple[_Positive, _Number]] | None = None
    """The width and the samples of each run of like steps. No order depends on it, so it needs no version."""
    virtual_ranks: _Ranks | None = None
    """Set for a shuffle that is one sequence for all ranks, and not the plain exact one."""
    mixture: Drawn | None = None
    budgets: list[tuple[Annotated[float, msgspec.Meta(gt=0, lt=1e300)], _Number]] = []
    """Those that the epoch had before, each with the position where it ended."""
    cuts: list[_Number] = []
    """Earlier lengths of a mixture, at which a budget's pool ended."""

    @property
    def position(self) -> int:
        return sum(taken for _, taken in self.stages)

    @property
    def is_prefix(self) -> bool:
        """Whether what was taken is the start of one rank's order."""
        return all(ranks == 1 or not taken for ranks, taken in self.stages)

    def but(self, **changes: Any) -> Checkpoint:
        return msgspec.structs.replace(self, **changes)

    def as_dict(self) -> dict[str, Any]:
        state = {"steps": None, **msgspec.json.decode(msgspec.json.encode(self))}
        more = [state.pop(name, None) for name in _IN_THE_MARK]
        if any(more):
            return {"version": 3, **state, "mark": more}
        return {"version": 2 if self.batches else 1, **state}


def parse(state: Mapping[str, Any]) -> Checkpoint:
    version = state.get("version") if isinstance(state, Mapping) else None
    if type(version) is not int or version < 1:
        raise malformed("it has no version")
    if version > VERSION:
        raise CheckpointError(
            f"The checkpoint has format version {version}, and this release reads up to {VERSION}. "
            "Upgrade atdata."
        )
    fields = {name: value for name, value in state.items() if name not in _IN_THE_MARK}
    try:
        if version == 3:
            more = msgspec.convert(fields.get("mark"), tuple[Any, Any, Any, Any])
            fields |= {n: value for n, value in zip(_IN_THE_MARK, more, strict=True) if value} | {
                "mark": None
            }
        checkpoint = msgspec.convert(fields, Checkpoint)
    except msgspec.ValidationError as error:
        raise malformed(str(error)) from None
    if checkpoint.seed not in SEEDS:
        raise malformed("its seed has over 64 bits")
    if (checkpoint.window is None) != (checkpoint.method in ("ordered", "exact")):
        raise malformed("its window doesn't suit its order")
    if checkpoint.mark and checkpoint.mark[0] > checkpoint.position:
        raise malformed("its mark lies past its position")
    if (drawn := checkpoint.mixture) and drawn.reach < checkpoint.epoch * drawn.length + checkpoint.position:
        raise malformed("its position lies past the rows that it has drawn")
    return checkpoint


def malformed(problem: str) -> CheckpointError:
    return CheckpointError(
        f"The checkpoint is malformed: {problem}. Pass what state_dict() returned, unchanged."
    )
