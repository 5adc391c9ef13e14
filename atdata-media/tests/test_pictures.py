import io
import struct
import zlib
from typing import Annotated

import numpy as np
import pytest
from numpy.typing import NDArray
from PIL import Image, ImageOps

import atdata
from atdata.errors import ArgumentError, AtdataWarning
from atdata.kit.shards import kernel
from atdata.media import Picture
from atdata_media import _jpeg
from atdata_media._masks import mask_numbers
from support.media_files import exif, jpeg, photo, png, saved, shard

CROP = Picture(size=(16, 16), crop="random", flip=True)
DEEP = np.random.default_rng(0).integers(0, 1 << 16, (5, 7, 4), np.uint16)


def opened(data):
    return ImageOps.exif_transpose(Image.open(io.BytesIO(data)))


def gap(a, b):
    assert np.shape(a) == np.shape(b)
    return np.abs(np.asarray(a, float) - np.asarray(b, float)).mean()


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA"])
@pytest.mark.parametrize(
    ("kind", "stored"),
    [("JPEG", m) for m in ("RGB", "L", "CMYK")] + [("PNG", m) for m in ("1", "L", "LA", "P", "RGB", "RGBA")],
)
def test_any_picture_gives_what_pillow_converts_it_to(read, kind, stored, mode):
    data = saved(photo().convert(stored), kind)
    assert np.array_equal(read(data, Picture(mode)), opened(data).convert(mode))


def test_a_transparent_colour_becomes_alpha(read):
    data = saved(photo(), "PNG", transparency=photo().getpixel((3, 3)))
    assert np.array_equal(found := read(data, Picture("RGBA")), opened(data).convert("RGBA"))
    assert found[3, 3, 3] == 0


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_picture_is_turned_as_its_exif_says(read, kind, orientation):
    data, plain = (saved(photo(131, 93), kind, exif=exif(n)) for n in (orientation, 1))
    upright = opened(saved(opened(plain), "PNG", exif=exif(orientation)))
    assert np.array_equal(read(data, Picture()), upright)
    assert np.array_equal(read(data, extension=kind.lower()), upright)
    assert np.array_equal(read(data, Picture(upright=False)), opened(plain))
    assert gap(read(data, Picture(size=(20, 22))), upright.resize((22, 20), Image.BILINEAR)) < 2.5


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA"])
def test_resizing_is_pillow_s(read, mode):
    image = Image.fromarray((DEEP.repeat(9, 0).repeat(9, 1) >> 8).astype(np.uint8)).convert(mode)
    data = saved(image, "PNG")
    assert gap(read(data, Picture(mode, (10, 70))), image.resize((70, 10), Image.BILINEAR)) < 0.3
    middle = image.resize((10, 10), Image.BILINEAR, (9, 0, 54, 45))
    assert gap(read(data, Picture(mode, (10, 10), "center")), middle) < 0.3


def test_fine_stripes_turn_grey_and_make_no_pattern(read):
    stripes = Image.fromarray(np.tile(np.uint8([0, 255]), (501, 250)))
    for data in (saved(stripes, "PNG"), saved(stripes, "JPEG", quality=95)):
        for side in (37, 131, 240):
            assert np.abs(read(data, Picture(size=(side, side)))[:, 1:-1] - 127.5).max() < 12


@pytest.mark.parametrize("side", [1, 16, 100])
@pytest.mark.parametrize(
    "options", [{}, {"progressive": True}, {"subsampling": 0}, {"restart_marker_rows": 1}, {"exif": exif(2)}]
)
def test_pixels_are_the_same_without_the_kernel_and_without_simplejpeg(files, monkeypatch, options, side):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (601, 300, 3), np.uint8))
    sizes = [(1, 1), (9, 12), (20, 23), (41, 17), (77, 80), (150, 301), (300, 299), (300, 601)]
    contents = [saved(noise.crop((0, 0, *size)), "JPEG", **options) for size in sizes] * 6
    ds = files(contents, Picture(size=(side, side), crop="random"))
    quick = next(ds.ordered(48)).value
    monkeypatch.setattr(kernel, "native", None)
    assert np.array_equal(next(ds.ordered(48)).value, quick)
    monkeypatch.setattr(_jpeg, "_simplejpeg", lambda: None)
    assert np.array_equal(next(ds.ordered(48)).value, quick)


def test_a_cut_jpeg_is_damage_even_where_the_crop_lies_above_the_cut(files):
    ds = files([jpeg(400, 400)[:-20]] * 30, CROP)
    with pytest.warns(AtdataWarning, match="Premature end"):
        assert list(ds.ordered(on_error="warn")) == []


