"""`load_dataset("@prefix/name")`: from a record to datasets."""

from __future__ import annotations

import os
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, TypeVar

import msgspec

from atdata import Dataset, Source
from atdata.errors import ArgumentError, AtdataError, NotInstalledError, SchemaError
from atdata.kit import Part, Plan, plan_of
from atdata.kit import dataset as dataset_of
from atdata.kit.files import Location, Suffixes, open_source, urls
from atdata.kit.hooks import every_answer, failures
from atdata.kit.orders import Rows, from_recipe
from atdata.kit.reading import Branch, Renumber, choose
from atdata.kit.samples import Decoder, classes_in, differences, layout_of, rebuild, written_type
from atdata.kit.shards import Shard, ShardCounts, ShardEntry
from atdata_names import _arguments, _record, _references
from atdata_names._index import Index
from atdata_names._pins import Origin, PinnedFile
from atdata_names._prefixes import open_index
from atdata_names._record import SavedShard, SavedSplit, SavedView

Known = TypeVar("Known", Part, Rows)


def index_of(reference: str, given: Any = None) -> Index:
    """Return the index that `@prefix/...` stands for, unless one is given."""
    if given is not None:
        if not isinstance(given, Index):
            raise ArgumentError(f"index must be an atdata.Index, such as LocalIndex(), not {given!r}.")
        return given
    prefix = _references.parse(reference)[0]
    if prefix is None:
        raise ArgumentError(f"{reference!r} is malformed. Write '@local/name', or '@local/name@2'.")
    return open_index(prefix)


def open_name(
    reference: str,
    sample_type: type | None,
    split: str | None,
    index: Any,
    options: Mapping[str, Any] | None,
    cache: bool | Location | None,
    offline: bool | None,
) -> Dataset[Any] | dict[str, Dataset[Any]]:
    index = index_of(reference, index)
    name, version, saved = index._find(*_references.parse(reference)[1:])
    reference = index._reference(name, version)
    opener = _Opener(
        index, saved.store, Origin(reference, tuple(saved.lineage(reference))), options, cache, offline
    )
    loaded = {
        name: dataset_of(
            opener.plan(stored, sample_type), f"{f'{name} of ' * (len(saved.splits) > 1)}{reference}", name
        )
        for name, stored in saved.splits.items()
    }
    chosen = None if split is None else choose(loaded, split)
    # Only what was asked for has to be there, and to be of the type.
    wanted = {
        shard for ds in (loaded.values() if chosen is None else [chosen]) for shard in plan_of(ds).shards
    }
    for name, dataset in loaded.items():
        shards = plan_of(dataset).shards
        if chosen is None or chosen is dataset or wanted.intersection(shards[:1]):
            _check_type(dataset, saved.splits[name], reference)
            for file in plan_of(dataset).files:
                if (
                    isinstance(file, PinnedFile)
                    and file.local
                    and not (os.path.isfile(file.url) or file.follow())
                ):
                    raise file.missing()
    return loaded if chosen is None else chosen


def _check_type(dataset: Dataset[Any], stored: SavedSplit, reference: str) -> None:
    reader = plan_of(dataset).branches[0].decoder.layout
    if reader is not None and stored.schema is not None:
        writer = layout_of(rebuild(stored.schema, reference))
        if found := differences(reader, writer):
            raise SchemaError(
                f"{reference} holds {writer.name} samples, which {reader.name} can't read: "
                f"{'; '.join(found)}. Change the class, or leave it out to get the stored type."
            )


def _registered(kind: type[Known]) -> dict[str, type[Known]]:
    found = (known for known in reversed(every_answer("atdata_operations", type)) if issubclass(known, kind))
    return {str(known.operation): known for known in found}


def _makers(recipe: dict[str, Any]) -> dict[str, Any]:
    """Asking for the plugins' operations imports them all, so it is done only for a recipe that has one."""
    plugged = _record.ops_of(recipe) - _record.CORE_OPS.keys()
    return {name: known.restored for name, known in _registered(Rows).items()} if plugged else {}


