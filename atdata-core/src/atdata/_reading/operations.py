"""Applying a view's maps and filters to one step's samples."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, takewhile
from operator import is_not, itemgetter
from typing import Any

import numpy as np

from atdata._ints import grouped
from atdata._reading.branch import Branch, Convert, Filter, Map, Operation, Renumber
from atdata._reading.decoding import batch_of, decode, place, samples_of, taken
from atdata._reading.functions import Unfit, as_sample, as_samples, field_count
from atdata._reading.plan import Plan
from atdata._reading.seeding import caller_of
from atdata._samples import file_tracker
from atdata._samples.batch import SampleBatch, from_samples
from atdata._samples.casts import converted, renumbered, retyped
from atdata._samples.derived import fields_of
from atdata._samples.given import with_markers
from atdata._samples.lazy_batch import LazyBatch
from atdata._samples.media import Draws
from atdata._samples.mismatch import Mismatch
from atdata._samples.sample import DictSample
from atdata._shards.block import Failed, keyed
from atdata._shards.keys import Keys, keys_of
from atdata._shards.records import Records
from atdata._shards.tar_block import TarBlock
from atdata.errors import SchemaError, ShardError, _safe

Item = tuple[int, Any]
"""The number of a record, and a sample that came of it, a `Failed`, or a `Raised`."""


@dataclass
class Raised:
    """An error that is no damage, so that `on_error` doesn't cover it."""

    error: Exception


_UNSOUND = frozenset([Failed, Raised])


def all_sound(items: list[Item]) -> bool:
    return _UNSOUND.isdisjoint(map(type, map(itemgetter(1), items)))


def _cut_at_flat_map(branch: Branch) -> tuple[Branch, Branch]:
    steps = branch.operations
    cut = next((n for n, step in enumerate(steps) if isinstance(step, Map) and step.flat), len(steps))
    return replace(branch, operations=steps[:cut]), replace(branch, operations=steps[cut:])


