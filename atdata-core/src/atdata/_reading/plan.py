"""All that a dataset is: shards, the rows taken from them, and what is done to each sample."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import methodcaller
from typing import Any

import msgspec
import numpy as np
import xxhash

from atdata._ints import Ints
from atdata._orders.folding import as_tables
from atdata._orders.rows import Chain, Recipe, Rows, Whole
from atdata._samples.decoder import Decoder
from atdata._shards.counts import ShardCounts, over
from atdata._shards.reader import ShardReader
from atdata._shards.shard import Shard
from atdata._shards.table import Fields, Table
from atdata._storage.readahead import each
from atdata.errors import AtdataError, UnsupportedError, _warn

ADD_OFFSETS = "Rewrite it once with `atdata convert` or `write_dataset`, which add offsets"


@dataclass(frozen=True)
class Map:
    function: Callable[[Any], Any]
    returns: type | None
    batch_size: int | None = None
    flat: bool = False
    """Whether it may give any number of samples."""


@dataclass(frozen=True)
class Filter:
    predicate: Callable[[Any], Any]


@dataclass(frozen=True)
class Retype:
    decoder: Decoder


Operation = Map | Filter | Retype


@dataclass(frozen=True)
class Branch:
    """How the samples of `width` consecutive shards are decoded and changed."""

    width: int
    decoder: Decoder
    operations: tuple[Operation, ...] = ()

    @property
    def sample_type(self) -> type:
        for operation in reversed(self.operations):
            if isinstance(operation, Map):
                return operation.returns or object
            if isinstance(operation, Retype):
                return operation.decoder.sample_type
        return self.decoder.sample_type

    @cached_property
    def fields(self) -> Fields:
        decoders = [self.decoder, *(step.decoder for step in self.operations if isinstance(step, Retype))]
        layouts = [decoder.layout for decoder in decoders if decoder.layout]
        names = (
            name for layout in layouts for field in layout.fields for name in (field.name, *field.members)
        )
        return frozenset(names) if len(layouts) == len(decoders) else None

    def then(self, operation: Operation) -> Branch:
        if isinstance(operation, Retype) and not self.operations:
            return replace(self, decoder=operation.decoder)
        return replace(self, operations=(*self.operations, operation))

    def unfiltered(self) -> Branch:
        branch = Branch(self.width, self.decoder)
        for operation in self.operations:
            branch = branch if isinstance(operation, Filter) else branch.then(operation)
        return branch

    def through_last_filter(self) -> Branch:
        if any(isinstance(operation, Map) and operation.flat for operation in self.operations):
            raise after_flat_map("Choosing rows")
        filters = [n for n, operation in enumerate(self.operations, 1) if isinstance(operation, Filter)]
        return replace(self, operations=self.operations[: max(filters, default=0)])


@dataclass(frozen=True)
class Plan:
    shards: tuple[Shard, ...]
    rows: Rows
    """A lazy filter is an operation, so these include the rows that it will drop."""
    branches: tuple[Branch, ...]
    weighted: bool = False
    """Whether its order holds the weights of an `interleave`."""

    @staticmethod
    def of(shards: Sequence[Shard], decoder: Decoder) -> Plan:
        shards = tuple(shards)
        return Plan(shards, Whole(ShardCounts(shards)), (Branch(len(shards), decoder),))

    @staticmethod
    def chain(plans: Sequence[Plan], *, keep_parts: bool = False) -> Plan:
        shards = tuple(shard for plan in plans for shard in plan.shards)
        whole = not keep_parts and all(plan.whole for plan in plans)
        branches: list[Branch] = []
        for branch in (branch for plan in plans for branch in plan.branches):
            if branches and _alike(branches[-1], branch):  # One branch keeps batches on the fast path.
                branch = replace(branch, width=branches.pop().width + branch.width)
            branches.append(branch)
        rows = Whole(ShardCounts(shards)) if whole else Chain([plan.rows for plan in plans])
        return Plan(shards, rows, tuple(branches), any(plan.weighted for plan in plans))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "memo"}

    @cached_property
    def memo(self) -> dict[str, Any]:
        """Tables that were worked out for it, and that a worker has no use for."""
        return {}

    def warn_of_weights(self, cause: str) -> None:
        if self.weighted:
            _warn(
                f"{cause} undoes the weights of interleave, which hold only in its own order on one rank. "
                "Use atdata.mix, whose weights hold in any order."
            )

    def with_branches(self, change: Callable[[Branch], Branch]) -> Plan:
        return replace(self, branches=tuple(map(change, self.branches)))

    def branch_of_each_shard(self) -> list[Branch]:
        return [branch for branch in self.branches for _ in range(branch.width)]

    def branch_numbers(self, shards: Ints) -> Ints:
        return np.searchsorted(np.cumsum([branch.width for branch in self.branches]), shards, "right")

    @cached_property
    def sample_type(self) -> type:
        """`object` unless all samples are declared to be of one class."""
        types = {branch.sample_type for branch in self.branches}
        return types.pop() if len(types) == 1 else object

    @property
    def whole(self) -> bool:
        """Whether it takes every row in stored order, so that it can be streamed without counting."""
        return isinstance(self.rows, Whole)

    def reader(self, *, strict: bool, **settings: int) -> ShardReader:
        def fields(number: int) -> Fields:
            return self.branches[self.branch_numbers(np.array(number))].fields

        return ShardReader(self.shards, strict=strict, fields=fields, **settings)

    @cached_property
    def has_tables(self) -> bool:
        return any(isinstance(shard, Table) for shard in self.shards)

    @cached_property
    def leaves(self) -> tuple[Shard, ...]:
        """The shards whose files it reads."""
        return tuple(leaf for s in self.shards for leaf in (s.leaves if isinstance(s, Table) else [s]))

    def has(self, kind: type[Operation]) -> bool:
        return any(isinstance(operation, kind) for operation in self._operations) or any(
            part.has(kind) for part in self._parts
        )

    @cached_property
    def _operations(self) -> list[Operation]:
        return [operation for branch in self.branches for operation in branch.operations]

    @cached_property
    def _parts(self) -> list[Plan]:
        return [part for shard in self.shards if isinstance(shard, Table) for part in shard.parts]

    @cached_property
    def flat(self) -> bool:
        return any(isinstance(operation, Map) and operation.flat for operation in self._operations)

    @cached_property
    def mapped_together(self) -> int:
        """The most samples that a function takes at once."""
        own = (operation.batch_size or 1 for operation in self._operations if isinstance(operation, Map))
        return max([1, *own, *(part.mapped_together for part in self._parts)])

    @cached_property
    def needs_draws(self) -> bool:
        """Whether decoding is random, as a crop is."""
        retypes = [operation for operation in self._operations if isinstance(operation, Retype)]
        decoders = [branch.decoder for branch in self.branches] + [retype.decoder for retype in retypes]
        own = any(decoder.needs_draws for decoder in decoders)
        return own or any(part.needs_draws for part in self._parts)

    def retyped(self, sample_type: type) -> Plan:
        return self.with_branches(lambda b: b.then(Retype(Decoder.of(sample_type, b.decoder.codec))))

    @cached_property
    def filtered(self) -> bool:
        """Whether the number of samples shows only in reading them."""
        return self.has(Filter) or self.flat

    @cached_property
    def local(self) -> bool:
        return all(shard.file.local for shard in self.shards)

    def on_disk(self) -> bool:
        """Whether all shards are local, or whole in the cache. Too many to ask about at once count as not."""
        if self.local or self.has_tables or sum(not shard.opened for shard in self.shards) > 256:
            return self.local
        try:
            return all(each(lambda shard: shard.file.on_disk and shard.file.ranged, self.shards))
        except AtdataError:  # It counts only if that shard is read.
            return False

    @cached_property
    def compressed(self) -> bool:
        """Whether some rows can only be had with many of their neighbours."""
        return any(s.by_blocks if isinstance(s, Table) else s.compression for s in self.shards)

    @cached_property
    def listed(self) -> bool:
        """Whether a manifest gives every shard's count."""
        return all(shard.entry for shard in self.shards)

    @cached_property
    def ours(self) -> bool:
        return all(shard.ours for shard in self.shards[:1]) and all(over(lambda s: s.ours, self.shards))

    @cached_property
    def forward_only(self) -> Shard | None:
        """A shard that allows no ranged reads, if there is one."""
        # Shards that atdata wrote to one place are alike, and asking each would cost a request.
        asked = {(s.file.source, s.compression) if s.entry else s: s for s in reversed(self.shards)}
        shards = list(asked.values())[::-1]
        answers = zip(shards, over(lambda shard: shard.seekable, shards), strict=True)
        return next((shard for shard, seekable in answers if not seekable), None)

    @cached_property
    def measurable(self) -> bool:
        return not self.filtered and self.rows.measurable()

    @cached_property
    def sample_size(self) -> int:
        """The mean bytes of tar a sample, which compression doesn't change."""
        count = sum(over(methodcaller("count"), self.shards))
        return max(sum(shard.data_size() for shard in self.shards) // max(count, 1), 1)

    @cached_property
    def identity(self) -> str:
        """Stands for the samples and their order, wherever the shards are kept."""
        return self._identity(self.rows.recipe())

    def is_identified_by(self, text: str) -> bool:
        """Release 1.0 stood for a tall pile of views by a table of its rows."""
        return text == self.identity or text == self._identity(
            as_tables(self.rows.recipe(), ShardCounts(self.shards))
        )

    def _identity(self, recipe: Recipe) -> str:
        facts = (list(over(methodcaller("fingerprint"), self.shards)), recipe, self.filtered)
        text = msgspec.json.encode(facts, enc_hook=lambda rows: xxhash.xxh3_128_hexdigest(rows.astype("<i8")))
        return xxhash.xxh3_128_hexdigest(text)

    def length(self, purpose: str) -> int:
        """Return the number of samples, or say why `purpose` can't be had."""
        if self.flat:
            raise after_flat_map(purpose)
        if self.filtered:
            raise UnsupportedError(
                f"{purpose} needs the length, and a lazy filter has none. Use filter(predicate, eager=True)."
            )
        if not self.measurable:
            raise self.not_seekable(f"{purpose} needs the length")
        return self.rows.count()

    def exact_length(self, purpose: str) -> int:
        """Like `length`, for a use that goes by row numbers, which damage of unknown extent makes a guess."""
        count = self.length(purpose)
        self.rows.check()
        return count

    @cached_property
    def damage(self) -> str | None:
        """What counting the rows showed to be wrong, so that the count includes lost samples."""
        self.rows.count()
        return next(
            filter(None, (s.offsets().problem for s in self.shards if s.opened and not isinstance(s, Table))),
            None,
        )

    def check_seekable(self, purpose: str) -> None:
        if (self.compressed or not self.local) and self.forward_only:
            raise self.not_seekable(f"{purpose} needs ranged reads", "write the dataset anew")

    def not_seekable(self, need: str, other_way: str = "iterate over it") -> UnsupportedError:
        shard = self.forward_only or self.shards[0]
        cause = "is compressed, without offsets" if shard.compression else "is served without ranges"
        remedy = (
            ADD_OFFSETS if shard.compression else "Download it, or use a server that allows Range requests"
        )
        return UnsupportedError(
            f"{need}, but {shard} {cause}, so it can only be read from front to back. {remedy}; "
            f"or {other_way}."
        )


def after_flat_map(purpose: str) -> UnsupportedError:
    return UnsupportedError(
        f"{purpose} needs to know which sample is where, and after flat_map that shows only in reading. "
        "Write the result with write_dataset, and use what that returns."
    )


def _alike(a: Branch, b: Branch) -> bool:
    codecs = {a.decoder.codec or "msgpack", b.decoder.codec or "msgpack"}
    return (
        a.decoder.sample_type is b.decoder.sample_type and len(codecs) == 1 and a.operations == b.operations
    )
