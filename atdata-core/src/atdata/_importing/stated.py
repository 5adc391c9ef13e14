"""Folders in which another program recorded which files are the data. Its record decides."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import unquote

import msgspec

from atdata._builtin.splits import WORDS, worded_split
from atdata._finding.splits import some
from atdata._importing.folder import Folder
from atdata.errors import ArgumentError, FormatError, MissingFileError, require

Chosen = dict[str, str | None]
"""Paths, each with its split if that is known."""


class _State(msgspec.Struct):
    """What `save_to_disk` writes for a Dataset."""

    files: list[dict[str, str]] = msgspec.field(name="_data_files")
    split: str | None = msgspec.field(name="_split", default=None)


class _Splits(msgspec.Struct):
    """And for a DatasetDict."""

    splits: list[str]


def saved(folder: Folder, files: list[str], among_others: bool) -> Chosen | None:
    """Return the files of the `save_to_disk` folders that this one is or holds."""
    if "dataset_dict.json" in files:
        names = folder.record("dataset_dict.json", _Splits, "save_to_disk").splits
        return {path: name for name in names for path in _saved(folder, f"{_inside(name)}/")[0]}
    present = set(files)
    inner = [p.removesuffix("state.json") for p in files if p.rpartition("/")[2] == "state.json"]
    inner = [prefix for prefix in inner if f"{prefix}dataset_info.json" in present]
    chosen: Chosen = {}
    for prefix in [""] if "" in inner else inner:
        paths, recorded = _saved(folder, prefix)
        name = (prefix or folder.url).rstrip("/").rpartition("/")[2]
        # Both halves of a train_test_split record the split that they were cut from.
        own = worded_split(name) if among_others or len(inner) > 1 else WORDS.get(name.lower())
        chosen |= dict.fromkeys(paths, own or (recorded if recorded and recorded.isidentifier() else "train"))
    if not chosen:
        return None
    others = [p for p in files if not p.startswith(tuple(inner)) and not folder.names.is_no_data(p)]
    if any(folder.names.family(path) not in (None, "json") for path in others):
        return _without_caches(folder, files, inner, chosen)
    folder.leave_out(others, "since save_to_disk didn't write them. To choose the files, pass data_files.")
    return chosen


def _without_caches(folder: Folder, files: list[str], inner: list[str], chosen: Chosen) -> Chosen:
    """Other data lies beside the saved datasets, so the usual rules choose among all of it."""
    return {path: chosen.get(path) for path in files if path in chosen or not path.startswith(tuple(inner))}


def _saved(folder: Folder, prefix: str) -> tuple[list[str], str | None]:
    state = folder.record(f"{prefix}state.json", _State, "save_to_disk")
    return [prefix + _inside(file.get("filename", "")) for file in state.files], state.split


def _inside(name: str) -> str:
    if "/" in name or name in ("", ".", ".."):
        raise FormatError(f"A save_to_disk folder lists {name!r}, which is no name inside it. Save it again.")
    return name


def current(folder: Folder, files: list[str]) -> list[str]:
    """Return the files without those that a table's log has replaced, and without the log."""
    for path in files:
        if re.search(r"(^|/)(\.hoodie/|metadata/[^/]*\.metadata\.json$)", path):
            raise FormatError(
                f"{folder} holds a Hudi or Iceberg table ({path}), whose files may have rows that were "
                "replaced. Export it as Parquet, or name the current files with data_files."
            )
    logged = (path.partition("_delta_log/") for path in files if re.search(r"(^|/)_delta_log/", path))
    for table in dict.fromkeys(prefix for prefix, _, _ in logged):
        live = {table + path for path in _replayed(folder, table, files)}
        if missing := sorted(live.difference(files)):
            raise MissingFileError(
                f"{folder}: the Delta log lists {some(missing)}, not there. Copy it whole."
            )
        files = [path for path in files if path in live or not path.startswith(table)]
    return files


def _replayed(folder: Folder, table: str, files: list[str]) -> set[str]:
    def refused(cause: str) -> FormatError:
        return FormatError(
            f"{folder.file(table)} is a Delta table {cause}. Convert "
            "deltalake.DeltaTable(path).to_pyarrow_table(), or export it as Parquet."
        )

    log = f"{table}_delta_log/"
    commits = sorted(path for path in files if re.fullmatch(rf"{re.escape(log)}\d{{20}}\.json", path))
    if not commits or commits != [f"{log}{number:020}.json" for number in range(len(commits))]:
        raise refused("whose log lacks some of its commits")
    live: dict[str, Any] = {}
    for commit in commits:
        try:
            actions = msgspec.json.Decoder(dict[str, dict[str, Any]]).decode_lines(folder.read(commit))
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


def carded(folder: Folder, files: list[str]) -> Chosen | None:
    """Return the files of the one configuration that the dataset card gives, or makes the default."""
    if "README.md" not in files:
        return None
    head = re.match(rb"(?s)\s*---\r?\n(.*?)\n---", folder.read("README.md"))
    if not head or not re.search(rb"(?m)^configs:", head[1]):
        return None
    yaml = require("yaml", extra="convert", purpose="Reading a dataset card")
    data = [path for path in files if folder.names.importer(path) and not folder.names.is_no_data(path)]
    try:
        configs = {str(c["config_name"]): c for c in yaml.load(head[1], yaml.BaseLoader)["configs"]}
        found = {name: chosen for name, config in configs.items() if (chosen := _matched(config, data))}
    except (yaml.YAMLError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise FormatError(
            f"{folder.file('README.md')}: its configs can't be read ({' '.join(str(error).split())}). "
            "Correct them, or pass data_files."
        ) from None
    usual = [name for name in found if len(found) == 1 or name == "default" or _is_default(configs[name])]
    if found and not usual:
        example = next(iter(next(iter(found.values()))))
        raise ArgumentError(
            f"{folder} has the configurations {some(list(found), 20)}, which don't belong in one dataset. "
            f"Convert the folder of one, or name its files with data_files, such as {example!r}."
        )
    if not found or any(folder.names.family(path) == "media" for path in found[usual[0]]):
        return None if len(found) < 2 else found[usual[0]]
    others = [path for path in data if path not in found[usual[0]] and folder.names.family(path) != "media"]
    folder.leave_out(
        others, f"which the configuration '{usual[0]}' lacks. To choose others, pass data_files."
    )
    return found[usual[0]]


def _is_default(config: dict[str, Any]) -> bool:
    """Every scalar was read as text, so that Norwegian, "no", is not False."""
    return str(config.get("default")).lower() == "true"


def _matched(config: dict[str, Any], files: list[str]) -> Chosen:
    given = config.get("data_files") or "*"
    if isinstance(given, dict):
        given = [{"split": split, "path": paths} for split, paths in given.items()]
    prefix = f"{config['data_dir'].strip('/')}/" if config.get("data_dir") else ""
    chosen: Chosen = {}
    for entry in given if isinstance(given, list) else [given]:
        split, paths = (str(entry["split"]), entry["path"]) if isinstance(entry, dict) else (None, entry)
        for pattern in paths if isinstance(paths, list) else [paths]:
            whole = prefix + pattern.removeprefix("./").replace("**/", "*")
            deep = "**" in pattern or not config.get("data_files")
            chosen |= {
                path: split
                for path in files
                if fnmatchcase(path, whole) and (deep or path.count("/") == whole.count("/"))
            }
    return chosen
