"""`LocalIndex`: records in one table."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

import atdata
from atdata.errors import ArgumentError
from atdata_index_sqlite._database import Database


class LocalIndex(atdata.Index):
    """The index behind `@local/...`: one SQLite file, which several processes can use at once.

    By default its `path` is `index.db` in atdata's data folder, which `ATDATA_HOME` moves. Samples that have
    to be copied go to a folder beside it, `index.db.store`. Nothing is created until the first save.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        path = atdata.Index.home() / "index.db" if path is None else path
        text = os.fspath(path) if isinstance(path, os.PathLike) else path
        if not isinstance(text, str) or not text or "://" in text or "\0" in text or text == ":memory:":
            raise ArgumentError("LocalIndex takes the path of a database file on this machine.")
        self.path = Path(text).expanduser().resolve()
        super().__init__("local", f"{self.path}.store")
        self._database = Database(self.path)
        self._database.check()

    def __repr__(self) -> str:
        return f"LocalIndex({str(self.path)!r})"

    def add_record(self, name: str, version: int, text: str) -> bool:
        statement = "INSERT INTO records VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
        return self._database.change(statement, name, version, text) == 1

    def read_record(self, name: str, version: int) -> str | None:
        query = "SELECT record FROM records WHERE name = ? AND version = ?"
        return next(iter(self._database.column(query, name, version)), None)

    def delete_record(self, name: str, version: int) -> None:
        self._database.change("DELETE FROM records WHERE name = ? AND version = ?", name, version)

    def record_versions(self, name: str) -> list[int]:
        return self._database.column("SELECT version FROM records WHERE name = ?", name)

    def record_names(self) -> list[str]:
        return self._database.column("SELECT DISTINCT name FROM records")

    def records(self, *, latest: bool) -> Iterator[tuple[str, int, str]]:
        newest = " NATURAL JOIN (SELECT name, max(version) AS version FROM records GROUP BY name)"
        return self._database.rows("SELECT name, version, record FROM records" + newest * latest)
