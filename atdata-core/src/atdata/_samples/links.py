"""Fields that are decoded together: boxes and masks with their picture, and several views of one file."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash

from atdata._samples import extensions, kinds
from atdata._samples.file_tracker import StoredFile
from atdata._samples.media import Linked, Media, MediaType, StoredMedia, media_in
from atdata._samples.mismatch import Mismatch, Unreadable
from atdata.errors import _suggest

if TYPE_CHECKING:
    from atdata._samples.layout import Field


@dataclass(frozen=True)
class Held:
    """Beside a field's marker: it stays a `StoredMedia`, for a type that holds the fields linked to it."""


@dataclass(frozen=True)
class _Link:
    name: str
    kind: Media
    needs: tuple[int, ...]
    rivals: tuple[int, ...]
    """The fields before it that may read the same file."""

    def cut(self, stored: Any, times: tuple[Any, ...]) -> Any:
        """Return the part of a stored recording that the values of the fields it needs choose."""
        media = replace(self.kind.undecoded(stored, 0), others=times)
        return self.kind.decoded(media, np.empty(*self.kind.form) if self.kind.form else None)

    def moves(self, file: StoredFile) -> bool:
        """A picture that was decoded without its boxes has not been asked yet."""
        marker: Any = self.kind.field_type
        if file.marker is None:  # It was only turned upright, as by a marker without options.
            known = extensions.current().field_types
            marker = next((own for own in known if type(own) is type(marker)), marker)
        return file.moved or (not self.needs and marker.moves(self.kind.undecoded(file.data, 0)))


class Links:
    """The links among the fields of one class."""

    def __init__(self, names: list[str], links: dict[int, _Link], held: Collection[int]) -> None:
        self._names, self._links = names, links
        # A damaged picture is then reported as that, and not as a fault of its boxes.
        self._order = sorted(links.keys() - held, key=lambda place: (bool(links[place].needs), place))
        self.groups: list[frozenset[str]] = []
        """The names of fields that belong together."""
        for link in links.values():
            group = frozenset(names[place] for place in (*link.needs, *link.rivals)) | {link.name}
            joined = group.union(*(other for other in self.groups if other & group))
            self.groups = [*(other for other in self.groups if not other & group), joined]

    def needed(self, name: str) -> list[str]:
        """Return the other fields without which this one would be decoded differently."""
        link = self._links.get(self._names.index(name))
        direct = [self._names[place] for place in (*link.needs, *link.rivals)] if link else []
        return list(dict.fromkeys(own for other in direct for own in (*self.needed(other), other)))

    def resolved(self, values: Sequence[Any]) -> list[Any]:
        """Return a sample's values with the linked ones decoded."""
        done = list(values)
        for place in self._order:
            if type(value := values[place]) is not StoredMedia:
                continue
            name, kind = self._links[place].name, self._links[place].kind
            try:
                out = np.empty(*kind.form) if kind.form else None
                done[place] = kind.decoded(self._complete(place, values), out, value.draw)
            except Mismatch as mismatch:
                raise mismatch.within(f".{name}") from mismatch.__cause__
            except Unreadable as error:
                raise Unreadable.because(f"field '{name}'", error.__cause__ or error) from error.__cause__
        return done

    def kept(self, values: Mapping[str, Any], files: Mapping[str, StoredFile]) -> dict[str, StoredFile]:
        """Return a sample's files, without those from which a linked field would be read back differently.

        Raise `Mismatch` for a part of a recording that can be stored neither as its file nor as its array.
        """
        kept, links = dict(files), {link.name: link for link in self._links.values()}
        for name, link in links.items():
            if name in kept and kept[name].marker not in (None, link.kind.name):
                del kept[name]
            is_part = link.needs and self._links.keys().isdisjoint(link.needs)
            if is_part and isinstance(values[name], np.ndarray):
                times = {self._names[place]: values[self._names[place]] for place in link.needs}
                if not _is_cut_alike(link, values[name], kept.get(name), tuple(times.values())):
                    _check_whole(link, values[name], times, name in files and bool(files[name].chosen_by))
                    kept.pop(name, None)
        # Boxes that a function changed lie in the crop, so their picture must be stored as that crop.
        for group in (group & links.keys() for group in self.groups):
            changed = any(values[name] is not None for name in group - kept.keys())
            if changed and any(links[name].moves(kept[name]) for name in group & kept.keys()):
                kept = {name: file for name, file in kept.items() if name not in group}
        return kept

    def _complete(self, place: int, values: Sequence[Any]) -> Any:
        if type(media := values[place]) is not StoredMedia:
            return media
        link = self._links[place]
        view = sum(_same_file(media, values[rival]) for rival in link.rivals)
        if not view and not link.needs:
            return media
        draw = xxhash.xxh3_64_intdigest(view.to_bytes(8, "little"), media.draw) if view else media.draw
        others = tuple(self._complete(other, values) for other in link.needs)
        return StoredMedia(media.marker, media.stored, draw, view, others, media.written)


