"""A dataset's first samples, with their keys and the media files that they were decoded from."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from atdata.kit import Plan, scan
from atdata.kit.reading import ViewBlock
from atdata.kit.samples import fields_of, format_of, is_sample_type

_AT_ONCE = 64


@dataclass(frozen=True)
class HeadRow:
    sample: Any
    key: str | None = None
    named: bool = False
    """Whether the key is more than a number that we gave."""
    files: dict[str, bytes] = field(default_factory=dict)
    """By the name of their field."""


class TooFew(Exception):
    """A lazy filter has dropped so many samples that the search was given up."""


def head_rows(
    plan: Plan, count: int, *, searched: int | None = None, skip: Callable[[str], None] | None = None
) -> Iterator[HeadRow]:
    """Yield up to `count` samples. With `skip`, a damaged one is reported there, and counts as one."""
    left = count
    for whole in scan(plan, on_error="warn" if skip else "raise", files=True, seed=0) if count else ():
        rest: ViewBlock | None = whole
        while rest is not None:
            block, rest = rest.cut(min(left, _AT_ONCE))
            samples, keys = block.sound_samples()[:left], block.keys
            for sample, key, ours, files in zip(
                samples, keys, block.numbered(keys), block.files(), strict=False
            ):
                yield HeadRow(sample, key, key is not None and not (ours or plan.flat), _files(sample, files))
            for problem in block.skipped if skip else ():
                skip(problem)  # type: ignore[misc]
            if (left := left - len(samples) - len(block.skipped)) <= 0:
                return
            if block.error is not None:
                raise block.error
            if searched and block.step.stop >= searched:
                raise TooFew(f"The filter keeps {count - left} of the first {block.step.stop:,} samples.")


def _files(sample: Any, decoded: dict[str, Any]) -> dict[str, bytes]:
    """Those that fields were decoded from, and those that they hold."""
    values = fields_of(sample) if isinstance(sample, dict) or is_sample_type(type(sample)) else {}
    found = {**values, **{name: file.data for name, file in decoded.items()}}
    return {name: data for name, data in found.items() if format_of(data)}
