"""Timing, memory, and the rows that a benchmark reports."""

from __future__ import annotations

import gc
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

Name = TypeVar("Name")

scale = 1.0
"""Multiplies the size of every workload. Figures count only at 1."""


@dataclass(frozen=True)
class Row:
    what: str
    value: float
    unit: str
    at_least: float | None = None
    at_most: float | None = None
    detail: str = ""

    @property
    def target(self) -> str:
        bounds = (("≥", self.at_least), ("≤", self.at_most))
        return ", ".join(f"{sign} {bound:g}" for sign, bound in bounds if bound is not None)

    @property
    def met(self) -> bool:
        return (self.at_least is None or self.value >= self.at_least) and (
            self.at_most is None or self.value <= self.at_most
        )


def scaled(count: int) -> int:
    return max(int(count * scale), 8)


def seconds(job: Callable[[], object]) -> float:
    gc.collect()
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def race(
    jobs: Mapping[Name, Callable[[], object]], rounds: int = 3, before: Callable[[], None] = lambda: None
) -> dict[Name, float]:
    """Return each job's median seconds. They take turns, so that a slow moment hits all alike.

    A job of over five seconds averages out such moments by itself, and runs once.
    """
    times: dict[Name, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            if sum(times[name][:1]) <= 5:
                before()
                times[name].append(seconds(job))
    return {name: statistics.median(taken) for name, taken in times.items()}


def in_new_process(code: str) -> str:
    """Run Python code, which can import `benchmarks`, and return its last line of output."""
    command = [sys.executable, "-c", code]
    done = subprocess.run(
        command, cwd=Path(__file__).parent.parent, stdout=subprocess.PIPE, text=True, check=True
    )
    return done.stdout.strip().rpartition("\n")[2]


def peak_memory(code: str) -> int:
    """Return the peak resident bytes of a new process that runs this code. Needs Linux."""
    # getrusage would report the parent's peak, which a new process inherits.
    report = "print(next(line.split()[1] for line in open('/proc/self/status') if line.startswith('VmHWM')))"
    return int(in_new_process(f"{code}\n{report}")) * 1024
