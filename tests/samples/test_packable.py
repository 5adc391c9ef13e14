import abc
import copy
import dataclasses
import pickle
from dataclasses import InitVar, dataclass, field
from typing import Annotated, ClassVar

import msgpack
import numpy as np
import pytest
from numpy.typing import NDArray

import atdata
from support.typed_data import WAYS, assert_identical, npy, write_maps, write_members


@atdata.packable
class Picture:
    image: NDArray
    label: str = "none"
    tags: list[str] = field(default_factory=list)
    kind: ClassVar[str] = "picture"

    def area(self):
        return self.image.size


@dataclass
class Derived(atdata.PackableSample):
    image: NDArray
    label: str = "none"


@pytest.fixture(params=[Picture, Derived])
def sample(request):
    return request.param(np.arange(6, dtype=np.float32).reshape(2, 3), "cat")


def test_packable_returns_the_same_class_as_a_dataclass():
    class Plain:
        x: int

    assert atdata.packable(Plain) is Plain
    assert [field.name for field in dataclasses.fields(Plain)] == ["x"]


def test_methods_and_defaults_work():
    first, second = Picture(np.zeros((2, 3))), Picture(np.zeros(1))
    assert (first.area(), first.label, first.tags, first.kind) == (6, "none", [], "picture")
    assert first.tags is not second.tags


def test_packed_is_a_msgpack_map_with_arrays_as_npy(sample):
    stored = msgpack.unpackb(sample.packed)
    assert list(stored) == [field.name for field in dataclasses.fields(sample)]
    assert stored["label"] == "cat"
    assert stored["image"] == npy(sample.image)


@pytest.mark.parametrize("buffer", [bytes, bytearray, memoryview])
def test_from_bytes_is_the_inverse(sample, buffer):
    assert_identical(type(sample).from_bytes(buffer(sample.packed)), sample)


@pytest.mark.parametrize("data", [b"", b"\xc1", b"\x05", b"\x80\x80", "text", None, b"\x91" * 100_000])
def test_from_bytes_refuses_what_is_no_sample(data):
    with pytest.raises(atdata.SchemaError):
        Picture.from_bytes(data)


def test_as_wds_has_a_new_key_each_time(sample):
    first, second = sample.as_wds, sample.as_wds
    assert first == {"__key__": first["__key__"], "msgpack": sample.packed}
    assert first["__key__"] != second["__key__"]
    assert "." not in first["__key__"]


def test_samples_pickle_copy_and_compare_with_their_arrays(sample):
    assert pickle.loads(pickle.dumps(sample)) == sample == copy.deepcopy(sample)
    assert sample != dataclasses.replace(sample, image=sample.image + 1)
    assert sample != dataclasses.replace(sample, image=sample.image.reshape(3, 2))
    assert sample != "cat"


def test_a_nested_plain_dataclass_with_an_array_compares():
    @dataclass
    class Inner:
        points: NDArray

    @atdata.packable
    class Outer:
        inner: Inner

    outer = Outer(Inner(np.arange(3)))
    assert Outer.from_bytes(outer.packed) == outer != Outer(Inner(np.ones(3)))


def test_a_class_keeps_its_own_eq():
    @atdata.packable
    class Loose:
        x: int

        def __eq__(self, other):
            return True

    assert Loose(1) == Loose(2)


@pytest.mark.parametrize("option", ["slots", "frozen", "kw_only", "order"])
@pytest.mark.parametrize("base", [object, atdata.PackableSample])
def test_dataclass_options_work(tmp_path, option, base):
    @dataclass(**{option: True})
    class Point(base):
        x: int
        where: NDArray
        name: str = "p"

    Point = atdata.packable(Point) if base is object else Point
    points = [Point(x=n, where=np.full(2, n)) for n in range(5)]
    dataset = atdata.write_dataset(points, tmp_path)["train"]
    assert_identical(Point.from_bytes(points[1].packed), points[1])
    assert_identical(list(dataset), points)
    assert_identical(list(next(dataset.ordered(5))), points)


def test_a_frozen_sample_hashes():
    @atdata.packable
    @dataclass(frozen=True)
    class Word:
        text: str

    assert len({Word("a"), Word("a"), Word("b")}) == 2


