"""The `Index` base class."""

from __future__ import annotations

import builtins
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, nullcontext, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, ClassVar

from atdata import Dataset, Source
from atdata.errors import (
    ArgumentError,
    AtdataError,
    DatasetNotFoundError,
    FormatError,
    PluginError,
    ShardError,
)
from atdata.kit import Plan, history_of, plan_of
from atdata.kit.files import File, Location, data_home, location_of, urls
from atdata.kit.hooks import suggest, warn
from atdata.kit.reading import whole_number
from atdata_names import _record, _references, _saving
from atdata_names._record import Entry, Record
from atdata_names._store import FOLDER, Store


class Index(ABC):
    """A catalogue of named, versioned datasets, which `load_dataset("@prefix/name")` reads.

    A back end calls this constructor with its `prefix`, and supplies the five abstract methods. A record is
    JSON text under a name and a version. It is never changed, only added or deleted, and the back end need
    not look into it. A name is safe as one part of a path or a URL, and its case counts. Several threads and
    processes may call the methods at once.

    `store` is a folder or a URL for the samples that have to be copied, and belongs to this index alone.
    `storage_options` are for its URL. The index uses `copy-*/`, `pending/` and `.atdata.*` there, so records
    may be kept beside those.
    """

    shared: ClassVar[bool] = False
    """Whether other machines read the records, so that one in a bucket should not refer to local files."""

    def __init__(
        self, prefix: str, store: Location, *, storage_options: Mapping[str, Any] | None = None
    ) -> None:
        self.prefix = _references.checked(prefix, "An index's prefix")
        self._store = Store(location_of(store, "store").rstrip("/"), storage_options)

    @staticmethod
    def home() -> Path:
        """Return the folder in which a back end keeps local files. `ATDATA_HOME` moves it."""
        return data_home()

    @property
    def store(self) -> str:
        """The store's absolute path or URL, with no slash at the end."""
        return self._store.url

    @property
    def source(self) -> Source:
        """The source that serves the store, for a back end that keeps its records there."""
        return self._store.source

    def __repr__(self) -> str:
        return f"{type(self).__name__}('@{self.prefix}', store={urls.redact(self.store)!r})"

    @abstractmethod
    def add_record(self, name: str, version: int, text: str) -> bool:
        """Store `text` under `name` and `version` and return True, or return False if that is taken.

        Of several callers at once exactly one succeeds, and the record appears whole or not at all.
        """

    @abstractmethod
    def read_record(self, name: str, version: int) -> str | None:
        """Return the text that was added under `name` and `version`, or None."""

    @abstractmethod
    def delete_record(self, name: str, version: int) -> None:
        """Remove the record of `name` and `version`, if it is there."""

    @abstractmethod
    def record_versions(self, name: str) -> Iterable[int]:
        """Return the versions that `name` has, in any order; none for an unknown name."""

    @abstractmethod
    def record_names(self) -> Iterable[str]:
        """Return the names that have a record, in any order. A name may come more than once."""

    def records(self, *, latest: bool) -> Iterable[tuple[str, int, str]]:
        """Yield the name, version and text of every record, or only of each name's `latest`, in any order.

        Override this if the back end can read many at once.
        """
        for name in self._names():
            for version in reversed(self._versions(name)):
                if (text := self.read_record(name, version)) is not None:
                    yield name, version, text
                    if latest:
                        break

    def save(
        self,
        name: str,
        data: Dataset[Any] | Mapping[str, Dataset[Any]],
        description: str = "",
        tags: Iterable[str] = (),
        copy: bool = False,
    ) -> Entry:
        """Save `data` under `name`, as a new version unless it equals the latest, and return its entry.

        `data` is a mapping of split to `Dataset`, or one `Dataset`, whose split is the one that it was loaded
        as, or else train. `description` and `tags` are notes for people. A view that only picks, reorders or
        edits rows copies no sample. A mapped view, and anything with `copy=True`, is written to the store.
        """
        name = _references.checked(name.removeprefix(f"@{self.prefix}/") if isinstance(name, str) else name)
        description, tags = _saving.text_of(description, "description"), _saving.tags_of(tags)
        datasets = _saving.splits_of(data)
        self._versions(name)  # An index that can't be used is refused before anything is copied.
        folders: builtins.list[str] = []
        try:
            with ExitStack() as stack:
                plans: dict[str, Plan] = {}
                for split, dataset in datasets.items():
                    plans[split] = plan_of(dataset)
                    if copy or _saving.needs_copy(plan_of(dataset)):
                        folders.append(stack.enter_context(self._store.new_folder()))
                        plans[split] = _saving.copied(dataset, split, self._store, folders[-1])
                self._warn_if_local(name, plans.values())
                splits = {split: _saving.described(plan) for split, plan in plans.items()}
                new = Record(
                    format=_record.FORMAT,
                    created=datetime.now(UTC),
                    description=description,
                    tags=tags,
                    store=urls.redact(self.store),
                    needs=_saving.folders_of(splits.values()),
                    history={split: history_of(dataset) for split, dataset in datasets.items()},
                    ancestry=_saving.ancestry_of(datasets.values()),
                    splits=splits,
                )
                with self._store.held() if new.needs else nullcontext():
                    for file in (file for plan in plans.values() for file in plan.files):
                        if new.needs and FOLDER.search(file.url):  # It may have been removed since.
                            file.source.stat(file.url)
                    entry, added = self._add(name, new)
                    for folder in folders if added else ():
                        self._store.unmark(folder)
                if added:
                    self._claim(entry, [file for plan in plans.values() for file in plan.files], new.dump())
                return entry
        finally:
            if folders:
                with suppress(AtdataError), self._store.held():  # The marks stay, for the next try.
                    self._store.sweep(self._needed)

    def get(self, name: str, version: int | None = None) -> Entry:
        """Return the entry of `name` at `version`, by default the latest, or raise `DatasetNotFoundError`.

        In any method, `name` may also be `@prefix/name@version`.
        """
        name, version, found = self._find(name, version)
        return found.entry(name, version)

    def versions(self, name: str) -> builtins.list[Entry]:
        """Return all versions of `name`, oldest first."""
        name, _ = self._parse(name, None)
        found = [(number, self._read(name, number)) for number in self._existing(name, None)]
        return [saved.entry(name, number) for number, saved in found if saved]

    def list(self) -> builtins.list[Entry]:
        """Return the latest entry of each name, by name."""
        entries = []
        for name, version, text in self.records(latest=True):
            try:
                entries.append(_record.parse(text, self._reference(name, version)).entry(name, version))
            except FormatError as error:
                warn(f"Left out of the list: {error}")
        return sorted(entries, key=lambda entry: entry.name)

    def lineage(self, name: str, version: int | None = None) -> str:
        """Tell how a `version` of `name`, by default the latest, and its sources were made."""
        name, version, found = self._find(name, version)
        return "\n".join(found.lineage(self._reference(name, version)))

    def remove(self, name: str, version: int | None = None) -> None:
        """Forget one `version` of `name`, or by default all, and the copies that nothing else needs."""
        name, version = self._parse(name, version)
        numbers = self._existing(name, version)
        if max(numbers) == max(self._versions(name), default=0):  # Its number is never given out again.
            self._store.note_removal(name, max(numbers))
        texts = {number: self.read_record(name, number) or "" for number in numbers}
        folders = {folder for text in texts.values() for folder in FOLDER.findall(text)}
        with self._store.held() if folders else nullcontext():
            for folder in folders:
                self._store.mark(folder)
            for number in numbers:  # Oldest first, so that the name never stands for older data.
                self.delete_record(name, number)
            if folders:
                self._store.sweep(self._needed)
        self._store.free_kept(texts.values(), self)

    def _claim(self, entry: Entry, files: Iterable[File], text: str) -> None:
        """It comes after the record, since an overwrite drops the claims of records that it can't find."""
        try:
            self._store.claim(files, self, text, self._reference(entry.name, entry.version))
        except ShardError:
            self.remove(entry.name, entry.version)
            raise

    def _warn_if_local(self, name: str, plans: Iterable[Plan]) -> None:
        here = ("", "file", "memory")
        files = (file for plan in plans for file in plan.files)
        if not self.shared or urls.scheme(self.store) in here:
            return
        if file := next((file for file in files if urls.scheme(file.url) in here), None):
            warn(
                f"{self._reference(name)} refers to files on this machine, such as {file}, so it loads "
                "only where they have the same path. To put the samples in the catalogue, save it with "
                "copy=True (--copy on the command line)."
            )

    def _add(self, name: str, new: Record) -> tuple[Entry, bool]:
        text, refused, refusals = new.dump(), 0, 0
        while refusals < 100:
            version = max(self._versions(name), default=0)
            with suppress(FormatError):  # What can't be read is not the same.
                old = self._read(name, version) if version else None
                if old and _saving.is_same(old, new) and self._store.is_whole(old):
                    return old.entry(name, version), False
            version = max(version, self._store.last_removed(name))
            if self.add_record(name, version + 1, text):
                return new.entry(name, version + 1), True
            refused, refusals = version, refusals + 1 if version == refused else 0
        raise PluginError(
            f"{type(self).__name__} says that {self._reference(name, refused + 1)} is taken, but doesn't "
            "list it. Check its add_record and record_versions."
        )

    def _needed(self) -> set[str]:
        # The text is searched, not parsed, so that a damaged or newer record keeps its data too.
        return {folder for _, _, text in self.records(latest=False) for folder in FOLDER.findall(text)}

    def _reference(self, name: str, version: int | None = None) -> str:
        return f"@{self.prefix}/{name}" + ("" if version is None else f"@{version}")

    def _names(self) -> builtins.list[str]:
        return sorted(set(filter(_references.is_name, self.record_names())))

    def _versions(self, name: str) -> builtins.list[int]:
        return sorted(self.record_versions(name)) if _references.is_name(name) else []

    def _read(self, name: str, version: int) -> Record | None:
        text = self.read_record(name, version) if _references.is_name(name) else None
        return None if text is None else _record.parse(text, self._reference(name, version))

    def _latest(self, name: str) -> tuple[int, Record] | None:
        found = ((number, self._read(name, number)) for number in reversed(self._versions(name)))
        return next(((number, saved) for number, saved in found if saved), None)

    def _parse(self, reference: str, version: int | None) -> tuple[str, int | None]:
        prefix, name, written = _references.parse(reference)
        if prefix not in (None, self.prefix):
            raise ArgumentError(f"{reference} is not of this index, whose names start with @{self.prefix}/.")
        if version is None:
            return name, written
        if written not in (None, version):
            raise ArgumentError(f"{reference} names a version, and version={version!r} another. Give one.")
        return name, whole_number("version", version, -(1 << 62))

    def _find(self, name: str, version: int | None) -> tuple[str, int, Record]:
        name, version = self._parse(name, version)
        if version is None:
            if latest := self._latest(name):
                return name, *latest
        elif found := self._read(name, version):
            return name, version, found
        raise self._not_found(name, version)

    def _existing(self, name: str, version: int | None) -> builtins.list[int]:
        if numbers := [number for number in self._versions(name) if version in (None, number)]:
            return numbers
        raise self._not_found(name, version)

    def _not_found(self, name: str, version: int | None) -> DatasetNotFoundError:
        if version is not None and (numbers := self._versions(name)):
            return DatasetNotFoundError(
                f"No dataset {self._reference(name, version)!r}. Its versions are: "
                f"{'..., ' * (len(numbers) > 20)}{', '.join(map(str, numbers[-20:]))}."
            )
        near = suggest(name, self._names()).replace(" '", f" '@{self.prefix}/")
        return DatasetNotFoundError(
            f"No dataset {self._reference(name)!r}.{near or ' index.list() or `atdata ls` shows the names.'}"
        )
