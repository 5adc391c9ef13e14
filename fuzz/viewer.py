"""What the viewer's page can ask. An input's first byte says which question the rest is."""

from __future__ import annotations

import json
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, get_args

import msgspec
import numpy as np

import atdata
from atdata_viewer._catalog import Catalog
from atdata_viewer._media import File, Form
from atdata_viewer._questions import POSTED, Media, Session
from atdata_viewer._views import BadFilter
from fuzz.targets import Target, _with_odd_values
from support import media_files

_CHOICE = {"where": "label = 'a' AND len(ids) > 1", "sort": "meta.x", "reverse": True, "seed": 1}
_CHANGE = {"field": "ids", "text": "[1, 2]", "json": True}
_QUESTIONS: list[tuple[Any, dict[str, Any]]] = [
    (POSTED["about"], {"name": "@local/small@1"}),
    (POSTED["rows"], {"split": "train", "choice": _CHOICE, "start": 1, "count": 2}),
    (POSTED["find"], {"choice": {"seed": 1}, "row": None, "key": "000002"}),
    (POSTED["sample"], {"row": 1}),
    (POSTED["value"], {"row": 3, "path": [0, 1], "start": 1}),
    (POSTED["value"], {"row": 3, "path": [4], "start": 1}),
    (POSTED["statistics"], {"where": "image.width > 1", "copies": True}),
    (POSTED["check"], {"rows": [1, 2], "change": _CHANGE}),
    (POSTED["save"], {"edits": [{"split": "train", "row": 1, "change": _CHANGE}], "to": "new"}),
    (POSTED["diff"], {"old": "@local/small@1", "kind": "changed", "start": 0, "count": 1}),
    *((Media, {"row": 1, "path": path, "form": form}) for path in "34" for form in get_args(Form)),
]


@cache
def _session(folder: Path) -> Session:
    rows = [
        {"ids": [n] * n, "label": "ab"[n % 2], "meta": {"x": n / 2}, "image": media_files.jpeg(8, 8)}
        | {"array": np.eye(3)}
        for n in range(6)
    ]
    ds, index = atdata.write_dataset(rows, folder / "small")["train"], atdata.open_index("local")
    index.save("small", ds)
    index.save("small", ds.update({"000001": {"label": "c"}}))
    return Session(Catalog("@local/small@2", None))


def _seeds(folder: Path) -> Iterable[bytes]:
    for number, (_, question) in enumerate(_QUESTIONS):
        yield from (bytes([number]) + text for text in _with_odd_values(question))


def _ask(folder: Path, data: bytes) -> None:
    """Any other error would be a 500."""
    cls = _QUESTIONS[sum(data[:1]) % len(_QUESTIONS)][0]
    with suppress(atdata.AtdataError, BadFilter, msgspec.MsgspecError):
        answer = msgspec.json.decode(data[1:], type=cls).answer(_session(folder))
        if not isinstance(answer, File):
            json.dumps(answer, allow_nan=False)


TARGETS = {"viewer": Target(_seeds, _ask)}
