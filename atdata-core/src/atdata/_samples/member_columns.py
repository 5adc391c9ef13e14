"""From many records of ordinary members to columns at once. `members.py` is its reference."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from atdata._samples.columns import array_type
from atdata._samples.kinds import Scalar
from atdata._samples.layout import Field, SampleLayout
from atdata._samples.media import Media
from atdata._samples.members import MemberReader
from atdata._samples.mismatch import Mismatch
from atdata._samples.spans import Spans


@dataclass(frozen=True)
class Opened:
    """The members of records, by extension. The span of one that a record lacks is empty."""

    keys: Sequence[str]
    """Empty unless they were asked for."""
    members: dict[str, Spans]
    present: NDArray[np.bool_]
    """A row for each record, and a column for each extension."""

    def __len__(self) -> int:
        return len(self.present)


@dataclass(frozen=True)
class StoredColumn:
    field: Field
    stored: Any
    """`Spans` of files or arrays that are still to be decoded, or else the finished values."""
    raw: bool
    """Whether it came from ordinary members."""


def columns_of(opened: Opened, layout: SampleLayout, reader: MemberReader) -> list[StoredColumn]:
    """Raise one of `DECLINED` unless each field is, in all records alike, a member or in the document."""
    names = np.array(list(opened.members), object)
    if opened.present.all():
        patterns, which = opened.present[:1], np.zeros(len(opened), np.int64)
    else:
        patterns, which = np.unique(opened.present, axis=0, return_inverse=True)
    plans = [reader.plan(tuple(names[pattern])) for pattern in patterns]
    [document] = {document for document, _ in plans}
    documents = reader.decode_each(document, opened.members[document].views()) if document else []
    if set(map(type, documents)) - {dict}:
        raise Mismatch("has no map of fields")
    if len({len(names[pattern]) > 1 for pattern in patterns}) > 1 and document:
        raise Mismatch("has its document alone in some records")
    held = set().union(*documents)
    columns = []
    for number, field in enumerate(layout.fields):
        taken = [extensions[number] for _, extensions in plans]
        if field.is_key:
            columns.append(StoredColumn(field, _checked(field, list(opened.keys)), False))
        elif field.name in held and not (document and any(taken) and reader.beside(document, list(names))):
            columns.append(StoredColumn(field, _from_documents(field, documents), False))
        elif None not in taken:
            columns.append(
                StoredColumn(field, _from_members(field, opened, taken, which.ravel(), reader), True)
            )
        elif any(taken) or field.default is None or held.intersection(field.members):
            raise Mismatch("is left to the reference")
        else:
            columns.append(StoredColumn(field, [field.when_absent() for _ in range(len(opened))], False))
    return columns


def _from_documents(field: Field, documents: list[dict[Any, Any]]) -> Any:
    try:
        values = [document[field.name] for document in documents]
    except KeyError:
        raise Mismatch("is not in every document") from None
    spanned = array_type(field) or isinstance(field.kind, Media)
    if spanned and set(map(type, values)) == {bytes}:
        return Spans.of(values)
    if isinstance(field.kind, Media):
        raise Mismatch("is no file")
    return _checked(field, values)


def _from_members(field: Field, opened: Opened, taken: list[Any], which: Any, reader: MemberReader) -> Any:
    """`taken` has the field's extension for each pattern of members, and `which` each record's pattern."""
    extension, one = taken[0], len(set(taken)) == 1
    if one and array_type(field) and reader.holds_arrays(extension):
        return opened.members[extension]
    if isinstance(field.kind, Media):
        tables = np.stack([opened.members[extension].table for extension in taken])
        return Spans(opened.members[extension].buffers, tables[which, np.arange(len(opened))])
    if one:
        return _checked(field, reader.stored_values(field, extension, opened.members[extension].views()))
    each = enumerate(taken[pattern] for pattern in which.tolist())
    return _checked(field, [reader.stored_values(field, e, [opened.members[e].view(n)])[0] for n, e in each])


def _checked(field: Field, values: list[Any]) -> list[Any]:
    sound = type(field.kind) is Scalar and set(map(type, values)) == {field.kind.wire}
    return values if sound else list(map(field.kind.decode, values))
