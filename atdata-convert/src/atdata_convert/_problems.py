"""The files and rows that can't be converted. One run finds them all."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from atdata.errors import FormatError

_MOST_NAMED = 100


@dataclass
class Problems:
    count: int = 0
    named: list[Callable[[], str]] = field(default_factory=list)
    """The first ones. Finding a line's number may take a pass over its file, so each is worded later."""

    def add(self, problem: FormatError | Callable[[], str]) -> None:
        self.count += 1
        if len(self.named) < _MOST_NAMED:
            self.named.append(problem.__str__ if isinstance(problem, FormatError) else problem)

    def merge(self, other: Problems) -> None:
        self.count, self.named = self.count + other.count, [*self.named, *other.named][:_MOST_NAMED]

    def __str__(self) -> str:
        more = [f"And {self.count - len(self.named):,} more."] * (self.count > len(self.named))
        return "\n".join([*(word() for word in self.named), *more])

    def refuse(self) -> None:
        if self.count == 1:
            raise FormatError(f"{self} To leave it out, pass on_error='warn'.")
        if self.count:
            raise FormatError(
                f"{self.count:,} files or rows can't be converted, so nothing was published. Correct them, "
                f"or pass on_error='warn' to leave them out.\n{self}"
            )
