"""The kernel checks what it is handed, and is chosen and reported as the manual says."""

import os

import numpy as np
import pytest

from atdata import _kernel
from support.installing import ROOT, copied, install, python


@pytest.mark.parametrize("row", [[0, -1, 5], [0, 5, 4], [0, 0, 601], [1, 0, 1], [-1, 0, 1]])
def test_a_span_outside_its_buffer_is_refused(row):
    spans = [bytes(600)], np.array([row])
    native = _kernel.native
    for call, more in (
        (native.checksums, ()),
        (native.members, ()),
        (native.columns, (0, (), "")),
        (native.stack, (0, bytearray())),
        (native.join, (bytearray(),)),
    ):
        with pytest.raises((ValueError, IndexError)):
            call(*spans, *more)


@pytest.mark.parametrize("room", [0, 4, 5, 6])
def test_spans_are_joined_only_into_room_of_their_size(room):
    out = np.zeros(8, np.uint8)
    joined = _kernel.native.join([b"abc", b"de"], np.array([[1, 0, 2], [0, 1, 1], [0, 0, 3]]), out[:room])
    assert (joined and out[:room].tobytes()) == (room == 5 and b"deabc") and not out[room:].any()


@pytest.mark.parametrize(
    "box", [(-1, 0, 4, 4), (0, 0, 5, 4), (0, 0, 4, 4.5), (2, 0, 2, 4), (0, 3, 4, 1), (0, 0, np.nan, 4)]
)
def test_a_box_outside_its_picture_is_not_resized(box):
    out = np.zeros((2, 2, 3), np.uint8)
    assert not _kernel.native.resize(np.ones((4, 4, 3), np.uint8), out, box, False) and not out.any()


@pytest.fixture
def file(tmp_path):
    (tmp_path / "file").write_bytes(b"abcd" * 1000)
    return os.fsencode(tmp_path / "file"), 4000, (tmp_path / "file").stat().st_mtime_ns, False, 2


def gathered(file, second):
    call = _kernel.native.Gather((file,), np.array([[1, 600, 0, 0, 0], [second, 600, 0, 0, 1]]))
    assert call.result() is None
    call.wait()
    return call.result()


def test_nothing_is_gathered_unless_every_byte_of_the_same_file_was_read(file):
    path, size, modified, _, count = file
    assert gathered(file, 3400) == b"bcda" * 150 + b"abcd" * 150
    assert (gathered(file, 3500), gathered(file, 5000)) == (None, None)
    assert gathered((path, size + 1, modified, False, count), 3400) is None
    assert gathered((path, size, modified + 1, False, count), 3400) is None
    assert gathered((path, size, modified, True, count), 3400) is None
    assert gathered((path + b"s", size, modified, False, count), 3400) is None


@pytest.mark.parametrize(
    "table",
    [
        [[0, 600, 0, 0, 0]],
        [[0, 600, 0, 0, 0], [-1, 600, 0, 0, 1]],
        [[0, 600, 0, 0, 0], [0, -600, 0, 0, 1]],
        [[0, 600, 0, 0, 0], [0, 1 << 62, 0, 0, 1]],
        [[0, 600, 0, 0, 0], [0, 600, 0, 0, 0]],
        [[0, 600, 0, 0, 0], [0, 600, 0, 0, 2]],
    ],
)
def test_records_that_make_no_sense_are_refused(file, table):
    with pytest.raises(ValueError, match="the records"):
        _kernel.native.Gather((file,), np.array(table), (2, 512, ("n",), "i", (None,)))


@pytest.mark.slow
def test_the_version_says_which_kernel_reads():
    assert "kernel: compiled" in python("-m", "atdata", "--version").stdout
    assert "kernel: Python (ATDATA" in python("-m", "atdata", "--version", ATDATA_NO_NATIVE="1").stdout


@pytest.mark.slow
def test_without_a_compiler_the_install_goes_on_with_the_twins(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    site = install(tmp_path / "site", copied(ROOT / "atdata-core", tmp_path))
    assert "kernel: Python (install" in python("-m", "atdata", "--version", path=[site]).stdout
