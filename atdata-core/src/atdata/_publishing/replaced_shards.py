"""Keeping the replaced shards that a version saved by name still needs.

They lie in a hidden folder under their digests. There, each save leaves a claim on the shards that its record
needs, so no overwrite or removal frees what another index needs. A shard with no claim goes. A save that
could not write there has no claim, so an overwrite also asks the indexes that it knows.
"""

from __future__ import annotations

import os
import re
import socket
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, Protocol, cast

import msgspec
import xxhash

from atdata import plugins
from atdata._finding.suffixes import Suffixes
from atdata._publishing.folder import Folder, Survey
from atdata._shards.manifest import LARGEST, Manifest, ShardEntry
from atdata._shards.shard import Shard
from atdata._storage import urls
from atdata._storage.conditional import look
from atdata._storage.file import File
from atdata._storage.local import TEMPORARY
from atdata._storage.lock import Hold
from atdata._switches import index_prefixes
from atdata.errors import AtdataError, NotInstalledError, ShardError, _warn

KEPT = ".atdata-kept"
_DIGEST = re.compile(r"\b[0-9a-f]{32}\b")
_SHARD = re.compile(r"[0-9a-f]{32}-[0-9]+(?=\.)")


class Catalogue(Protocol):
    """What is asked of an `Index`, which lies above this layer."""

    prefix: str

    @property
    def store(self) -> str: ...

    def records(self, *, latest: bool) -> Iterable[tuple[str, int, str]]: ...


def kept_path(shard: str, digest: str, size: int | None) -> str:
    """Return where a shard is kept, relative to the folder that it was in."""
    return f"{KEPT}/{digest}-{size}.tar{urls.name(shard).rpartition('.tar')[2]}"


def purge_mark(kept: str) -> str:
    """Return the empty file that says why a shard is gone."""
    return f"{KEPT}/purged-{urls.name(kept).partition('.')[0]}"


def versions_needing(home: Folder, shards: set[str]) -> list[str]:
    """Return the versions that need any of these kept paths, in words."""
    found, here = [], _place(home.url)
    asked: list[str] = []
    for prefix in index_prefixes():
        try:
            if index := _open(prefix):
                for name, version, text in index.records(latest=False):
                    if any(
                        kept in shards and _place(urls.parent(url)) == here for url, kept in shards_of(text)
                    ):
                        found.append(f"@{prefix}/{name}@{version}")
                asked.append(_start_of(index))
        except (AtdataError, OSError) as error:
            found.append(f"perhaps some in @{prefix}, which can't be asked ({error})")
    for path in sorted(
        path for path in home.below(KEPT) if path.endswith(".claim") and not path.startswith(tuple(asked))
    ):
        seen = look(home.source, home.at(path), LARGEST)
        words = seen.data.decode(errors="replace").split() if seen else []
        if shards.intersection(words):
            found.append(
                next(
                    (f"{word} in another index" for word in words if word.startswith("@")),
                    "one in another index",
                )
            )
    return found


def set_aside(
    folder: Folder, found: Survey, new: Manifest, finals: Mapping[str, str], stage: str, hold: Hold
) -> None:
    """Keep those of the shards that `new` replaces which an index needs. They pass through `stage`."""
    coming = {(finals.get(e.path), e.digest, e.size) for split in new.splits.values() for e in split.shards}
    obsolete = set(new.obsolete) & found.files
    replaced = (e for split in found.manifest.splits.values() for e in split.shards if e.path in obsolete)
    by_parent: dict[str, dict[str, str]] = {}
    for entry in (_described(folder, entry) for entry in replaced):
        if entry.digest and (entry.path, entry.digest, entry.size) not in coming:
            going = by_parent.setdefault(os.path.dirname(entry.path), {})
            going[kept_path(entry.path, entry.digest, entry.size)] = entry.path
    for parent, going in by_parent.items():
        home, above = Folder(folder.source, folder.at(parent)), f"{parent}/" * bool(parent)
        there = home.below(KEPT)
        claimed, failures = _review(home, there, going, (), (), hold)
        if failures:
            _warn(
                f"{failures[0]} So all shards that this write replaces are kept, in "
                f"{urls.redact(home.at(KEPT))}. Delete that folder when no saved version needs them."
            )
        files: dict[str, str] = {}
        for kept in claimed & going.keys():
            pair = dict(
                zip((going[kept], *urls.beside(going[kept])), (kept, *urls.beside(kept)), strict=True)
            )
            files |= {
                path: above + to for path, to in pair.items() if path in found.files and to not in there
            }
        # A writer that stalled here would copy whatever has the shard's name by then. So it copies to its own
        # stage, and from there only if nothing has changed.
        passing = {path: f"{stage}/kept-{number}" for number, path in enumerate(files)}
        if files:
            try:
                folder.copy(passing, hold)
            finally:
                folder.confirm(found)
            folder.copy({passing[path]: to for path, to in files.items()}, hold)


def claim(home: Folder, index: Catalogue, text: str, name: str) -> None:
    """Note beside some shards that a record needs them. Raise `ShardError` if they have been replaced."""
    here = _place(home.url)
    needs = {kept: urls.name(url) for url, kept in shards_of(text) if _place(urls.parent(url)) == here}
    with home.held():
        seen, there = home.look(), home.below(KEPT)
        if seen is None:  # Without a manifest, nothing says which version a shard is.
            listed = set(needs)
        else:
            entries = [entry for split in home.parsed(seen).splits.values() for entry in split.shards]
            listed = {kept_path(e.path, e.digest, e.size) for e in entries if e.digest}
            others = set(home.source.list(home.url, depth=1)) - {e.path for e in entries if e.digest}
            listed |= {kept for kept, name in needs.items() if name in others}
        if gone := sorted(name for kept, name in needs.items() if kept not in listed | there):
            raise ShardError(
                f"{home.at(gone[0])} was replaced while it was being saved. Load it, and save again."
            )
        with home.source.create(home.at(f"{_start_of(index)}{_hash(text)}.claim")) as out:
            out.write("".join(f"{line}\n" for line in (*sorted(needs), name)).encode())