@dataclass(frozen=True)
class Operations:
    plan: Plan
    records: Records
    strict: bool
    draws: Draws

    def items(self) -> list[Item]:
        """Return what comes of the records, in order. No function is called past the first error."""
        items = self._on_batches()
        if items is None:
            items = self._on(samples_of(self.plan, self.records, self.strict, self.draws))
        return items

    def with_keys(self) -> list[Item]:
        """Like `items`, for samples that are handed out one by one, and so must know their keys."""
        items = self.items()
        for number, sample in items if self.plan.transforms and not self.plan.flat else ():
            if type(sample) is DictSample and not sample._aliases:
                keyed(sample, self._keys[number])
        return items

    @property
    def _keys(self) -> Keys:
        if "keys" not in vars(self):
            vars(self)["keys"] = keys_of(self.records)
        return vars(self)["keys"]

    def _on_batches(self) -> list[Item] | None:
        """Return None unless the first function takes batches, and the records go straight into those."""
        [branch, *others], count = self.plan.branches, len(self.records)
        first = next(iter(branch.operations), None)
        if others or not isinstance(first, Map) or not first.batch_size:
            return None
        parts = [slice(at, at + first.batch_size) for at in range(0, count, first.batch_size)]
        batches = []
        for part in parts:
            if (batch := self._batch(branch, part)) is None:
                return None
            batches.append(batch)
        items: list[Item] = []
        for part, batch in zip(parts, batches, strict=True):
            called = self._call(first, range(count)[part], batch)
            if called is None:  # The function may have changed the batch.
                samples = samples_of(self.plan, self.records[part], self.strict, taken(self.draws, part))
                again = self._together if isinstance(batch, LazyBatch) else self._halved
                called = again(first, list(enumerate(samples, part.start)), branch)
            items += called
            if items and self._stops(items[-1][1]):
                break
        return self._stages(branch, items, 1)

    def _batch(self, branch: Branch, part: slice) -> SampleBatch[Any] | None:
        records, draws, decoder = self.records[part], taken(self.draws, part), branch.decoder
        tracker, single, layout = file_tracker.current.get(), records.single, decoder.layout
        has_files = decoder.media or single is None or single.extension != "msgpack"
        last = tracker and tracker.may_defer and len(branch.operations) == 1 and not self.plan.flat
        if not (last and has_files and self.plan.streamable and (layout is None or layout.inert)):
            return batch_of(self.plan, decoder, records, np.empty, draws)
        samples = TarBlock(self.plan.shards, records, self.strict).decode(None, decoder, draws, defer=True)
        with suppress(SchemaError):
            if Failed not in map(type, samples):
                tracker.deferred = True  # type: ignore[union-attr]
                return LazyBatch.of(samples, layout)
        return None

    def _on(self, samples: list[Any]) -> list[Item]:
        branches = self.plan.branches
        if len(branches) == 1:
            return self._stages(branches[0], list(enumerate(samples)))
        numbers, items = self.plan.branch_numbers(self.records.shards), list(enumerate(samples))
        if self.plan.mapped_together == 1:  # Functions that draw random numbers are called in order.
            return self._in_runs(branches, numbers.tolist(), items)
        # The results of a flat_map have no places of their own, so it only gets neighbours together.
        rests, done = {}, []
        for number, places in grouped(numbers).items():
            branch, rests[number] = _cut_at_flat_map(branches[number])
            done += self._stages(branch, [items[at] for at in places.tolist()])
        done.sort(key=itemgetter(0))
        return self._in_runs(rests, numbers.tolist(), done) if self.plan.flat else done

    def _in_runs(
        self, branches: Sequence[Branch] | Mapping[int, Branch], numbers: list[int], items: list[Item]
    ) -> list[Item]:
        """Take together the neighbours that are of one type and await the same functions."""

        def kind(item: Item) -> object:
            return type(item[1]), *map(id, branches[numbers[item[0]]].operations)

        done: list[Item] = []
        for run in (list(run) for _, run in groupby(items, kind)):
            done += self._stages(branches[numbers[run[0][0]]], run)
            if done and self._stops(done[-1][1]):
                break
        return done

    def _stops(self, sample: Any) -> bool:
        return type(sample) is Raised or (self.strict and type(sample) is Failed)

    def _stages(self, branch: Branch, items: list[Item], maps_done: int = 0) -> list[Item]:
        """Each sample passes through all the functions of single samples that stand together."""
        run: list[Operation] = []
        mapped = maps_done > 0
        for operation in branch.operations[maps_done:]:
            if isinstance(operation, Map) and (operation.batch_size or operation.flat):
                items, run, mapped = (
                    self._together(operation, self._each(run, mapped, items), branch),
                    [],
                    True,
                )
            else:
                run.append(operation)
        return self._each(run, mapped, items)

    def _each(self, operations: list[Operation], mapped: bool, items: list[Item]) -> list[Item]:
        if not operations and all_sound(items):
            return items
        done: list[Item] = []
        calls = [
            (op, type(op), caller_of(op, self.draws) if isinstance(op, Map | Filter) else None)
            for op in operations
        ]
        sound, one = all_sound(items), self._one
        if sound and len(calls) == 1 and calls[0][1:] in ((Map, None), (Filter, None)) and not mapped:
            items = self._until_error(calls[0][0], items, done)
        for number, sample in items:
            if sound or type(sample) not in _UNSOUND:
                try:
                    sample = one(calls, mapped, number, sample)
                except Exception as error:
                    sample = self._failure(error, number, "map")
            if sample is not None:
                done.append((number, sample))
                if type(sample) in _UNSOUND and self._stops(sample):
                    break
        return done

    def _until_error(self, operation: Any, items: list[Item], done: list[Item]) -> list[Item]:
        """The usual case in a tight loop: one function, on sound samples. Return the items still to do."""
        function, add, rest, number = operation.function, done.append, iter(items), 0
        try:
            if type(operation) is Filter:
                for number, sample in rest:
                    if function(sample):
                        add((number, sample))
            else:
                cls, fields = operation.returns, field_count(operation.returns)
                for number, sample in rest:
                    made = function(sample)
                    if not (fields and type(made) is cls and len(made.__dict__) == fields):
                        made = as_sample(made, cls)
                    add((number, made))
        except Exception as error:
            add((number, self._failure(error, number, "map")))
        return [] if done and self._stops(done[-1][1]) else list(rest)

    def _one(self, calls: list[tuple[Any, type, Any]], mapped: bool, number: int, sample: Any) -> Any:
        for operation, kind, call in calls:
            if mapped and type(sample) is DictSample and not (sample._aliases or self.plan.flat):
                keyed(sample, self._keys[number])  # The next function may ask for it.
            if kind is Map:
                result = call(sample, number) if call else operation.function(sample)
                sample, mapped = as_sample(result, operation.returns), True
            elif kind is Filter:
                if not (call(sample, number) if call else operation.function(sample)):
                    return None
            elif kind is Renumber:
                sample = renumbered(sample, operation.numbers)
            elif kind is Convert:
                sample, mapped = _converted(sample, operation), True
            elif mapped:
                cls = operation.decoder.sample_type
                sample = retyped(with_markers(sample, cls, operation.given), cls)
            else:  # The new type may read fields that the old one left out.
                one = slice(number, number + 1)
                [sample] = decode(
                    self.plan, operation.decoder, self.records[one], self.strict, taken(self.draws, one)
                )
                if type(sample) is Failed:
                    break
                branch = self.plan.branches[self.plan.branch_numbers(self.records.shards[number])]
                for earlier in takewhile(partial(is_not, operation), branch.operations):
                    sample = renumbered(sample, earlier.numbers) if isinstance(earlier, Renumber) else sample
        return sample

    def _together(self, operation: Map, items: list[Item], branch: Branch) -> list[Item]:
        done = [item for item in items if type(item[1]) in (Failed, Raised)]
        sound = [item for item in items if type(item[1]) not in (Failed, Raised)]
        size, results = operation.batch_size or 1, []
        for start in range(0, len(sound), size):
            some = sound[start : start + size]
            if (called := self._part(operation, some, branch)) is None:
                earlier = sum(number == some[0][0] for number, _ in sound[:start])
                called = self._halved(operation, self._afresh(operation, some, branch, earlier), branch)
            results += called
            if results and self._stops(results[-1][1]):
                break
        return sorted(results + done, key=itemgetter(0))

    def _part(self, operation: Map, items: list[Item], branch: Branch) -> list[Item] | None:
        numbers, samples = [number for number, _ in items], [sample for _, sample in items]
        try:
            given = from_samples(samples, branch.decoder.layout) if operation.batch_size else samples[0]
        except Exception as error:
            return self._failed(operation, numbers, error)
        return self._call(operation, numbers, given)

    def _afresh(self, operation: Map, items: list[Item], branch: Branch, earlier: int) -> list[Item]:
        """Make a function's samples again, since it may have changed them before it raised."""
        before = replace(branch, operations=tuple(takewhile(partial(is_not, operation), branch.operations)))
        own = self.plan.branches[self.plan.branch_numbers(self.records.shards[items[0][0]])]
        places = np.flatnonzero(
            [
                self.plan.branches[n].operations == own.operations
                for n in self.plan.branch_numbers(self.records.shards)
            ]
        )
        samples = samples_of(self.plan, self.records.take(places), self.strict, taken(self.draws, places))
        fresh = self._stages(before, list(zip(places.tolist(), samples, strict=True)))
        # After a flat_map, `earlier` samples of the first row have gone to other batches.
        made = {number: [sample for _, sample in run] for number, run in groupby(fresh, itemgetter(0))}
        del made.get(items[0][0], [])[:earlier]
        return [(number, made[number].pop(0) if made.get(number) else sample) for number, sample in items]

    def _call(self, operation: Map, numbers: Sequence[int], given: Any) -> list[Item] | None:
        """Return None if the function calls one of several samples damaged."""
        try:
            if batched := operation.batch_size is not None:
                given._keys = lambda: [self._keys[number] for number in numbers]
            call = caller_of(operation, self.draws)
            result = call(given, numbers[0]) if call else operation.function(given)
            results = as_samples(result, operation.returns, columns=batched)
            if operation.flat:
                return [(numbers[0], sample) for sample in results]
            if len(results) != len(numbers):
                raise Unfit(
                    f"{len(results):,} rows for {len(numbers):,}. To change their number, use flat_map"
                )
            return list(zip(numbers, results, strict=True))
        except Exception as error:
            # A stand-in for a column may have been unfit, or one of its files damaged.
            lazy = isinstance(given, LazyBatch) and (given.lent or isinstance(error, ShardError | Mismatch))
            if lazy or (isinstance(error, ShardError) and len(numbers) > 1):
                return None
            return self._failed(operation, numbers, error)

    def _halved(self, operation: Map, items: list[Item], branch: Branch) -> list[Item]:
        """Find the samples that a function calls damaged. It gets copies, so that it changes none twice."""
        done: list[Item] = []
        for half in (items[: len(items) // 2], items[len(items) // 2 :]):
            if not (done and self._stops(done[-1][1])):
                called = self._part(operation, copy.deepcopy(half), branch)
                done += self._halved(operation, half, branch) if called is None else called
        return done

    def _failed(self, operation: Map, numbers: Sequence[int], error: Exception) -> list[Item]:
        name = "flat_map" if operation.flat else "map"
        return [(numbers[0], self._failure(error, numbers[0], name, len(numbers) > 1))]

    def _failure(self, error: Exception, number: int, name: str, more: bool = False) -> Failed | Raised:
        where = place(self.plan, self.records, number) + ", and the rest of its batch" * more
        if isinstance(error, Unfit):
            return Raised(SchemaError(f"{where}: the function given to {name} returned {error}."))
        if isinstance(error, ShardError) and not self.strict:
            return Failed(ShardError(f"{where}: {error}"))
        error.add_note(_safe(f"While processing {where}."))
        return Raised(error)


def _converted(sample: Any, operation: Convert) -> Any:
    if operation.returns is not DictSample:
        return converted(with_markers(sample, operation.returns, operation.given), operation.returns)
    fields = fields_of(sample)
    return DictSample({name: fields.get(name) for name in operation.names})
