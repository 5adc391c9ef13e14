"""From a prefix to the index that a plugin gives for it, and from an entry to its full name."""

from __future__ import annotations

from atdata.errors import DatasetNotFoundError
from atdata.kit.hooks import failures, first_answer
from atdata_names import _references
from atdata_names._index import Index
from atdata_names._record import Entry


def reference_to(index: Index, entry: Entry) -> str:
    return index._reference(entry.name, entry.version)


def open_index(prefix: str) -> Index:
    """Return the index with this `prefix`: "local", one that `ATDATA_INDEXES` names, or a plugin's.

    >>> atdata.open_index("local").list()
    []
    """
    bare = prefix.removeprefix("@").removesuffix("/") if isinstance(prefix, str) else prefix
    if found := first_answer("atdata_index", Index, name=_references.checked(bare, "An index's prefix")):
        return found[1]
    raise DatasetNotFoundError(
        f"No index '@{bare}'. Your own datasets are under '@local/', which atdata-index-sqlite provides. "
        f'For a shared one, set ATDATA_INDEXES="{bare}=FOLDER_OR_URL", which atdata-index-folder reads; for '
        f"another, pass index= or install its plugin.{failures()}"
    )
