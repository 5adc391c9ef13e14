"""The SQLite file: opening it, refusing what is not ours, and bringing it up to date."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from atdata.errors import AccessError, AtdataError, FormatError, StorageError

APPLICATION_ID = int.from_bytes(b"atdx")
MIGRATIONS: list[tuple[str, ...]] = [
    (
        "CREATE TABLE records (name TEXT NOT NULL, version INTEGER NOT NULL, record TEXT NOT NULL, "
        "PRIMARY KEY (name, version))",
    ),
]
"""Item n takes the schema from version n to n + 1. A release may append one, and never edits any."""

_PATIENCE = 60.0


@dataclass(frozen=True)
class Database:
    """No connection outlives a call, so threads, forks and pickles are safe."""

    path: Path

    def check(self) -> None:
        """Refuse a file that is not an index of this release or an earlier one."""
        with self._explained():
            if self.path.exists():
                # Closing a writable connection would move a log that was left behind into the file.
                with self._connected(read_only=Path(f"{self.path}-wal").exists()) as connection:
                    self._version(connection)

    def rows(self, query: str, *values: object) -> Iterator[Any]:
        with self._explained():
            if self.path.exists():
                with self._connected() as connection:
                    version = self._version(connection)
                    if 0 < version < len(MIGRATIONS):
                        self._migrate(connection)
                    if version:
                        yield from connection.execute(query, values)

    def column(self, query: str, *values: object) -> list[Any]:
        return [value for (value,) in self.rows(query, *values)]

    def change(self, statement: str, *values: object) -> int:
        """Run one statement as a transaction, and return the number of rows that it changed."""
        with self._explained():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self._connected() as connection:
                if self._version(connection) < len(MIGRATIONS):
                    self._migrate(connection)
                return connection.execute(statement, values).rowcount

    @contextmanager
    def _connected(self, *, read_only: bool = False) -> Iterator[sqlite3.Connection]:
        # SQLite takes a file of one byte for an empty database, and would write over it.
        if self.path.is_dir() or (self.path.exists() and 0 < self.path.stat().st_size < 512):
            raise self._foreign("it is a folder" if self.path.is_dir() else "it is no database")
        uri = self.path.as_uri() + "?mode=ro" * read_only
        with closing(sqlite3.connect(uri, timeout=_PATIENCE, isolation_level=None, uri=True)) as connection:
            yield connection

    def _version(self, connection: sqlite3.Connection) -> int:
        owner, version, tables = connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if owner != APPLICATION_ID and (owner or version or tables):
            raise self._foreign("it is another program's database")
        if version > len(MIGRATIONS):
            raise FormatError(
                f"{self.path} has schema version {version}, from a newer release, and this one reads up to "
                f"{len(MIGRATIONS)}. Upgrade atdata; the file was left as it is."
            )
        return version

    def _migrate(self, connection: sqlite3.Connection) -> None:
        _use_wal(connection)
        connection.execute("BEGIN IMMEDIATE")
        with connection:
            for migration in MIGRATIONS[self._version(connection) :]:  # Another process may have been first.
                for statement in migration:
                    connection.execute(statement)
            connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")

    def _foreign(self, cause: str) -> FormatError:
        return FormatError(
            f"{self.path} is not an atdata index: {cause}. Give the path of another file, or move this one "
            "away; it was left as it is."
        )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except AtdataError:
            raise
        except (sqlite3.Error, OSError) as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code == sqlite3.SQLITE_NOTADB:
                raise self._foreign("it is no database") from None
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR):
                raise FormatError(f"The index {self.path} is damaged: {error}. Restore it.") from None
            if code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN) or type(error) is PermissionError:
                raise AccessError(
                    f"The index {self.path}: {error}. Check that it and its folder can be written."
                ) from None
            raise StorageError(f"The index {self.path}: {error}. Check the disk, and try again.") from None


def _use_wal(connection: sqlite3.Connection) -> None:
    # Unlike other statements, this one doesn't always wait for a lock.
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
