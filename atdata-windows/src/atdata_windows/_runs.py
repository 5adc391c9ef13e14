"""Runs of rows with an equal value, which a window never leaves."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from atdata.errors import ArgumentError, SchemaError
from atdata.kit import Plan, read
from atdata.kit.columns import FLOAT, IDENTITY, ask_for, cells
from atdata.kit.shards import Ints, ranges


def run_borders(plan: Plan, within: str | None) -> Ints:
    """Return the first row of each run, and then the number of rows."""
    count = plan.rows.count()
    if within is None or not count:
        return np.array([0, count])
    try:
        ask = ask_for(plan, within, IDENTITY)
    except ArgumentError as error:
        raise ArgumentError(f"{_lacking(plan, 0, within)} {error}") from None
    starts, done, last = [], 0, None
    for [own] in cells(plan, [ask], steady=True):
        if len(gaps := np.flatnonzero(own.missing | ((own.forms == FLOAT) & np.isnan(own["float"])))):
            raise SchemaError(
                f"{_lacking(plan, done + int(gaps[0]), within)} Give it a value, or leave such rows out."
            )
        bits, forms = own.identity()
        first = last != (bits[0], forms[0])
        starts.append(
            done + np.flatnonzero(np.append(first, (bits[1:] != bits[:-1]) | (forms[1:] != forms[:-1])))
        )
        done, last = done + len(own), (bits[-1], forms[-1])
    return np.concatenate([*starts, [count]])


def _lacking(plan: Plan, row: int, within: str) -> str:
    where = read(plan, [row]).where(0)
    return f"{where} has no value in the field {within!r}, which tells where a window ends."


@dataclass(frozen=True)
class Centres:
    """The rows at offset 0 of some windows, with the first and the last row of each one's run."""

    rows: Ints
    first: Ints
    last: Ints

    @staticmethod
    def of(rows: Ints, borders: Ints) -> Centres:
        runs = np.searchsorted(borders, rows, "right")
        return Centres(rows, borders[runs - 1], borders[runs] - 1)

    def take(self, places: Ints | slice) -> Centres:
        return Centres(self.rows[places], self.first[places], self.last[places])

    def followed_by(self, other: Centres) -> Centres:
        pairs = (self.rows, other.rows), (self.first, other.first), (self.last, other.last)
        return Centres(*map(np.concatenate, pairs))

    def at(self, offsets: Ints) -> Ints:
        """Return for each window the row at each offset."""
        rows = self.rows[:, None] + offsets
        return np.minimum(np.maximum(rows, self.first[:, None], out=rows), self.last[:, None], out=rows)

    def places(self, held: Ints, offsets: Ints) -> Ints:
        """Like `at`, with the place of each row among the ascending rows that are `held`."""
        rows = self.at(offsets)
        ends = rows[:, [offsets.argmin(), offsets.argmax()]]
        shifts = np.searchsorted(held, ends) - ends
        # Where no row is left out between a window's ends, those between need no search.
        return rows + shifts[:, :1] if (shifts[:, 0] == shifts[:, 1]).all() else np.searchsorted(held, rows)

    def padded(self, offsets: Ints) -> np.ndarray:
        return (offsets < (self.first - self.rows)[:, None]) | (offsets > (self.last - self.rows)[:, None])

    def needed(self, offsets: Ints) -> Ints:
        """Return in order the rows at some ascending offsets. Where those are dense, also the few between."""
        ordered, breaks = self.take(np.argsort(self.rows)), np.flatnonzero(offsets[1:] != offsets[:-1] + 1)
        starts, counts = _merged(ordered.at(offsets[:1])[:, 0], ordered.at(offsets[-1:])[:, 0] + 1)
        if not len(breaks) or 8 * counts.sum() <= len(self.rows) * len(offsets):
            return ranges(starts, counts)
        lowest, highest = offsets[np.append(0, breaks + 1)], offsets[np.append(breaks, -1)]
        # Starts and stops may be sorted apart, since that leaves the same rows covered.
        return ranges(*_merged(np.sort(ordered.at(lowest), None), np.sort(ordered.at(highest), None) + 1))


def _merged(starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
    """Return the starts and lengths of ascending ranges, each without what the one before covers."""
    starts[1:] = np.maximum(starts[1:], stops[:-1])
    return starts, stops - starts
