"""`codec="members"`, and copies that keep their files and keys."""

import datetime as dt
import io
import json
import pickle
import tarfile
from typing import Annotated, Any

import numpy as np
import pytest
import webdataset as wds
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.typing import NDArray
from PIL import Image

import atdata
from atdata import Member, _kernel
from atdata.errors import AtdataWarning
from atdata.media import Frames, Picture, Sound
from support.media_files import clip, jpeg, photo, saved, shard, sound, tone
from support.sample_strategies import SAMPLE_TYPES
from support.tars import READERS, rows
from support.typed_data import assert_identical

CROP = Picture(size=(8, 8), crop="random", flip=True)


@atdata.packable
class Pair:
    image: Annotated[Image.Image, Member("jpg", "png")]
    text: Annotated[str, Member("txt")]
    vector: NDArray[np.float32]
    score: float = 0.0
    day: dt.date | None = None


@atdata.packable
class Crop:
    image: Annotated[NDArray, CROP, Member("jpg")]
    text: Annotated[str, Member("txt")]


def members(folder):
    found = {}
    for path in sorted(folder.glob("*.tar")):
        with tarfile.open(path) as archive:
            found |= {entry.name: archive.extractfile(entry).read() for entry in archive}
    return found


def pairs():
    files = [jpeg(seed=0), saved(photo(), "PNG"), jpeg(seed=2)]
    return files, [
        Pair(Image.open(io.BytesIO(file)), f"é {n}", np.float32([n, 1]), n / 2)
        for n, file in enumerate(files)
    ]


@pytest.fixture
def crawl(tmp_path):
    contents = {}
    for n in range(5):
        notes = json.dumps({"text": "not this", "width": n}).encode()
        contents |= {f"a/x{n}.jpg": jpeg(seed=n), f"a/x{n}.json": notes, f"a/x{n}.txt": b"cat %d" % n}
    return shard(tmp_path / "crawl.tar", contents), contents


def test_fields_become_ordinary_members_that_webdataset_decodes(tmp_path):
    files, samples = pairs()
    atdata.write_dataset(samples, tmp_path, codec="members")
    found = members(tmp_path)
    assert list(found)[:4] == ["000000.jpg", "000000.txt", "000000.vector.npy", "000000.json"]
    assert [found[name] for name in ("000000.jpg", "000001.png", "000002.jpg")] == files
    *_, last = wds.WebDataset(str(tmp_path / "train-000000.tar"), shardshuffle=False).decode("rgb8")
    assert (last["txt"], last["json"], last["vector.npy"].tolist()) == (
        "é 2",
        {"score": 1.0, "day": None},
        [2, 1],
    )
    assert np.array_equal(last["jpg"], samples[2].image)


@pytest.mark.parametrize("native", [True, False])
@pytest.mark.parametrize("reader", ["ordered", "batched", "indexed"])
def test_members_load_typed_with_or_without_their_manifest(tmp_path, monkeypatch, reader, native):
    monkeypatch.setattr(_kernel, "native", _kernel.native if native else None)
    _, samples = pairs()
    atdata.write_dataset(samples, tmp_path, codec="members")
    assert READERS[reader](atdata.load_dataset(tmp_path, Pair, split="train")) == samples
    assert [s.score for s in READERS[reader](atdata.load_dataset(tmp_path, split="train"))] == [0, 0.5, 1]
    (tmp_path / "atdata.json").unlink()
    assert READERS[reader](atdata.load_dataset(tmp_path, Pair, split="train")) == samples


def test_a_changed_member_fails_its_checksum(tmp_path):
    atdata.write_dataset(pairs()[1], tmp_path, codec="members")
    path = tmp_path / "train-000000.tar"
    path.write_bytes(path.read_bytes().replace("é 1".encode(), "é 7".encode()))
    with pytest.raises(atdata.ShardError, match="000001"):
        list(atdata.load_dataset(tmp_path, split="train").ordered(3))


@settings(max_examples=40)
@given(data=st.data())
def test_any_sample_comes_back_identical(tmp_path_factory, data):
    cls, samples = data.draw(SAMPLE_TYPES)
    written = data.draw(st.lists(samples, min_size=1, max_size=3))
    ds = atdata.write_dataset(written, tmp_path_factory.mktemp("any"), codec="members")["train"]
    assert_identical(list(ds.as_type(cls)), written)