@pytest.mark.parametrize(("colour", "channels"), [(0, 1), (4, 2), (2, 3), (6, 4)])
def test_a_png_of_16_bits_keeps_them(read, colour, channels):
    pixels = DEEP[..., :channels]
    data = png(7, 5, 16, colour, [row.astype(">u2").tobytes() for row in pixels])
    for found in (read(data, extension="png"), read(data, Picture(None))):
        assert found.dtype == np.uint16 and found.tolist() == pixels.squeeze().tolist()
    eight = Image.fromarray((pixels.squeeze() >> 8).astype(np.uint8))
    assert np.array_equal(read(data, Picture("RGBA")), eight.convert("RGBA"))
    assert gap(read(data, Picture(None, (1, 1))).ravel(), pixels.mean(axis=(0, 1))) < 3000


def tiff(pixels, order, compress):

    data = pixels.astype(f"{order}u2").tobytes()
    data = zlib.compress(data) if compress else data
    tags = {
        256: 7,
        257: 5,
        258: 16,
        259: 8 if compress else 1,
        262: 2,
        273: 122,
        277: 3,
        278: 5,
        279: len(data),
    }
    table = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    return (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, 9) + table + bytes(4) + data


@pytest.mark.parametrize(
    "data",
    [tiff(DEEP[..., :3], order, compress) for order in "<>" for compress in (False, True)]
    + [b"P6 7 5 65535\n" + DEEP[..., :3].astype(">u2").tobytes()],
    ids=range(5),
)
def test_other_colour_of_16_bits_keeps_them(read, data):
    assert read(data, extension="tif").tolist() == DEEP[..., :3].tolist()


def test_a_mask_s_numbers_are_never_blended_or_coloured(read):
    mask = Image.fromarray(np.random.default_rng(0).choice(np.uint8([0, 7, 255]), (30, 40)))
    mask.putpalette(bytes(range(255, -1, -1)) * 3)
    for mode in ("index", None):
        assert np.array_equal(read(saved(mask, "PNG"), Picture(mode)), mask)
        assert set(read(saved(mask, "PNG"), Picture(mode, (11, 13))).flat) == {0, 7, 255}
    with pytest.raises(atdata.SchemaError, match=r"key0.*'value'.*is RGB, and has no palette"):
        read(jpeg(), Picture("index"))


@pytest.mark.parametrize("kind", ["TIFF", "GIF", "PNG", "WEBP"])
def test_pages_are_all_given_or_refused_and_an_animation_gives_its_first_frame(read, kind):
    first, *rest = (Image.new("RGB", (8, 6), (50 * n, 0, 0)) for n in range(5))
    data = saved(first, kind, save_all=True, append_images=rest, lossless=True)
    for found in (read(data, extension=kind.lower()), read(data, Picture(None))):
        assert found.shape[:3] == (5, 6, 8) and found[:, 0, 0, 0].tolist() == [0, 50, 100, 150, 200]
    if kind == "TIFF":
        with pytest.raises(atdata.SchemaError, match=r"5 pages.*mode=None"):
            read(data, Picture())
    else:
        assert read(data, Picture()).tolist() == np.asarray(first).tolist()


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("stored", ["RGBA", "LA", "P", "L", "RGB", "WEBP", "GIF"])
def test_a_drawing_on_a_transparent_ground_is_laid_over_white(read, stored, mode):
    drawn = np.pad(np.ones((8, 8), np.uint8), 4)
    if stored in ("RGBA", "LA", "WEBP"):
        image = Image.fromarray(np.dstack([0 * drawn] * (1 if stored == "LA" else 3) + [255 * drawn]))
        data = saved(image, "WEBP" if stored == "WEBP" else "PNG", lossless=True)
    else:  # The ground is nearly black, and that colour is the transparent one.
        image = Image.fromarray(1 - drawn).convert("P" if stored == "GIF" else stored)
        data = saved(image, "GIF" if stored == "GIF" else "PNG", transparency=image.getpixel((0, 0)))
    assert (np.atleast_3d(read(data, Picture(mode))) == 255 * (1 - drawn[..., None])).all()


def test_half_transparent_pixels_are_blended_with_white(read):
    assert read(saved(Image.new("RGBA", (1, 1), (0, 100, 255, 51)), "PNG"), Picture()).tolist() == [
        [[204, 224, 255]]
    ]


def test_floats_are_not_guessed_into_8_bits(read):
    data = saved(Image.fromarray(np.float32([[0.25, 900]])), "TIFF")
    assert read(data, Picture(None)).tolist() == [[0.25, 900]]
    with pytest.raises(atdata.SchemaError, match=r"float32.*mode=None"):
        read(data, Picture())


