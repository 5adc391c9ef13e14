"""Every error that atdata raises. Each is also the built-in error that callers would expect."""

from __future__ import annotations

import difflib
import importlib
import inspect
import re
import warnings
from collections.abc import Iterable
from types import FrameType, ModuleType

__all__ = [
    "AccessError",
    "ArgumentError",
    "AtdataError",
    "AtdataWarning",
    "CheckpointError",
    "DatasetExistsError",
    "DatasetNotFoundError",
    "FormatError",
    "MissingFileError",
    "NotInstalledError",
    "PluginError",
    "RowError",
    "SchemaError",
    "ShardError",
    "StorageError",
    "UnsupportedError",
    "WorkerError",
    "require",
]


_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_PASSWORD = re.compile(r"(?<=://)[^\s/:@'\"]{1,256}:(?![0-9]+(?:/|\s|$))[^\s@'\"]{0,256}@")
_QUERY = re.compile(r"\?[\w.%-]+=[^\s'\"]*[^\s'\",.:;)]")


def _safe(text: str) -> str:
    """Make text fit for any message or repr: without the secrets of its URLs, and with no control code."""
    text = _QUERY.sub("", _PASSWORD.sub("", text)) if "://" in text else text
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


class AtdataError(Exception):
    """The base of atdata's errors. `parts` make the message, and `options` go to the built-in error."""

    def __init__(self, *parts: object, **options: object) -> None:
        super().__init__(*(_safe(part) if isinstance(part, str) else part for part in parts), **options)

    def __str__(self) -> str:
        # KeyError would print the message's repr, quotes and all.
        return " ".join(map(str, self.args))


class ShardError(AtdataError):
    """A shard is damaged, or is not the one that was expected."""


class SchemaError(AtdataError):
    """Data and its sample type disagree."""


class FormatError(AtdataError, ValueError):
    """A manifest, index or input file is malformed, or was written by a newer release."""


class ArgumentError(AtdataError, ValueError):
    """An argument is invalid."""


class CheckpointError(AtdataError, ValueError):
    """A saved state doesn't belong to the iterator that it was given to."""


class UnsupportedError(AtdataError, TypeError):
    """This dataset or source can't do what was asked, such as `len` of a lazy filter."""


class RowError(AtdataError, IndexError):
    """A row number is outside the dataset."""


class DatasetNotFoundError(AtdataError, KeyError):
    """An index has no such name or version."""


class StorageError(AtdataError, OSError):
    """A file could not be read or written."""


class MissingFileError(StorageError, FileNotFoundError):
    """A file is not there, or a path matches none."""


class AccessError(StorageError, PermissionError):
    """Access to a file was refused."""


class DatasetExistsError(StorageError, FileExistsError):
    """Writing would replace data that is already there."""


class PluginError(AtdataError):
    """A plugin is broken, or two plugins claim one name."""


class NotInstalledError(AtdataError, ImportError):
    """An optional library or plugin is needed, and is not installed."""


class WorkerError(AtdataError, RuntimeError):
    """A worker died, or took longer than it was given."""


class AtdataWarning(UserWarning):
    """Something was skipped or left out."""


def require(module: str, *, extra: str, purpose: str) -> ModuleType:
    """Import the optional `module`, or raise an error that says that `purpose` needs the `extra`."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise NotInstalledError(
            f"{purpose} needs '{module.partition('.')[0]}', which can't be imported ({error}). "
            + _install_hint(extra)
        ) from error


def _install_hint(extra: str) -> str:
    return f'Install the extra {extra!r}: in a checkout of atdata, run pip install ".[{extra}]".'


def _suggest(word: str, known: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" if `word` looks like a typo of one of `known`, else ""."""
    near = difflib.get_close_matches(word, list(known), n=3)
    return f" Did you mean {' or '.join(map(repr, near))}?" if near else ""


def _warn(message: str) -> None:
    """Warn at the first line outside atdata, which is the one that the user can change."""
    frame: FrameType | None = inspect.currentframe()
    level = 1
    while frame is not None and re.match(r"atdata(_\w+)?(\.|$)", frame.f_globals.get("__name__", "")):
        frame, level = frame.f_back, level + 1
    warnings.warn(_safe(message), AtdataWarning, stacklevel=level)
