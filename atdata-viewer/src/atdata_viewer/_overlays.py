"""Which of a sample's fields are masks, boxes and points, and which picture they lie over."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from atdata.kit.samples import fields_of, is_sample_type, kinds_of, media_in
from atdata_viewer._catalog import Split
from atdata_viewer._samples import Sample
from atdata_viewer._values import Json

_MASK = re.compile(
    r"(?i)(?:^|[._])(?:masks?|seg|segmentation|segmap|trimap|annotation|labels?|label_?map)(?:$|[._])"
)
_BOXES = re.compile(r"(?i)(?:^|_)(?:b?box(?:es)?|bounding_box(?:es)?)$")
_POINTS = re.compile(r"(?i)(?:^|_)(?:key_?points|points|landmarks)$")
_LABELS = ("labels", "label", "classes", "categories", "category", "category_id", "class_name", "name")
_MOST = 500


def overlays_of(split: Split, sample: Sample, cells: list[tuple[str, Json]]) -> list[Json]:
    """A marker says what a field is. Without one, its name and its shape must both fit."""
    markers = {name: next(media_in(kind), None) for name, kind in kinds_of(split.plan.layout).items()}
    drawn = {name: cell for name, cell in cells if "size" in cell}
    masks = [n for n in drawn if getattr(markers.get(n), "mode", "") == "index" or _MASK.search(n)]
    if not (pictures := [name for name in drawn if name not in masks and drawn[name]["kind"] == "picture"]):
        return []
    found: list[Json] = [
        {"kind": "mask", "name": n, "of": pictures[0], "path": drawn[n]["path"]} for n in masks
    ]
    for name, value, beside in _candidates(sample.values):
        marker, last = markers.get(name), name.rpartition(".")[2]
        declared = type(marker).__name__.lower()
        kind = (
            declared
            if declared in ("boxes", "points")
            else "boxes"
            if _BOXES.search(last)
            else "points"
            if _POINTS.search(last)
            else None
        )
        if kind and (numbers := _numbers(value, kind)) is not None:
            of = getattr(marker, "of", None)
            own = {
                "kind": kind,
                "name": name,
                "of": of if of in pictures else pictures[0],
                "shapes": numbers[:_MOST].tolist(),
            }
            if kind == "boxes":
                own["labels"] = _labels(split, name, beside, len(numbers))[:_MOST]
                # COCO's `bbox` is a corner and a size. The page lets people choose the other reading.
                backwards = bool((numbers[:, 2:] < numbers[:, :2]).any())
                own |= {
                    "guessed": kind != declared,
                    "sized": kind != declared and (backwards or last == "bbox"),
                }
            own["fractions"] = kind != declared and bool(numbers.max() <= 1)
            found.append(own)
    return found


def _is_map(value: Any) -> bool:
    return isinstance(value, Mapping) or is_sample_type(type(value))


def _candidates(values: Mapping[Any, Any], above: str = "") -> Iterator[tuple[str, Any, Mapping[Any, Any]]]:
    """Yield each value with its dotted name and its neighbours. A list of dicts counts as a dict of lists."""
    for name, value in values.items():
        if isinstance(value, list) and value and all(map(_is_map, objects := value[:_MOST])):
            value = {key: [fields_of(own).get(key) for own in objects] for key in fields_of(objects[0])}
        if not _is_map(value):
            yield f"{above}{name}", value, values
        elif above.count(".") < 2:
            yield from _candidates(fields_of(value), f"{above}{name}.")


def _numbers(value: Any, kind: str) -> Any:
    with suppress(TypeError, ValueError):
        numbers = np.atleast_2d(np.asarray(value, np.float64))
        if kind == "points" and numbers.shape[-1] > 3 and numbers.shape[-1] % 3 == 0:
            numbers = numbers.reshape(-1, 3)
        numbers = numbers.reshape(-1, numbers.shape[-1])
        if kind == "points" and numbers.shape[1] == 3:  # The third number says whether it was labelled.
            numbers = numbers[numbers[:, 2] > 0, :2]
        if kind == "points":
            numbers = numbers[np.isfinite(numbers).all(1)]
        if numbers.size and numbers.shape[1] == (4 if kind == "boxes" else 2) and np.isfinite(numbers).all():
            return numbers
    return None


def _labels(split: Split, boxes: str, beside: Mapping[Any, Any], count: int) -> list[Json]:
    for name in _LABELS:
        own: Any = beside.get(name)
        if isinstance(own, list | tuple | np.ndarray) and np.shape(own)[:1] == (count,):
            classes = () if "." in boxes else split.plan.classes.get(name, ())
            return [
                {
                    "text": (classes[x] if type(x) is int and 0 <= x < len(classes) else str(x))[:60],
                    "number": x if type(x) is int and 0 <= x < 1 << 31 else None,
                }
                for x in (own.tolist() if isinstance(own, np.ndarray) else own)
            ]
    return []
