"""The one way in which a dataset's folder changes.

New shards wait in a hidden stage. One write of the manifest, which points there, makes them the dataset.
Only then do they get their final names, and the old ones go. So wherever a writer stops, the manifest
describes a whole dataset, and the next writer finishes what was left.

A writer can also stall, lose its lease, and go on at any later time with the request that it was about to
send. None of those does harm:

- A manifest is written only over the one that was read.
- A copy comes from a stage, which is removed before its target's name is used again.
- A staged file is deleted only if it was listed before a manifest gave it up.
- A shard that is still to be deleted has its name retired by whoever takes over.
"""

from __future__ import annotations

import dataclasses
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

from msgspec.structs import replace

from atdata._finding import splits
from atdata._finding.finder import Finder
from atdata._publishing import stages
from atdata._shards import manifest as manifests
from atdata._shards.manifest import STAGING, Manifest, ShardEntry, Split, final_names
from atdata._storage import urls
from atdata._storage.conditional import Seen, look, swap
from atdata._storage.local import TEMPORARY, LocalSource, explained, files_still_in
from atdata._storage.lock import Hold, Overtaken, locked
from atdata._storage.readahead import each
from atdata._storage.source import Source
from atdata.errors import AccessError, StorageError

_ATTEMPTS = 20


@dataclasses.dataclass(frozen=True)
class Survey:
    manifest: Manifest
    seen: Seen | None
    """The manifest's file, or None if the folder has only shards."""
    files: set[str]
    staged: set[str]
    stages: set[str]
    interrupted: Manifest | None = None
    """What another write had left unfinished."""
    accepted: bool = False
    """Whether the manifest from an earlier call of the change is known to have been written."""


Change = Callable[[Survey, Hold], Manifest | None]


