"""The files below one folder of the source."""

from __future__ import annotations

from dataclasses import dataclass

from atdata import Source
from atdata.kit.files import File, some, urls
from atdata_convert._inputs import Input
from atdata_convert._names import Names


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

    def leave_out(self, paths: list[str], reason: str) -> None:
        if paths:
            self.left_out.append(f"{self}: left out {some(paths)}, {reason}")
