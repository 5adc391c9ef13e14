"""All that a dataset is: shards, the rows taken from them, and what is done to each sample."""

from __future__ import annotations

import secrets
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import methodcaller
from typing import Any

import msgspec
import numpy as np
import xxhash

from atdata._ints import Ints
from atdata._nesting import nesting, walk
from atdata._orders.rows import Chain, Recipe, Rows, Whole
from atdata._reading.branch import Branch, Filter, Map, Operation, Retype, after_flat_map
from atdata._reading.unfolding import unfolded
from atdata._samples.decoder import Decoder
from atdata._samples.given import Given
from atdata._samples.layout import SampleLayout, is_sample_type, layout_of
from atdata._samples.schema import Classes
from atdata._shards.block import Fields
from atdata._shards.counts import ShardCounts, over
from atdata._shards.keys import Keys, keys_later
from atdata._shards.part import Part
from atdata._shards.reader import ShardReader
from atdata._shards.records import Records
from atdata._storage.file import File
from atdata._storage.readahead import each
from atdata.errors import ArgumentError, AtdataError, UnsupportedError

_children: weakref.WeakValueDictionary[str, Plan] = weakref.WeakValueDictionary()
_NOT_PICKLED = ("memo", "tree", "given", "_twin")


@dataclass(frozen=True)
class Plan:
    """All that a dataset is: its parts, the rows taken from them, and what is done to each."""

    shards: tuple[Part, ...]
    """Its parts, which a view's rows number from 0."""
    rows: Rows
    """A lazy filter is an operation, so these include the rows that it will drop."""
    branches: tuple[Branch, ...]
    weighted: bool = False
    """Whether its order holds the weights of an `interleave`."""
    unseeded: bool = False
    """Whether a view of it drew its own seed, so that another process has other rows."""

    @staticmethod
    def of(shards: Sequence[Part], decoder: Decoder, classes: Classes | None = None) -> Plan:
        shards = tuple(shards)
        return Plan(shards, Whole(ShardCounts(shards)), (Branch.of(len(shards), decoder, classes),))

    @staticmethod
    def chain(plans: Sequence[Plan], *, keep_parts: bool = False) -> Plan:
        shards = tuple(shard for plan in plans for shard in plan.shards)
        whole = not keep_parts and all(plan.whole for plan in plans)
        branches: list[Branch] = []
        for branch in (branch for plan in plans for branch in plan.branches):
            if branches and branches[-1].is_like(branch):  # One branch keeps batches on the fast path.
                branch = replace(branch, width=branches.pop().width + branch.width)
            branches.append(branch)
        rows = Whole(ShardCounts(shards)) if whole else Chain([plan.rows for plan in plans])
        weighted, unseeded = any(plan.weighted for plan in plans), any(plan.unseeded for plan in plans)
        return Plan(shards, rows, tuple(branches), weighted, unseeded)

    def __post_init__(self) -> None:
        for child in self._children:
            child.token  # noqa: B018

    def __getstate__(self) -> Any:
        """A deep tree is pickled from the bottom up, so that no level waits on the stack for the next."""
        deep = self.depth + self.rows.depth > 16
        below = walk(self, _below)[:-1] if deep else ()
        return below, {name: value for name, value in vars(self).items() if name not in _NOT_PICKLED}

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state[1])
        if "token" in vars(self) and (known := _children.setdefault(self.token, self)) is not self:
            vars(self)["_twin"] = known  # The token must be found for as long as either copy lives.

    @cached_property
    def token(self) -> str:
        """Names a part's child to a worker, which has the whole tree already."""
        _children[token := secrets.token_hex(12)] = self
        return token

    def sent(self) -> Any:
        """Return what stands for it in a step that goes to a worker."""
        return _Sent(self.token) if "token" in vars(self) else self

    @cached_property
    def memo(self) -> dict[str, Any]:
        """Tables that were worked out for it, and that a worker has no use for."""
        return {}

    def check_seeded(self, purpose: str) -> None:
        if any(plan.unseeded for plan in self.tree):
            raise ArgumentError(
                f"{purpose} needs the same rows in every process, and a view of this dataset drew its own "
                "seed. Give each shuffle, split and mix a seed, as in shuffle(seed=0)."
            )

    def with_branches(self, change: Callable[[Branch], Branch]) -> Plan:
        return replace(self, branches=tuple(map(change, self.branches)))

    def branch_of_each_shard(self) -> list[Branch]:
        return [branch for branch in self.branches for _ in range(branch.width)]

    def within(self, start: int, stop: int) -> Plan:
        """Return all rows of some of its parts."""
        shards, branches = self.shards[start:stop], self.branch_numbers(np.arange(start, stop)).tolist()
        own = tuple(
            replace(self.branches[number], width=count) for number, count in Counter(branches).items()
        )
        part = Plan(shards, Whole(ShardCounts(shards)), own)
        vars(part).update(
            functions=self.functions, numbered_rows=self.numbered_rows
        )  # So its draws and keys stay.
        return part

    def branch_numbers(self, shards: Ints) -> Ints:
        return np.searchsorted(np.cumsum([branch.width for branch in self.branches]), shards, "right")

    @cached_property
    def sample_type(self) -> type:
        """`object` unless all samples are declared to be of one class."""
        types = {branch.sample_type for branch in self.branches}
        return types.pop() if len(types) == 1 else object

    @property
    def layout(self) -> SampleLayout | None:
        """The fields of its class, if it has one."""
        return (
            layout_of(self.sample_type, self.branches[0].decoder.known)
            if is_sample_type(self.sample_type)
            else None
        )

    @property
    def whole(self) -> bool:
        """Whether it takes every row in stored order, so that it can be streamed without counting."""
        return isinstance(self.rows, Whole)

    def reader(self, *, strict: bool, **settings: int) -> ShardReader:
        def fields(number: int) -> Fields:
            return self.branches[self.branch_numbers(np.array(number))].fields

        return ShardReader(self.shards, strict=strict, fields=fields, **settings)

    @cached_property
    def _children(self) -> list[Plan]:
        return [child for shard in self.shards for child in shard.children]

    @cached_property
    def tree(self) -> list[Plan]:
        """Each plan that it is made of, once, and last itself."""
        return walk(self, lambda plan: plan._children)

    @cached_property
    def depth(self) -> int:
        return max((child.depth + 1 for child in self._children), default=0)

    @cached_property
    def leaves(self) -> tuple[Part, ...]:
        """The parts that hold the rows themselves. One that lies below several others comes once."""
        if not self._children:
            return self.shards
        return tuple(dict.fromkeys(s for plan in self.tree for s in plan.shards if not s.children))

    @property
    def files(self) -> list[File]:
        return [leaf.file for leaf in self.leaves if leaf.file]

    @cached_property
    def streamable(self) -> bool:
        return all(shard.streamable for shard in self.shards)

    def has(self, kind: Any) -> bool:
        return any(isinstance(operation, kind) for operation in self.operations)

    @cached_property
    def operations(self) -> list[Operation]:
        """Of the whole tree."""
        return [step for plan in self.tree for branch in plan.branches for step in branch.operations]

    @cached_property
    def functions(self) -> list[Map | Filter]:
        """Each use of a user's function in the whole tree, once."""
        return list({step.token: step for step in self.operations if isinstance(step, Map | Filter)}.values())

    @cached_property
    def transforms(self) -> bool:
        return any(branch.transforms for branch in self.branches)

    @property
    def only_decodes(self) -> Decoder | None:
        """The decoder, if that is all that there is to do."""
        return None if len(self.branches) > 1 or self.branches[0].operations else self.branches[0].decoder

    @property
    def classes(self) -> Classes:
        """Combining datasets gives all branches the same."""
        return self.branches[0].classes

    @cached_property
    def numberings(self) -> list[Hashable | None]:
        return list(over(lambda shard: shard.numbering, self.shards))

    @cached_property
    def numbered_rows(self) -> int:
        """How many rows its parts have, of those whose keys we numbered."""
        return sum(
            part.count() for part, own in zip(self.shards, self.numberings, strict=True) if own is not None
        )

    @cached_property
    def keys_on_demand(self) -> bool:
        return all(shard.keys_on_demand for shard in self.shards)

    def keys_later(self, records: Records) -> Callable[[], Keys]:
        return keys_later(self.shards, records, self.keys_on_demand)

    @cached_property
    def flat(self) -> bool:
        return any(isinstance(operation, Map) and operation.flat for operation in self.functions)

    @cached_property
    def mapped_together(self) -> int:
        """The most samples that a function takes at once."""
        return max((step.batch_size or 1 for step in self.functions if isinstance(step, Map)), default=1)

    @cached_property
    def needs_draws(self) -> bool:
        """Whether its samples may depend on random numbers, as crops do, and any function may."""
        decoders = (decoder for plan in self.tree for branch in plan.branches for decoder in branch.decoders)
        return bool(self.functions) or any(decoder.needs_draws for decoder in decoders)

    @cached_property
    def given(self) -> Given:
        """The fields with markers that the functions of the whole tree get, each with its class."""
        branches = (branch for plan in self.tree for branch in plan.branches)
        maps = ((b, n) for b in branches for n, step in enumerate(b.operations) if isinstance(step, Map))
        types = (replace(b, operations=b.operations[:n]).sample_type for b, n in maps)
        return {name: cls for cls in types if is_sample_type(cls) for name in layout_of(cls).marked}

    def retyped(self, sample_type: type) -> Plan:
        return self.with_branches(
            lambda b: b.then(Retype(Decoder.of(sample_type, b.decoder.codec), self.given))
        )

    @cached_property
    def filtered(self) -> bool:
        """Whether the number of samples shows only in reading them."""
        return self.has(Filter) or self.flat

    @cached_property
    def local(self) -> bool:
        return all(shard.local for shard in self.shards)

    def on_disk(self) -> bool:
        """Whether all shards are local, or whole in the cache. Too many to ask about at once count as not."""
        if self.local or not self.streamable or sum(not shard.opened for shard in self.shards) > 256:
            return self.local
        try:
            return all(
                each(lambda shard: shard.file and shard.file.on_disk and shard.file.ranged, self.shards)
            )
        except AtdataError:  # It counts only if that shard is read.
            return False

    @cached_property
    def compressed(self) -> bool:
        """Whether some rows can only be had with many of their neighbours."""
        return any(shard.in_blocks for shard in self.shards)

    @cached_property
    def listed(self) -> bool:
        """Whether a manifest gives every shard's count."""
        return all(shard.entry for shard in self.shards)

    @cached_property
    def ours(self) -> bool:
        return all(shard.ours for shard in self.shards[:1]) and all(over(lambda s: s.ours, self.shards))

    @cached_property
    def forward_only(self) -> Part | None:
        """A shard that allows no ranged reads, if there is one."""
        # Shards that atdata wrote to one place are alike, and asking each would cost a request.
        asked = {(s.file.source, s.in_blocks) if s.entry and s.file else s: s for s in reversed(self.shards)}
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
        for plan in self.tree[:-1]:  # From the bottom up, so that no level waits on the stack for the next.
            if "identity" not in vars(plan):
                vars(plan)["identity"] = plan._identity()
        return self._identity()

    def known_as(self, identity: str) -> Plan | None:
        """Return the plan as a checkpoint knows it, or None if the checkpoint is of other data."""
        if identity == self.identity:
            return self
        rows, shards = unfolded(self.rows, self.shards)
        old = replace(self, rows=rows, shards=shards)
        if rows is self.rows or identity != old._identity():
            return None
        vars(same := replace(self)).update(identity=identity, sample_size=old.sample_size)
        return same

    def _identity(self) -> str:
        return identity_of(list(over(methodcaller("fingerprint"), self.shards)), self.rows, self.filtered)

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
        return next(filter(None, (shard.damage for shard in self.shards)), None)

    def check_seekable(self, purpose: str) -> None:
        if (self.compressed or not self.local) and self.forward_only:
            raise self.not_seekable(f"{purpose} needs ranged reads", "write the dataset anew")

    def not_seekable(self, need: str, other_way: str = "iterate over it") -> UnsupportedError:
        shard = self.forward_only or self.shards[0]
        cause, remedy = shard.why_forward()
        return UnsupportedError(
            f"{need}, but {shard} {cause}, so it can only be read from front to back. {remedy}; "
            f"or {other_way}."
        )


def identity_of(fingerprints: list[str], rows: Rows, filtered: bool) -> str:
    return xxhash.xxh3_128_hexdigest(msgspec.json.encode((fingerprints, _encoded(rows.recipe()), filtered)))


def _child(token: str) -> Plan:
    return _children[token]


@dataclass(frozen=True)
class _Sent:
    token: str

    def __reduce__(self) -> tuple[Any, ...]:
        return _child, (self.token,)


@nesting
def _encoded(recipe: Recipe) -> msgspec.Raw:
    if (below := recipe.get("of")) is not None:
        recipe = {**recipe, "of": list(map(_encoded, below)) if isinstance(below, list) else _encoded(below)}
    return msgspec.Raw(
        msgspec.json.encode(recipe, enc_hook=lambda rows: xxhash.xxh3_128_hexdigest(rows.astype("<i8")))
    )


def _below(node: Any) -> Sequence[Any]:
    return [*node._children, node.rows] if isinstance(node, Plan) else node.below