def _is_weighted(recipe: dict[str, Any]) -> bool:
    if recipe["op"] in ("shards", "shuffle") or recipe["op"] not in _record.CORE_OPS:
        return False
    below = recipe["of"] if isinstance(recipe["of"], list) else [recipe["of"]]
    return len(set(recipe.get("weights", ()))) > 1 or any(map(_is_weighted, below))


@dataclass
class _Opener:
    index: Index
    store_then: str
    origin: Origin
    options: Mapping[str, Any] | None
    cache: bool | Location | None
    offline: bool | None
    sources: dict[tuple[str, bool], Source] = field(default_factory=dict)
    suffixes: Suffixes = field(default_factory=Suffixes)

    def plan(self, stored: SavedSplit, sample_type: type | None) -> Plan:
        if sample_type is None and stored.schema is not None:
            sample_type = rebuild(stored.schema, self.origin.reference)
        # A record has the schema that its shards were read with, and another program's shards had none.
        how = ((s.codec, s.numbers, bool(s.digest or s.format)) for s in stored.shards)
        runs, written = [(own, len(list(run))) for own, run in groupby(how)], written_type(stored.schema)
        classes = classes_in(stored.schema) or {name: tuple(names) for name, names in stored.classes.items()}
        branches = []
        for (codec, numbers, vouched), width in runs or [((None, (), False), 0)]:
            decoder = Decoder.of(sample_type, codec).over(written if vouched else None)
            branch = Branch.of(width, decoder, classes)
            branches.append(branch.then(Renumber(dict(numbers))) if numbers else branch)
        try:
            _arguments.check(stored.rows["op"], stored.rows)
            files = [saved for saved in stored.shards if saved.view is None]
            # A shard that comes twice, as in the concatenation of two slices, is opened once.
            opened = {saved: self._shard(saved) for saved in dict.fromkeys(files)}
            shards = tuple(self._view(saved.view) if saved.view else opened[saved] for saved in stored.shards)
            rows = from_recipe(_record.unpacked(stored.rows), ShardCounts(shards), more=_makers(stored.rows))
            if rows.width != len(shards):
                raise ValueError("its rows and its shards don't agree")
        except AtdataError:
            raise
        except (
            msgspec.ValidationError,
            AttributeError,
            LookupError,
            OverflowError,
            TypeError,
            ValueError,
            zlib.error,
        ) as error:
            raise _record.damaged(self.origin.reference, repr(error)) from None
        return Plan(shards, rows, tuple(branches), _is_weighted(stored.rows))

    def _view(self, saved: SavedView) -> Part:
        if known := _registered(Part).get(saved.op):
            return known.restored([self.plan(part, None) for part in saved.parts], saved.arguments)
        raise NotInstalledError(
            f"{self.origin.reference} is made by the operation {saved.op!r}, which nothing installed "
            f"provides. Install the plugin that saved it.{failures()}"
        )

    def _shard(self, saved: SavedShard) -> Part:
        in_store = self.index._store.locate(saved.url, self.store_then)
        url, entry = in_store or saved.url, None
        if saved.digest:
            entry = ShardEntry("shard", saved.samples, saved.size, saved.data_size, saved.digest, saved.keyed)
        file = PinnedFile(self._source(url, bool(in_store)), url, saved, self.origin)
        if saved.format:
            return self.suffixes.table(file, saved.format, saved.partitions)
        return Shard(file, self.suffixes.compression_of(url), entry)

    def _source(self, url: str, stored: bool) -> Source:
        key = (urls.host(url), stored)
        if key not in self.sources:
            # The index's own options are for its bucket alone.
            own = self.index._store.options if urls.host(url) == urls.host(self.index.store) else None
            options = own or self.options if stored else self.options or own
            folder = urls.parent(url)
            self.sources[key] = open_source(folder, options, cache=self.cache, offline=self.offline)
        return self.sources[key]
