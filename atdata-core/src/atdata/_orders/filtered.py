"""The rows that a filter lets through."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from atdata._ints import Ints
from atdata._orders.rows import ALL, Recipe, Rows


class Search(Protocol):
    """Runs a filter."""

    @property
    def skipped(self) -> int: ...

    def __call__(self, start: int, wanted: int) -> Ints:
        """Return the kept positions from `start` on: at least `wanted` of them, or all."""

    def tolerant(self, rows: Rows) -> Search | None:
        """Return one over `rows` that skips damage, unless this one does."""


class Filtered(Rows):
    """They are found when first needed and no further than needed."""

    def __init__(self, parent: Rows, search: Search, *, reports: bool = False) -> None:
        self.parent, self.width, self.ascending = parent, parent.width, parent.ascending
        self._found: tuple[Ints, Search | None] = (np.empty(0, np.int64), search)
        """The search is None once it is over. It holds a user's function, which need not pickle."""
        self._reports, self._skipped, self.below = reports, 0, [parent]
        self._tolerant: Rows | None = None
        self.depth, self.chains = parent.depth + 1, parent.chains

    def count(self, enough: int = ALL) -> int:
        while True:
            kept, search = before = self._found
            if search is None or len(kept) >= enough:
                return len(kept)
            wanted = enough - len(kept)
            more = search(int(kept[-1]) + 1 if len(kept) else 0, wanted)
            found = np.concatenate([kept, more]), search if len(more) >= wanted else None
            skipped = search.skipped
            if self._found is before:  # Of threads that search at once, the first to finish counts.
                self._found, self._skipped = found, skipped

    def choice(self) -> Ints:
        self.count()
        return self._found[0]

    def counted(self) -> bool:
        return self._found[1] is None

    def tolerant(self) -> Rows:
        if self._tolerant is None and (search := self._found[1]):
            parent = self.parent.tolerant()
            if lenient := search.tolerant(parent):
                self._tolerant = Filtered(parent, lenient, reports=True)
        return self._tolerant or self

    def left_out(self) -> int:
        return self._skipped * self._reports + self.parent.left_out()

    def resolve(self, positions: Ints) -> tuple[Ints, Ints]:
        self.count(int(positions.max(initial=0)) + 1)
        return self.parent.resolve(self._found[0][positions])

    def recipe(self, enough: int = ALL) -> Recipe:
        self.count(enough)
        return {"op": "select", "rows": self._found[0][:enough], "of": self.parent.recipe()}
