"""Running a conversion's jobs as Ray tasks."""

from __future__ import annotations

import operator
from collections.abc import Callable, Generator, Sequence
from typing import TypeVar

from atdata._workers.ray import RayTasks

T = TypeVar("T")


def run(jobs: Sequence[Callable[[], T]]) -> Generator[T]:
    return RayTasks().run(operator.call, jobs)
