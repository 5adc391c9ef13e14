"""A split under the page's filter and order. The page names a sample by its row in the split itself."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Annotated, Any

import msgspec
import numpy as np

from atdata import Dataset
from atdata.errors import UnsupportedError
from atdata.kit import plan_of
from atdata.kit import view as view_of
from atdata.kit.looking import sorting
from atdata.kit.orders import Pick
from atdata.kit.reading import views
from atdata.kit.shards import Ints
from atdata_viewer._catalog import Split
from atdata_viewer._memory import give_back
from atdata_viewer._recent import Recent
from atdata_viewer._warming import warm

_AT_ONCE = 1 << 19


class Choice(msgspec.Struct, frozen=True):
    where: str = ""
    sort: str = ""
    reverse: bool = False
    seed: Annotated[int, msgspec.Meta(ge=0, lt=1 << 32)] | None = None


class BadFilter(Exception):
    """Its cause is shown beside the box."""


@dataclass(frozen=True)
class View:
    dataset: Dataset[Any]
    code: tuple[str, ...] = ()
    """The lines of Python that make it of the split."""
    picks: tuple[Pick, ...] = ()
    """Each chooses from the rows of the one before it."""

    def then(self, dataset: Dataset[Any], call: str) -> View:
        pick = plan_of(dataset).rows
        assert isinstance(pick, Pick)
        return replace(self, dataset=dataset, code=(*self.code, f"ds = ds.{call}"), picks=(*self.picks, pick))

    @property
    def size(self) -> int:
        return 10_000 + sum(getattr(pick.choice(), "nbytes", 0) for pick in self.picks)

    def rows(self, start: int, stop: int) -> Ints:
        """Return the split's rows at these positions."""
        rows: Any = np.arange(start, stop)
        for pick in reversed(self.picks):
            rows = pick.choice()[rows]
        return rows

    def position_of(self, row: int) -> int | None:
        if not self.picks:
            return row
        count = self.picks[-1].count()
        for start in range(0, count, _AT_ONCE):
            if len(found := np.flatnonzero(self.rows(start, min(start + _AT_ONCE, count)) == row)):
                return start + int(found[0])
        return None


class Views:
    def __init__(self) -> None:
        self._filtered, self._ordered = Recent[View](16 << 20), Recent[View](16 << 20)

    @staticmethod
    def _make_room(*caches: Recent[View]) -> None:
        for cache in caches:
            cache.shrink()
        give_back()

    def filtered(self, split: Split, where: str) -> View:
        view = View(split.dataset)
        if not where.strip():
            return view
        if known := self._filtered.get((split, where)):
            return known
        warm()
        self._make_room(self._filtered, self._ordered)
        try:
            view = view.then(split.dataset.where(where), f"where({where!r})")
        except Exception as error:
            raise BadFilter from error
        return self._filtered.put((split, where), view, view.size)

    def chosen(self, split: Split, choice: Choice) -> View:
        if known := self._ordered.get((split, choice)):
            return known
        view = self.filtered(split, choice.where)
        if choice.sort:
            self._make_room(self._ordered, *[self._filtered] * (not view.picks))
            call = f"sort({choice.sort!r}{', reverse=True' * choice.reverse})"
            view = view.then(_sorted(view.dataset, choice.sort, choice.reverse), call)
        elif choice.seed is not None:
            view = _shuffled(view, choice.seed)
        else:
            return view
        return self._ordered.put((split, choice), view, view.size)


def _sorted(dataset: Dataset[Any], name: str, reverse: bool) -> Dataset[Any]:
    """The two steps of `Dataset.sort`. Between them, the memory of the column's pieces is given back."""
    values = dataset.column(name)
    give_back()
    plan = views.picked(plan_of(dataset), "select", rows=sorting(values, name, reverse))
    return view_of(dataset, plan, f"sort({name!r})")


def _shuffled(view: View, seed: int) -> View:
    """A mixture's own shuffle keeps its weights' course, and may draw other samples."""
    try:
        made = view.dataset.shuffle(seed=seed)
        if getattr(plan_of(made).rows, "op", None) == "shuffle":
            return view.then(made, f"shuffle(seed={seed})")
    except UnsupportedError:
        if not plan_of(view.dataset).measurable:
            raise
    rows = np.random.default_rng(seed).permutation(len(view.dataset))
    call = f"select(numpy.random.default_rng({seed}).permutation(len(ds)))"
    return view.then(view.dataset.select(rows), call)


def python_for(split: Split, view: View) -> str:
    numpy = ["import numpy"] * any(line.startswith("ds = ds.select") for line in view.code)
    return "\n".join(["import atdata", *numpy, "", f"ds = {split.loading}", *view.code])
