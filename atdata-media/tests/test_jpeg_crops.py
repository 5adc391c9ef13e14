"""The kernel cuts a crop's blocks out of a JPEG. Its twin decodes all rows down to the crop's last."""

import io
from random import Random

import numpy as np
import pytest
from PIL import Image

import atdata
from atdata.kit.shards import kernel
from atdata.media import Picture
from support.media_files import exif, photo, saved

pytestmark = pytest.mark.skipif(kernel.native is None, reason="the kernel is not built")

OPTIONS = [
    {},
    {"quality": 100, "subsampling": 0},
    {"quality": 20, "subsampling": 1, "optimize": True},
    {"quality": 95, "optimize": True, "restart_marker_blocks": 5},
    {"restart_marker_rows": 1},
    {"keep_rgb": True},
    *({"exif": exif(orientation)} for orientation in range(2, 9)),
]


def grainy(width, height, mode="RGB", **options):
    noise = (
        np.random.default_rng(0).integers(-60, 60, (height, width, 3)) * (np.arange(width) % 97 > 30)[:, None]
    )
    pixels = np.clip(np.asarray(photo(width, height)) + noise, 0, 255).astype(np.uint8)
    return saved(Image.fromarray(pixels).convert(mode), "JPEG", **options)


def pixels_of(data):
    return np.asarray(Image.open(io.BytesIO(data)))


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("options", OPTIONS[:6], ids=range(6))
def test_the_blocks_that_are_cut_out_have_the_same_pixels(options, mode):
    data, random = grainy(203, 157, mode, **options), Random(0)
    whole = pixels_of(data)
    assert np.array_equal(pixels_of(kernel.native.crop_jpeg(data, (0, 0, 203, 157))[0]), whole)
    for _ in range(30):
        (left, right), (top, bottom) = (sorted(random.sample(range(side + 1), 2)) for side in (203, 157))
        file, box = kernel.native.crop_jpeg(data, (left, top, right, bottom))
        assert 0 <= left - box[0] < 16 and 0 <= top - box[1] < 16 and 0 <= box[2] - right < 16
        # Colour is interpolated across the edge.
        assert np.array_equal(
            pixels_of(file)[1:-1, 1:-1], whole[box[1] : box[3], box[0] : box[2]][1:-1, 1:-1]
        )


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("options", OPTIONS, ids=range(len(OPTIONS)))
def test_a_crop_is_within_1_of_its_twin_s(monkeypatch, options, mode):
    data, native, cut = memoryview(grainy(411, 333, mode, **options)), kernel.native, []
    markers = [Picture(mode, size, "random", True) for size in ((150, 140), (48, 70), (16, 16), (5, 3))]
    markers.append(Picture(mode, (30, 30), "center", zoom=3))

    class Counting:
        resize = native.resize

        def crop_jpeg(self, *arguments):
            cut.append(native.crop_jpeg(*arguments))
            return cut[-1]

    monkeypatch.setattr(kernel, "native", Counting())
    quick = [marker.read(data, draw, None) for marker in markers for draw in range(8)]
    assert len(cut) > 15 and all(cut)
    monkeypatch.setattr(kernel, "native", None)
    twins = [marker.read(data, draw, None) for marker in markers for draw in range(8)]
    assert max(np.abs(a.astype(int) - b).max() for a, b in zip(quick, twins, strict=True)) <= 1


def test_what_the_kernel_is_not_sure_of_is_left_to_the_twin():
    data = grainy(64, 64)
    others = [
        grainy(64, 64, progressive=True),
        grainy(64, 64, "CMYK"),
        data[:-2],
        data[:900] + data[-2:],
        b"",
    ]
    assert [kernel.native.crop_jpeg(other, (0, 0, 64, 64)) for other in others] == [None] * 5
    for box in ((-1, 0, 8, 8), (0, 0, 65, 8), (8, 0, 8, 8), (0, 9, 8, 8), (0, 0, 8, 1 << 62)):
        assert kernel.native.crop_jpeg(data, box) is None


def test_a_changed_byte_gives_a_picture_or_damage_and_never_a_crash(files):
    data, random = grainy(120, 90, restart_marker_blocks=7), Random(0)
    changed = [
        data[:at] + random.randbytes(1) + data[at + 1 :] for at in random.sample(range(len(data)), 300)
    ]
    with pytest.warns(atdata.errors.AtdataWarning):
        rows = list(files(changed, Picture(size=(32, 32), crop="random")).ordered(on_error="warn"))
    assert 100 < len(rows) < 300
