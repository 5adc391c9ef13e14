"""Saying that a value doesn't fit or can't be decoded, and what it is."""

from __future__ import annotations

import reprlib
from typing import Any

import numpy as np

from atdata.errors import ShardError


class Mismatch(Exception):
    """A value that doesn't fit. The layers above add the field, the key and the shard."""

    def __init__(self, problem: str, declared: str | None = None) -> None:
        super().__init__(problem)
        self.problem, self.declared, self.path = problem, declared, ""

    def within(self, step: str) -> Mismatch:
        self.path = step + self.path
        return self

    def explain(self, owner: str) -> str:
        subject = f"field '{self.path.removeprefix('.')}'" if self.path else "the sample"
        declared = f", but {owner} declares {self.declared}" if self.declared else ""
        return f"{subject} {self.problem}{declared}."


class Unreadable(ShardError):
    """A stored file that can't be decoded. The layers above add the key and the shard."""

    @staticmethod
    def because(what: str, error: BaseException) -> Unreadable:
        cause = error.problem if isinstance(error, Mismatch) else str(error) or type(error).__name__
        return Unreadable(f"{what} can't be decoded: {cause.rstrip('.')}")


def describe(value: Any) -> str:
    if value is None:
        return "None"
    if isinstance(value, np.ndarray):
        return f"an array of {value.dtype}"
    if isinstance(value, memoryview):
        value = bytes(value[:40])
    if isinstance(value, int) and value.bit_length() > 256:
        return f"an int of {value.bit_length()} bits"
    return f"the {type(value).__name__} {reprlib.repr(value)}"