def claiming(side):
    data = jpeg()
    at = data.index(b"\xff\xc0") + 5
    return data[:at] + struct.pack(">HH", side, side) + data[at + 4 :]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (jpeg()[:900], "(?i:premature|truncated)"),
        (jpeg()[:900] + b"\xff\xd9", "(?i:premature)"),
        (jpeg()[:100], ""),
        (saved(photo(), "PNG")[:900], "truncated"),
        (b"", "none of JPEG"),
        (b"<html>404</html>", "<html>"),
        (claiming(60000), "exceeds limit"),
        (png(100000, 100000, 8, 2, [b""]), "exceeds limit"),
    ],
    ids=range(8),
)
def test_a_broken_or_huge_picture_is_damage_that_can_be_skipped(files, data, cause):
    ds = files([jpeg(), data, jpeg()], CROP, extension="jpg")
    with pytest.raises(atdata.ShardError, match=rf"files0\.tar, sample 'key1': member 'jpg'.*{cause}"):
        list(ds.ordered(3))
    with pytest.warns(AtdataWarning, match="key1"):
        assert [len(batch) for batch in ds.ordered(3, on_error="warn")] == [2]


def test_stray_bytes_between_a_jpeg_s_parts_are_no_damage(read):
    stray = jpeg()[:-2] + bytes(40) + b"\xff\xd9" + b"trailer"
    assert np.array_equal(read(stray, Picture()), opened(jpeg()))


def test_a_grey_jpeg_among_colour_ones_names_the_remedy(files):
    contents = [jpeg(), saved(photo().convert("L"), "JPEG")]
    with pytest.raises(atdata.SchemaError, match=r'Picture\(mode="RGB"\)'):
        list(files(contents, extension="jpg").ordered(2))
    assert next(files(contents, Picture()).ordered(2)).value.shape == (2, 96, 128, 3)


def ramp():
    """Its red is a pixel's column, and its green the row."""
    rows, columns = np.mgrid[:200, :250]
    return Image.fromarray(np.dstack([columns, rows, 0 * rows]).astype(np.uint8))


def test_random_crops_cover_the_stated_areas_and_aspects(files):
    crops = next(
        files([saved(ramp(), "BMP")] * 200, Picture(size=(50, 50), crop="random", flip=True)).ordered(200)
    )
    spans = (crops.value[:, -1, -1, :2] - crops.value[:, 0, 0, :2].astype(float)) * 50 / 49
    areas, aspects = np.abs(spans).prod(axis=1) / 50000, np.abs(spans[:, 0] / spans[:, 1])
    assert 0.075 < areas.min() < 0.12 and 0.85 < areas.max() < 1.01
    assert 0.73 < aspects.min() < 0.8 and 1.27 < aspects.max() < 1.37
    assert 75 < (spans[:, 0] < 0).sum() < 125 and (spans[:, 1] > 0).all()


def test_what_a_draw_yields_is_frozen():
    data, marker = memoryview(saved(ramp(), "BMP")), Picture("RGB", (64, 64), "random", True)
    corners = [
        marker.read(data, draw, None)[[0, -1], [0, -1], :2].ravel().tolist() for draw in (0, 7, 2**64 - 1)
    ]
    assert corners == [[12, 3, 232, 192], [82, 4, 205, 153], [105, 78, 38, 151]]


def test_crops_depend_on_seed_epoch_and_position_alone(files):
    ds = files([jpeg()] * 12, CROP)

    def crops(source=ds, batch_size=4, **options):
        batches = source.shuffled(batch_size, **{"seed": 1, **options})
        return [row.value.tobytes() for item in batches for row in (item if batch_size else [item])]

    usual = crops()
    assert len(set(usual)) == 12
    assert usual == crops(batch_size=5) == crops(batch_size=None) == crops(ds.map(lambda sample: sample))
    assert not set(usual) & {*crops(seed=2), *crops(epoch=1)}
    first, second = ds.shuffled(4, seed=1), ds.shuffled(4, seed=1)
    next(first)
    second.load_state_dict(first.state_dict())
    assert [row.value.tobytes() for batch in second for row in batch] == usual[4:]


def test_a_picture_and_its_mask_are_cropped_alike(tmp_path):
    @atdata.packable
    class Scene:
        image: Annotated[NDArray, Picture("L", (32, 32), "random", True), atdata.Member("jpg")]
        mask: Annotated[NDArray | None, Picture("index", (32, 32), "random", True), atdata.Member("png")]

    columns = ramp().getchannel(0)
    members = {f"{n}.{e}": saved(columns, k) for n in range(8) for e, k in (("jpg", "JPEG"), ("png", "PNG"))}
    [batch] = atdata.Dataset[Scene](shard(tmp_path / "a.tar", members)).shuffled(8, seed=0)
    assert gap(batch.image, batch.mask) < 1 and len({mask.tobytes() for mask in batch.mask}) == 8


