"""Hypothesis strategies for field types, each with a strategy for its values."""

import dataclasses
import datetime as dt
import enum
from typing import Any, Literal
from zoneinfo import ZoneInfo

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.typing import NDArray

import atdata


class Suit(enum.Enum):
    CLUBS = 1
    HEARTS = "h"
    PAIR = (1, b"2")


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


_SHAPES = arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3)
_DTYPES = arrays.scalar_dtypes() | arrays.unicode_string_dtypes() | arrays.array_dtypes(max_size=2)
_ZONES = st.sampled_from([None, dt.UTC, dt.timezone(-dt.timedelta(hours=3.5)), ZoneInfo("Asia/Tokyo")])
INTS = st.integers(-(2**63), 2**64 - 1)
ARRAYS = arrays.arrays(_DTYPES, _SHAPES)
_DATETIMES = st.builds(lambda moment, zone: moment.replace(tzinfo=zone, fold=0), st.datetimes(), _ZONES)
_SCALARS = [(str, st.text()), (bytes, st.binary()), (int, INTS), (bool, st.booleans())]
KEYS = st.one_of(values for _, values in _SCALARS) | st.none()
UNTYPED = st.recursive(
    KEYS | st.floats() | st.dates() | _DATETIMES | ARRAYS,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(KEYS | st.tuples(KEYS) | st.just("__atdata__"), inner, max_size=3)
    ),
    max_leaves=5,
)
_HASHABLE = [
    *_SCALARS,
    (dt.date, st.dates()),
    (Suit, st.sampled_from(Suit)),
    (tuple[int, str], st.tuples(INTS, st.text())),
]
_LEAVES = [
    *_HASHABLE,
    (float, st.floats()),
    (int | str, INTS | st.text()),
    (dt.datetime, _DATETIMES),
    (Access, st.integers(0, 15).map(Access)),
    (Literal["a", 0, False], st.sampled_from(["a", 0, False])),
    (Any, UNTYPED),
    (NDArray, ARRAYS),
    (NDArray[np.float32], arrays.arrays(np.float32, (2,))),
]


def _packable(fields):
    specs = [(f"f{number}", annotation) for number, (annotation, _) in enumerate(fields)]
    cls = atdata.packable(dataclasses.make_dataclass("Made", specs))
    return cls, st.builds(cls, *(values for _, values in fields))


def _compounds(inner):
    return st.one_of(
        inner.map(lambda t: (t[0] | None, t[1] | st.none())),
        inner.map(lambda t: (list[t[0]], st.lists(t[1], max_size=3))),
        inner.map(lambda t: (tuple[t[0], ...], st.lists(t[1], max_size=3).map(tuple))),
        st.builds(lambda a, b: (tuple[a[0], b[0]], st.tuples(a[1], b[1])), inner, inner),
        st.builds(
            lambda key, value: (dict[key[0], value[0]], st.dictionaries(key[1], value[1], max_size=3)),
            st.sampled_from(_HASHABLE),
            inner,
        ),
        st.lists(inner, max_size=2).map(_packable),
    )


FIELD_TYPES = st.recursive(st.sampled_from(_LEAVES), _compounds, max_leaves=3)
SAMPLE_TYPES = st.lists(FIELD_TYPES, min_size=1, max_size=4).map(_packable)
