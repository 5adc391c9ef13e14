"""`@team/...`: a catalogue whose entries are JSON files at the folder or URL in ATDATA_TEAM_URL."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

import atdata
from atdata.errors import ArgumentError, DatasetExistsError, MissingFileError


class TeamIndex(atdata.Index):
    """Keeps each record at `URL/records/NAME/VERSION.json`, and copied samples beside them."""

    def __init__(self, url: str | None = None, *, storage_options: Mapping[str, Any] | None = None) -> None:
        url = url or os.environ.get("ATDATA_TEAM_URL")
        if not url:
            raise ArgumentError("'@team' has no location. Set ATDATA_TEAM_URL to a folder or a bucket's URL.")
        super().__init__("team", url, storage_options=storage_options)

    def _url(self, name: str, version: int) -> str:
        return f"{self.store}/records/{name}/{version}.json"

    def add_record(self, name: str, version: int, text: str) -> bool:
        try:
            self.source.create_new(self._url(name, version), text.encode())
        except DatasetExistsError:
            return False
        return True

    def read_record(self, name: str, version: int) -> str | None:
        try:
            file = self.source.stat(self._url(name, version))
            return b"".join(self.source.stream(file)).decode()
        except MissingFileError:
            return None

    def delete_record(self, name: str, version: int) -> None:
        self.source.delete(self._url(name, version))

    def record_versions(self, name: str) -> list[int]:
        paths = self.source.list(f"{self.store}/records/{name}")
        return [int(found[1]) for path in paths if (found := re.fullmatch(r"([1-9][0-9]*)\.json", path))]

    def record_names(self) -> list[str]:
        paths = self.source.list(f"{self.store}/records")
        return [found[1] for path in paths if (found := re.fullmatch(r"([^/]+)/[1-9][0-9]*\.json", path))]


@atdata.hookimpl
def atdata_index(name: str) -> atdata.Index | None:
    return TeamIndex() if name == "team" else None
