"""COCO: pictures, and for each split a JSON file of `images`, `annotations` and `categories`."""

from __future__ import annotations

import posixpath
import re
from typing import Any

import msgspec

from atdata.errors import FormatError
from atdata.kit import Layout, Listing
from atdata.kit.files import some, worded_split
from atdata.kit.hooks import warn
from atdata_layouts._annotated import pictures_in, refuse, stem, visible

_LARGEST = 4 << 30
_MOST_FILES = 64
"""JSON files that are looked into. A folder with more has one for each sample."""
_KEYS = [re.compile(rb'"%b"\s*:\s*\[' % key) for key in (b"images", b"annotations", b"categories")]


class _Image(msgspec.Struct, gc=False):
    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int | str | None = None
    bbox: list[float] | None = None
    iscrowd: int | bool | None = None


class _Category(msgspec.Struct):
    id: int | str
    name: str | int


class _File(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def layout_of(listing: Listing) -> Layout | None:
    documents = visible(listing, (".json",))
    pictures = pictures_in(listing) if documents else []
    stems = set(map(stem, pictures))
    documents = sorted(path for path in documents if stem(path) not in stems)
    if not pictures or len(documents) > _MOST_FILES:
        return None
    # Beside these, COCO has files of captions and of keypoints for the same pictures.
    documents = [path for path in documents if posixpath.basename(path).startswith("instances")] or documents
    by_ending = _by_ending(pictures)
    rows, owners, empty = dict[str, list[Any]](), dict[str, str](), []
    for path in documents:
        if (file := _parsed(listing, path)) is None:
            continue
        found = [_picture(image.file_name, path, by_ending) for image in file.images]
        if not any(found):
            empty.append(path)
            continue
        for picture in filter(None, found):
            if owners.setdefault(picture, path) != path:
                raise FormatError(
                    f"{listing.at(path)} and {owners[picture]} both annotate {picture}. Move one of them out "
                    "of the folder."
                )
        rows[path] = _rows(listing.at(path), file, found)
    if not rows:
        return None
    if empty:
        warn(f"{listing}: left out {some(empty)}, whose pictures are not there.")
    if unnamed := [path for path in pictures if path not in owners]:
        warn(f"{listing}: left out {some(unnamed)}, which {some(list(rows))} doesn't name.")
    splits: dict[str | None, list[str]] = {}
    for path, own in rows.items():
        split = worded_split(path) or worded_split(posixpath.dirname(own[0]["file_name"]))
        splits.setdefault(split, []).append(path)
    return Layout(splits, "COCO's annotations", records=set(listing.files), rows=rows)


def _parsed(listing: Listing, path: str) -> _File | None:
    """Return None for JSON of any other kind, and for COCO's files that have no boxes."""
    data = listing.read(path, _LARGEST)
    if not all(key.search(data) for key in _KEYS):
        return None
    try:
        file = msgspec.json.decode(data.decode("utf-8-sig"), type=_File, strict=False)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise FormatError(
            f"{listing.at(path)} can't be read as COCO's annotations: {error}. Correct it."
        ) from None
    return file if not file.annotations or any(own.bbox for own in file.annotations) else None


def _by_ending(pictures: list[str]) -> dict[str, list[str]]:
    """Return the pictures that each name in lower case may mean. After a slash, it is a whole path.

    Frames of videos often have the same names in thousands of folders, which are too many to look through.
    """
    found: dict[str, list[str]] = {}
    for path in pictures:
        parts = ["", *path.lower().split("/")]
        for start in range(len(parts)):
            found.setdefault("/".join(parts[start:]), []).append(path)
    return found


def _picture(name: str, document: str, by_ending: dict[str, list[str]]) -> str | None:
    """Return the file that a name means: the one beside the annotations, or else the one of their split."""
    name = posixpath.normpath(name.replace("\\", "/"))
    beside = posixpath.normpath(posixpath.join(posixpath.dirname(document), name))
    endings = f"/{beside}", "" if name.startswith("/") else name, posixpath.basename(name)
    found = next(filter(None, (by_ending.get(ending.lower()) for ending in endings)), [])
    if split := worded_split(document):  # Pictures of two splits may have one name.
        ours = [path for path in found if worded_split(posixpath.dirname(path)) == split]
        found = ours or found
    # On Windows and macOS, a name may be written in another letter case than its file has.
    found = [path for path in found if path == beside or f"/{path}".endswith(f"/{name}")] or found
    found = [path for path in found if posixpath.basename(path) == posixpath.basename(name)] or found
    return found[0] if len(found) == 1 else None


def _rows(where: str, file: _File, pictures: list[str | None]) -> list[dict[str, Any]]:
    categories = sorted(file.categories, key=lambda own: (len(str(own.id)), str(own.id)))
    numbers = {str(own.id): number for number, own in enumerate(categories)}
    classes, rows, problems = {"labels": [str(own.name) for own in categories]}, dict[str, Any](), []
    if len(numbers) < len(categories):
        problems.append(f"{where} has two categories of one id.")
    for image, picture in zip(file.images, pictures, strict=True):
        if str(image.id) in rows:
            problems.append(f"{where} has two images of the id {image.id!r}.")
        if picture is None:
            problems.append(
                f"{where} names {image.file_name!r}, which is not in the folder, or is there twice."
            )
        size = (image.width, image.height) if image.width and image.height else None
        own = {"file_name": picture, "image_id": image.id, "__size__": size, "__classes__": classes}
        rows[str(image.id)] = {"boxes": [], "labels": [], "iscrowd": []} | own
    for place, annotation in enumerate(file.annotations, 1):
        row, label, box = (
            rows.get(str(annotation.image_id)),
            numbers.get(str(annotation.category_id)),
            annotation.bbox,
        )
        if row is None or label is None:
            name = "image_id" if row is None else "category_id"
            problems.append(
                f"{where}, annotation {place:,}: its {name} {getattr(annotation, name)!r} is not listed."
            )
        elif box is None or len(box) != 4 or not (min(box[2:]) >= 0 and abs(sum(box)) < 1e30):
            problems.append(f"{where}, annotation {place:,}: its bbox is {box}, and not x, y, width, height.")
        else:
            row["boxes"].append([box[0], box[1], box[0] + box[2], box[1] + box[3]])
            row["labels"].append(label)
            row["iscrowd"].append(bool(annotation.iscrowd))
    refuse(problems)
    return list(rows.values())
