"""What a worker does with the steps that it is sent."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from atdata import SampleBatch
from atdata.kit.reading import Outcome, Step, StepJob
from atdata.kit.samples import Allocate, Decoder, array_type
from atdata.kit.shards import Records, WholeSteps


@dataclass
class Task:
    """Consecutive steps, which travel together since each journey has a cost."""

    steps: list[Step]
    fetched: bool
    """Whether their records hold data, or only name the rows."""
    key: int
    """Stands for the seed, the epoch and the rank."""


@dataclass(frozen=True)
class WorkerJob(StepJob):
    @property
    def calls_functions(self) -> bool:
        return bool(self.plan.functions)

    @property
    def only_decodes(self) -> bool:
        plain = self.plan.streamable and self.plan.only_decodes is not None
        return plain and self.options.batch_size is not None and not self.calls_functions

    @property
    def in_kernel(self) -> bool:
        """Whether the batches are columns as they are stored, which the kernel makes."""
        return self.only_decodes and self.plan.listed and _plain(self.plan.branches[0].decoder)

    @property
    def releases_gil(self) -> bool:
        decoder = self.plan.branches[0].decoder
        return self.in_kernel or (self.only_decodes and decoder.releases_gil)

    def outcomes(self, allocate: Allocate, task: Task) -> list[Outcome]:
        """They end with the first that has an error."""
        outcomes: list[Outcome] = []
        try:
            for step in task.steps if task.fetched else self._read(task.steps, allocate):
                if isinstance(step, Outcome):
                    outcomes.append(step)
                    continue
                outcomes.append(self.outcome(step, allocate, task.key))
                if outcomes[-1].error is not None:
                    break
        except Exception as error:  # It belongs after the steps before it.
            failed = task.steps[len(outcomes)]
            outcomes.append(Outcome([], failed.start, failed.stop, error=error))
        return outcomes

    def _read(self, steps: list[Step], allocate: Allocate) -> Iterator[Step | Outcome]:
        """Yield the steps with their data, or as outcomes where the kernel decodes them as it reads."""
        reader, size = self.plan.reader(strict=self.options.on_error == "raise"), len(steps[0].records)
        wanted = Records.join([step.records for step in steps])
        chunk, fused = (wanted.shards, wanted.rows), None
        if self.in_kernel and all(len(step.records) == size for step in steps):
            example = reader.read((wanted.shards[:1], wanted.rows[:1]))
            fused = WholeSteps(self.plan.branches[0].decoder, size, 0, allocate).fused_like(example)
        waiting = deque(steps)
        for read in reader.read_batches(chunk, fused) if fused else [reader.read(chunk)]:
            if isinstance(read, SampleBatch):
                step, read._keys = waiting.popleft(), None  # The process that sent the step finds the keys.
                yield self.ready(read, step.start, step.stop)
                continue
            at = 0
            while at < len(read):
                step = waiting.popleft()
                yield replace(step, records=read[at : at + len(step.records)])
                at += len(step.records)


def _plain(decoder: Decoder) -> bool:
    layout = decoder.layout
    if decoder.media or decoder.codec not in (None, "msgpack"):
        return False
    if not (layout and layout.inert and decoder.transposer):
        return False
    return all(field.is_key or field.kind.wire is not Any or array_type(field) for field in layout.fields)
