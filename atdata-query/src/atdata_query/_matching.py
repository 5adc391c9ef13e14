"""Finding equal values among all rows: `unique`, joins by a field, and `diff`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from atdata import Dataset
from atdata.errors import ArgumentError, DatasetNotFoundError
from atdata.kit import Plan, history_of, plan_of, view
from atdata.kit.columns import (
    IDENTITY,
    INT,
    NONE,
    Ask,
    Cells,
    all_names,
    ask_for,
    cells,
    cells_of,
    nothing_within,
)
from atdata.kit.orders import key_of, scramble
from atdata.kit.reading import views
from atdata.kit.samples import KEY, as_python, counted, kinds_of, media_in
from atdata.kit.shards import Ints
from atdata_query._engine import Stream, workshop

_VALUES = pa.schema({"n": pa.int64(), "bits": pa.uint64(), "tag": pa.int64()})


@dataclass(frozen=True)
class Diff:
    """The keys of the samples in which two datasets differ, each list in the order of their rows."""

    added: list[str]
    removed: list[str]
    changed: list[str]

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.changed)

    def __str__(self) -> str:
        return f"{len(self.added):,} added, {len(self.removed):,} removed, {len(self.changed):,} changed"

    def __repr__(self) -> str:
        return f"Diff({self})"


def _by_name(own: Cells, classes: Sequence[str]) -> Cells:
    """Return labels as the names of their classes, which two datasets may number differently."""
    rows = np.flatnonzero((own.forms == INT) & (own["int"] >= 0) & (own["int"] < len(classes)))
    return own.overlaid(rows, cells_of(list(classes), IDENTITY).take(own["int"][rows])) if len(rows) else own


def _values(plan: Plan, name: str, classes: Sequence[str] = ()) -> Stream:
    """Return a table of each row's position and two numbers that stand for its value."""
    ask = ask_for(plan, name, IDENTITY)

    def batches() -> Iterator[Any]:
        start, found = 0, False
        for [own] in cells(plan, [ask], steady=True):
            columns = np.arange(start, start := start + len(own)), *_by_name(own, classes).identity()
            found = found or not own.missing.all()
            yield pa.record_batch(list(columns), _VALUES)
        if ask.keys and start and not found:
            raise nothing_within(ask)

    return Stream(_VALUES, batches)


def _each(result: Any) -> Iterator[list[Ints]]:
    return ([column.to_numpy() for column in batch.columns] for batch in result.to_arrow_reader(1 << 18))


def _choosers(plan: Plan, name: str) -> list[str]:
    """Return the fields that choose which part of its file a field is, as the two of a span do."""
    layout = plan.layout
    if not (layout and layout.links) or name not in (kinds := kinds_of(layout)):
        return []
    return [own for own in layout.links.needed(name) if not any(media_in(kinds[own]))]


def unique(dataset: Dataset[Any], name: str) -> Dataset[Any]:
    plan = views.settled(plan_of(dataset))
    tables = {f"own{n}": _values(plan, own) for n, own in enumerate([name, *_choosers(plan, name)])}
    joined = " JOIN ".join(f"{table} USING (n)" if n else table for n, table in enumerate(tables))
    values = ", ".join(f"{table}.bits, {table}.tag" for table in tables)
    first = np.zeros(plan.rows.count(), bool)
    with workshop(**tables) as database:
        for [rows] in _each(database.sql(f"SELECT min(n) FROM {joined} GROUP BY {values}")):
            first[rows] = True
    kept = int(first.sum())
    if 2 * kept < len(first):
        plan = views.picked(plan, "select", rows=np.flatnonzero(first))
    else:
        plan = views.without(plan, np.flatnonzero(~first))
    return view(dataset, plan, f"unique({name!r}, without {counted(len(first) - kept, 'row')})")


def matched(datasets: Sequence[Dataset[Any]], on: str) -> list[Plan]:
    """Return the first dataset, and of each other the rows that match its rows, without the field `on`."""
    first, *others = (own[:] if plan_of(own).filtered else own for own in datasets)
    plans = [plan_of(first)]
    for other in others:
        rows, names = _matches(first, other, on), all_names(plan_of(other))
        if names != [on]:
            plan = plan_of(other.remove_columns(on) if on in names else other)
            same = len(rows) == plan.rows.count() and bool((rows[1:] > rows[:-1]).all())
            plans.append(plan if same else views.picked(plan, "select", rows=rows))
    return plans


