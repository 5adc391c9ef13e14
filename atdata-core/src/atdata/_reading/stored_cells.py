"""The cells of a view's rows from what its parts have stored, so that no sample is read."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xxhash

from atdata._ints import Ints, distinct, grouped
from atdata._nesting import nesting
from atdata._reading import scan
from atdata._reading.branch import Branch, Renumber
from atdata._reading.plan import Plan
from atdata._reading.read_cells import KEY_KIND, cells_in, looked_up
from atdata._samples import cells
from atdata._samples.annotations import hints_of
from atdata._samples.cells import Cells
from atdata._samples.decoder import Decoder
from atdata._samples.derived import Borrowed, derived
from atdata._samples.layout import Field
from atdata._samples.markers import KEY
from atdata._shards import column_file, shard_columns
from atdata._shards.column_file import Unusable
from atdata._shards.field_cells import Ask, field_cells
from atdata._shards.part import Origin, Part
from atdata._shards.record_columns import key_cells
from atdata._storage.readahead import each

WORTH_A_COLUMN = 16
"""A view that holds one in this many of a part's rows has all of that part's column made."""
_NUMBERS = {cells.NONE, cells.BOOL, cells.INT, cells.FLOAT}


class StoredCells:
    """Keeps each part's whole column for as long as one call after another uses it."""

    def __init__(self, count: int, *, strict: bool = True) -> None:
        """`count` is about how many rows will be asked for. Unless `strict`, damaged rows come as `LOST`."""
        self._count, self._strict = count, strict
        self._known: dict[Any, Any] = {}
        self._earlier: dict[Any, Any] = {}

    def forget_unused(self) -> None:
        self._known, self._earlier = {}, self._known

    def _once(self, key: Any, make: Callable[[], Any]) -> Any:
        known, earlier = self._known, self._earlier  # Another thread may go on to its next call.
        if key not in known:
            known[key] = earlier[key] if key in earlier else make()
        return known[key]

    @nesting
    def at(self, plan: Plan, positions: Ints, ask: Ask) -> Cells | None:
        """Return None if some of these rows have to be read. Keys are those that are stored."""
        numbers, rows = plan.rows.resolve(positions)
        if len(used := distinct(numbers)) == 1:
            return self.of_part(plan, used[0], rows, ask)
        groups = grouped(numbers)
        found = list(
            (map if plan.local or plan.depth else each)(
                lambda n: self.of_part(plan, n, rows[groups[n]], ask), used
            )
        )
        if any(own is None for own in found):
            return None
        order = np.empty_like(rows)
        order[np.concatenate(list(groups.values()))] = np.arange(len(rows))
        return Cells.join(found).take(order)  # type: ignore[arg-type]

    def of_part(self, plan: Plan, number: int, rows: Ints | range, ask: Ask) -> Cells | None:
        """Like `at`, for some rows of one of the plan's parts."""
        part, branch = (
            plan.shards[number],
            replace(plan.branches[plan.branch_numbers(np.array(number))], width=1),
        )
        if ask.field == KEY:
            return self._keys(part, branch, rows, ask)
        layout = branch.decoder.layout
        if not all(isinstance(step, Renumber) for step in branch.operations) or (layout and not layout.inert):
            return None
        if layout and ask.field not in (field.name for field in layout.fields):
            return None
        column = Borrowed(ask.field, layout.cls) if layout else Borrowed(ask.field, "any", True)
        cls, codec = derived("Sample", (column,)), branch.decoder.codec
        # Which member a field takes may depend on the other fields.
        decoder = branch.decoder if layout else self._once((cls, codec), partial(Decoder.of, cls, codec))
        field = next(field for field in decoder.layout.fields if field.name == ask.field)  # type: ignore[union-attr]
        if field.is_key:
            return None
        needed = layout and layout.links and layout.links.needed(ask.field)
        if origin := part.origin(ask.field):
            if needed:  # Its picture, say, may come from elsewhere.
                return None
            found = self._of_origin(origin, cls, field, _listed(rows), ask)
        else:
            whole = self._once(
                (part, decoder.layout, codec, ask), partial(self._whole, part, decoder, field, ask)
            )
            found = None if whole is None else _taken(whole, rows)
        if found is None or (self._strict and cells.LOST in found.present):
            return None
        if ask.needs_values and not found.exact:
            return None
        table = next((branch.numbers[n] for n in (field.name, *field.members) if n in branch.numbers), None)
        return found if table is None else _renumbered(found, table)

    def _keys(self, part: Part, branch: Branch, rows: Ints | range, ask: Ask) -> Cells | None:
        if (origin := part.origin(KEY)) and origin.child:
            return self.at(origin.child, _listed(rows), ask)
        whole = self._once((part, ask), lambda: part.cells(branch.decoder, None, ask, self._is_worth(part)))
        found = None if whole is None else _taken(whole, rows)
        if found is None or not found.present <= {cells.NONE, cells.INT, cells.TEXT}:
            alone, keys = Plan.of([part], branch.decoder), []
            for run in np.array_split(_listed(rows), -(-len(rows) // 1024)):
                block = scan.read(alone, run, frozenset())
                if None in (own := block.keys_at(np.arange(len(run)))) and self._strict:
                    block.samples()
                keys += own
            found = key_cells(keys).only(ask.wanted)
        return replace(found, kind=KEY_KIND)

    def _of_origin(self, origin: Origin, cls: type, field: Field, rows: Ints, ask: Ask) -> Cells | None:
        places, values = origin.own(rows) if origin.own else (rows[:0], [])
        own = field_cells(partial(looked_up, values), field, ask) if len(places) else Cells.blank(0)
        if len(places) == len(rows) or (child := origin.child) is None:
            return own
        if child.layout and not child.layout.inert:
            return None
        below = derived("Sample", (Borrowed(origin.name, cls, called=field.name),))
        retyped = self._once((id(child), below), partial(child.retyped, below))
        found = self.at(retyped, rows, replace(ask, field=origin.name))
        return None if found is None else found.overlaid(places, own)

    def _is_worth(self, part: Part) -> bool:
        return self._count * WORTH_A_COLUMN >= part.count()

    def _whole(self, part: Part, decoder: Decoder, field: Field, ask: Ask) -> Cells | None:
        """Sizes, hashes and headers that took a pass over a file are cached."""
        if part.file is None or (ask.needs_values and not ask.fact):
            found = part.cells(decoder, field, ask, self._is_worth(part))
            return None if found is None or (cells.LOST in found.present and not self._strict) else found
        name = _name_of(part, decoder, field, ask)
        with suppress(Unusable):
            if name:
                return shard_columns.from_cache(name, lambda file: file.cells((), ask.wanted))
        found = part.cells(decoder, field, ask, self._is_worth(part))
        if found is None or cells.LOST in found.present:
            if not self._is_worth(part):
                return None
            assert decoder.layout is not None
            own = derived("Sample", (Borrowed(field.name, decoder.layout.cls),))
            narrow = Plan.of([part], decoder).retyped(own)
            blocks = scan.scan(narrow, on_error="warn", files="hash" in ask.wanted or bool(ask.fact), seed=0)
            found = Cells.join(
                [Cells.blank(0), *(replace(cells_in(block, ask), objects=None) for block in blocks)]
            )
        elif part.streamable or (found.present <= _NUMBERS and not ask.fact):
            return found
        if name and cells.LOST not in found.present:
            shard_columns.to_cache(name, column_file.dump(name, len(found), None, [((), found, False)]))
        return found


def _name_of(part: Part, decoder: Decoder, field: Field, ask: Ask) -> str | None:
    """It starts with the name of the part's content, so that all that is cached of a shard can be found."""
    hint = hints_of(decoder.sample_type)[field.attribute]
    links = decoder.layout.links if decoder.layout else None
    if links and links.needed(field.name):  # Its own annotation doesn't say all that it depends on.
        hint = hints_of(decoder.sample_type)
    facts = ascii((field.name, ask.keys, sorted(ask.wanted), hint, field.default and field.default()))
    content = shard_columns.content_name(part)
    return content and f"{content}-{xxhash.xxh3_128_hexdigest(facts.encode())}"


def _listed(rows: Ints | range) -> Ints:
    return np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows


def _taken(whole: Cells, rows: Ints | range) -> Cells:
    run = isinstance(rows, range) or (rows[-1] - rows[0] == len(rows) - 1 and (rows[1:] > rows[:-1]).all())
    if run and len(rows) == len(whole):
        return whole
    return whole.take(slice(rows[0], rows[-1] + 1) if run else _listed(rows))


def _renumbered(found: Cells, table: tuple[int, ...]) -> Cells | None:
    if not found.present <= {cells.NONE, cells.INT, cells.LOST}:
        return None
    labels = found["int"]
    named = (found.forms == cells.INT) & (labels >= 0) & (labels < len(table))
    new = np.where(named, np.array(table).take(labels, mode="clip"), labels)
    return replace(found, facts=found.facts | {"int": new})