class Folder:
    def __init__(self, source: Source, url: str, typed_name: str = "") -> None:
        self.source, self.url, self._typed_name = source, url, typed_name
        self.local = isinstance(source, LocalSource)

    def __str__(self) -> str:
        return urls.redact(self.url)

    def at(self, path: str) -> str:
        return urls.join(self.url, path)

    @contextmanager
    def held(self) -> Iterator[Hold]:
        """Keep other writers from publishing."""
        with ExitStack() as stack:
            with explained(str(self)):
                if self.local:
                    os.makedirs(self.url, exist_ok=True)
                hold = stack.enter_context(locked(self.source, self.url))
            yield hold

    def publish(self, change: Change) -> Manifest:
        """Apply `change` to the dataset as it is, and return the manifest that results.

        `change` returns None to leave the manifest alone. If another writer gets in between, it is called
        again, and must then see whether what it returned before has landed.
        """
        accepted = False
        for _ in range(_ATTEMPTS):
            with suppress(Overtaken), self.held() as hold:
                found = self.survey()
                if found.manifest.unsettled:
                    self._take_over(found, hold)
                    found = self.survey(found.manifest)
                    if found.manifest.unsettled:
                        continue
                new = change(dataclasses.replace(found, accepted=accepted), hold)
                if new is None:
                    return found.manifest
                if hold.leased and new.abandoned:
                    # Else a stalled writer, whose stage goes, sees no change if the samples are the old ones.
                    new = replace(new, revision=new.revision + 1)
                seen, accepted = self._write(new, found.seen, hold), True
                return self._complete(new, seen, found, hold)
        raise StorageError(
            f"{self} was taken by another writer {_ATTEMPTS} times while this one was publishing. "
            "Check that the store keeps what is written, and see what the folder holds before writing again."
        )

    def survey(self, interrupted: Manifest | None = None) -> Survey:
        staged, files = self.below(STAGING), set(self.source.list(self.url))
        known = set(map(stages.of_file, staged))
        if self.local:
            with suppress(OSError):  # A stage may have no file yet.
                known |= {f"{STAGING}/{name}" for name in os.listdir(self.at(STAGING))}
        seen = self.look()
        manifest = self._adopted(files) if seen is None else self.parsed(seen)
        return Survey(manifest, seen, files, staged, known, interrupted)

    def look(self) -> Seen | None:
        return look(self.source, self.at(manifests.NAME), manifests.LARGEST)

    def parsed(self, seen: Seen) -> Manifest:
        return manifests.parse(seen.data, urls.redact(self.at(manifests.NAME)))

    def below(self, inner: str) -> set[str]:
        """Return the files in a hidden folder, which other writers may be emptying."""
        paths = files_still_in(self.at(inner)) if self.local else self.source.list(self.at(inner))
        return {f"{inner}/{path}" for path in paths}

    def confirm(self, found: Survey) -> None:
        """Raise `Overtaken` unless the manifest is still the one that was surveyed."""
        if self.look() != found.seen:
            raise self._overtaken()

    def copy(self, moves: Mapping[str, str], hold: Hold) -> None:
        self._each(lambda path: self.source.copy(self.at(path), self.at(moves[path])), moves, hold)

    def remove(self, paths: Iterable[str], hold: Hold | None = None) -> None:
        self._each(lambda path: self.source.delete(self.at(path)), paths, hold or Hold())

    def clear(self, unwanted: Collection[str], staged: Iterable[str], hold: Hold | None = None) -> None:
        """Remove whole stages. In a bucket, only those of their files go that are in `staged`."""
        if not self.local:
            self.remove((path for path in staged if stages.of_file(path) in unwanted), hold)
            return
        for stage in unwanted:
            shutil.rmtree(self.at(stage), ignore_errors=True)
        with suppress(OSError):  # There is no staging folder, or it is still in use.
            os.rmdir(self.at(STAGING))

    def _each(self, action: Callable[[str], None], paths: Iterable[str], hold: Hold) -> None:
        def act(path: str) -> None:
            hold.check()
            action(path)

        list((map if self.local else each)(act, list(paths)))

    def _adopted(self, files: set[str]) -> Manifest:
        """List the shards of a folder without a manifest, so that writing one doesn't hide them."""
        others = tuple(
            path.removesuffix(manifests.NAME) for path in files if path.endswith(f"/{manifests.NAME}")
        )
        found: dict[str, list[ShardEntry]] = {}
        for path in Finder(self.source).shard_paths(files):
            verdict = None if path.startswith(others) else splits.by_rule(path, self.url)
            if verdict or "/" not in path:
                split, _ = verdict or splits.by_root(self._typed_name)
                found.setdefault(split, []).append(ShardEntry(path))
        return Manifest(1, {name: Split(entries) for name, entries in found.items()})

    def _write(self, manifest: Manifest, over: Seen | None, hold: Hold) -> Seen:
        url, data = self.at(manifests.NAME), manifests.dump(manifest)
        hold.check()
        if self.local and not hold.leased:  # Nobody can get in between, and this works without hard links.
            with self.source.create(url) as out:
                out.write(data)
            return Seen(data, self.source.stat(url))
        if (written := swap(self.source, url, over, data, manifests.LARGEST)) is None:
            raise self._overtaken()
        return written

    def _overtaken(self) -> Overtaken:
        return Overtaken(f"Another writer changed {self} while this one stalled. Try again.")

    def _complete(self, new: Manifest, seen: Seen, found: Survey, hold: Hold) -> Manifest:
        try:
            return self._settle(new, seen, found, hold) if new.unsettled else new
        except Overtaken:
            raise
        except StorageError as error:
            ours = (AccessError if isinstance(error, AccessError) else StorageError)(
                f"{error} The new data is published, and {self} loads, but its shards still lack their final "
                "names. Any later write there finishes that, even one of no samples with append=True."
            )
            ours.errno = error.errno
            raise ours from error

    def _take_over(self, found: Survey, hold: Hold) -> None:
        manifest, seen = found.manifest, found.seen
        if hold.leased and (exposed := _leftovers(manifest) - set(manifest.retired)):
            manifest = replace(manifest, retired=sorted({*manifest.retired, *exposed}))
            seen = self._write(manifest, seen, hold)
        self._settle(manifest, seen, found, hold)

    def _settle(self, manifest: Manifest, seen: Seen | None, found: Survey, hold: Hold) -> Manifest:
        """Give staged shards their final names, and remove replaced ones. It is safe to do again."""
        finals, leftovers = final_names(manifest), _leftovers(manifest)
        offsets = {urls.offsets_of(path): urls.offsets_of(final) for path, final in finals.items()}
        columns = {urls.columns_of(path): urls.columns_of(final) for path, final in finals.items()}
        columns = {path: final for path, final in columns.items() if path in found.staged}
        moves = offsets | columns | finals
        try:
            self.clear(manifest.abandoned, found.staged, hold)
            self.copy(offsets, hold)  # First, since a saved version sees by them that its shard has moved.
            self.copy(finals | columns, hold)
            gone = {*leftovers, *map(urls.offsets_of, leftovers)}
            gone |= found.files.intersection(map(urls.columns_of, manifest.obsolete))
            self.remove(gone - set(moves.values()), hold)
        except StorageError:
            if self.look() != seen:
                raise self._overtaken() from None
            raise
        named = {
            name: replace(split, shards=[replace(e, path=finals.get(e.path, e.path)) for e in split.shards])
            for name, split in manifest.splits.items()
        }
        settled = replace(manifest, version=1, splits=named, obsolete=[], abandoned=[], appended=[])
        self._write(settled, seen, hold)
        with suppress(StorageError):  # The write is complete, and a later one clears what is left.
            self.remove(filter(TEMPORARY.fullmatch, found.files))
            # A job's receipt stays for the job to find, or it would publish its shards again.
            used = set(map(stages.of_file, finals))
            jobs = {stage for stage in used if f"{stage}/{stages.RECEIPT}" in found.staged}
            self.remove(path for path in moves if stages.of_file(path) in jobs)
            self.clear(used - jobs, {*found.staged, *moves})
        return settled


def _leftovers(manifest: Manifest) -> set[str]:
    """Return the replaced shards whose names no new shard takes."""
    return set(manifest.obsolete) - set(final_names(manifest).values())
