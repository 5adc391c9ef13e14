import io
import pickle
import tarfile
from typing import Annotated

import msgpack
import numpy as np
import pytest
from PIL import Image, ImageCms, ImageDraw

import atdata

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 16, 4), np.uint8)


@atdata.packable
class Photo:
    image: Image.Image


def picture(mode="RGB"):
    return Image.fromarray(PIXELS).convert("RGB" if mode != "RGBA" else mode).convert(mode)


def file_of(image, kind, **options):
    image.save(out := io.BytesIO(), kind, **options)
    return out.getvalue()


def stored(image):
    return msgpack.unpackb(Photo(image).packed)["image"]


def back(image):
    return Photo.from_bytes(Photo(image).packed).image


@pytest.fixture
def jpeg(tmp_path):
    (path := tmp_path / "a.jpg").write_bytes(file_of(picture(), "JPEG", dpi=(300, 300)))
    return path


@pytest.mark.parametrize("codec", ["msgpack", "cbor", "json"])
def test_a_dataset_of_images_comes_back_with_or_without_its_type(codec, jpeg, tmp_path):
    samples = [Photo(picture()), Photo(Image.open(jpeg))]
    ds = atdata.write_dataset(samples, tmp_path / "set", codec=codec)["train"]
    assert list(ds) == samples
    [batch] = atdata.load_dataset(tmp_path / "set", split="train").ordered(2)
    assert batch.image == [sample.image for sample in samples]


def test_images_can_be_optional_and_nested():
    @atdata.packable
    class Album:
        cover: Image.Image | None
        pages: dict[str, list[Image.Image]]

    album = Album(None, {"a": [picture(), picture("L")]})
    assert Album.from_bytes(album.packed) == album


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA", "CMYK", "YCbCr", "I", "F"])
def test_an_image_made_in_memory_comes_back_equal(mode):
    assert back(picture(mode)) == picture(mode)


@pytest.mark.parametrize("dtype", ["<u2", ">u2", "<i4", "<f4"])
def test_deep_pixels_keep_every_bit(dtype):
    image = Image.fromarray(
        (np.arange(12).reshape(3, 4) * (5000 if "u" in dtype else -70_000.5)).astype(dtype)
    )
    assert back(image) == image


def test_transparency_and_colour_profiles_are_kept():
    quantized, keyed = picture("RGBA").quantize(8), picture("P")
    keyed.info["transparency"] = keyed.getpixel((0, 0))
    for image in (quantized, keyed):
        assert back(image).convert("RGBA").tobytes() == image.convert("RGBA").tobytes()
        assert back(image).tobytes() == image.tobytes()
    profiled = picture()
    profiled.info["icc_profile"] = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    assert back(profiled) == profiled


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "PPM"])
@pytest.mark.parametrize("loaded", [False, True])
def test_an_image_from_a_file_keeps_its_bytes(kind, loaded, tmp_path):
    (path := tmp_path / "picture").write_bytes(data := file_of(picture(), kind))
    image = Image.open(path)
    if loaded:
        image.load()
    assert stored(image) == data
    assert back(image) == image
    assert stored(back(image)) == data


def test_an_image_opened_from_memory_keeps_its_bytes_each_time(jpeg):
    image = Image.open(io.BytesIO(jpeg.read_bytes()))
    assert stored(image) == stored(image) == jpeg.read_bytes()


def test_an_animation_keeps_its_frames_and_a_later_frame_is_itself():
    data = file_of(picture(), "GIF", save_all=True, append_images=[picture().rotate(180)])
    image = Image.open(io.BytesIO(data))
    assert back(image).n_frames == 2
    image.seek(1)
    assert back(image).tobytes() == image.tobytes()


@pytest.mark.parametrize(
    "change",
    [
        lambda image: image.putpixel((0, 0), (1, 2, 3)),
        lambda image: ImageDraw.Draw(image).line((0, 0, 9, 9)),
        lambda image: image.thumbnail((4, 4)),
        lambda image: image.draft("L", (8, 6)),
        lambda image: image.putalpha(7),
    ],
)
@pytest.mark.parametrize("from_dataset", [False, True])
def test_a_change_in_place_is_not_lost(change, from_dataset, jpeg):
    image = back(Image.open(jpeg)) if from_dataset else Image.open(jpeg)
    change(image)
    assert back(image).copy() == image.copy()


def test_a_changed_palette_is_not_lost():
    image = Image.open(io.BytesIO(file_of(picture("P"), "PNG")))
    stored(image)
    image.putpalette(bytes(range(256)) * 3)
    assert back(image).getpalette() == image.getpalette()


def test_a_file_that_was_replaced_or_removed_is_not_stored(jpeg):
    first, second = Image.open(jpeg), Image.open(jpeg)
    first.load(), second.load()
    picture().rotate(180).save(jpeg)
    assert back(first) == first.copy()
    jpeg.unlink()
    assert back(second) == second.copy()


def test_a_derived_or_pickled_image_comes_back(jpeg):
    resized = Image.open(jpeg).resize((5, 5))
    assert resized.info["dpi"] and back(resized) == resized
    received = pickle.loads(pickle.dumps(back(Image.open(jpeg))))
    assert back(received).tobytes() == received.tobytes()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: PIXELS, "fromarray"),
        (lambda: picture("HSV"), "convert it to a mode"),
        (lambda: Image.open(io.BytesIO(file_of(picture(), "JPEG")[:-40])), "truncated"),
        (lambda: Image.new("RGB", (0, 0)), "empty|convert it"),
    ],
)
def test_what_would_not_come_back_is_refused_when_written(make, cause):
    with pytest.raises(atdata.SchemaError, match=f"field 'image'.*({cause})"):
        stored(make())


def shard_with(data, folder):
    with tarfile.open(path := folder / "data.tar", "w") as archive:
        member = tarfile.TarInfo("0001.jpg")
        member.size = len(data)
        archive.addfile(member, io.BytesIO(data))
    return path


@atdata.packable
class Scraped:
    image: Annotated[Image.Image, atdata.Member("png", "jpg")]


def test_an_ordinary_member_keeps_its_bytes_through_a_rewrite(jpeg, tmp_path):
    ds = atdata.Dataset[Scraped](shard_with(jpeg.read_bytes(), tmp_path))
    [copy] = atdata.write_dataset(ds, tmp_path / "copy")["train"]
    assert copy.image.format == "JPEG" and stored(copy.image) == jpeg.read_bytes()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (file_of(picture(), "JPEG")[:-40], "truncated"),
        (file_of(picture(), "EPS"), "none of JPEG, PNG"),
        (b"P6 100000 100000 255\n", "exceeds limit"),
    ],
    ids=["cut", "postscript", "huge"],
)
def test_a_bad_picture_is_named_when_read(data, cause, tmp_path):
    with pytest.raises(atdata.ShardError, match=rf"data\.tar.*'0001'.*'jpg'.*{cause}"):
        list(atdata.Dataset[Scraped](shard_with(data, tmp_path)))
