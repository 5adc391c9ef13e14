"""Which of a sample's fields are masks, boxes and points, and which picture they lie over."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from atdata.kit.samples import fields_of, is_sample_type, kinds_of, media_in
from atdata_media import Boxes, Points, extent_of
from atdata_viewer._catalog import Split
from atdata_viewer._samples import Sample
from atdata_viewer._values import Json, file_in, value_at

_MASK = re.compile(
    r"(?i)(?:^|[._])(?:masks?|seg|segmentation|segmap|trimap|annotation|labels?|label_?map)(?:$|[._])"
)
_NAMES = {
    "boxes": re.compile(r"(?i)(?:^|_)b?box(?:es)?$"),
    "points": re.compile(r"(?i)(?:^|_)(?:key_?points|points|landmarks)$"),
}
_MARKERS: dict[type, str] = {Boxes: "boxes", Points: "points"}
_LABELS = ("labels", "label", "classes", "categories", "category", "category_id", "class_name", "name")
_MOST = 500


def overlays_of(split: Split, sample: Sample, cells: list[tuple[str, Json]]) -> list[Json]:
    """A marker says what a field is. Without one, its name and its shape must both fit."""
    markers = {name: next(media_in(kind), None) for name, kind in kinds_of(split.plan.layout).items()}
    drawn = {name: cell for name, cell in cells if "size" in cell}
    masks = [n for n in drawn if getattr(markers.get(n), "mode", "") == "index" or _MASK.search(n)]
    if not (pictures := [name for name in drawn if name not in masks and drawn[name]["kind"] == "picture"]):
        return []
    found = [_mask(sample, name, drawn, pictures[0]) for name in masks]
    for name, value, beside in _candidates(sample.values):
        marker, last = markers.get(name), name.rpartition(".")[2]
        declared = _MARKERS.get(type(marker))
        kind = declared or next((kind for kind, names in _NAMES.items() if names.search(last)), None)
        if kind and (numbers := _numbers(value, kind)) is not None:
            of = marker.of if isinstance(marker, Boxes | Points) and marker.of in pictures else pictures[0]
            own = {"kind": kind, "name": name, "of": of, "shapes": numbers[:_MOST].tolist()}
            own |= {"turn": _turn(sample, drawn[of]), "fractions": not declared and bool(numbers.max() <= 1)}
            if kind == "boxes":
                # COCO's `bbox` is a corner and a size. The page lets people choose the other reading.
                sized = last == "bbox" or bool((numbers[:, 2:] < numbers[:, :2]).any())
                own |= {"guessed": not declared, "sized": sized and not declared}
                own["labels"] = _labels(split, name, beside, len(numbers))
            found.append(own)
    return found


def _turn(sample: Sample, cell: Json) -> int:
    """Return a picture's EXIF orientation. It is shown upright, and coordinates are in its stored pixels."""
    if isinstance(file := file_in(value_at(sample.values, cell["path"])), bytes):
        with suppress(Exception):
            return extent_of(memoryview(file)).orientation
    return 1


def _mask(sample: Sample, name: str, drawn: dict[str, Json], of: str) -> Json:
    """As with the markers, a mask turns with its picture, unless it fits the upright one better."""
    turn = _turn(sample, drawn[of]) if _turn(sample, drawn[name]) == 1 else 1
    (width, height), (across, down) = drawn[of]["size"], drawn[name]["size"]
    if turn > 4 and (width - height) * (across - down) > 0:
        turn = 1
    return {"kind": "mask", "name": name, "of": of, "path": drawn[name]["path"], "turn": turn}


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
    with suppress(IndexError, OverflowError, TypeError, ValueError):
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
        own = own.tolist() if isinstance(own, np.ndarray) else own
        if isinstance(own, list | tuple) and len(own) == count:
            classes = () if "." in boxes else split.plan.classes.get(name, ())
            return [_label(value, classes) for value in own[:_MOST]]
    return []


def _label(value: Any, classes: Sequence[str]) -> Json:
    number = value if type(value) is int and 0 <= value < 1 << 31 else None
    named = number is not None and number < len(classes)
    return {"text": (classes[value] if named else str(value))[:60], "number": number}
