import gzip
import io
import json
import pickle
from typing import Annotated, Any

import msgpack
import numpy as np
import pytest
from numpy.typing import NDArray
from PIL import Image

import atdata
from atdata import Member
from support.typed_data import WAYS, assert_identical, npy, one_field, write_members

PIXELS = np.full((8, 8, 3), 128, np.uint8)


def picture(form, mode="RGB"):
    out = io.BytesIO()
    Image.fromarray(PIXELS).convert(mode, palette=Image.Palette.ADAPTIVE).save(out, form)
    return out.getvalue()


def npz(**arrays):
    out = io.BytesIO()
    np.savez_compressed(out, **arrays)
    return out.getvalue()


def read(tmp_path, sample_type, members):
    return atdata.load_dataset(write_members(tmp_path / "a.tar", members), sample_type, split="train")


@atdata.packable
class Labelled:
    image: Annotated[NDArray, Member("jpg", "png")]
    cls: int
    json: dict
    key: Annotated[str, Member("__key__")]
    note: Annotated[str | None, Member("txt")] = None


MEMBERS = {
    "a/0001.png": picture("PNG"),
    "a/0001.cls": b"3\n",
    "a/0001.json": b'{"a": [1]}',
    "a/0002.JPG": picture("JPEG"),
    "a/0002.cls": b"4",
    "a/0002.json": b"{}",
    "a/0002.txt": "é".encode(),
    "a/0002.unused": b"\xff",
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_fields_take_members_by_name_or_by_marker(tmp_path, way):
    got = sorted(way(read(tmp_path, Labelled, MEMBERS)), key=lambda sample: sample.key)
    assert_identical(got, [Labelled(PIXELS, 3, {"a": [1]}, "a/0001"), Labelled(PIXELS, 4, {}, "a/0002", "é")])


def test_pictures_stack(tmp_path):
    assert next(read(tmp_path, Labelled, MEMBERS).ordered(2)).image.shape == (2, 8, 8, 3)


def test_such_samples_can_be_written_and_keep_their_keys(tmp_path):
    dataset = read(tmp_path, Labelled, MEMBERS)
    assert_identical(list(atdata.write_dataset(dataset, tmp_path / "copy")["train"]), list(dataset))


DECODED = {
    "png": (picture("PNG"), NDArray[np.uint8], PIXELS),
    "grey.png": (picture("PNG", "L"), NDArray, PIXELS[..., 0]),
    "palette.png": (picture("PNG", "P"), NDArray, PIXELS),
    "input.jpg": (picture("JPEG"), NDArray, PIXELS),
    "txt.gz": (gzip.compress(b"hello\n"), str, "hello\n"),
    "twice.txt.gz": (gzip.compress(b"a") + gzip.compress(b"b"), str, "ab"),
    "cls": (b"-1", int, -1),
    "json": (b"[1, 2.5, null]", list, [1, 2.5, None]),
    "mp": (msgpack.packb([1]), list[int], [1]),
    "npy": (npy(np.arange(3)), NDArray, np.arange(3)),
    "npz": (npz(a=np.arange(3)), dict[str, NDArray], {"a": np.arange(3)}),
    "mp3": (b"\xff\xfb", bytes, b"\xff\xfb"),
}


@pytest.mark.parametrize("extension", DECODED)
def test_a_member_is_decoded_by_its_last_extension_and_a_bytes_field_takes_it_raw(tmp_path, extension):
    data, annotation, expected = DECODED[extension]
    members = {f"0.{extension}": data}
    for declared, value in ((annotation, expected), (Any, expected), (bytes, data), (bytes | None, data)):
        [sample] = read(tmp_path, one_field(Annotated[declared, Member(extension)]), members)
        assert_identical(sample.value, value)
    assert_identical(read(tmp_path, None, members)[0][extension], expected)


def test_a_field_takes_the_member_that_starts_with_its_name(tmp_path):
    @atdata.packable
    class Pair:
        input: NDArray
        txt: str
        caption: str
        label: int

    members = {
        "0.input.png": picture("PNG"),
        "0.txt.gz": gzip.compress(b"t"),
        "0.caption": b"c",
        "0.label": b"7",
    }
    assert list(read(tmp_path, Pair, members)) == [Pair(PIXELS, "t", "c", 7)]
    with pytest.raises(atdata.SchemaError, match=r"'input' could take any of .*input\.png, input\.jpg"):
        list(read(tmp_path, Pair, members | {"0.input.jpg": b""}))


@pytest.mark.parametrize(
    ("extension", "dump"), [("json", lambda d: json.dumps(d).encode()), ("mp", msgpack.packb)]
)
def test_a_lone_map_holds_the_fields(tmp_path, extension, dump):
    members = {f"0.{extension}": dump({"value": 5})}
    assert read(tmp_path, one_field(int), members)[0].value == 5
    assert read(tmp_path, None, members)[0].value == 5


def test_a_packed_sample_can_have_a_member_beside_it(tmp_path):
    @atdata.packable
    class Mixed:
        n: int
        png: NDArray

    members = {"0.msgpack": msgpack.packb({"n": 1}), "0.png": picture("PNG")}
    assert list(read(tmp_path, Mixed, members)) == [Mixed(1, PIXELS)]


def test_without_a_type_members_are_keys_and_attributes(tmp_path):
    [sample] = read(tmp_path, None, {"k.cls": b"1", "k.input.png": picture("PNG")})
    for copy in (sample, pickle.loads(pickle.dumps(sample))):
        assert isinstance(copy, atdata.DictSample)
        assert list(copy) == ["cls", "input.png"]
        assert (copy.cls, copy["cls"], copy["__key__"], copy.get("none")) == (1, 1, "k", None)
        assert copy.input is copy["input.png"]
        assert copy == {"cls": 1, "input.png": PIXELS}
    with pytest.raises(AttributeError, match="Did you mean 'cls'"):
        _ = sample.clss


class Bomb:
    def __reduce__(self):
        return pytest.fail, ("It was unpickled.",)


@pytest.mark.parametrize("extension", ["pkl", "pickle", "pyd", "pth", "pt", "pkl.gz"])
def test_a_pickle_is_never_loaded(tmp_path, extension):
    data = pickle.dumps(Bomb())
    members = {f"0.{extension}": gzip.compress(data) if extension.endswith("gz") else data}
    assert read(tmp_path, None, members)[0][extension] == data
    assert read(tmp_path, one_field(Annotated[Any, Member(extension)]), members)[0].value == data
    for annotation in (dict, NDArray):
        with pytest.raises(atdata.SchemaError, match="field 'value'"):
            list(read(tmp_path, one_field(Annotated[annotation, Member(extension)]), members))


UNREADABLE = {
    "png": picture("PNG")[:50],
    "jpg": b"%!PS-Adobe-3.0 EPSF-3.0\n",
    "cls": b"cat",
    "json": b"{",
    "txt": b"\xff",
    "txt.gz": gzip.compress(b"hello")[:-4],
    "npy": npy(np.array([Bomb()]), allow_pickle=True),
    "npz": npz(a=np.array([Bomb()])),
    "msgpack": b"\x81",
}


@pytest.mark.parametrize("extension", UNREADABLE)
def test_a_member_that_cannot_be_decoded_names_its_place(tmp_path, extension):
    dataset = read(tmp_path, None, {f"k.{extension}": UNREADABLE[extension]})
    with pytest.raises(atdata.ShardError, match=rf"a\.tar, sample 'k': member '{extension}'"):
        list(dataset)


def test_a_missing_member_lists_those_there_are(tmp_path):
    with pytest.raises(atdata.SchemaError, match=r"'value' is missing: .* members are png, cls.*Member"):
        list(read(tmp_path, one_field(int), {"0.png": b"", "0.cls": b"1"}))


def test_a_dot_in_a_file_name_is_explained(tmp_path):
    with pytest.raises(atdata.SchemaError, match="a key ends at the first dot"):
        list(read(tmp_path, one_field(Annotated[bytes, Member("mp3")]), {"Track 2.0.mp3": b""}))


@pytest.mark.parametrize("names", [(), ("",), (["jpg"],)])
def test_member_needs_extensions(names):
    with pytest.raises(ValueError, match="Member takes extensions"):
        Member(*names)
