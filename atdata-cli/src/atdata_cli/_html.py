"""How datasets, batches and samples look in a notebook. There is no script, and all data is escaped."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from html import escape
from itertools import islice
from typing import Any

from atdata import Dataset, DatasetDict, SampleBatch
from atdata.kit import Plan, history_of, plan_of
from atdata.kit.reading import views
from atdata.kit.samples import (
    KEY,
    Kind,
    SampleLayout,
    class_name,
    counted,
    is_sample_type,
    kinds_of,
    layout_of,
)
from atdata_cli._embedding import Embedder
from atdata_cli._first_rows import HeadRow, TooFew, head_rows
from atdata_cli._preview import cells_of, field_types, printable, summary, words_for

_ROWS, _COLUMNS, _SPLITS, _CHARACTERS = 5, 40, 8, 160
_SEARCHED = 10_000
"""A lazy filter that keeps few samples is not followed further than this."""

# Greys are translucent, so that they suit light and dark themes.
_STYLE = """<style>
.atdata{font:13px/1.4 system-ui,sans-serif}
.atdata p,.atdata summary{margin:6px 0}
.atdata summary{cursor:pointer;display:list-item}
.atdata .atdata-faint{opacity:.65;font-weight:normal}
.atdata .atdata-rows{overflow-x:auto;margin-bottom:10px}
.atdata table{border-collapse:collapse;table-layout:auto;margin:0}
.atdata table th,.atdata table td{padding:4px 10px;text-align:left;vertical-align:top;max-width:32em;
border-bottom:1px solid #8884;overflow-wrap:break-word;unicode-bidi:isolate}
.atdata table th{background:#8882;white-space:nowrap}
.atdata table img{display:block;margin:0;max-width:none;image-rendering:pixelated}
.atdata table audio,.atdata table video{display:block;max-width:20em;max-height:14em}
</style>"""


def html_of(value: Any) -> str:
    if isinstance(value, Dataset):
        return of_plan(plan_of(value), history_of(value))
    if isinstance(value, DatasetDict):
        return of_splits({name: plan_of(dataset) for name, dataset in value.items()}, value.sample_type)
    return of_samples(value)


def of_plan(plan: Plan, history: str, count: int = _ROWS) -> str:
    title, rows = _text(f"Dataset[{plan.sample_type.__name__}]"), _first_rows(plan, Embedder(), count)
    return _page(f"<p><b>{title}</b> {_faint(f'{_extent(plan)}: {history[:300]}')}</p>{rows}")


def of_splits(plans: Mapping[str, Plan], sample_type: type) -> str:
    title = _text(f"DatasetDict[{sample_type.__name__}]")
    body = f"<p><b>{title}</b> {_faint(counted(len(plans), 'split'))}</p>"
    embedder = Embedder()
    for number, (name, plan) in enumerate(plans.items()):
        rows = _first_rows(plan, embedder) if number < _SPLITS else ""
        line = f"<b>{_text(str(name))}</b> {_faint(_extent(plan))}"
        body += f"<details{' open' * (not number)}><summary>{line}</summary>{rows}</details>"
    return _page(body)


def of_samples(value: Any) -> str:
    """Show a batch's first rows, or one sample."""
    batch = isinstance(value, SampleBatch)
    samples = list(islice(value, _ROWS)) if batch else [value]
    cls = type(samples[0] if samples else value)
    keys = [sample.get(KEY) if isinstance(sample, dict) else None for sample in samples]
    rows = [HeadRow(sample, key, isinstance(key, str)) for sample, key in zip(samples, keys, strict=True)]
    title = f"<b>{_text(f'SampleBatch[{cls.__name__}]' if batch and samples else cls.__name__)}</b>"
    extent = f" {_faint(counted(len(value), 'sample'))}" if batch else ""
    layout = layout_of(cls) if is_sample_type(cls) else None
    return _page(f"<p>{title}{extent}</p>{_table(rows, layout, '', Embedder(), {})}")


def _page(body: str) -> str:
    # Without the last two classes, notebooks typeset whatever stands between dollar signs.
    return f'{_STYLE}<div class="atdata tex2jax_ignore mathjax_ignore">{body}</div>'


def _text(text: str) -> str:
    return escape(printable(text))


def _faint(text: str) -> str:
    return f'<span class="atdata-faint">{_text(text)}</span>'


def _extent(plan: Plan) -> str:
    """Give the number of samples only where that takes no reading."""
    shards = counted(len(plan.shards), "shard")
    known = plan.rows.counted() and not plan.filtered
    return f"{counted(plan.rows.count(), 'sample')}, {shards}" if known else shards


def _first_rows(plan: Plan, embedder: Embedder, count: int = _ROWS) -> str:
    rows: list[HeadRow] = []
    note = ""
    try:
        # A slice keeps reading ahead from fetching later shards. Without a manifest, it would count them.
        sliced = plan.listed and not plan.filtered
        first = views.picked(plan, "slice", start=None, stop=count, step=None) if sliced else plan
        rows.extend(head_rows(first, count, searched=max(_SEARCHED, 100 * count)))
    except TooFew as few:
        note = str(few)
    except Exception as error:  # The schema is still worth showing, and the error comes again on use.
        note = f"{type(error).__name__}: {error}"
    return _table(rows, plan.layout, note, embedder, plan.classes)


def _table(
    rows: list[HeadRow],
    layout: SampleLayout | None,
    note: str,
    embedder: Embedder,
    classes: Mapping[str, Sequence[str]],
) -> str:
    types, kinds = field_types(layout, [row.sample for row in rows]), kinds_of(layout)
    names, keyed = list(islice(types, _COLUMNS)), any(row.named for row in rows) and KEY not in types
    if len(types) > _COLUMNS:
        note = f"{counted(len(types) - _COLUMNS, 'more field')} not shown. {note}"
    head = f"<th>{KEY}</th>" * keyed + "".join(
        f"<th>{escape(summary(name, 60))}<br>{_faint(summary(types[name], 60))}</th>" for name in names
    )
    body = ""
    for row in rows:
        values = {name: _named(value, classes.get(name, ())) for name, value in cells_of(row.sample).items()}
        cells = [_faint(summary(row.key or "", _CHARACTERS))] * keyed + [
            _cell(values[n], row.files.get(n), kinds.get(n), embedder) if n in values else "" for n in names
        ]
        body += "<tr>" + "".join(f"<td>{cell}</td>" for cell in cells) + "</tr>"
    table = f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
    return f'<div class="atdata-rows">{table}</div>' + (f"<p>{_faint(note)}</p>" if note else "")


def _named(value: Any, classes: Sequence[str]) -> Any:
    """Give labels the names of their classes."""
    if classes and isinstance(value, list):
        return [_named(label, classes) for label in value]
    return value if (name := class_name(value, classes)) is None else f"{name} ({value})"


def _cell(value: Any, file: bytes | None, kind: Kind | None, embedder: Embedder) -> str:
    try:
        value = value.numpy(force=True) if type(value).__module__ == "torch" else value
        tag = embedder.tag(value, file, kind)
    except Exception:  # A library is missing, or the bytes are no picture. The words say what they are.
        tag = None
    words = words_for(value, file, _CHARACTERS)
    if tag:
        return tag + _faint(words)
    return _faint(words) if value is None else escape(words)
