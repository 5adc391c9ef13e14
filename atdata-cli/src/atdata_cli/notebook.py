"""What `Dataset.show` forwards to."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from atdata import Dataset
from atdata.errors import ArgumentError
from atdata.kit import history_of, plan_of
from atdata_cli._first_rows import head_rows
from atdata_cli._html import of_plan
from atdata_cli._preview import cells_of, printable, words_for

__all__ = ["Shown", "show"]

_MOST = 1000
_CHARACTERS = 60


class Shown:
    """A dataset's first samples: a table with pictures and players in a notebook, and lines elsewhere."""

    def __init__(self, dataset: Dataset[Any], count: int) -> None:
        self._dataset, self._count = dataset, count

    @cached_property
    def _html(self) -> str:
        return of_plan(plan_of(self._dataset), history_of(self._dataset), self._count)

    def _repr_html_(self) -> str:
        return self._html

    def __repr__(self) -> str:
        lines = [repr(self._dataset)]
        for row in head_rows(plan_of(self._dataset), self._count, skip=lines.append):
            cells = cells_of(row.sample).items()
            words = (f"{name}={words_for(value, row.files.get(name), _CHARACTERS)}" for name, value in cells)
            lines.append(printable("  ".join(words)))
        return "\n".join(lines)


def show(dataset: Dataset[Any], n: int) -> Shown:
    """Return the first `n` samples of `dataset`, in a form that a notebook displays."""
    if n > _MOST:
        raise ArgumentError(
            f"show takes up to {_MOST:,} samples, since a notebook saves all that it shows, and not {n:,}. "
            "To browse more, run `atdata view`."
        )
    return Shown(dataset, n)
