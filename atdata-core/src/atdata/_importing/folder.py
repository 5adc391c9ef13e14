"""The files below one folder of the source."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import msgspec

from atdata._finding.splits import some
from atdata._importing.inputs import Input
from atdata._importing.names import Names
from atdata._storage import urls
from atdata._storage.file import File
from atdata._storage.source import Source
from atdata.errors import FormatError

_LARGEST_RECORD = 256 << 20


@dataclass(frozen=True)
class Folder:
    source: Source
    url: str
    name: str
    """As it was typed, since only then can it give a split."""
    names: Names
    left_out: list[str]
    """Gains a line for each reason to leave files out."""

    def __str__(self) -> str:
        return urls.redact(self.url)

    def file(self, path: str) -> File:
        return File(self.source, urls.join(self.url, path))

    def input(self, path: str, split: str = "") -> Input:
        return self.names.input(self.file(path), path, split)

    def read(self, path: str) -> bytes:
        """Read a file in which another program recorded what the folder holds."""
        return self.file(path).read_all(_LARGEST_RECORD)

    def record(self, path: str, kind: Any, writer: str) -> Any:
        try:
            return msgspec.json.decode(self.read(path), type=kind)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise FormatError(
                f"{self.file(path)} is not as {writer} writes it: {error}. Save the dataset again."
            ) from None

    def leave_out(self, paths: list[str], reason: str) -> None:
        if paths:
            self.left_out.append(f"{self}: left out {some(paths)}, {reason}")