def _is_cut_alike(link: _Link, part: Any, file: StoredFile | None, times: tuple[Any, ...]) -> bool:
    with suppress(Mismatch):
        if file is not None:
            return file.chosen_by == times or np.array_equal(link.cut(file.data, times), part)
    return False


def _check_whole(link: _Link, array: Any, times: Mapping[str, Any], was_cut: bool) -> None:
    """Refuse an array that its times don't fit, or would cut a second time."""
    names = " and ".join(map(repr, times))
    try:
        again = link.cut(link.kind.encode(array), tuple(times.values()))
        if was_cut and again.shape != array.shape:
            raise Mismatch(f"{names} would cut it again. Correct them")
    except Mismatch as mismatch:
        cause = f"has new times in {names}" if was_cut else "is a new array"
        raise Mismatch(
            f"{cause}, so it is stored as the whole recording, and then {mismatch.problem}: return 0 and its "
            "length, or a class without span. To take another part of a file, use update or with_column"
        ).within(f".{link.name}") from mismatch.__cause__


def _same_file(media: StoredMedia, other: Any) -> bool:
    alike = type(other) is StoredMedia and len(media.stored) == len(other.stored)
    return alike and media.stored.tobytes() == other.stored.tobytes()


def marker_of(field: Field) -> MediaType | None:
    kind = kinds.required(field.kind)
    return kind.field_type if isinstance(kind, Media) else None


def linked(fields: list[Field], held: Collection[int]) -> tuple[list[Field], Links | None]:
    """Return the fields with those that are linked, or `held`, left undecoded at first; and their links."""
    fields, names = list(fields), [field.name for field in fields]
    markers = {field.name: marker_of(field) for field in fields}
    found: dict[int, tuple[tuple[int, ...], tuple[int, ...]]] = dict.fromkeys(held, ((), ()))
    for place, field in enumerate(fields):
        try:
            if (marker := markers[field.name]) is None:
                _check_items(field.kind)
                continue
            wanted: tuple[str, ...] = ()
            # In the type that a held field is decoded for, the names that it needs may mean other fields.
            with suppress(TypeError) if place in held else nullcontext():
                wanted = marker.needs(field.name, markers)
            if (lacking := [name for name in wanted if name not in names]) and place not in held:
                raise TypeError(
                    f"the class has no field {lacking[0]!r}.{_suggest(lacking[0], names)}".rstrip(".")
                )
        except TypeError as error:
            whose = f"has the marker {marker.name}, but" if marker else "has a marker in a list or dict, and"
            fields[place] = replace(field, kind=kinds.Misdeclared(f"{whose} {error}"))
            continue
        needs = () if lacking else tuple(map(names.index, wanted))
        rivals = tuple(n for n, other in enumerate(fields[:place]) if _are_rivals(field, other))
        if needs or rivals:
            found = dict.fromkeys((*needs, *rivals), ((), ())) | found | {place: (needs, rivals)}
    links = {}
    for place, (needs, rivals) in found.items():
        if isinstance(kind := kinds.required(fields[place].kind), Media):
            links[place] = link = _Link(names[place], Linked(kind.field_type, kind.array), needs, rivals)
            later = link.kind if kind is fields[place].kind else kinds.Nullable(link.kind)
            fields[place] = replace(fields[place], kind=later)
    return fields, Links(names, links, held) if links else None


def _check_items(kind: kinds.Kind) -> None:
    items = [getattr(kinds.required(kind), part, None) for part in ("item", "value")]
    for item in filter(None, (*items, *getattr(kinds.required(kind), "items", ()))):
        if isinstance(kinds.required(item), Media) and not (marker := next(media_in(item))).detached(()):
            raise TypeError(f"{marker.name} must be on a field of its own, beside those that it names")
        _check_items(item)


def _are_rivals(field: Field, other: Field) -> bool:
    """The sound and the frames of one video are none, so that they stay in step."""
    ours, theirs = marker_of(field), marker_of(other)
    if not (ours and theirs and ours.random and theirs.random and ours.media == theirs.media):
        return False
    names = [{name.lower() for name in (own.name, *own.members)} for own in (field, other)]
    return bool(names[0] & names[1])
