"""What `describe` returns, and how it prints."""

from __future__ import annotations

import datetime as dt
import html
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from atdata.errors import DatasetNotFoundError
from atdata.kit.hooks import safe, suggest

_BARS = " ▁▂▃▄▅▆▇█"
_SHOWN = 6


@dataclass
class Statistics:
    """Of one column. What doesn't apply to its values is None."""

    name: str
    type: str
    missing: int = 0
    """Rows that lack it, or have None or NaN."""
    min: Any = None
    max: Any = None
    mean: float | None = None
    counts: dict[Any, int] | None = None
    """The rows of each value or class, commonest first. Of over 1,000 different texts, only the first 20."""
    histogram: tuple[list[float], list[int]] | None = None
    """The edges of some bins, and the rows in each. The last bin includes its upper edge."""
    copies: int | None = None
    """Rows whose text, list, array or file is exactly that of an earlier row."""
    details: dict[str, Statistics] = field(default_factory=dict)
    """Of its `length`, of what its files' headers say, such as `width` or `mode`, and of its dicts' keys."""
    damaged: int = 0
    """Rows whose value can't be read. `Dataset.describe` raises an error for those."""

    def as_json(self) -> dict[str, Any]:
        plain = {name: _plain(value) for name, value in vars(self).items() if name != "damaged"}
        counts = self.counts and {str(_plain(value)): rows for value, rows in self.counts.items()}
        return plain | {
            "counts": counts,
            "details": {name: own.as_json() for name, own in self.details.items()},
        }

    @property
    def words(self) -> str:
        found = []
        if self.counts and (self.histogram is None or len(self.counts) <= _SHOWN):
            first = [f"{_short(value)} ({rows:,})" for value, rows in list(self.counts.items())[:_SHOWN]]
            found.append(", ".join(first) + ", …" * (len(self.counts) > _SHOWN))
        elif self.min is not None:
            mean = "" if self.mean is None else f", mean {_short(self.mean)}"
            found.append(f"{_short(self.min)} to {_short(self.max)}{mean}")
        if self.copies:
            found.append(f"{self.copies:,} exact {'copy' if self.copies == 1 else 'copies'}")
        return "; ".join(found)

    @property
    def bars(self) -> list[int]:
        return self.histogram[1] if self.histogram else list((self.counts or {}).values())[:20]


class Description(Mapping[str, Statistics]):
    """The `Statistics` of each field. A name such as `image.width` gives one of its `details`."""

    def __init__(self, rows: int, fields: list[Statistics]) -> None:
        self.rows, self._fields = rows, {own.name: own for own in fields}
        self._all = {one.name: one for own in fields for one in (own, *own.details.values())} | self._fields

    def __getitem__(self, name: str) -> Statistics:
        if name not in self._all:
            raise DatasetNotFoundError(f"The dataset has no field {name!r}.{suggest(str(name), self._all)}")
        return self._all[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def as_json(self) -> dict[str, Any]:
        return {"rows": self.rows, "fields": {name: own.as_json() for name, own in self._fields.items()}}

    def _lines(self) -> Iterator[tuple[list[str], list[int]]]:
        for own in self._fields.values():
            for name, one in ((own.name, own), *((f"  .{key}", one) for key, one in own.details.items())):
                missing = f"{one.missing:,}" * (
                    one.missing > 0 and (one is own or one.missing != own.missing)
                )
                yield [safe(str(name)), one.type, missing, safe(one.words)], one.bars

    def __repr__(self) -> str:
        lines = [["field", "type", "missing", "values", ""]]
        for texts, bars in self._lines():
            lines.append(
                [*texts, "".join(_BARS[-(-8 * n // max(bars))] for n in bars) if len(bars) > _SHOWN else ""]
            )
        a, b, c = (max(len(line[column]) for line in lines) for column in range(3))
        table = (
            f"{n:{a}}  {kind:{b}}  {gaps:>{c}}  {words}  {bars}".rstrip()
            for n, kind, gaps, words, bars in lines
        )
        return "\n".join([f"{self.rows:,} row{'s' * (self.rows != 1)}", *table])

    def _repr_html_(self) -> str:
        cell = '<td style="text-align:left;white-space:pre-wrap">{}</td>'.format
        rows = (
            "".join(cell(html.escape(text).replace("$", "<span>$</span>")) for text in texts)
            + cell(_chart(bars))
            for texts, bars in self._lines()
        )
        heads = "".join(
            f'<th style="text-align:left">{name}</th>' for name in ("field", "type", "missing", "values", "")
        )
        body = "".join(f"<tr>{row}</tr>" for row in rows)
        caption = f"<caption>{self.rows:,} rows</caption>"
        return f'<table class="tex2jax_ignore">{caption}<tr>{heads}</tr>{body}</table>'


def _chart(bars: list[int]) -> str:
    if len(bars) < 2:
        return ""
    heights = [round(28 * n / max(bars)) or min(n, 1) for n in bars]
    shapes = "".join(
        f'<rect x="{7 * at}" y="{28 - high}" width="6" height="{high}"><title>{n:,} rows</title></rect>'
        for at, (high, n) in enumerate(zip(heights, bars, strict=True))
    )
    return f'<svg width="140" height="28" fill="#4c78a8" role="img" aria-label="histogram">{shapes}</svg>'


def _short(value: Any) -> str:
    if type(value) is float:
        return f"{value:,.0f}" if abs(value) >= 1000 and abs(value) < 1e15 else f"{value:.4g}"
    text = " ".join(str(_plain(value)).split())
    return text if len(text) <= 24 else f"{text[:23]}…"


def _plain(value: Any) -> Any:
    if isinstance(value, float) and value - value != 0:
        return "Infinity" if value > 0 else "-Infinity" if value < 0 else None
    return value.isoformat() if isinstance(value, dt.date) else getattr(value, "value", value)
