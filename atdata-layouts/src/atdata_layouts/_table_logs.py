"""Tables with a log: Delta's says which files are current. Iceberg and Hudi are refused."""

from __future__ import annotations

import os
import re
from typing import Any
from urllib.parse import unquote

import msgspec

from atdata.errors import FormatError, MissingFileError, UnsupportedError
from atdata.kit import Layout, Listing
from atdata.kit.files import some

_OTHER_LOGS = re.compile(r"(^|/)(\.hoodie/|metadata/[^/]*\.metadata\.json$)")


class _Refused(FormatError, UnsupportedError):
    """The table is sound, but in a format that only its own library reads rightly."""


def layout_of(listing: Listing) -> Layout | None:
    """Return the files without those that a log has replaced, and without the log."""
    files = list(listing.files)
    if any(".tar" in path for path in files) and not any(path.endswith(".parquet") for path in files):
        return None  # A folder of shards is those shards.
    hidden = [".hoodie/"] * os.path.isdir(os.path.join(listing.url, ".hoodie"))  # A listing leaves it out.
    if log := next(filter(_OTHER_LOGS.search, files + hidden), None):
        raise _Refused(
            f"{listing} holds a Hudi or an Iceberg table ({log}), whose files may have rows that were "
            "replaced or deleted. Export it as Parquet, or name the current files with data_files."
        )
    logged = (path.partition("_delta_log/") for path in files if re.search(r"(^|/)_delta_log/", path))
    for table in (tables := dict.fromkeys(prefix for prefix, _, _ in logged)):
        live = {table + path for path in _replayed(listing, table, files)}
        if missing := sorted(live.difference(files)):
            raise MissingFileError(
                f"{listing}: the Delta log lists {some(missing)}, not there. Copy it whole."
            )
        files = [path for path in files if path in live or not path.startswith(table)]
    return Layout({None: files}, "the Delta log", exact=False) if tables else None


def _replayed(listing: Listing, table: str, files: list[str]) -> set[str]:
    def refused(cause: str) -> _Refused:
        return _Refused(
            f"{listing.at(table)} is a Delta table {cause}. Convert "
            "deltalake.DeltaTable(path).to_pyarrow_table(), or export it as Parquet."
        )

    log = f"{table}_delta_log/"
    commits = sorted(path for path in files if re.fullmatch(rf"{re.escape(log)}\d{{20}}\.json", path))
    if not commits or commits != [f"{log}{number:020}.json" for number in range(len(commits))]:
        raise refused("whose log lacks some of its commits")
    live: dict[str, Any] = {}
    for commit in commits:
        try:
            actions = msgspec.json.Decoder(dict[str, dict[str, Any]]).decode_lines(listing.read(commit))
            for action in sorted(actions, key=lambda action: "add" in action):
                settings = action.get("metaData", {}).get("configuration") or {}
                if settings.get("delta.columnMapping.mode", "none") != "none":
                    raise refused("with renamed columns")
                if "remove" in action:
                    live.pop(unquote(action["remove"]["path"]), None)
                if "add" in action:
                    live[unquote(action["add"]["path"])] = action["add"].get("deletionVector")
        except FormatError:
            raise
        except (
            msgspec.DecodeError,
            ValueError,
            KeyError,
            TypeError,
            AttributeError,
            RecursionError,
        ) as error:
            raise refused(f"whose commit {commit} can't be read ({error!r})") from None
    if any(live.values()):
        raise refused("with deletion vectors")
    return set(live)
