"""Grouping members into samples. Neighbours whose names agree up to the first dot are one sample."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from atdata._ints import Ints
from atdata._shards import tar
from atdata._shards.headers import Walk
from atdata._shards.tar import Bytes


class SingleMember(NamedTuple):
    """Says that each sample is one member of this extension, whose data starts `skip` bytes in.

    Such samples are read without parsing their headers again.
    """

    extension: str
    skip: int


@dataclass
class Groups:
    keys: list[bytes]
    extensions: list[tuple[bytes, ...]]
    starts: Ints
    stops: Ints
    single: SingleMember | None
    faults: dict[int, str] = field(default_factory=dict)
    nameless: list[bytes] = field(default_factory=list)
    """Files that have no extension, and so belong to no sample."""


def text(name: bytes) -> str:
    return name.decode("utf-8", "surrogateescape")


def split_name(name: bytes) -> tuple[bytes, bytes] | None:
    """Return the key and the extension, or None for a hidden file such as `._x` or `.DS_Store`."""
    base = name.rfind(b"/") + 1
    dot = name.find(b".", base)
    if dot == base:
        return None
    key, extension = (name, b"") if dot < 0 else (name[:dot], name[dot + 1 :].lower())
    while key.startswith(b"./"):
        key = key[2:]
    return key, extension


def group(walk: Walk) -> Groups:
    if walk.suffix:
        return _alone(walk.names, walk.suffix[1:], walk.spans)
    return _one_member_each(walk) or _any_members(walk)


def _alone(keys: list[bytes], extension: bytes, spans: Ints) -> Groups:
    extension = extension.lower()
    return Groups(keys, [(extension,)] * len(keys), spans[:, 0], spans[:, 2], _single(extension, spans))


def _one_member_each(walk: Walk) -> Groups | None:
    """Split all names with a few calls, if each is a different key and the same extension."""
    names = walk.names
    if not names or walk.odd:
        return None
    extension = names[0].rpartition(b".")[2]
    joined = b"\0".join(names) + b"\0"
    keys = joined.split(b"." + extension + b"\0")[:-1]
    if not (len(keys) == joined.count(b".") == len(set(keys)) == len(names) == joined.count(b"\0")):
        return None
    if not extension or b"/" in extension or b"/." in joined or b"" in keys:
        return None
    return _alone(keys, extension, walk.spans)


def _any_members(walk: Walk) -> Groups:
    keys: list[bytes] = []
    extensions: list[tuple[bytes, ...]] = []
    lasts: list[int] = []
    firsts, faults, nameless = [], {}, []
    for number, name in enumerate(walk.names):
        kind = walk.odd.get(number, tar.FILE)
        parts = split_name(name) if kind != tar.FOLDER else None
        if parts is None:
            continue
        key, extension = parts
        if not extension:
            nameless.append(name)
            continue
        if keys and key == keys[-1]:
            if extension in extensions[-1]:
                faults[len(keys) - 1] = f"holds {text(name)!r} twice. Give each sample its own key."
            elif len(extensions[-1]) >= 1000:
                faults[len(keys) - 1] = (
                    f"holds over 1,000 members of {text(key)!r}. A key ends at the first dot."
                )
            else:
                extensions[-1] += (extension,)
            lasts[-1] = number
        else:
            keys.append(key)
            extensions.append((extension,))
            firsts.append(number)
            lasts.append(number)
        if kind != tar.FILE:
            faults[len(keys) - 1] = (
                f"holds {text(name)!r} as a link or special file, without its data. "
                "Make the tar with --dereference --hard-dereference."
            )
    alone = firsts == lasts and len(set(extensions)) == 1
    single = _single(extensions[0][0], walk.spans[firsts]) if alone else None
    return Groups(keys, extensions, walk.spans[firsts, 0], walk.spans[lasts, 2], single, faults, nameless)


def _single(extension: bytes, spans: Ints) -> SingleMember | None:
    skips = spans[:, 1] - spans[:, 0]
    return SingleMember(text(extension), int(skips[0])) if (skips == skips[0]).all() else None


def open_record(record: Bytes) -> tuple[str, dict[str, Bytes]]:
    """Return the key and the members of one sample's bytes. Raises `EOFError` and `BadHeader`."""
    view, at, key, members = memoryview(record), 0, b"", {}
    while at < len(view):
        entry = tar.read_entry(lambda start, length: view[start : start + length], at)
        if entry is None or entry.data + entry.size > len(view):
            raise EOFError
        parts = split_name(entry.name) if entry.kind == tar.FILE else None
        if parts and parts[1]:
            key, members[text(parts[1])] = parts[0], view[entry.data : entry.data + entry.size]
        at = entry.data + tar.padded(entry.size)
    return text(key), dict(members)


def key_of(record: Bytes, single: SingleMember | None) -> str:
    if single is not None:
        head = bytes(record[: single.skip])
        header = head[-tar.BLOCK :]
        plain = single.skip == tar.BLOCK or (head[156:157] == b"x" and b"path=" not in head)
        if plain and header[345:346] == b"\0" and (parts := split_name(header[:100].partition(b"\0")[0])):
            return text(parts[0])
    return open_record(record)[0]


def _hashes(keys: list[bytes]) -> Ints:
    return np.fromiter(map(hash, keys), np.int64, len(keys))


class SeenKeys:
    """Finds keys that come again, in about 8 bytes a key."""

    def __init__(self) -> None:
        self._runs: list[Ints] = []  # Sorted hashes. Each run is less than half as long as the one before.
        self._unsorted: list[Ints | bytes] = []
        self._greatest: bytes | None = b""
        """The last key, as long as they ascend: until then none can have come before."""

    def repeats(self, keys: list[bytes]) -> list[int]:
        """Note the keys, and return the places of those that were noted before."""
        if self._greatest is not None and keys and self._greatest < keys[0] and keys == sorted(keys):
            self._greatest, joined = keys[-1], b"\0".join(keys)
            # Short keys take no more room than their hashes, which may never be needed.
            short = len(joined) <= 12 * len(keys) and joined.count(b"\0") < len(keys)
            self._unsorted.append(joined if short else _hashes(keys))
            return []
        if not keys:
            return []
        if self._unsorted:
            earlier = [_hashes(old.split(b"\0")) if isinstance(old, bytes) else old for old in self._unsorted]
            self._runs.append(np.sort(np.concatenate(earlier)))
        self._greatest, self._unsorted = None, []
        hashes = _hashes(keys)
        order = np.argsort(hashes, kind="stable")
        run = hashes[order]
        again = np.concatenate([[False], run[1:] == run[:-1]])
        for known in self._runs:
            again |= known.take(np.searchsorted(known, run), mode="clip") == run
        while self._runs and len(self._runs[-1]) <= 2 * len(run):
            run = np.sort(np.concatenate([self._runs.pop(), run]), kind="stable")
        self._runs.append(run)
        return sorted(order[again].tolist())