def test_a_subclass_adds_fields_and_its_base_reads_them_as_a_subset(tmp_path):
    @atdata.packable
    class Scored(Picture):
        score: float = 0.0

    scored = Scored(np.ones(2), "cat", [], 0.5)
    assert_identical(Scored.from_bytes(scored.packed), scored)
    assert_identical(Picture.from_bytes(scored.packed), Picture(np.ones(2), "cat"))
    with pytest.raises(atdata.SchemaError, match=r"sample number 1.*Scored.*declares Picture"):
        atdata.write_dataset([Picture(np.ones(2)), scored], tmp_path)


def test_a_subclass_that_adds_fields_without_a_decorator_is_refused():
    class Forgot(Picture):
        score: float = 0.0

    with pytest.raises(atdata.SchemaError, match=r"Forgot.*@atdata\.packable"):
        _ = Forgot(np.ones(1)).packed


def test_packable_sample_mixes_with_an_abstract_base():
    class Part:
        pass

    Inner = atdata.packable(type("Inner", (Part,), {"__annotations__": {"x": int}}))

    @dataclass
    class Whole(atdata.PackableSample, abc.ABC):
        inner: "Inner"

    assert Whole.from_bytes(Whole(Inner(1)).packed) == Whole(Inner(1))


def test_a_field_may_be_named_packed(tmp_path):
    @atdata.packable
    class Box:
        packed: bool

    assert Box.from_bytes(Box(True).as_wds["msgpack"]).packed is True
    assert list(atdata.write_dataset([Box(True)], tmp_path)["train"]) == [Box(True)]


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
class TestConstructors:
    def test_post_init_does_not_change_a_stored_value_twice(self, tmp_path, way):
        @atdata.packable
        class Scaled:
            pixels: NDArray
            steps: list[str]
            size: int
            total: float = field(init=False)

            def __post_init__(self):
                self.pixels /= 2
                self.steps.append("halved")
                self.size *= 2
                self.total = float(self.pixels.sum())
                self.ready = True

        sample = Scaled(np.full(2, 8.0), [], 1)
        [got] = way(atdata.write_dataset([sample], tmp_path)["train"])
        assert_identical(got, sample)
        assert got.ready

    def test_post_init_fills_what_the_data_lacks(self, tmp_path, way):
        @atdata.packable
        class Text:
            text: str
            length: int | None = None
            upper: str = field(init=False, default="")

            def __post_init__(self):
                self.length = len(self.text) if self.length is None else self.length
                self.upper = self.text.upper()

        [got] = way(atdata.Dataset[Text](write_maps(tmp_path / "a.tar", [{"text": "abc"}])))
        assert (got.length, got.upper) == (3, "ABC")

    def test_post_init_applies_once_to_ordinary_members(self, tmp_path, way):
        @atdata.packable
        class Caption:
            text: Annotated[str, atdata.Member("txt")]

            def __post_init__(self):
                self.text += "!"

        [got] = way(atdata.Dataset[Caption](write_members(tmp_path / "a.tar", {"0.txt": b"hi"})))
        assert got.text == "hi!"

    def test_post_init_can_refuse_data(self, tmp_path, way):
        @atdata.packable
        class Age:
            years: int

            def __post_init__(self):
                if self.years < 0:
                    raise RuntimeError("negative age")

        shard = write_maps(tmp_path / "a.tar", [{"years": 1}, {"years": -1}])
        with pytest.raises(atdata.SchemaError, match=r"a\.tar, sample '000001'.*negative age"):
            way(atdata.Dataset[Age](shard))

    def test_a_constructor_that_takes_other_arguments_is_passed_over(self, tmp_path, way):
        @atdata.packable
        class Seeded:
            seed: InitVar[int]
            value: int = 0

            def __post_init__(self, seed):
                self.value = seed * 2

        assert [s.value for s in way(atdata.write_dataset([Seeded(4)], tmp_path)["train"])] == [8]

    def test_a_handwritten_constructor_gets_its_arguments_by_name(self, tmp_path, way):
        @atdata.packable
        class Span:
            start: int
            stop: int

            def __init__(self, stop, start):
                self.start, self.stop = start, stop

        assert way(atdata.write_dataset([Span(9, 1)], tmp_path)["train"]) == [Span(9, 1)]


def test_a_field_that_was_never_set_is_named():
    @atdata.packable
    class Lazy:
        later: int = field(init=False)

    with pytest.raises(atdata.SchemaError, match="'later' was never set"):
        _ = Lazy().packed
