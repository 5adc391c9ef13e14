"""Whether a sample type can read what another one wrote."""

from __future__ import annotations

from atdata._samples import kinds
from atdata._samples.kinds import Kind
from atdata._samples.layout import SampleLayout
from atdata._samples.media import Media
from atdata._samples.untyped import UNTYPED


def differences(reader: SampleLayout, stored: SampleLayout, _open: frozenset[int] = frozenset()) -> list[str]:
    """Return a phrase for each field of `reader` that can't take what `stored` holds."""
    if id(reader) in _open:  # A type that contains itself.
        return []
    held = {field.name: field.kind for field in stored.fields}
    found = []
    for field in reader.fields:
        kind = next((held[name] for name in (field.name, *field.members) if name in held), None)
        if kind is None:
            if field.default is None and field.init and not field.members:
                found.append(f"'{field.name}' is not stored, and has no default")
        elif isinstance(field.kind, SampleLayout) and isinstance(kind, SampleLayout):
            inner = differences(field.kind, kind, _open | {id(reader)})
            found += [f"'{field.name}.{phrase[1:]}" for phrase in inner]
        elif not _may_read(field.kind, kind, _open | {id(reader)}):
            found.append(f"'{field.name}' is stored as {kind.name}, but declared {field.kind.name}")
    return found


def _may_read(reader: Kind, stored: Kind, _open: frozenset[int]) -> bool:
    """False only where no value could fit. The values themselves are checked when read."""
    match reader, stored:
        case _ if UNTYPED in (reader, stored):
            return True
        case kinds.Nullable(), _:
            return _may_read(reader.inner, stored, _open)
        case _, kinds.Nullable():
            return _may_read(reader, stored.inner, _open)
        case SampleLayout(), SampleLayout():
            return not differences(reader, stored, _open)
        case (kinds.Dictionary(), SampleLayout()) | (SampleLayout(), kinds.Dictionary()):
            return True
        case kinds.Items(), kinds.Items():
            return _may_read(reader.item, stored.item, _open)
        case kinds.Dictionary(), kinds.Dictionary():
            return _may_read(reader.key, stored.key, _open) and _may_read(reader.value, stored.value, _open)
        case kinds.FixedTuple(), kinds.FixedTuple():
            pairs = zip(reader.items, stored.items, strict=False)
            return len(reader.items) == len(stored.items) and all(_may_read(a, b, _open) for a, b in pairs)
        case kinds.Items() | kinds.FixedTuple(), kinds.Items() | kinds.FixedTuple():
            return True
        case (Media(), kinds.Plugged()) | (kinds.Plugged(), Media()):
            return True
        case kinds.Plugged(), kinds.Plugged():
            return _dtypes_meet(reader.name, stored.name)
        case kinds.Scalar(wire=wire), kinds.Plugged():
            return wire is bytes
        case kinds.Plugged(), kinds.Scalar(wire=wire):
            return wire is bytes
    return reader.name == stored.name or bool(_scalars(reader, True) & _scalars(stored, False))


def _scalars(kind: Kind, reading: bool) -> set[type]:
    found: set[type] = set()
    if isinstance(kind, kinds.Scalar):
        found = {kind.wire}
    elif isinstance(kind, kinds.ScalarUnion):
        found = set(kind.options)
    elif isinstance(kind, kinds.Choice):
        found = set(map(type, kind.values))
    elif isinstance(kind, kinds.Enumeration):
        found = {type(member.value) for member in kind.cls}
    return found | {int} if reading and float in found else found


def _dtypes_meet(reader: str, stored: str) -> bool:
    if not (reader.startswith("array") and stored.startswith("array")):
        return reader == stored
    ours, theirs = (set(name[6:-1].split("|")) for name in (reader, stored))
    # Only concrete dtypes, which end in their width, can be told apart by name.
    return bool(ours & theirs) or not all(name[-1:].isdigit() for name in ours | theirs)
