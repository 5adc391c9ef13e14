"""The datasets that the page may see: the one that was given, or else those that have names."""

from __future__ import annotations

import os
import threading
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from atdata import Dataset, DatasetDict, Index, load_dataset, open_index
from atdata.errors import AccessError, ArgumentError, AtdataError, MissingFileError, UnsupportedError
from atdata.kit import Plan, plan_of
from atdata.kit.files import is_index_name, urls
from atdata.kit.hooks import index_prefixes
from atdata_names import Entry, index_of, is_name, parse_reference, reference_to
from atdata_viewer._loose import converted
from atdata_viewer._problems import in_words


@dataclass(frozen=True, eq=False)
class Split:
    name: str
    dataset: Dataset[Any]
    loading: str
    """The Python that loads it."""

    @property
    def plan(self) -> Plan:
        return plan_of(self.dataset)

    @property
    def count(self) -> int | None:
        """None until other programs' shards have been counted."""
        return self.plan.rows.count() if self.plan.rows.counted() else None


@dataclass(frozen=True)
class Opened:
    title: str
    """Its path, without what may be secret, or its name and version."""
    splits: dict[str, Split]
    named: bool = False
    temporary: bool = False
    """Whether its shards go with this process, so that a saved name needs a copy."""

    @staticmethod
    def of(title: str, datasets: DatasetDict[Any], config: str | None = None) -> Opened:
        more = f", name={config!r}" if config else ""
        splits = {
            name: Split(name, dataset, f"atdata.load_dataset({title!r}, split={name!r}{more})")
            for name, dataset in datasets.items()
        }
        return Opened(title, splits)

    @staticmethod
    def at(path: str, config: str | None) -> Opened:
        try:
            title = "::".join(map(urls.redact, path.split("::")))
            return Opened.of(title, load_dataset(path, name=config), config)
        except (MissingFileError, UnsupportedError):  # The second for loose files with annotations.
            if config or not os.path.isdir(path):
                raise
        call = f"atdata.convert({path!r}, {f'{Path(path).resolve().name}-shards'!r}, on_error='warn')"
        splits = {name: Split(name, own, f"{call}[{name!r}]") for name, own in converted(Path(path)).items()}
        return Opened(path, splits, temporary=True)

    def split(self, name: str) -> Split:
        """The empty name stands for the first."""
        if (found := self.splits.get(name or next(iter(self.splits), ""))) is None:
            raise ArgumentError(f"There is no split {name!r}. The splits are: {', '.join(self.splits)}.")
        return found


class Catalog:
    def __init__(self, path: str | None, config: str | None) -> None:
        """A wrong path is refused here, in the terminal."""
        self.lists_names, self._lock = path is None, threading.Lock()
        self._opened: dict[str, Opened] = {}
        self._allowed: set[tuple[str | None, str]] = set()
        if path is None and config is not None:
            raise ArgumentError("--config chooses a part of a dataset, so it needs a PATH.")
        if path is not None and is_index_name(path, None) and config is None:
            self.allow(path)
            self._opened[""] = self.open(path)
        elif path is not None:
            self._opened[""] = Opened.at(path, config)

    def allow(self, reference: str) -> None:
        """Let the page see all versions of a name."""
        self._allowed.add(parse_reference(reference)[:2])

    def open(self, reference: str) -> Opened:
        """The empty reference stands for the dataset that was given."""
        if reference in self._opened:
            return self._opened[reference]
        prefix, name, version = parse_reference(reference)
        if not (prefix in prefixes() if self.lists_names else (prefix, name) in self._allowed):
            raise AccessError(f"This viewer doesn't show {reference!r}. Run `atdata view` on it.")
        index = index_of(reference)
        pinned = reference_to(index, index.get(name, version))
        with self._lock:
            if pinned not in self._opened:
                self._opened[pinned] = replace(
                    Opened.of(pinned, load_dataset(pinned, index=index)), named=True
                )
            return self._opened[pinned]


def prefixes() -> list[str]:
    return list(filter(is_name, index_prefixes()))


def facts_of(index: Index, entry: Entry) -> dict[str, Any]:
    return {
        "reference": reference_to(index, entry),
        "name": f"@{index.prefix}/{entry.name}",
        "version": entry.version,
        "splits": list(entry.num_samples.items()),
        "description": entry.description,
        "tags": list(entry.tags),
        "created": entry.created.isoformat(),
    }


def listing() -> list[dict[str, Any]]:
    """An index that can't be reached doesn't hide the others."""
    found: list[dict[str, Any]] = []
    for prefix in prefixes():
        try:
            index = open_index(prefix)
            found.append({"prefix": prefix, "entries": [facts_of(index, entry) for entry in index.list()]})
        except AtdataError as error:
            found.append({"prefix": prefix, "entries": [], "error": in_words(error)})
    return found