@atdata.packable
class Awkward:
    meta: Annotated[Any, Member("json")]
    caption: Annotated[str | None, Member("txt")]
    same_member: Annotated[str, Member("txt")]
    txt: str
    label: Annotated[int | str, Member("cls")]
    packed_text: Annotated[str, Member("long.txt.gz")]
    Upper: NDArray | None
    raw: Annotated[bytes, Member("mp4")]
    key: Annotated[str, Member("__key__")]


def test_fields_that_compete_for_members_come_back_as_they_were(tmp_path):
    samples = [
        Awkward({"txt": "x", "label": 9}, "a", "b", "c", 1, "d", np.arange(2), b"", "one"),
        Awkward(None, None, "b", "c", "7", "", None, b"\0", "two"),
        Awkward([b"1"], "a", "a", "a", -5, "e", np.arange(3), b"x", "three"),
    ]
    ds = atdata.write_dataset(samples, tmp_path, codec="members")["train"]
    assert list(ds) == samples == [row for batch in ds.ordered(3) for row in batch]
    assert json.loads(members(tmp_path)["one.json"]) == samples[0].meta


def test_a_dict_s_extensions_become_members(tmp_path):
    sample = {
        "png": np.asarray(photo()),
        "txt": "a",
        "cls": 3,
        "mp4": b"x",
        "emb": np.ones(2),
        "id": "b",
        "N": 1,
    }
    [found] = atdata.write_dataset([{"__key__": "k"} | sample], tmp_path, codec="members")["train"]
    assert list(members(tmp_path)) == ["k.png", "k.txt", "k.cls", "k.mp4", "k.emb.npy", "k.json"]
    assert found == sample


def test_markers_take_files_or_arrays_and_are_stored_with_the_type(tmp_path):
    @atdata.packable
    class Scene:
        image: Annotated[NDArray, Picture(size=(96, 128))]
        wave: Annotated[NDArray, Sound(16000), Member("flac", "wav")]
        video: Annotated[NDArray, Frames(2), Member("mp4")]

    files = jpeg(), sound("FLAC"), clip()
    decoded = atdata.write_dataset([Scene(*files)], tmp_path / "a", codec="members")["train"][0]
    assert members(tmp_path / "a") == dict(
        zip(["000000.image.jpg", "000000.flac", "000000.mp4"], files, strict=True)
    )
    again = [decoded, Scene(decoded.image, tone(), decoded.video)]
    for codec in ("members", "msgpack"):
        atdata.write_dataset(again, tmp_path / codec, codec=codec)
        rebuilt = pickle.loads(pickle.dumps(atdata.load_dataset(tmp_path / codec, split="train")))
        assert [Scene(**vars(sample)) for sample in rebuilt] == again
    assert {"000000.flac", "000001.wav", "000001.mp4.npy"} < members(tmp_path / "members").keys()


def test_new_pixels_are_never_made_lossy_for_a_member_s_name(tmp_path):
    @atdata.packable
    class Fresh:
        pixels: Annotated[NDArray, Member("jpg")]

    samples = [Fresh(np.asarray(photo()))] * 2
    with pytest.warns(AtdataWarning, match=r"'pixels'.*'jpg' as PNG") as caught:
        assert list(atdata.write_dataset(samples, tmp_path, codec="members")["train"]) == samples
    assert len(caught) == 1


@pytest.mark.parametrize("codec", ["msgpack", "members"])
def test_an_untyped_copy_has_the_same_members_keys_and_samples(crawl, tmp_path, codec):
    path, contents = crawl
    view = atdata.Dataset(path)[::-1].filter(lambda sample: sample.txt != "cat 2")
    copy = atdata.write_dataset(view, tmp_path / "copy", codec=codec)["train"]
    assert members(tmp_path / "copy") == {name: data for name, data in contents.items() if "x2" not in name}
    assert list(copy) == list(view)


@pytest.mark.parametrize("codec", ["msgpack", "members"])
def test_a_typed_copy_keeps_the_files_that_its_type_reads(crawl, tmp_path, codec):
    path, contents = crawl
    copy = atdata.write_dataset(atdata.Dataset[Crop](path), tmp_path / "copy", codec=codec)["train"]
    assert members(tmp_path / "copy") == {name: data for name, data in contents.items() if "json" not in name}
    assert list(copy) == list(atdata.Dataset[Crop](path))