def _matches(first: Dataset[Any], other: Dataset[Any], on: str) -> Ints:
    plans = plan_of(first), plan_of(other)
    named = all(on in plan.classes for plan in plans)
    ours, theirs = (_values(plan, on, plan.classes[on] if named else ()) for plan in plans)
    narrow = plans[1].exact_length("join") < 1 << 31  # DuckDB needs the memory until it is done.
    found: Ints = np.full(plans[0].exact_length("join"), -1, np.int32 if narrow else np.int64)

    def about(row: int) -> str:
        return f"{'key' if on == KEY else on} {as_python(first[row : row + 1].column(on)[0])!r:.100}"

    query = f"SELECT a.n, b.n FROM a JOIN (FROM b WHERE tag <> {NONE}) AS b USING (bits, tag)"
    with workshop(a=ours, b=theirs) as database:
        for rows, matches in _each(database.sql(query)):
            earlier, found[rows] = found[rows], matches
            if len(twice := rows[(earlier >= 0) | (found[rows] != matches)]):
                raise ArgumentError(
                    f"join: the {about(twice[0])} is there twice in {history_of(other)}. Keep one row for "
                    f"each, with unique({on!r})."
                )
    if len(found) and found.min() < 0:
        more = int((found < 0).sum()) - 1
        raise DatasetNotFoundError(
            f"join: no row of {history_of(other)} has the {about(int(found.argmin()))}"
            f"{f', and {more:,} more rows have no match' * (more > 0)}. Leave those rows out, or add matches."
        )
    return found.astype(np.int64, copy=False)


def _contents(plan: Plan, named: set[str]) -> Stream:
    """Return a table of each row's position, its key, and a hash of all its values."""
    names, schema = all_names(plan), _VALUES.append(pa.field("content", pa.uint64()))

    def batches() -> Iterator[Any]:
        start = 0
        for keys, *fields in cells(plan, [Ask(name, (), IDENTITY) for name in (KEY, *names)], seed=0):
            content = np.zeros(len(keys), np.uint64)
            for name, own in zip(names, fields, strict=True):
                bits, tags = _by_name(own, plan.classes[name] if name in named else ()).identity()
                content += scramble(bits ^ scramble(tags, key_of(ascii(name))), 0) * ~own.missing
            yield pa.record_batch(
                [np.arange(start, start := start + len(keys)), *keys.identity(), content], schema
            )

    return Stream(schema, batches)


def diff(old: Dataset[Any], new: Dataset[Any]) -> Diff:
    plans = [views.settled(plan_of(dataset)) for dataset in (old, new)]
    named = plans[0].classes.keys() & plans[1].classes.keys()

    def keys(side: int, rows: Any) -> list[str]:
        chosen = views.picked(plans[side], "select", rows=np.sort(np.asarray(rows, np.int64)))
        return [key for [own] in cells(chosen, [Ask(KEY)], seed=0) for key in own.values()]

    with workshop(first=_contents(plans[0], named), second=_contents(plans[1], named)) as database:
        database.execute("CREATE TABLE a AS FROM first; CREATE TABLE b AS FROM second")

        def rows(query: str) -> Any:
            return database.execute(query).fetchnumpy()["n"]

        for side, (table, dataset) in enumerate((("a", old), ("b", new))):
            if len(
                twice := rows(
                    f"SELECT min(n) AS n FROM {table} GROUP BY bits, tag HAVING count(*) > 1 LIMIT 1"
                )
            ):
                raise ArgumentError(
                    f"diff goes by key, and the key {keys(side, twice)[0]!r} is there twice in "
                    f"{history_of(dataset)}. Compare its parts one by one."
                )
        return Diff(
            keys(1, rows("SELECT n FROM b ANTI JOIN a USING (bits, tag)")),
            keys(0, rows("SELECT n FROM a ANTI JOIN b USING (bits, tag)")),
            keys(1, rows("SELECT b.n FROM b JOIN a USING (bits, tag) WHERE a.content <> b.content")),
        )
