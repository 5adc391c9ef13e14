"""One write of some splits to a folder: what it may replace, where it stages, and what it publishes."""

from __future__ import annotations

import os
import secrets
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from atdata._finding import splits
from atdata._finding.patterns import folder_name, location_of
from atdata._finding.sources import open_source
from atdata._finding.suffixes import Suffixes
from atdata._publishing import appending, notes, replaced_shards, stages
from atdata._publishing.fitting import Fit, fit_after, fit_alone
from atdata._publishing.folder import Folder, Survey
from atdata._publishing.notes import Receipt
from atdata._samples.compare import differences
from atdata._samples.layout import layout_of
from atdata._samples.rebuild import rebuild
from atdata._samples.schema import Classes
from atdata._samples.stored_schema import StoredSchema
from atdata._shards.manifest import STAGING, Manifest, ShardEntry, Split, checked_name, final_names
from atdata._shards.writer import Sharding, ShardsWriter
from atdata._storage import urls
from atdata._storage.lock import Hold
from atdata.errors import ArgumentError, AtdataError, DatasetExistsError, SchemaError, StorageError

_LONGEST_FILE_NAME = 255


class Destination:
    """A folder that is being written. It pickles, so that other processes can write shards.

    `job` stands for the input and options of a write that can be resumed. Its stages outlive a failure, and
    the same job finds them again. They are emptied if its `functions` have changed, unless it has `trust`.
    """

    def __init__(
        self,
        path: Any,
        names: Iterable[str],
        form: Sharding,
        *,
        overwrite: bool,
        storage_options: Mapping[str, Any] | None,
        append: bool = False,
        job: str | None = None,
        functions: str = "",
        trust: bool = False,
    ) -> None:
        self.folder, self.form = location_of(path), form
        self._overwrite, self.appends, self._resumable = overwrite, append, job is not None
        if overwrite and append:
            raise ArgumentError("overwrite=True replaces a split, and append=True adds to it. Pass only one.")
        settings = repr((job, append, form.max_size, form.max_samples, form.suffix))
        self._stages = {
            name: stages.new(name) if job is None else stages.of_job(name, settings)
            for name in (_fitting(name, form) for name in names)
        }
        self._run = "" if job is None else f"{secrets.token_hex(6)}-"
        if isinstance(path, str) and path.startswith("@"):
            raise ArgumentError(f"{path} is a name in an index, not a folder. Use index.save(name, dataset).")
        if os.path.isfile(self.folder) or Suffixes().is_shard(urls.name(self.folder)):
            raise ArgumentError(f"{self} names a file, but a dataset is a folder of shards. Give a folder.")
        self.source = open_source(self.folder, storage_options, cache=False)
        if urls.is_http(self.folder):
            raise self.source._read_only(self.folder)
        self._folder = Folder(self.source, self.folder, folder_name(os.fspath(path)))
        self._sent: dict[str, Receipt] = {}
        self._sent_files: set[str] = set()
        self.published = False
        """Whether the data is in the folder. A job that was stopped may have got that far."""
        found = self._resumed(None if trust else functions) if self._resumable else self._folder.survey()
        self.manifest = found.manifest
        """The dataset as it was found, and once this write is published, as it left it."""
        if not self.published:
            self._check_early(found)
            for name in self._stages if functions else ():
                self.note(name, "functions", [], functions)
        self._firsts = {name: appending.next_key(self.existing(name), self._folder) for name in self._stages}

    def __str__(self) -> str:
        return urls.redact(self.folder)

    def existing(self, split: str) -> Split | None:
        """Return the split that is appended to."""
        return self.manifest.splits.get(split) if self.appends else None

    def first(self, split: str) -> int:
        """Return the number from which keys count."""
        return self._firsts[split]

    def writer(self, split: str, prefix: str = "") -> ShardsWriter:
        """Return a writer of staged shards. Each writer of one split needs its own `prefix`, without dots."""
        stem, suffix = f"{self._stages[split]}/{self._run}{prefix}", self.form.suffix
        return ShardsWriter(self.source, self.folder, lambda number: f"{stem}{number:06d}{suffix}", self.form)

    def note(self, split: str, task: str, entries: list[ShardEntry], extra: Any = None) -> None:
        """Record finished work for a later run of the job. `extra` is any JSON value."""
        if self._resumable:
            notes.write_note(self._folder, self._stages[split], task, entries, extra)

    def seed(self, split: str, drawn: int) -> int:
        """Return the seed of the job's first run, which is `drawn` if this is that run."""
        if not (drawn and self._resumable):
            return drawn
        if found := notes.read_extra(self._folder, self._stages[split], "seed"):
            return int(found)
        self.note(split, "seed", [], drawn)
        return drawn

    def notes(self, split: str) -> dict[str, tuple[list[ShardEntry], Any]]:
        return notes.read_notes(self._folder, self._stages[split]) if self._resumable else {}

    def fit(self, split: str, sample_type: type, classes: Classes) -> Fit:
        """Return how samples are stored in a split. A type that the folder can't take is refused."""
        old = self.existing(split)
        fit = (
            fit_after(old, self._about(split), sample_type, classes)
            if old
            else fit_alone(sample_type, classes)
        )
        self.check_schema(fit.schema)
        return fit

    def renumbered(
        self, split: str, entries: list[ShardEntry], old: int, new: int
    ) -> list[ShardEntry] | None:
        """Stage shards again, with keys that count from `new`. Return None if they don't count from `old`."""
        out = self.writer(split, f"from{new}-{secrets.token_hex(4)}-")
        return appending.renumbered(self._folder, entries, out, old, new)

    def check_schema(self, schema: StoredSchema | None, manifest: Manifest | None = None) -> None:
        """Refuse a type other than that of the splits that stay."""
        for name, split in (manifest or self.manifest).splits.items():
            if name in self._stages:
                continue
            if schema and split.schema and split.schema != schema:
                new, old = layout_of(rebuild(schema)), layout_of(rebuild(split.schema))
                if found := differences(old, new) or differences(new, old):
                    raise SchemaError(
                        f"{self} holds {old.name} samples in '{name}', and {new.name} is another type: "
                        f"{'; '.join(found)}. Write to another folder, or overwrite all splits at once."
                    )

    def publish(self, written: Mapping[str, Split], keyed: Collection[str] = ()) -> None:
        """Make the staged shards that `written` lists the dataset's splits, or append them to those.

        The samples of the splits in `keyed` have keys of their own, which are never renumbered.
        """
        self.manifest = self._folder.publish(lambda found, hold: self._change(written, keyed, found, hold))
        self._finish()

    def discard(self) -> None:
        """Remove what was staged, unless the manifest came to rely on it or the job may be resumed."""
        # In a bucket, a request that seemed to fail may still arrive.
        if self._resumable or (self._sent and not self._folder.local):
            return
        with suppress(AtdataError):
            seen = self._folder.look()
            listed = self._folder.parsed(seen).splits.values() if seen else ()
            used = {stages.of_file(entry.path) for split in listed for entry in split.shards}
            self._folder.clear(set(self._stages.values()) - used, self._folder.below(STAGING))

    def overtaken(self) -> StorageError:
        return StorageError(
            f"The shards staged in {self} are gone: another writer finished the same split first, or they "
            "were deleted. Nothing of this write was published; run it again."
        )

    def _about(self, split: str) -> str:
        return f"The split '{split}' of {self}"

    def _resumed(self, functions: str | None) -> Survey:
        """See whether the job's earlier run had published, and finish any write that involves its stages."""
        found = self._folder.survey()
        involved = {*found.manifest.abandoned, *map(stages.of_file, final_names(found.manifest))}
        if involved.intersection(self._stages.values()):
            self._folder.publish(lambda found, hold: None)
            found = self._folder.survey()
        noted = (notes.read_extra(self._folder, stage, "functions") for stage in self._stages.values())
        if functions and any(then not in (None, functions) for then in noted):
            self._folder.remove(path for stage in self._stages.values() for path in self._folder.below(stage))
            return self._folder.survey()
        receipts = {
            name: notes.read_receipt(self._folder, stage)
            for name, stage in self._stages.items()
            if f"{stage}/{stages.RECEIPT}" in found.staged
        }
        # All splits land at once, so one that is there speaks for the others.
        if any(r and r.is_in(found.manifest.splits.get(name)) for name, r in receipts.items()):
            self._finish()
        return found

    def _finish(self) -> None:
        self.published = True
        with suppress(StorageError):  # The write is complete, and a later one clears what is left.
            own = set(self._stages.values())
            staged = {path for stage in own for path in self._folder.below(stage)}
            if self._resumable:  # While any work is noted, a receipt must say that it is published.
                self._folder.remove(path for path in staged if urls.name(path) != stages.RECEIPT)
                staged = {path for path in staged if urls.name(path) == stages.RECEIPT}
            self._folder.clear(own, staged)

    def _check_early(self, found: Survey) -> None:
        """Refuse now what would be refused after hours of writing."""
        self._check_names(found)
        if not found.manifest.unsettled:
            trial = {}
            for name, stage in self._stages.items():
                old = self.existing(name) or Split([])
                appending.check_ours(old, self._about(name))
                trial[name] = Split([*old.shards, ShardEntry(f"{stage}/0{self.form.suffix}")])
            self._check_free(self._with(trial, found), found)

    def _change(
        self, written: Mapping[str, Split], keyed: Collection[str], found: Survey, hold: Hold
    ) -> Manifest | None:
        if self._sent and self._has_landed(found):
            return None
        self._sent = {}
        self._check_names(found)
        whole, receipts = {}, {}
        for name, split in written.items():
            old = found.manifest.splits.get(name)
            if self.appends and old and not split.shards:
                continue
            self._check_split(name, split, found)
            before = old if self.appends else None
            whole[name] = appending.joined(before, split, self._about(name)) if before else split
            position = len(whole[name].shards) - len(split.shards)
            first, own = appending.next_key(before, self._folder), split.next_key or 0
            moved = name not in keyed and first != self.first(name)
            if moved and (again := self.renumbered(name, split.shards, self.first(name), first)):
                whole[name] = replace(whole[name], shards=[*whole[name].shards[:position], *again])
                own += first - self.first(name)
                found.staged.update(urls.columns_of(entry.path) for entry in again)
            whole[name] = replace(whole[name], next_key=max(first, own))
            receipts[name] = Receipt(position, [entry.digest for entry in whole[name].shards[position:]])
        if not whole:
            return None
        new = self._with(whole, found)
        self._check_free(new, found)
        finals = final_names(new)
        replaced_shards.set_aside(self._folder, found, new, finals, next(iter(self._stages.values())), hold)
        for name, receipt in receipts.items():
            if self._resumable and receipt.digests:
                notes.write_receipt(self._folder, self._stages[name], receipt)
                found.staged.add(f"{self._stages[name]}/{stages.RECEIPT}")
        self._sent, self._sent_files = receipts, set(finals)
        return new

    def _has_landed(self, found: Survey) -> bool:
        """Whether the manifest that this write sent was written, and another writer has finished it."""
        if not found.accepted and self._sent_files and self._sent_files <= found.staged:
            return False  # Samples that look like these are another writer's.
        if all(receipt.is_in(found.manifest.splits.get(name)) for name, receipt in self._sent.items()):
            return True
        if self._sent_files or found.accepted:
            self._sent = {}
            raise StorageError(
                f"This write to {self} stalled, and another writer replaced the same split meanwhile. See "
                "what the folder holds now, and run the write again if it should hold these samples."
            )
        return False

    def _with(self, whole: Mapping[str, Split], found: Survey) -> Manifest:
        """Return the manifest in which these splits are as given."""
        old = found.manifest
        everything = {**old.splits, **whole}
        replaced = [
            e for name in whole if name in old.splits and not self.appends for e in old.splits[name].shards
        ]
        others = sorted(found.stages - set(self._stages.values()))
        rivals = [stage for stage in others if any(stages.is_for(stage, name) for name in whole)]
        return replace(
            old,
            splits={name: everything[name] for name in splits.in_order(everything)},
            # No shard is ever deleted that atdata didn't write.
            obsolete=[e.path for e in replaced if e.digest or urls.offsets_of(e.path) in found.files],
            # A writer of the same split that still runs is refused in the end, unless both append.
            abandoned=[stage for stage in rivals if not self.appends or stages.is_dead(stage)],
            appended=[name for name, split in whole.items() if self.appends and split.staged],
        )

    def _check_names(self, found: Survey) -> None:
        old, left = found.manifest, found.interrupted or found.manifest
        for name in self._stages:
            # A write that was adding this split, and never finished, can be run again as it was.
            unfinished = (
                name in left.splits and left.splits[name].staged and not (left.obsolete or left.appended)
            )
            if name in old.splits and not (self._overwrite or self.appends or unfinished):
                raise DatasetExistsError(
                    f"{self} already holds the split '{name}'. Pass overwrite=True to replace it or "
                    "append=True to add to it, or choose another split or folder."
                )
            for other in (*old.splits, *self._stages):
                if other != name and other.casefold() == name.casefold():
                    raise ArgumentError(
                        f"The splits '{other}' and '{name}' differ only in letter case, so on some disks "
                        "their shards would replace each other. Choose another name."
                    )

    def _check_free(self, new: Manifest, found: Survey) -> None:
        if taken := sorted(found.files.intersection(final_names(new).values()).difference(new.obsolete)):
            raise DatasetExistsError(
                f"{self} holds {splits.some(taken)}, which atdata didn't write and won't replace. Move that "
                "away, or write to another folder."
            )

    def _check_split(self, name: str, split: Split, found: Survey) -> None:
        old = found.manifest
        if split.shards or split.schema:
            self.check_schema(split.schema, old)
        if not split.shards and name in old.splits and old.splits[name].shards:
            raise ArgumentError(
                f"There are no samples for '{name}', so {self} is left as it is. Was the iterator used up?"
            )
        if not all({entry.path, urls.offsets_of(entry.path)} <= found.staged for entry in split.shards):
            raise self.overtaken()


def _fitting(split: Any, form: Sharding) -> str:
    shard = f"{checked_name(split)}-000000{form.suffix}"
    over = max(len(name.encode()) for name in (shard, urls.offsets_of(shard))) - _LONGEST_FILE_NAME
    if over > 0:
        raise ArgumentError(
            f"The split's name {split!r} would give its files names of over {_LONGEST_FILE_NAME} bytes, "
            f"which most disks refuse. Shorten it by {over} or more."
        )
    return str(split)