def is_claimed(home: Folder) -> bool:
    return any(path.endswith(".claim") for path in home.below(KEPT))


def free(home: Folder, removed: Collection[str], index: Catalogue) -> None:
    """Drop the claims of records that were removed, and delete the shards that no other record needs."""

    def change(found: Survey, hold: Hold) -> None:
        _review(home, home.below(KEPT), (), removed, [index], hold)

    home.publish(change)


def shards_of(text: str) -> Iterator[tuple[str, str]]:
    """Yield the location and the kept path of each shard of ours in a record, whatever its format."""
    try:
        pending = [msgspec.json.decode(text)]
    except (msgspec.DecodeError, RecursionError):
        return
    while pending:
        match value := pending.pop():
            case {"url": str(url), "digest": str(digest), "size": int(size)}:
                yield url, kept_path(url, digest, size)
            case dict():
                pending += value.values()
            case list():
                pending += value


def _review(
    home: Folder,
    there: set[str],
    going: Collection[str],
    removed: Collection[str],
    more: Iterable[Catalogue],
    hold: Hold,
) -> tuple[set[str], list[str]]:
    """Bring the claims up to date, and delete what has none.

    Return the paths that are claimed, and why an index could not be asked.
    """
    claims = {path for path in there if path.endswith(".claim")}
    candidates = {path for path in (*there, *going) if _SHARD.match(urls.name(path))}
    fresh, asked, failures = _ask(home, there, candidates, more)
    if failures and going:
        fresh[f"{KEPT}/unasked-{_hash(' '.join(sorted(going)))}.claim"] = set(going)
    elif failures:  # That index may need them, by a record that is younger than the claims.
        return candidates, failures
    gone = tuple(f"-{_hash(text)}.claim" for text in removed)
    stale = {path for path in claims - fresh.keys() if path.endswith(gone) or path.startswith(tuple(asked))}
    claimed: set[str] = set()
    for path in sorted((claims - stale) | fresh.keys()):
        seen = look(home.source, home.at(path), LARGEST) if path in claims else None
        old = set(seen.data.decode(errors="replace").split()) if seen else set()
        claimed |= old | fresh.get(path, set())
        if fresh.get(path, set()) - old:
            hold.check()
            with home.source.create(home.at(path)) as out:
                out.write("".join(f"{kept}\n" for kept in sorted(old | fresh[path])).encode())
    needed = claimed.union(*map(urls.beside, claimed))
    half_written = {path for path in there if TEMPORARY.fullmatch(urls.name(path))}
    home.remove(((there & candidates) - needed) | half_written, hold)
    home.remove(stale, hold)
    if home.local and there:
        with suppress(OSError):  # It is still in use.
            os.rmdir(home.at(KEPT))
    return claimed, failures


def _ask(
    home: Folder, there: set[str], candidates: set[str], more: Iterable[Catalogue]
) -> tuple[dict[str, set[str]], set[str], list[str]]:
    """Return the claims that the indexes make, how those indexes' claims begin, and the failures."""
    digests, here = {urls.name(path)[:32] for path in candidates}, _place(home.url)
    claims: dict[str, set[str]] = {}
    asked: set[str] = set()
    failures = []
    indexes: list[Catalogue | str] = [*more, *index_prefixes()]
    for given in indexes:
        try:
            index = _open(given) if isinstance(given, str) else given
            if index is None or (start := _start_of(index)) in asked:
                continue
            for _, _, text in index.records(latest=False):
                if (name := f"{start}{_hash(text)}.claim") in there:
                    claims[name] = set()  # It says what the record needs, and stays.
                if not digests.isdisjoint(_DIGEST.findall(text)):
                    ours = ((url, kept) for url, kept in shards_of(text) if kept in candidates)
                    if needs := {kept for url, kept in ours if _place(urls.parent(url)) == here}:
                        claims[name] = needs
            asked.add(start)
        except (AtdataError, OSError) as error:
            prefix = urls.redact(given) if isinstance(given, str) else given.prefix
            failures.append(f"The index @{prefix} can't be asked which shards it needs: {error}")
    return claims, asked, failures


def _open(prefix: str) -> Catalogue | None:
    found: Any = plugins._first("atdata_index", object, name=prefix)
    if found is None and prefix != "local":
        raise NotInstalledError("ATDATA_INDEXES names it, but atdata-index-folder is not installed.")
    return cast(Catalogue, found[1]) if found else None


def _start_of(index: Catalogue) -> str:
    # Two machines may each have an index of their own at the same path.
    machine = "" if urls.scheme(index.store) else socket.gethostname()
    return f"{KEPT}/index{_hash(f'{machine} {urls.redact(index.store)}')}-"


def _place(folder: str) -> str:
    folder = folder.removeprefix("file://")
    return urls.redact(folder).rstrip("/") if urls.scheme(folder) else os.path.realpath(folder)


def _hash(text: str) -> str:
    return xxhash.xxh3_128_hexdigest(text.encode(errors="backslashreplace"))


def _described(folder: Folder, entry: ShardEntry) -> ShardEntry:
    """A shard whose manifest was lost is still known by its offsets."""
    if entry.digest is None:
        with suppress(AtdataError):
            shard = Shard(File(folder.source, folder.at(entry.path)), Suffixes().compression_of(entry.path))
            if found := shard.stored_offsets():
                return ShardEntry(entry.path, len(found), found.size, found.data_size, found.digest)
    return entry
