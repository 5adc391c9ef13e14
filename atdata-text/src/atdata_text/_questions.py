"""`decontaminate`: dropping the rows that quote a test."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import xxhash

from atdata import Dataset
from atdata.errors import ArgumentError
from atdata.kit.reading import OnError, whole_number
from atdata.kit.samples import counted, describe
from atdata_text._reading import Pass
from atdata_text._runs import LONGEST_RUN, WantedRuns

T = TypeVar("T")


def decontaminate(
    dataset: Dataset[T],
    field: str,
    against: Iterable[str],
    words: int = 13,
    num_workers: int | None = None,
    engine: str = "local",
    *,
    on_error: OnError = "raise",
) -> Dataset[T]:
    """Return a view of `dataset` without the rows whose `field` shares a run of `words` words with `against`.

    `against` is an iterable of texts, such as the questions of a test. One that is shorter than `words`
    counts as a whole. One of under five words matches only a row that says nothing else. Letter case, spacing
    and punctuation don't count. `num_workers`, `engine` and `on_error` are as in `deduplicate`.
    """
    width = whole_number("words", words, 1, LONGEST_RUN)
    if isinstance(against, str | bytes) or not isinstance(against, Iterable):
        raise ArgumentError(
            f"against takes several texts, as in against=[question], not {describe(against)}."
        )
    reading = Pass("decontaminate", dataset, field, num_workers, engine, on_error)
    runs = WantedRuns(_checked(against), width)
    if not len(runs.wanted):
        raise ArgumentError(
            "against holds no words, so nothing would be dropped. Has its iterator been used up?"
        )
    for positions, found in reading.results(runs.found_in):
        reading.kept[positions[found]] = False
    digest = xxhash.xxh3_64_hexdigest(runs.wanted.astype("<u8").tobytes())[:8]
    return reading.view(f"{field!r}, against {counted(runs.count, 'text')} #{digest}, words={width}")


def _checked(texts: Iterable[Any]) -> Iterator[str]:
    for number, text in enumerate(texts):
        if not isinstance(text, str):
            raise ArgumentError(
                f"against must hold texts, and its item {number:,} is {describe(text)}. Of a dataset, pass a "
                "column, as in test.column('question')."
            )
        yield text
