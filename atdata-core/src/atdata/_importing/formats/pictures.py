"""Folders of pictures by class: `cat/1.jpg`, or `train/cat/1.jpg`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from atdata._builtin.codecs import PICTURES
from atdata._finding import splits
from atdata._importing.inputs import Advance, Input
from atdata._importing.parts import Cutter, Part, Rows
from atdata._importing.picture import Picture, identify, picture_of
from atdata._importing.sink import LARGEST, Place, Row, Sink, too_large
from atdata._storage.readahead import each

_MOST_IN_A_PART = 10_000
_PICTURE = 100_000
"""What a picture counts as, in bytes. Asking for each one's size would cost a request."""


class Pictures(Cutter):
    name = "pictures"
    suffixes = tuple(f".{extension}" for extension in PICTURES)

    def parts(self, inputs: Sequence[Input], size: int | None) -> Iterator[tuple[Input, Part]]:
        labels = {name: n for n, name in enumerate(_in_order({given.group for given in inputs} - {""}))}
        step = min(max(size // _PICTURE, 1), _MOST_IN_A_PART) if size else _MOST_IN_A_PART
        for _, run in groupby(inputs, lambda given: given.split):
            files = list(run)
            for start in range(0, len(files), step):
                yield files[start], _Pictures(files[start : start + step], labels)


def _in_order(classes: set[str]) -> list[str]:
    """As torchvision numbers classes, except that folders 0 to 10 keep their numbers."""
    numbered = all(name.isascii() and name.isdigit() for name in classes)
    return sorted(classes, key=lambda name: (int(name) if numbered else 0, name))


def arranged(paths: Sequence[str], root: str) -> dict[str, tuple[str | None, str]]:
    """Return each picture's split, if a folder gives one, and its class. A file's own name never counts."""
    folders = {path.rpartition("/")[0] for path in paths}
    words = {name for folder in folders for name in folder.split("/") if name}
    ruled = {name: verdict[0] for name in words if (verdict := splits.by_rule(f"{name}/_", root))}
    steps = _unwrapped({folder: folder.split("/") if folder else [] for folder in folders}, ruled)
    with_split = [names for names in steps.values() if ruled.keys() & set(names)]
    # Beside `car` and `plane`, `train` is a class too.
    by_split = len(with_split) == len(steps) or any(len(names) > 1 for names in with_split)
    found: dict[str, str | None] = {}
    for folder, names in steps.items():
        word = next((name for name in names if name in ruled), None) if by_split else None
        found[folder] = ruled[word] if word else None
        if word:
            names.remove(word)
    classes = {folder: "/".join(names) for folder, names in _unwrapped(steps, {}).items()}
    return {path: (found[folder := path.rpartition("/")[0]], classes[folder]) for path in paths}


def _unwrapped(steps: dict[str, list[str]], kept: dict[str, str]) -> dict[str, list[str]]:
    """Drop the folders that all pictures lie in, such as `images`."""
    while all(len(names) > 1 for names in steps.values()):
        tops = {names[0] for names in steps.values()}
        if len(tops) != 1 or tops & kept.keys():
            break
        steps = {folder: names[1:] for folder, names in steps.items()}
    return steps


@dataclass(frozen=True, eq=False)
class _Pictures(Rows):
    inputs: Sequence[Input]
    labels: dict[str, int]

    def __str__(self) -> str:
        return str(self.inputs[0])

    @property
    def size(self) -> int:
        return len(self.inputs) * _PICTURE

    def batches(self, advance: Advance) -> Iterator[tuple[list[Row], Place]]:
        """The survey needs only their headers."""
        return self._rows(_header, advance)

    def write(self, sink: Sink, advance: Advance) -> None:
        for rows, place in self._rows(_whole, advance):
            sink.add(rows, place)

    def _rows(self, read: Callable[[Input], Picture], advance: Advance) -> Iterator[tuple[list[Row], Place]]:
        pictures = (map if self.inputs[0].file.local else each)(read, self.inputs)
        for given, picture in zip(self.inputs, pictures, strict=True):
            label = {"label": self.labels.get(given.group), "class_name": given.group or None}
            yield [{"image": picture, **(label if self.labels else {}), "path": given.path}], _named(given)
            advance(_PICTURE)


def _named(given: Input) -> Place:
    return lambda _: str(given)


def _header(given: Input) -> Picture:
    if given.size > LARGEST:
        raise too_large(str(given))
    with given.open(1 << 15) as file:
        return Picture(b"", *identify(file, str(given)))


def _whole(given: Input) -> Picture:
    return picture_of(b"".join(given.pieces()), str(given))
