"""DuckDB, shut off from files and the network, and the streams that it reads."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from contextvars import copy_context
from functools import cache
from typing import Any

import duckdb
import pyarrow as pa

from atdata_query.cancelling import interruptible

_WORK_MEMORY = "700MB"
"""For grouping and joining all rows. Beyond it, DuckDB works on disk."""


def _database(folder: str, **settings: Any) -> Any:
    config = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, **settings}
    database = duckdb.connect(
        config={"temp_directory": folder, "python_enable_replacements": False, **config}
    )
    # Handed to pyarrow, a filter would compare NaN in another way.
    database.execute("SET disabled_optimizers = 'filter_pushdown'")
    database.execute(
        "SET GLOBAL TimeZone = 'UTC'; SET enable_external_access = false; SET lock_configuration = true"
    )
    return database


@cache
def _shared(process: int) -> tuple[Any, Any]:
    """Opening a database takes as long as filtering a million rows. A forked child opens its own."""
    folder = tempfile.TemporaryDirectory(prefix="atdata-", ignore_cleanup_errors=True)
    return _database(folder.name), folder


@contextmanager
def connection() -> Iterator[Any]:
    """Give one for a user's query. What it registers, no other connection sees."""
    with closing(_shared(os.getpid())[0].cursor()) as cursor, interruptible(cursor):
        yield cursor


@contextmanager
def workshop(memory: str | None = None, /, **streams: Stream) -> Iterator[Any]:
    """Give a database of bounded memory, in which the streams are tables."""
    with tempfile.TemporaryDirectory(prefix="atdata-") as folder:
        settings = {
            "memory_limit": memory or _WORK_MEMORY,
            "preserve_insertion_order": False,
            "threads": min(os.cpu_count() or 1, 2 if memory else 4),
        }
        with (
            closing(_database(folder, **settings)) as database,
            interruptible(database),
            reading(*streams.values()),
        ):
            for name, stream in streams.items():
                database.register(name, stream)
            yield database


class Stream:
    """A table that DuckDB can read any number of times, a batch at a time."""

    def __init__(self, schema: Any, batches: Callable[[], Iterator[Any]]) -> None:
        self.schema, self._batches = schema, batches
        self.error: BaseException | None = None
        self._context = copy_context()  # DuckDB reads in threads of its own, and a cancellation must follow.

    def __arrow_c_schema__(self) -> Any:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return pa.RecordBatchReader.from_batches(self.schema, self._watched()).__arrow_c_stream__()

    def _watched(self) -> Iterator[Any]:
        try:
            context, batches = self._context.copy(), self._batches()
            while (batch := context.run(next, batches, None)) is not None:
                yield batch
        except Exception as error:
            self.error = error
            raise


@contextmanager
def reading(*streams: Stream) -> Iterator[None]:
    """Raise a stream's own error, of which DuckDB passes on only the text."""
    try:
        yield
    except (duckdb.Error, OSError, pa.ArrowException):
        for stream in streams:
            if stream.error is not None:
                raise stream.error from None
        raise
