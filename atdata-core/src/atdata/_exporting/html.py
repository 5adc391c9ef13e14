"""How a `Dataset` and a `DatasetDict` look in a notebook. There is no script, and all data is escaped."""

from __future__ import annotations

import base64
import io
from collections.abc import Mapping
from html import escape
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from atdata._builtin.codecs import PICTURE_FORMATS
from atdata._exporting.export_columns import declared_layout, is_pillow_image, runs
from atdata._exporting.preview import cells_of, counted, field_types, printable, summary
from atdata._reading import views
from atdata._reading.plan import Plan

_ROWS, _COLUMNS, _SPLITS, _CHARACTERS = 5, 40, 8, 160
_SEARCHED = 10_000
"""A lazy filter that keeps few samples is not followed further than this."""
_THUMBNAIL = 96
_MOST_PIXELS = 50_000_000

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
</style>"""


def of_plan(plan: Plan, history: str) -> str:
    title, rows = _text(f"Dataset[{plan.sample_type.__name__}]"), _first_rows(plan)
    return _page(f"<p><b>{title}</b> {_faint(f'{_extent(plan)}: {history[:300]}')}</p>{rows}")


def of_splits(plans: Mapping[str, Plan], sample_type: type) -> str:
    title = _text(f"DatasetDict[{sample_type.__name__}]")
    body = f"<p><b>{title}</b> {_faint(counted(len(plans), 'split'))}</p>"
    for number, (name, plan) in enumerate(plans.items()):
        rows = _first_rows(plan) if number < _SPLITS else ""
        line = f"<b>{_text(str(name))}</b> {_faint(_extent(plan))}"
        body += f"<details{' open' * (not number)}><summary>{line}</summary>{rows}</details>"
    return _page(body)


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


def _first_rows(plan: Plan) -> str:
    samples: list[Any] = []
    note = ""
    try:
        # A slice keeps reading ahead from fetching later shards. Without a manifest, it would count them.
        sliced = plan.listed and not plan.filtered
        for run in runs(views.picked(plan, "slice", start=None, stop=_ROWS, step=None) if sliced else plan):
            samples += run.samples[: _ROWS - len(samples)]
            if len(samples) == _ROWS:
                break
            if run.read >= _SEARCHED:
                note = f"The filter keeps {len(samples)} of the first {run.read:,} samples."
                break
    except Exception as error:  # The schema is still worth showing, and the error comes again on use.
        note = f"{type(error).__name__}: {error}"
    types = field_types(declared_layout(plan), samples)
    names = list(islice(types, _COLUMNS))
    if len(types) > _COLUMNS:
        note = f"{counted(len(types) - _COLUMNS, 'more field')} not shown. {note}"
    head = "".join(
        f"<th>{escape(summary(name, 60))}<br>{_faint(summary(types[name], 60))}</th>" for name in names
    )
    rows = "".join(_row(cells_of(sample), names) for sample in samples)
    table = f"<table><thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table>"
    return f'<div class="atdata-rows">{table}</div>' + (f"<p>{_faint(note)}</p>" if note else "")


def _row(cells: dict[str, Any], names: list[str]) -> str:
    return "<tr>" + "".join(f"<td>{_cell(cells[n]) if n in cells else ''}</td>" for n in names) + "</tr>"


def _cell(value: Any) -> str:
    words = summary(value, _CHARACTERS)
    try:
        picture = _thumbnail(value)
    except Exception:  # Pillow is missing, or the bytes are no picture. The words say what they are.
        picture = None
    if picture:
        return picture + _faint(words)
    return _faint(words) if value is None else escape(words)


def _thumbnail(value: Any) -> str | None:
    pixels = _pixels(value) if isinstance(value, np.ndarray) else None
    if pixels is None and not isinstance(value, bytes) and not is_pillow_image(value):
        return None
    from PIL import Image, ImageOps

    image: Image.Image
    if isinstance(value, bytes):
        image = Image.open(io.BytesIO(value), formats=PICTURE_FORMATS)
        if image.width * image.height > _MOST_PIXELS:
            return None
        image.draft("RGB", (_THUMBNAIL, _THUMBNAIL))
        image = ImageOps.exif_transpose(image) or image
    else:
        image = value if pixels is None else Image.fromarray(pixels)
    image = image.convert("RGBA")
    image.thumbnail((_THUMBNAIL, _THUMBNAIL))
    out = io.BytesIO()
    image.save(out, "PNG")
    zoom = max(64 // max(image.size), 1)
    source = f"data:image/png;base64,{base64.b64encode(out.getvalue()).decode()}"
    return f'<img src="{source}" width="{image.width * zoom}" height="{image.height * zoom}" alt="">'


def _pixels(array: NDArray[Any]) -> NDArray[np.uint8] | None:
    """Return an array that is shaped like a picture, with channels first or last, as 8-bit pixels."""
    if array.ndim == 3 and array.shape[2] not in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    shaped = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))
    if not shaped or array.dtype.kind not in "biuf" or min(array.shape[:2]) < 8:
        return None
    stride = max(max(array.shape[:2]) // (4 * _THUMBNAIL), 1)
    array = array[::stride, ::stride]
    if array.dtype == np.uint8:
        return array
    levels = np.nan_to_num(array.astype(np.float64), posinf=0, neginf=0)
    lowest, highest = min(levels.min(), 0), max(levels.max(), 1)
    return ((levels - lowest) / (highest - lowest) * 255).astype(np.uint8)
