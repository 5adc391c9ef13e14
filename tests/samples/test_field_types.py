import collections
import datetime as dt
import enum
import typing
from typing import Any, Literal
from zoneinfo import ZoneInfo

import msgpack
import numpy as np
import pytest
from numpy.typing import NDArray

import atdata
from support.typed_data import WAYS, assert_identical, npy, one_field, write_maps

every_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


class Colour(enum.Enum):
    RED = 1
    PAIR = (1, 2)
    NOTHING = None


class Mode(enum.IntFlag):
    READ = 1
    WRITE = 2


@atdata.packable
class Inner:
    points: NDArray
    name: str | None = None


@atdata.packable
class Chain:
    next: "Chain | None"


@atdata.packable
class Tree:
    children: list["Tree"]


KEPT = [
    (str, "naïve \0 😀"),
    (bytes, b"\xff\0"),
    (bytes, npy(np.arange(3))),
    (int, 2**64 - 1),
    (int, -(2**63)),
    (float, float("nan")),
    (float, -0.0),
    (float, 0.1),
    (bool, True),
    (int | None, None),
    (typing.Optional[int], 0),  # noqa: UP045
    (int | str, "1"),
    (list, [True, 1, 1.0, "1", b"1", None, (1,)]),
    (typing.List[int], [1]),  # noqa: UP006
    (tuple, (1, [2], (3,))),
    (tuple[int, ...], ()),
    (tuple[()], ()),
    (tuple[int, str], (1, "a")),
    (dict, {1: "a", "1": (2,), None: 0, (1, 2): 3}),
    (dict[int, str], {1: "a"}),
    (dict[tuple[int, int], float], {(1, 2): 0.5}),
    (dict[str, list[NDArray]], {"a": [np.arange(2), np.ones((1, 1))]}),
    (Literal["a", 1, True, None], True),
    (Literal["a", 1, True, None], 1),
    (Colour, Colour.PAIR),
    (Colour, Colour.NOTHING),
    (Mode, Mode.READ | Mode.WRITE),
    (dt.date, dt.date(1, 1, 1)),
    (dt.datetime, dt.datetime(2024, 2, 29, 1, 2, 3, 4)),
    (dt.datetime, dt.datetime(2024, 1, 1, tzinfo=dt.timezone(dt.timedelta(hours=5, minutes=30)))),
    (dt.datetime, dt.datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris"))),
    (Any, True),
    (Any, 1),
    (Any, (1, dt.date(2020, 1, 1), np.arange(2))),
    (Any, npy(np.arange(3))),
    (Any, {"__atdata__": ["tuple", [1]]}),
    (NDArray | None, None),
    (list[Inner | None], [Inner(np.ones(2), "a"), None]),
]


@pytest.mark.parametrize(("annotation", "value"), KEPT, ids=range(len(KEPT)))
def test_a_value_comes_back_equal_and_of_the_same_type(tmp_path, annotation, value):
    sample = one_field(annotation)(value)
    assert_identical(sample.from_bytes(sample.packed), sample)
    dataset = atdata.write_dataset([sample], tmp_path)["train"]
    for way in WAYS.values():
        assert_identical(way(dataset), [sample])


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (int, np.uint8(7), 7),
        (float, np.float32(0.5), 0.5),
        (float, np.float64(0.1), 0.1),
        (float, 3, 3.0),
        (float, np.int64(3), 3.0),
        (bool, np.True_, True),
        (str, np.str_("a"), "a"),
        (list[float], [1, np.float16(2)], [1.0, 2.0]),
        (Literal[1, 2], np.int8(2), 2),
        (Any, np.int64(1), 1),
    ],
)
def test_numpy_scalars_pass_as_their_python_kind_and_an_int_as_a_float(annotation, value, expected):
    cls = one_field(annotation)
    assert_identical(cls.from_bytes(cls(value).packed).value, expected)


REFUSED = [
    (int, "seven"),
    (int, 7.9),
    (int, 7.0),
    (int, True),
    (int, None),
    (int, 2**64),
    (int, -(2**63) - 1),
    (int, 10**5000),
    (int, Mode.READ),
    (int, np.timedelta64(1, "ns")),
    (bool, 1),
    (float, True),
    (float, 2**53 + 1),
    (float, np.int64(2**53 + 1)),
    (float, 10**400),
    (str, b"a"),
    (str, "\ud800"),
    (bytes, "a"),
    (bytes, bytearray(b"a")),
    (list[int], (1,)),
    (list[int], np.arange(2)),
    (tuple[int, ...], [1]),
    (tuple[int, int], (1,)),
    (tuple, collections.namedtuple("Pair", "a b")(1, 2)),
    (dict, collections.Counter("ab")),
    (dict[str, int], {1: 1}),
    (Literal[1], True),
    (Literal["a"], "b"),
    (Colour, 1),
    (Colour | None, Colour.NOTHING),
    (dt.date, dt.datetime(2020, 1, 1)),
    (dt.datetime, "2020-01-01T00:00:00"),
    (Inner, {"points": np.ones(1)}),
    (Any, {1, 2}),
    (Any, Colour.RED),
    (Any, Inner(np.ones(1))),
    (set[int], {1}),
    (list[int] | str, "a"),
]


