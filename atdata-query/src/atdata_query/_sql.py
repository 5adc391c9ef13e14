"""`where` and `sql`."""

from __future__ import annotations

import array
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import duckdb
import numpy as np
import pyarrow as pa

from atdata import Dataset
from atdata.errors import ArgumentError, SchemaError
from atdata.kit import Plan, plan_of, view
from atdata.kit.columns import Ask, all_names, no_field
from atdata.kit.reading import views
from atdata.kit.samples import KEY, as_python
from atdata_query import _engine as engine
from atdata_query._parsing import Query
from atdata_query._table import ROW, Path, Table, Widened, facts_of

T = TypeVar("T")
_FILTER = f"SELECT {ROW} FROM ds WHERE\n"
_UNKNOWN = re.compile(
    r'(?:Referenced (?:column|table)|does not have a column named) "?([^"\n]+?)"?(?: (?:was )?not found|$)',
    re.M,
)


def where(dataset: Dataset[Any], condition: str, parameters: Mapping[str, Any]) -> Dataset[Any]:
    plan = views.settled(plan_of(dataset))
    with engine.connection() as connection:
        query = Query.of(connection, condition, _FILTER)
        if not query.is_one_filter:
            raise ArgumentError("where takes one condition, such as 'score > 0.5'. For more, use ds.sql.")
        names = all_names(plan)
        query, lengths = _with_stored_lengths(connection, query, names)
        table = Table(plan, _columns(plan, query, names) | lengths, rows=True)
        rows = _run(connection, query, table, parameters, plan, _row_numbers)
    given = "".join(f", {name}={as_python(value)!r:.100}" for name, value in parameters.items())
    chosen = views.picked(plan, "select", rows=rows if (rows[1:] > rows[:-1]).all() else np.unique(rows))
    return view(dataset, chosen, f"where({condition!r}{given})")


def _row_numbers(result: Any) -> Any:
    """A batch at a time, so that DuckDB doesn't hold a copy of them all."""
    numbers = array.array("q")
    for batch in result.to_arrow_reader(1 << 18):
        numbers.frombytes(batch[0].to_numpy().view(np.uint8))
    return np.frombuffer(numbers, np.int64)


def warm_up() -> None:
    """Do now what makes a process's first query slow: open the database, and let it import what it needs."""
    with engine.connection() as connection:
        query = Query.of(connection, f"{ROW} > 0", _FILTER)
        connection.register("ds", pa.table({ROW: np.arange(2)}))
        _row_numbers(connection.sql(query.text))


def sql(dataset: Dataset[Any], text: str, parameters: Mapping[str, Any]) -> Any:
    plan = plan_of(dataset)
    with engine.connection() as connection:
        query = Query.of(connection, text)
        table = Table(plan, _columns(plan, query, all_names(plan)), rows=False)
        return _run(connection, query, table, parameters, plan, lambda result: result.to_arrow_table())


def _with_stored_lengths(connection: Any, query: Query, names: list[str]) -> tuple[Query, dict[Path, Ask]]:
    """Let `len(text)` be a column of its own, so that the texts need not be read."""
    text, columns = query.text.encode(), dict[Path, Ask]()
    for start, stop, name in reversed(query.lengths()):
        if name in names:
            text = text[:start] + f'"len({name})"'.encode() + text[stop:]
            columns[f"len({name})",] = Ask(name, (), frozenset(("size", "axes")))
    return Query.of(connection, text.decode()) if columns else query, columns


def _columns(plan: Plan, query: Query, names: list[str]) -> dict[Path, Ask]:
    """Names in SQL have no letter case, and may follow that of a table."""
    fields = {str(name).lower(): name for name in (*reversed(names), KEY)}
    paths: dict[str, set[Path]] = {name: {()} for name in names} if query.needs_all else {}
    for words in query.names:
        at = next((at for at, word in enumerate(words[:2]) if word.lower() in fields), None)
        if at is not None:
            field = words[at] if words[at] in names else fields[words[at].lower()]
            paths.setdefault(field, set()).add(tuple(words[at + 1 :]))
    for field in paths:
        if twins := [name for name in names if name != field and str(name).lower() == field.lower()]:
            raise ArgumentError(
                f"SQL can't tell {field!r} from {twins[0]!r}. Rename one, with rename_columns."
            )
    columns = {}
    for field, own in paths.items():
        if () in own and field != KEY and (facts := facts_of(plan, field)):
            own = own - {()} | {(fact,) for fact in facts}
        for keys in sorted(own):
            if not any(keys[:n] in own for n in range(len(keys))):
                columns[field, *keys] = Ask(field, keys)
    return columns


def _run(
    connection: Any,
    query: Query,
    table: Table,
    parameters: Mapping[str, Any],
    plan: Plan,
    fetch: Callable[[Any], T],
) -> T:
    given = {
        name: value.tolist() if isinstance(value, np.ndarray) else as_python(value)
        for name, value in parameters.items()
    }
    for _ in range(2):
        connection.register("ds", stream := table.stream())
        try:
            with engine.reading(stream):
                return fetch(connection.sql(query.text, params=given or None))
        except Widened:
            continue
        except (duckdb.OutOfMemoryException, duckdb.InterruptException, duckdb.InternalException):
            raise
        except (duckdb.Error, OSError) as error:
            if error is stream.error:
                raise
            raise _explained(str(error), plan) from None
    raise SchemaError("The samples' types differ from one pass to the next. Write the dataset first.")


def _explained(message: str, plan: Plan) -> ArgumentError:
    if unknown := _UNKNOWN.search(message):
        return no_field(unknown[1], all_names(plan))
    if message.startswith("Permission") or "Table with name" in message:
        return ArgumentError(f"A query sees only the table ds, and no file: {message.splitlines()[0]}")
    words = " ".join(message.replace(_FILTER.strip(), "").replace("^", "").split())[:600].rstrip(".")
    numbers = (
        f" In {name!r}, the class {label!r} is the number {number}."
        for name, classes in plan.classes.items()
        for number, label in enumerate(classes)
        if f"'{label}'" in message
    )
    return ArgumentError(f"The query can't be run: {words}.{next(numbers, '')}")