def test_a_marker_reads_stored_bytes_pictures_and_arrays_of_its_name(tmp_path):
    @atdata.packable
    class Stored:
        raw: bytes
        pil: Image.Image
        array: NDArray
        many: list[bytes]

    small = Annotated[NDArray, CROP]

    @atdata.packable
    class Flat:
        raw: small
        pil: small
        array: small

    @atdata.packable
    class Nested:
        many: list[small]

    data = saved(photo(), "PNG")
    atdata.write_dataset([Stored(data, photo(), np.asarray(photo()), [data])] * 3, tmp_path)
    flat, nested = (next(atdata.load_dataset(tmp_path, t, split="train").ordered(3)) for t in (Flat, Nested))
    assert flat.raw.shape == (3, 16, 16, 3) and not np.array_equal(flat.raw[0], flat.raw[1])
    assert (
        flat.raw.tolist() == flat.pil.tolist() == flat.array.tolist() == np.array(nested.many)[:, 0].tolist()
    )


@pytest.mark.parametrize(
    "options",
    [
        *(
            {"mode": "rgb"},
            {"size": 224},
            {"size": (0, 5)},
            {"size": (2.5, 5)},
            {"crop": "random"},
            {"flip": 0.5},
        ),
        *({"size": (8, 8), "crop": "random", "area": area} for area in (0.5, (0, 1), (0.6, 0.5), (40, 100))),
        *({"size": (8, 8), "crop": "center", "zoom": zoom} for zoom in (0.875, "2", float("nan"))),
        *({"size": (8, 8), "crop": "fit", **other} for other in ({"zoom": 2}, {"area": (0.5, 1)})),
    ],
)
def test_wrong_options_are_refused_at_once(options):
    with pytest.raises(ArgumentError, match=r"^Picture: "):
        Picture(**options)


@pytest.mark.parametrize(
    ("annotation", "remedy"),
    [(Annotated[NDArray, Picture], r"write Picture\(...\)"), (Annotated[bytes, CROP], "declare NDArray")],
)
def test_a_misplaced_marker_is_refused(tmp_path, annotation, remedy):
    @atdata.packable
    class Wrong:
        jpg: annotation

    with pytest.raises(atdata.SchemaError, match=f"'jpg'.*{remedy}"):
        atdata.Dataset[Wrong](shard(tmp_path / "a.tar", {"0.jpg": jpeg()}))


@pytest.mark.skipif(kernel.native is None, reason="the kernel is not built")
@pytest.mark.parametrize("shape", [(1, 1), (9, 1), (40, 37), (10, 900)])
def test_the_kernel_reads_a_mask_as_pillow_does(read, shape):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    random, (height, width) = np.random.default_rng(0), shape
    rows = random.choice(np.uint8([0, 0, 0, 0, 1, 7, 128, 255]), (height, width + 1))
    rows[:, 0] = (np.arange(height) + 4) % 5
    rows[height // 2 :, 1:] = np.arange(width) // 300 + np.arange(width) % 3 * (np.arange(width) > 500)
    head = png(width, height, 8, 0, [])[:33]
    for strategy in (zlib.Z_FIXED, zlib.Z_RLE, zlib.Z_FILTERED, zlib.Z_DEFAULT_STRATEGY):
        packer = zlib.compressobj(9, memLevel=2, strategy=strategy)
        data = packer.compress(rows.tobytes()) + packer.flush()
        file = head + chunk(b"IDAT", data[:5]) + chunk(b"IDAT", data[5:]) + chunk(b"IEND", b"")
        assert np.array_equal(mask_numbers(memoryview(file)), opened(file))
    rows[-1, 0] = 5
    for damaged in (zlib.compress(rows.tobytes()), data[: len(data) // 3], b"\x78\x9c\xff\xff"):
        with pytest.raises(atdata.ShardError, match="key0"):
            read(head + chunk(b"IDAT", damaged) + chunk(b"IEND", b""), Picture("index"))


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_too_short_for_its_size_is_refused_before_it_is_decoded(read, progressive):
    plain = saved(Image.new("L", (1024, 1024)), "JPEG", progressive=progressive, optimize=True)
    assert read(plain, Picture("L")).shape == (1024, 1024)
    at = plain.index(b"\xff\xc2" if progressive else b"\xff\xc0") + 5
    with pytest.raises(atdata.ShardError, match=r"key0.*bytes can't hold 13000 x 12000 pixels"):
        read(plain[:at] + struct.pack(">HH", 12000, 13000) + plain[at + 4 :], Picture("L"))