def test_files_survive_every_codec_in_turn(crawl, tmp_path):
    path, contents = crawl
    ds = atdata.Dataset[Crop](path)
    for number, codec in enumerate(["cbor", "msgpack", "msgpack", "members", "msgpack"]):
        ds = atdata.write_dataset(ds, tmp_path / str(number), codec=codec)["train"]
    assert members(tmp_path / "4") == {name: data for name, data in contents.items() if "json" not in name}


def test_a_copy_keeps_what_a_constructor_or_a_map_changed(crawl, tmp_path):
    @atdata.packable
    class Loud:
        jpg: NDArray
        txt: str

        def __post_init__(self):
            self.txt += "!"

    path, contents = crawl
    atdata.write_dataset(atdata.Dataset[Loud](path), tmp_path / "loud")
    assert atdata.load_dataset(tmp_path / "loud", split="train")[1].txt == "cat 1!"
    assert members(tmp_path / "loud")["a/x1.jpg"] == contents["a/x1.jpg"]
    mapped = atdata.Dataset(path).map(lambda sample: {"txt": sample.txt.upper()})
    assert atdata.write_dataset(mapped, tmp_path / "mapped")["train"][1] == {"txt": "CAT 1"}


def test_keys_are_kept_and_never_clash(crawl, tmp_path):
    def keys(ds, name):
        atdata.write_dataset(ds, tmp_path / name)
        return list(dict.fromkeys(member.partition(".")[0] for member in members(tmp_path / name)))

    a, b = (atdata.write_dataset(rows(3), tmp_path / name)["train"] for name in "ab")
    assert keys(a[1:], "part") == ["000001", "000002"]
    assert keys(atdata.concatenate([a[1:], b[1:]]), "both") == ["000000", "000001", "000002", "000003"]
    assert keys(atdata.Dataset(crawl[0]).select([3, 3, 0, 3]), "again") == [
        "a/x3",
        "a/x3-2",
        "a/x0",
        "a/x3-3",
    ]


def test_an_image_keeps_its_file_through_pickling_until_it_is_changed(crawl, tmp_path):
    @atdata.packable
    class Photo:
        jpg: Image.Image

    path, contents = crawl
    sample = atdata.Dataset[Photo](path)[0]
    passed = Photo(pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(sample.jpg)))))
    assert contents["a/x0.jpg"] in passed.packed
    passed.jpg.putpixel((0, 0), (1, 2, 3))
    assert Photo.from_bytes(passed.packed).jpg.getpixel((0, 0)) == (1, 2, 3)


def test_another_program_s_json_fills_fields_that_have_no_member(crawl):
    @atdata.packable
    class Notes:
        text: Annotated[str, Member("txt")]
        width: int

    @atdata.packable
    class Unsuited:
        txt: str
        width: str = "none"

    for read in READERS["ordered"], READERS["batched"]:
        assert read(atdata.Dataset[Notes](crawl[0]))[3] == Notes("cat 3", 3)
        with pytest.raises(atdata.SchemaError, match="'width' is the int 0"):
            read(atdata.Dataset[Unsuited](crawl[0]))


def test_a_copy_of_a_join_keeps_the_files_and_keys_of_its_parts(crawl, tmp_path):
    path, contents = crawl
    crops = atdata.Dataset[Crop](path)
    both = atdata.join([crops, crops.map(lambda crop: {"size": len(crop.text)})])[::-1]
    copy = atdata.write_dataset(both, tmp_path / "copy", codec="members")["train"]
    assert members(tmp_path / "copy") == contents | {f"a/x{n}.json": b'{"size":5}' for n in range(5)}
    assert [sample.text for sample in copy] == [sample.text for sample in both]


def test_a_copy_of_a_table_keeps_the_files_behind_a_marker(tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    files = [jpeg(seed=n) for n in range(3)]
    pq.write_table(pa.table({"image": files, "text": list("abc")}), tmp_path / "table.parquet")
    table = atdata.load_dataset(tmp_path / "table.parquet", Crop, split="train")
    assert next(table.shuffled(3, seed=0)).image.shape == (3, 8, 8, 3)
    atdata.write_dataset(table, tmp_path / "copy", codec="members")
    assert [data for name, data in members(tmp_path / "copy").items() if name.endswith("jpg")] == files
