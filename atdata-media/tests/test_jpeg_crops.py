"""The kernel decodes just a crop of a JPEG. Its twin has libjpeg decode all rows down to the crop's last."""

import io
from itertools import product
from random import Random

import numpy as np
import pytest
from PIL import Image

import atdata
from atdata.kit.shards import kernel
from atdata.media import Picture
from atdata_media import _jpeg
from support.media_files import exif, photo, saved

pytestmark = pytest.mark.skipif(kernel.native is None, reason="the kernel is not built")

OPTIONS = [
    {},
    {"quality": 100, "subsampling": 0},
    {"quality": 20, "subsampling": 1, "optimize": True},
    {"quality": 95, "optimize": True, "restart_marker_blocks": 5},
    {"restart_marker_rows": 1},
    {"quality": 3, "subsampling": 1},
    *({"exif": exif(orientation)} for orientation in range(2, 9)),
]


def grainy(width, height, mode="RGB", **options):
    noise = (
        np.random.default_rng(0).integers(-60, 60, (height, width, 3)) * (np.arange(width) % 97 > 30)[:, None]
    )
    pixels = np.clip(np.asarray(photo(width, height)) + noise, 0, 255).astype(np.uint8)
    return saved(Image.fromarray(pixels).convert(mode), "JPEG", **options)


def by_kernel(data, box, shrink=1, channels=3, widest=512):
    out = np.empty((box[3] - box[1], box[2] - box[0], channels), np.uint8)
    return out if kernel.native.jpeg(data, shrink, *box[:2], out, widest) else None


@pytest.mark.parametrize("widest", [0, 512])
@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("options", OPTIONS[:6], ids=range(6))
def test_any_rectangle_at_any_scale_has_libjpeg_s_bytes(options, mode, widest):
    random = Random(0)
    for (width, height), shrink in product([(203, 157), (96, 80), (50, 34)], (1, 2, 4, 8)):
        image = Image.open(io.BytesIO(data := grainy(width, height, mode, **options)))
        image.draft(None, (width // shrink, height // shrink))
        whole = np.atleast_3d(image)
        assert np.array_equal(by_kernel(data, (0, 0, *image.size), shrink, 3, widest), image.convert("RGB"))
        for _ in range(20):
            (left, right), (top, bottom) = (sorted(random.sample(range(side + 1), 2)) for side in image.size)
            found = by_kernel(data, (left, top, right, bottom), shrink, whole.shape[2], widest)
            assert np.array_equal(found, whole[top:bottom, left:right])


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("options", OPTIONS, ids=range(len(OPTIONS)))
def test_a_crop_equals_its_twin_s_and_is_within_1_of_a_crop_of_the_whole(monkeypatch, options, mode):
    data = memoryview(grainy(411, 333, mode, **options))
    markers = [Picture(mode, size, "random", True) for size in ((210, 211), (48, 70), (16, 16), (5, 3))]
    markers += [Picture(mode, (30, 30), "center", zoom=3), Picture(mode)]
    with monkeypatch.context() as patch:
        patch.setattr(_jpeg.Jpeg, "_by_simplejpeg", None)
        quick = [marker.read(data, draw, None) for marker in markers for draw in range(5)]
    for draw in range(5):
        assert np.abs(markers[0].read(quick[-1], draw, None) - quick[draw].astype(int)).max() <= 1
    monkeypatch.setattr(kernel, "native", None)
    twins = [marker.read(data, draw, None) for marker in markers for draw in range(5)]
    assert all(map(np.array_equal, quick, twins))


def test_what_the_kernel_is_not_sure_of_is_left_to_the_twin():
    data = grainy(64, 64)
    others = [grainy(64, 64, progressive=True), grainy(64, 64, "CMYK"), grainy(64, 64, keep_rgb=True)]
    for other in (*others, data[:-2], data[:900] + data[-2:], b""):
        assert by_kernel(other, (0, 0, 64, 64)) is None
    for box in ((-1, 0, 8, 8), (0, 0, 65, 8), (8, 0, 8, 8), (0, 60, 8, 68), ((1 << 31) - 1, 0, 1 << 31, 1)):
        assert by_kernel(data, box) is None
    for shrink, channels in ((0, 3), (3, 3), (-8, 3), (16, 3), (1, 1), (1, 4)):
        assert by_kernel(data, (0, 0, 4, 4), shrink, channels) is None


def test_a_changed_byte_gives_a_picture_or_damage_and_never_a_crash(files):
    data, random = grainy(120, 90, restart_marker_blocks=7), Random(0)
    changed = [
        data[:at] + random.randbytes(1) + data[at + 1 :] for at in random.sample(range(len(data)), 300)
    ]
    with pytest.warns(atdata.errors.AtdataWarning):
        rows = list(files(changed, Picture(size=(32, 32), crop="random")).ordered(on_error="warn"))
    assert 100 < len(rows) < 300
