"""Taking `hf://datasets/org/name@revision/path` apart."""

from __future__ import annotations

import re
from dataclasses import dataclass
from urllib.parse import quote, unquote

import atdata

HEAD = ".git/HEAD"
"""A path that no repository can hold. The source gives it the commit as its version."""
COMMIT = re.compile("[0-9a-f]{40}")

_PREFIX = "hf://datasets/"
_PARTS = re.compile(
    r"(?P<repository>\w[\w.-]*(?:/\w[\w.-]*)?)"
    r"(?:@(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+))?"
    r"(?:/(?P<path>.*))?",
    re.ASCII | re.DOTALL,
)


@dataclass(frozen=True)
class Address:
    repository: str
    revision: str
    path: str

    @staticmethod
    def of(url: str) -> Address | None:
        """Return None for any URL but a dataset's. Models and spaces are left to fsspec."""
        if not url.startswith(_PREFIX):
            return None
        if not (match := _PARTS.fullmatch(url.removeprefix(_PREFIX))):
            raise atdata.errors.ArgumentError(
                f"{url} is malformed. Write hf://datasets/org/name, or hf://datasets/org/name@revision/path."
            )
        return Address(match["repository"], unquote(match["revision"] or "main"), match["path"] or "")

    @property
    def pinned(self) -> bool:
        return bool(COMMIT.fullmatch(self.revision))

    def __str__(self) -> str:
        return f"{_PREFIX}{self.repository}@{quote(self.revision, safe='')}{self.path and '/'}{self.path}"
