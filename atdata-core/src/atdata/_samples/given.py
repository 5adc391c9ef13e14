"""A marker follows its field's name through a function, so that it never decodes a value twice."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from atdata._samples.derived import Borrowed, derived, fields_of
from atdata._samples.kinds import Kind, required
from atdata._samples.layout import SampleLayout, is_sample_type, kinds_of, layout_of
from atdata._samples.media import Media
from atdata._samples.showing import is_pillow_image

Given = Mapping[str, type]
"""The fields that functions were given, each with its class, if that has markers."""


def decoded_already(values: Mapping[str, Any], layout: SampleLayout, given: Given) -> dict[str, type]:
    """Return the fields of a function's result that their marker in `layout` has decoded before."""
    wanted, found, links = kinds_of(layout), {}, layout.links
    for name in given.keys() & layout.marked & values.keys():
        before, kind = required(kinds_of(layout_of(given[name]))[name]), required(wanted[name])
        if before.name == kind.name and _is_decoded(kind, values[name]):
            found[name] = given[name]
    for name in list(found):
        for need in values.keys() & (links.needed(name) if links else ()):
            if need not in layout.marked:  # The times of a span.
                found[need] = given[name]
            elif need not in found:  # Boxes still have to follow a picture that is new.
                found.pop(name, None)
    return found


def _is_decoded(kind: Kind | None, value: Any) -> bool:
    if isinstance(kind, Media) and kind.form and isinstance(value, np.ndarray):
        return (value.shape, value.dtype) == kind.form
    if isinstance(value, list | tuple | dict):
        return all(_is_decoded(None, own) for own in (value.values() if isinstance(value, dict) else value))
    return not (isinstance(value, bytes) or is_pillow_image(value))


def with_markers(sample: Any, cls: type, given: Given) -> Any:
    """Return a function's result as a sample that declares the markers of `cls` that have decoded it."""
    typed = is_sample_type(type(sample))
    if not (given and is_sample_type(cls) and (typed or isinstance(sample, Mapping))):
        return sample
    layout, values = layout_of(cls), fields_of(sample)
    lost = layout.marked - layout_of(type(sample)).marked if typed else layout.marked
    if not lost or lost.isdisjoint(found := decoded_already(values, layout, given)):
        return sample
    names = dict.fromkeys(n for f in layout.fields for n in (f.name, *f.members) if n in values)
    columns = tuple(Borrowed(name, found.get(name) or (type(sample) if typed else "any")) for name in names)
    return layout_of(derived(cls.__name__, columns)).build([values[name] for name in names])
