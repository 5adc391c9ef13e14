"""The folders that `save_to_disk` of HF datasets writes."""

from __future__ import annotations

import re
from typing import Any

import msgspec

from atdata.errors import FormatError
from atdata.kit import Layout, Listing
from atdata.kit.files import WORDS, worded_split

_NO_TABLE = re.compile(r"(^|/)\.|\.(json|md|py|txt|lock|log)$|(^|/)[^./]*$", re.IGNORECASE)


class _State(msgspec.Struct):
    """Of a Dataset."""

    files: list[dict[str, str]] = msgspec.field(name="_data_files")
    split: str | None = msgspec.field(name="_split", default=None)


class _Splits(msgspec.Struct):
    """Of a DatasetDict."""

    splits: list[str]


def layout_of(listing: Listing) -> Layout | None:
    """Return the files of the saved datasets that a folder is or holds."""
    files, reason = listing.files, "what save_to_disk wrote"
    if "dataset_dict.json" in files:
        names = _record(listing, "dataset_dict.json", _Splits).splits
        return Layout(
            {name: _saved(listing, f"{_inside(name)}/")[0] for name in names}, reason, records=set(files)
        )
    present = set(files)
    inner = [path.removesuffix("state.json") for path in files if path.rpartition("/")[2] == "state.json"]
    inner = [prefix for prefix in inner if f"{prefix}dataset_info.json" in present]
    splits: dict[str | None, list[str]] = {}
    for prefix in [""] if "" in inner else inner:
        paths, recorded = _saved(listing, prefix)
        name = (prefix or listing.url).rstrip("/").rpartition("/")[2]
        # Both halves of a train_test_split record the split that they were cut from.
        own = worded_split(name) if listing.among_others or len(inner) > 1 else WORDS.get(name.lower())
        splits.setdefault(own or (recorded if recorded and recorded.isidentifier() else "train"), []).extend(
            paths
        )
    if not any(splits.values()):
        return None
    others = [path for path in files if not path.startswith(tuple(inner))]
    if all(map(_NO_TABLE.search, others)):
        return Layout(splits, reason, records=present.difference(others))
    # Other data lies beside the saved datasets, so the usual rules choose among all of it.
    return Layout({**splits, None: others}, reason, exact=False)


def _saved(listing: Listing, prefix: str) -> tuple[list[str], str | None]:
    state = _record(listing, f"{prefix}state.json", _State)
    return [prefix + _inside(file.get("filename", "")) for file in state.files], state.split


def _record(listing: Listing, path: str, kind: Any) -> Any:
    try:
        return msgspec.json.decode(listing.read(path), type=kind)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise FormatError(
            f"{listing.at(path)} is not as save_to_disk writes it: {error}. Save the dataset again."
        ) from None


def _inside(name: str) -> str:
    if "/" in name or name in ("", ".", ".."):
        raise FormatError(f"A save_to_disk folder lists {name!r}, which is no name inside it. Save it again.")
    return name
