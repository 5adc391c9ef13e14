"""A picture that zlib or libjpeg refuses is left to the twin, so that no error depends on the kernel."""

import io
import zlib

import numpy as np
import pytest
from PIL import Image

from atdata import _kernel
from support.media_files import saved


def bits(*fields):
    """Each field is a number and its count of bits, which deflate stores from the lowest on."""
    text = "".join(f"{number:0{count}b}"[::-1] for number, count in fields)
    return int(text[::-1], 2).to_bytes(len(text) // 8 + 1, "little")


def two_zeros(literals=257, distances=(1,)):
    """A block in which 0 and the end have a code of one bit. The lengths 0, 1 and 2 have codes of two."""
    lengths = [1, *[0] * 255, 1, *[0] * (literals - 257), *distances]
    head = [(1, 1), (2, 2), (literals - 257, 5), (len(distances) - 1, 5), (14, 4)]
    order = (16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1)
    codes = [(2 * (length < 4), 3) for length in order]
    return bits(*head, *codes, *(((0, 2, 1)[length], 2) for length in lengths), (0b100, 3))


def inflates(data):
    return _kernel.native.png(data, 1, np.empty(1, np.uint8))


@pytest.mark.parametrize("options", [{}, {"literals": 286}, {"distances": [0]}, {"distances": [0] * 30}])
def test_odd_codes_that_zlib_takes_are_inflated(options):
    assert zlib.decompress(two_zeros(**options), -15) == bytes(2) and inflates(two_zeros(**options))


@pytest.mark.parametrize("options", [{"literals": 287}, {"distances": [2]}, {"distances": [0] * 31}])
def test_codes_that_zlib_refuses_are_not_inflated(options):
    with pytest.raises(zlib.error):
        zlib.decompress(two_zeros(**options), -15)
    assert not inflates(two_zeros(**options))


def test_many_blocks_for_few_pixels_are_left_to_zlib_which_is_far_quicker_at_them():
    four_empty = bits(*[(0b010, 10)] * 4)[:5]
    assert zlib.decompress(four_empty * 100 + two_zeros(), -15) == bytes(2)
    assert inflates(four_empty + two_zeros()) and not inflates(four_empty * 100 + two_zeros())


def grey_jpeg():
    return bytearray(saved(Image.new("L", (8, 8), 128), "JPEG"))


def check_refused_by_both(data):
    with pytest.raises(OSError, match="broken"):
        Image.open(io.BytesIO(data)).load()
    out = np.empty((8, 8, 1), np.uint8)
    assert _kernel.native.jpeg(grey_jpeg(), 1, 0, 0, out) and not _kernel.native.jpeg(data, 1, 0, 0, out)


def test_a_jpeg_with_a_code_of_only_ones_is_not_decoded():
    counts = (data := grey_jpeg()).index(b"\xff\xc4") + 5
    data[counts + 7 : counts + 9] = 2, 0  # The code of nine bits becomes the last of eight.
    check_refused_by_both(data)


@pytest.mark.parametrize("sampling", [0x01, 0x10, 0x51, 0x15])
def test_a_grey_jpeg_with_impossible_sampling_is_not_decoded(sampling):
    data = grey_jpeg()
    data[data.index(b"\xff\xc0") + 11] = sampling
    check_refused_by_both(data)
