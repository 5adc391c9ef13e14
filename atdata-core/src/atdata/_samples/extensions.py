"""What plugins add to samples: codecs and field types."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from atdata.errors import NotInstalledError, PluginError, _install_hint, _suggest


class Codec(ABC):
    """A serializer, named by the extension of the tar members that it reads and writes.

    It deals in plain data: None, bool, int (64 bits, signed or not), float, str, bytes, and lists and
    dicts of these, with any of the scalars as keys. Each must come back equal and of the same type.
    """

    name: str
    holds_samples: bool = True
    """False for a codec that only reads one kind of member, such as pictures, and needs no `encode`."""

    def encode(self, data: Any) -> bytes:
        """Return plain `data` as bytes."""
        raise NotImplementedError

    @abstractmethod
    def decode(self, payload: bytes) -> Any:
        """Return the data in `payload`. Any exception is reported as a damaged sample."""


class FieldType(ABC):
    """Stores the values of fields annotated with `annotation` as plain data (see `Codec`).

    `encode` and `decode` raise `TypeError` or `ValueError` for a value that they can't carry exactly.
    An `OSError` from `decode` says that a stored file is damaged.
    """

    name: str
    """Stands for the type in stored schemas."""
    annotation: Any
    stacks: bool = False
    """Whether values are NumPy arrays, which a batch stacks."""
    reads_raw_members: bool = False
    """Whether `decode` takes an ordinary member (`0001.png`) as bytes, not as its codec reads it."""

    @abstractmethod
    def encode(self, value: Any) -> Any:
        """Return a field's `value` as plain data."""

    @abstractmethod
    def decode(self, stored: Any) -> Any:
        """Return the value for which `encode` gave `stored`."""

    def for_annotation(self, annotation: Any) -> FieldType | None:
        """Return the field type that serves `annotation`. Override it for a family of types."""
        return self if annotation == self.annotation else None

    def for_name(self, name: str) -> FieldType | None:
        """The inverse of `for_annotation`, for a `name` in a stored schema."""
        return self if name == self.name else None


@dataclass(frozen=True, eq=False)
class Extensions:
    """The plugins' answers, resolved. A dataset carries these, so its workers need no plugins."""

    codecs: Mapping[str, Codec]
    field_types: tuple[FieldType, ...]
    conflicts: Mapping[str, str]
    """Codec names that two plugins claim, with the message."""
    failures: str = ""
    """Sentences on broken plugins, for any "nothing handles this" error."""

    def find_codec(self, name: str) -> Codec | None:
        if name in self.conflicts:
            raise PluginError(self.conflicts[name])
        return self.codecs.get(name)

    def sample_codec(self, name: str) -> Codec:
        codec = self.find_codec(name)
        if codec is None or not codec.holds_samples:
            known = [other for other, codec in self.codecs.items() if codec.holds_samples]
            remedy = (
                _install_hint("codecs")
                if name in ("cbor", "json")
                else f"Install the plugin that provides it, or use one of: {', '.join(known)}."
            )
            raise NotInstalledError(
                f"No codec '{name}' for samples is installed.{_suggest(name, known)} {remedy}{self.failures}"
            )
        return codec


current: Callable[[], Extensions]
"""Set by `atdata/__init__.py`, to ask `atdata.plugins`, the layer that calls the hooks."""


html: Callable[[Any], str | None]
"""The same, for the hook that draws a value in a notebook."""
