"""What the page can ask. Each question is a class, whose fields are its arguments."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

import msgspec

from atdata import Schema
from atdata.errors import AccessError, ArgumentError, RowError
from atdata.kit.columns import positions_of
from atdata.kit.looking import watcher
from atdata.kit.samples import Unreadable
from atdata_viewer import _edits as edits
from atdata_viewer import _history as history
from atdata_viewer._catalog import Catalog, Split, listing, prefixes
from atdata_viewer._edits import Change, Edit, Row
from atdata_viewer._media import File, Form, file_for
from atdata_viewer._memory import give_back
from atdata_viewer._problems import in_words
from atdata_viewer._recent import Recent
from atdata_viewer._rows import brief, whole
from atdata_viewer._samples import Samples
from atdata_viewer._values import WHOLE, Json, shown, value_at
from atdata_viewer._views import Choice, Views, python_for
from atdata_viewer._warming import warm

Count = Annotated[int, msgspec.Meta(ge=1, le=200)]
_COMPARED = 250_000
"""Among more rows than this, exact copies are looked for only on request."""


@dataclass(frozen=True)
class Session:
    catalog: Catalog
    views: Views = field(default_factory=Views)
    samples: Samples = field(default_factory=Samples)
    results: Recent[Any] = field(default_factory=lambda: Recent(16 << 20))


class Question(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    name: str = ""
    """A reference such as `@local/pets@2`, or nothing for the dataset that was given."""

    def answer(self, session: Session) -> Any:
        raise NotImplementedError


class OfSplit(Question, kw_only=True):
    split: str = ""

    def split_in(self, session: Session) -> Split:
        return session.catalog.open(self.name).split(self.split)


class Names(Question):
    def answer(self, session: Session) -> Json:
        if not session.catalog.lists_names:
            raise AccessError("This viewer shows one dataset. Run `atdata view` without a path.")
        return {"indexes": listing()}


class About(Question):
    def answer(self, session: Session) -> Json:
        found = {"home": session.catalog.lists_names, "indexes": prefixes()}
        if session.catalog.lists_names and not self.name:
            return found
        opened = session.catalog.open(self.name)
        splits = list(map(_about, opened.splits.values()))
        return found | {"title": opened.title, "named": opened.named, "splits": splits}


def _about(split: Split) -> Json:
    plan = split.plan
    types = [(name, own.type) for name, own in Schema.of(plan.layout.cls).items()] if plan.layout else []
    return {
        "name": split.name,
        "rows": split.count,
        "types": types,
        "classes": list(plan.classes.items()),
        # Counting and describing another program's remote files may download all of them.
        "costly": not plan.local
        and not all(leaf.local or (leaf.entry and leaf.ours) for leaf in plan.leaves),
    }


class Warm(Question):
    def answer(self, session: Session) -> None:
        warm()


class Length(OfSplit):
    def answer(self, session: Session) -> Json:
        plan, count = self.split_in(session).plan, 0
        while (more := plan.rows.count(count + 1)) > count:  # A shard at a time, so that it can be cancelled.
            count = more
            if watch := watcher.get():
                watch()
        return {"rows": count, "damage": plan.damage and in_words(plan.damage)}


class Rows(OfSplit, kw_only=True):
    choice: Choice = Choice()
    start: Row = 0
    count: Count = 48

    def answer(self, session: Session) -> Json:
        split = self.split_in(session)
        view = session.views.chosen(split, self.choice)
        total = view.picks[-1].count() if view.picks else split.count
        # Where the end is unknown, one more row tells whether there is a next page.
        stop = self.start + self.count + 1 if total is None else min(self.start + self.count, total)
        rows = view.rows(self.start, stop).tolist() if self.start < stop else []
        found = {sample.row: brief(split, sample) for sample in session.samples.each(split, rows)}
        return {
            "rows": [found[row] for row in rows[: self.count] if row in found],
            "more": len(found) > self.count if total is None else stop < total,
            "total": total,
            "all": split.count,
            "python": python_for(split, view),
        }


class Find(OfSplit, kw_only=True):
    choice: Choice = Choice()
    row: Row | None = None
    key: str = ""

    def answer(self, session: Session) -> Json:
        split, row = self.split_in(session), self.row
        if row is None:
            [row] = positions_of(split.plan, [self.key], split.name, "Finding a key").tolist()
        elif (count := split.plan.rows.count(row + 1)) <= row:
            raise RowError(f"There is no row {row:,}: {split.name} has {count:,}, numbered from 0.")
        return {"row": row, "position": session.views.chosen(split, self.choice).position_of(row)}


class Sample(OfSplit, kw_only=True):
    row: Row

    def answer(self, session: Session) -> Json:
        return whole(split := self.split_in(session), session.samples.one(split, self.row))


class Overlays(Sample, kw_only=True):
    """What lies over a sample's pictures once it has these changes."""

    changes: list[Change]

    def answer(self, session: Session) -> Json:
        sample = session.samples.one(split := self.split_in(session), self.row)
        values = sample.values | {own.field: edits.value_of(split, own) for own in self.changes}
        return {"overlays": brief(split, replace(sample, values=values))["overlays"]}