@pytest.mark.parametrize(("annotation", "value"), REFUSED, ids=range(len(REFUSED)))
def test_what_would_not_come_back_is_refused_when_written(tmp_path, annotation, value):
    sample = one_field(annotation)(value)
    with pytest.raises(atdata.SchemaError, match="field 'value"):
        _ = sample.packed
    with pytest.raises(atdata.SchemaError, match="field 'value"):
        atdata.write_dataset([sample], tmp_path)
    assert not list(tmp_path.iterdir())


def test_an_enum_of_objects_is_refused(tmp_path):
    Tool = enum.Enum("Tool", {"SET": frozenset([1])})
    with pytest.raises(atdata.SchemaError, match="enum Tool"):
        atdata.write_dataset([one_field(Tool)(Tool.SET)], tmp_path)


def test_an_error_gives_the_path_to_the_value():
    sample = one_field(dict[str, list[Inner]])({"k": [Inner(np.ones(1)), Inner(np.ones(1), 5)]})
    with pytest.raises(atdata.SchemaError) as caught:
        _ = sample.packed
    assert str(caught.value) == "field 'value['k'][1].name' is the int 5, but Holder declares str."


@every_way
@pytest.mark.parametrize(
    ("annotation", "good", "bad"),
    [
        (int, 7, "seven"),
        (int, 7, 7.9),
        (int, 7, True),
        (int, 7, None),
        (str, "a", b"a"),
        (list[int], [1], [1, "2"]),
        (Literal["a"], "a", "b"),
        (Colour, 1, True),
        (dt.date, "2020-01-01", "yesterday"),
        (NDArray[np.float32], npy(np.ones(2, np.float32)), npy(np.ones(2))),
        (NDArray, npy(np.ones(2)), [1.0, 1.0]),
    ],
    ids=range(11),
)
def test_a_wrong_value_is_refused_when_read_naming_shard_key_and_field(tmp_path, way, annotation, good, bad):
    shard = write_maps(tmp_path / "a.tar", [{"value": bad if n == 7 else good} for n in range(10)])
    with pytest.raises(atdata.SchemaError, match=r"a\.tar, sample '000007': field 'value"):
        way(atdata.Dataset[one_field(annotation)](shard))


@every_way
def test_a_required_field_missing_in_one_sample_is_an_error(tmp_path, way):
    shard = write_maps(tmp_path / "a.tar", [{"valeu" if n == 8 else "value": n} for n in range(10)])
    with pytest.raises(atdata.SchemaError, match=r"'000008': field 'value' is missing.*Did you mean 'valeu'"):
        way(atdata.Dataset[one_field(int)](shard))


@every_way
def test_a_type_reads_a_subset_and_defaults_fill_the_rest(tmp_path, way):
    maps = [{"points": npy(np.ones(1)), "other": {1: 2}, "name": "a"}, {"points": npy(np.ones(1))}]
    got = way(atdata.Dataset[Inner](write_maps(tmp_path / "a.tar", maps)))
    assert sorted(got, key=lambda sample: not sample.name) == [Inner(np.ones(1), "a"), Inner(np.ones(1))]


@every_way
def test_a_msgpack_timestamp_is_a_datetime(tmp_path, way):
    shard = write_maps(tmp_path / "a.tar", [{"value": msgpack.Timestamp(86400, 5000)}])
    [got] = way(atdata.Dataset[one_field(dt.datetime)](shard))
    assert got.value == dt.datetime(1970, 1, 2, microsecond=5, tzinfo=dt.UTC)


NESTS = {
    "optional": (Chain(None), Chain),
    "list": (Tree([]), lambda inner: Tree([inner])),
    "any": ({}, lambda inner: {"a": inner}),
}


@pytest.mark.parametrize(("sample", "wrap"), NESTS.values(), ids=NESTS)
def test_nesting_is_kept_to_100_levels_and_refused_beyond(tmp_path, sample, wrap):
    for _ in range(99):
        sample = wrap(sample)
    assert list(atdata.write_dataset([sample], tmp_path / "a")["train"]) == [sample]
    with pytest.raises(atdata.SchemaError, match="the limit is 100"):
        atdata.write_dataset([wrap(sample)], tmp_path / "b")


def test_a_value_that_holds_itself_is_refused():
    loop = Tree([])
    loop.children.append(loop)
    with pytest.raises(atdata.SchemaError, match="nested too deeply"):
        _ = loop.packed
