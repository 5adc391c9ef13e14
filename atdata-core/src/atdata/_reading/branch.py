"""What is done to the samples of some of a plan's parts: their decoder, and the operations after it."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from atdata._samples.casts import Numbers, new_numbers
from atdata._samples.decoder import Decoder
from atdata._samples.derived import wider
from atdata._samples.given import Given
from atdata._samples.layout import is_sample_type, layout_of
from atdata._samples.schema import Classes
from atdata._shards.block import Fields
from atdata.errors import UnsupportedError

_new_token = partial(secrets.token_hex, 8)


@dataclass(frozen=True)
class Map:
    function: Callable[..., Any]
    returns: type | None
    batch_size: int | None = None
    flat: bool = False
    """Whether it may give any number of samples."""
    rng: bool = False
    """Whether the function also takes a NumPy generator."""
    chooses: bool = False
    """Whether it is the predicate of a filter of batches."""
    token: str = field(default_factory=_new_token, compare=False)
    """Tells this use of the function from others, in any process."""


@dataclass(frozen=True)
class Filter:
    function: Callable[[Any], Any]
    token: str = field(default_factory=_new_token, compare=False)


@dataclass(frozen=True)
class Retype:
    """Reads the stored sample as another type. After a function, it converts the result."""

    decoder: Decoder
    given: Given = field(default_factory=dict)
    """Of the functions before it."""


@dataclass(frozen=True)
class Convert:
    """Gives decoded samples another class, or keeps some of their fields. Their values stay."""

    returns: type
    names: tuple[str, ...] = ()
    """The fields to keep, if the result has no class."""
    given: Given = field(default_factory=dict)


@dataclass(frozen=True)
class Renumber:
    """Gives labels the numbers that their classes have in a combined dataset."""

    numbers: Numbers


Operation = Map | Filter | Retype | Convert | Renumber


@dataclass(frozen=True)
class Branch:
    """How the samples of `width` consecutive parts are decoded and changed."""

    width: int
    decoder: Decoder
    operations: tuple[Operation, ...] = ()
    classes: Classes = field(default_factory=dict)
    """Of its samples as they come out. Names follow a field through any operation that keeps its name."""

    @staticmethod
    def of(width: int, decoder: Decoder, classes: Classes | None = None) -> Branch:
        return Branch(width, decoder, (), _following(classes or {}, decoder.sample_type))

    @property
    def sample_type(self) -> type:
        for operation in reversed(self.operations):
            if isinstance(operation, Map | Convert):
                return operation.returns or object
            if isinstance(operation, Retype):
                return operation.decoder.sample_type
        return self.decoder.sample_type

    @cached_property
    def decoders(self) -> list[Decoder]:
        return [self.decoder, *(step.decoder for step in self.operations if isinstance(step, Retype))]

    @cached_property
    def fields(self) -> Fields:
        layouts = [decoder.layout for decoder in self.decoders if decoder.layout]
        names = (name for layout in layouts for own in layout.fields for name in (own.name, *own.members))
        return frozenset(names) if len(layouts) == len(self.decoders) else None

    @property
    def transforms(self) -> bool:
        """Whether its samples are made from other samples, so that a field can't be read alone."""
        return any(isinstance(operation, Map | Convert) for operation in self.operations)

    @property
    def untouched(self) -> bool:
        """Whether its samples hold just what is stored."""
        only_read = all(isinstance(operation, Filter | Retype) for operation in self.operations)
        return only_read and not self.decoders[-1].restores

    @property
    def numbers(self) -> Numbers:
        """What all its renumbering comes to."""
        whole: dict[str, tuple[int, ...]] = {}
        for operation in self.operations:
            for name, table in operation.numbers.items() if isinstance(operation, Renumber) else ():
                whole[name] = new_numbers(whole[name], table) if name in whole else table
        return whole

    def then(self, operation: Operation) -> Branch:
        classes = self.classes
        if isinstance(operation, Retype) and (wide := wider(operation.decoder.sample_type)):
            decoded = self.then(replace(operation, decoder=Decoder.of(wide, operation.decoder.codec)))
            return decoded.then(Convert(operation.decoder.sample_type))
        if isinstance(operation, Retype):
            if self._reads_again(operation.decoder):
                kept = tuple(step for step in self.operations if isinstance(step, Renumber))
                return replace(self, operations=kept).then(operation)
            operation = replace(operation, decoder=operation.decoder.over(self.decoder.written))
            classes = _following(classes, operation.decoder.sample_type)
            if all(isinstance(step, Renumber) for step in self.operations):
                return replace(self, decoder=operation.decoder, classes=classes)
        elif isinstance(operation, Map) and operation.returns is not self.sample_type:
            classes = {**classes, **_following({}, operation.returns)}
        return replace(self, operations=(*self.operations, operation), classes=classes)

    def _reads_again(self, decoder: Decoder) -> bool:
        """Whether it only leaves out a picture, and the new type wants what followed that as it is stored."""
        steps = [step for step in self.operations if not isinstance(step, Renumber)]
        if not (decoder.layout and decoder.layout.links) or any(own.is_detached for own in decoder.media):
            return False
        types = [step.returns for step in steps if isinstance(step, Convert)]
        return 0 < len(types) == len(steps) and wider(types[0]) is self.decoder.sample_type

    def unfiltered(self) -> Branch:
        branch = Branch(self.width, self.decoder)
        for operation in self.operations:
            branch = branch if isinstance(operation, Filter) else branch.then(operation)
        return replace(branch, classes=self.classes)

    def through_last_filter(self) -> Branch:
        if any(isinstance(operation, Map) and operation.flat for operation in self.operations):
            raise after_flat_map("Choosing rows")
        filters = [n for n, operation in enumerate(self.operations, 1) if isinstance(operation, Filter)]
        return replace(self, operations=self.operations[: max(filters, default=0)])

    def is_like(self, other: Branch) -> bool:
        codecs = {self.decoder.codec or "msgpack", other.decoder.codec or "msgpack"}
        same_type = self.decoder.sample_type is other.decoder.sample_type and len(codecs) == 1
        same_type &= self.decoder.written is other.decoder.written
        return same_type and (self.operations, self.classes) == (other.operations, other.classes)


def _following(classes: Mapping[str, tuple[str, ...]], cls: Any) -> Classes:
    """Return the class names once samples are of `cls`, whose fields may take others by `Member`."""
    found = dict(classes)
    for own in layout_of(cls).fields if is_sample_type(cls) else ():
        if names := next((classes[n] for n in (own.name, *own.members) if n in classes), own.classes):
            found[own.name] = names
    return found


def after_flat_map(purpose: str) -> UnsupportedError:
    return UnsupportedError(
        f"{purpose} needs to know which sample is where, and after flat_map that shows only in reading. "
        "Write the result with write_dataset, and use what that returns."
    )