class Value(Sample, kw_only=True):
    """More of a value that was cut."""

    path: Annotated[list[int], msgspec.Meta(min_length=1)]
    start: Row = 0

    def answer(self, session: Session) -> Json:
        values = session.samples.one(split := self.split_in(session), self.row).values
        value = value_at(values, self.path)
        classes = () if self.path[1:] else split.plan.classes.get(list(values)[self.path[0]], ())
        return shown(value, tuple(self.path), WHOLE, classes, self.start)


class Media(OfSplit, kw_only=True):
    row: Row
    path: Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,9}(\.[0-9]{1,9})*$")]
    form: Form

    def answer(self, session: Session) -> File:
        sample = session.samples.one(self.split_in(session), self.row)
        if sample.error:
            raise ArgumentError(sample.error)
        value = value_at(sample.values, list(map(int, self.path.split("."))))
        try:
            return file_for(value, self.form)
        except (OSError, SyntaxError, ValueError, Unreadable) as error:
            raise ArgumentError(f"The file can't be shown: {error}") from None


class Statistics(OfSplit, kw_only=True):
    where: str = ""
    copies: bool = False

    def answer(self, session: Session) -> Json:
        split = self.split_in(session)
        if known := session.results.get(key := (split, self.where, self.copies)):
            return known
        view = session.views.filtered(split, self.where)
        count = view.picks[-1].count() if view.picks else split.plan.rows.count()
        warm()
        from atdata_viewer._statistics import statistics  # It imports the query engine.

        give_back()
        # The commonest of long texts are read from their samples.
        found = statistics(view.dataset, copies=self.copies or (count <= _COMPARED and split.plan.local))
        return session.results.put(key, found, 20_000 * (1 + len(found["fields"])))


class Check(OfSplit, kw_only=True):
    """Whether an edit of these rows could be saved, and the changes that it comes to."""

    rows: Annotated[list[Row], msgspec.Meta(min_length=1)]
    change: Change | None = None

    def answer(self, session: Session) -> Json:
        split = self.split_in(session)
        edits.corrected(split, (Edit(split.name, row, self.change) for row in self.rows))
        changes = [self.change] if self.change else []
        if self.change and (
            name := edits.class_name_for(split, self.change, session.samples.each(split, self.rows))
        ):
            changes.append(name)
        return {
            "changes": [
                {"change": msgspec.to_builtins(own), "cell": edits.cell_for(split, own)} for own in changes
            ]
        }


class Save(Question, kw_only=True):
    edits: list[Edit]
    prefix: str = "local"
    to: str
    description: str = ""

    def answer(self, session: Session) -> Json:
        opened = session.catalog.open(self.name)
        session.catalog.allow(saved := edits.save(opened, self.edits, self.prefix, self.to, self.description))
        return {"reference": saved}


class History(Question):
    def answer(self, session: Session) -> Json:
        return {"versions": history.versions(session.catalog.open(self.name))}


class Diff(OfSplit, kw_only=True):
    old: str
    kind: Literal["changed", "added", "removed"] | None = None
    """By default the first that has rows."""
    start: Row = 0
    count: Count = 24

    def answer(self, session: Session) -> Json:
        old, new = session.catalog.open(self.old), session.catalog.open(self.name)
        if (found := session.results.get(key := (old.title, new.title, self.split))) is None:
            warm()
            found = history.Difference.of(old, new, self.split)
            session.results.put(key, found, found.size)
        counts: dict[str, int] = {kind: len(keys) for kind, keys in found.keys.items()}
        first = next((kind for kind, count in counts.items() if count), "changed")
        kind = self.kind or first
        return {
            "kind": kind,
            "counts": counts,
            "pairs": found.pairs(session.samples, kind, self.start, self.count),
        }


POSTED: dict[str, type[Question]] = {
    cls.__name__.lower(): cls
    for cls in (
        Names, About, Warm, Length, Rows, Find, Sample, Overlays, Value, Statistics, Check, Save,
        History, Diff,
    )
}  # fmt: skip
