"""Each function of the kernel gives what its twin gives, on sound and on damaged bytes."""

import dataclasses
import tarfile
import tempfile
from http import HTTPStatus
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.typing import NDArray

import atdata
from atdata import _kernel
from atdata._samples.decoder import Decoder
from atdata._samples.spans import Spans
from atdata._samples.untyped import all_plain
from atdata._shards import headers, tar
from atdata._shards.grouping import group
from atdata._shards.opening import open_records
from atdata._shards.records import Records
from atdata.media import resize
from atdata_batching._documents import WholeDocuments
from support.sample_strategies import SAMPLE_TYPES
from support.tars import special, tar_bytes
from support.training_data import warnings_allowed
from support.typed_data import assert_identical

CHANGES = st.lists(st.tuples(st.integers(0, 1 << 20), st.integers(0, 255)), max_size=2)


def changed(data, changes):
    data = bytearray(data)
    for at, value in changes if data else ():
        data[at % len(data)] = value
    return bytes(data)


def both(function):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_kernel, "native", None)
        twin = function()
    return function(), twin


@pytest.mark.parametrize("widest", [0, 256, 512])
@given(
    length=st.integers(17, 260) | st.integers(241, 5000) | st.sampled_from([1023, 1024, 1025, 2048, 100_000]),
    seed=st.integers(0),
)
def test_checksums_are_those_of_xxhash(widest, length, seed):
    spans = Spans.of([memoryview(np.random.default_rng(seed).bytes(length + 7))[7:]])
    expected = xxhash.xxh3_64_intdigest(spans.view(0)).to_bytes(8, "little")
    assert _kernel.native.checksums(spans.buffers, spans.table, widest) == expected


NAMES = st.text("ab./_é", min_size=1, max_size=6) | st.sampled_from(["a.x", "b.x", "c.X", "k" * 98 + ".x"])
MEMBERS = st.tuples(NAMES, st.sampled_from([b"", b"x", bytes(512), tar_bytes([("in.x", b"")])[:1100]]))
FORMS = st.sampled_from([(tarfile.USTAR_FORMAT, 0), (tarfile.GNU_FORMAT, 0), (tarfile.PAX_FORMAT, 0.5)])


@settings(max_examples=600)
@given(st.lists(MEMBERS | st.just(special("d", tarfile.DIRTYPE)), max_size=4), FORMS, CHANGES, st.data())
def test_headers_are_found_alike(members, form, changes, data):
    whole = tar_bytes(members, *form).rstrip(b"\0") + bytes(2048)
    piece = changed(whole, changes)[: data.draw(st.just(len(whole)) | st.integers(0, len(whole)))]

    def found():
        walk = headers.walk(piece)
        groups = dataclasses.asdict(group(walk))
        why = vars(walk.why) if isinstance(walk.why, tar.BadHeader) else walk.why
        return walk.spans.tolist(), walk.stop, why, str(groups)

    ours, twin = both(found)
    assert ours == twin


@settings(max_examples=200)
@given(st.lists(MEMBERS, min_size=1, max_size=6), FORMS, CHANGES, st.integers(1, 6))
def test_notes_taken_while_reading_change_nothing_that_is_found(
    tmp_path_factory, members, form, changes, cut
):
    data = changed(tar_bytes(members, *form).rstrip(b"\0") + bytes(4096), changes)
    (path := tmp_path_factory.getbasetemp() / "noted.tar").write_bytes(data)
    file, notes = (bytes(path), len(data), -1, False, 1), np.zeros((len(data) // 512, 1), np.int64)
    table = np.array([[0, 512 * cut, 0, 0, 0], [512 * cut, len(data) - 512 * cut, 0, 0, 0]])
    _kernel.native.Gather((file, file), table, None, notes).wait()
    assert _kernel.native.headers(data, notes) == _kernel.native.headers(data)
    assert notes.any() or changes or cut < 3 or _kernel.native.headers(data) is None


@settings(max_examples=300)
@given(SAMPLE_TYPES, CHANGES, st.data())
def test_columns_are_decoded_alike(typed, changes, data):
    cls, values = typed
    *others, last = [sample.packed for sample in data.draw(st.lists(values, min_size=1, max_size=3))]
    records = Spans.of([*others, changed(last, changes)])
    assert_identical(*both(lambda: Decoder.of(cls).samples(records, [])))
    batches = both(lambda: Decoder.of(cls).batch(records, []))
    assert_identical(*[batch and list(batch) for batch in batches])


@atdata.packable
class Mixed:
    text: str
    array: NDArray[np.int16]
    number: int | None
    real: float
    flag: bool
    raw: bytes
    more: list[int]


def outcome(path, cls, on_error):
    """Return the samples, and what was said of the damage. A view is read by offsets, past its first rows."""
    samples, said = [], []
    with warnings_allowed() as caught:
        try:
            for batch in (
                atdata.Dataset[cls](path).select([0] * 256 + [1, 2, 3, 0] * 2).ordered(4, on_error=on_error)
            ):
                samples += batch
        except atdata.AtdataError as error:
            said.append(repr(error))
    return samples[256:], said + [str(warning.message) for warning in caught]


MIXED = st.builds(
    Mixed,
    st.text(max_size=40),
    st.just(np.arange(6, dtype=np.int16).reshape(2, 3)),
    st.none() | st.integers(-(1 << 63), (1 << 64) - 1),
    st.floats(),
    st.booleans(),
    st.binary(max_size=9),
    st.lists(st.integers(-200, 200), max_size=3),
)


@settings(max_examples=150)
@given(st.just((Mixed, MIXED)) | SAMPLE_TYPES, CHANGES, st.sampled_from(["raise", "warn"]), st.data())
def test_a_shard_gives_the_same_batches_and_errors(typed, changes, on_error, data):
    cls, values = typed
    *others, last = [sample.packed for sample in data.draw(st.lists(values, min_size=4, max_size=4))]
    members = [(f"{n}.msgpack", payload) for n, payload in enumerate([*others, changed(last, changes)])]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "s.tar").write_bytes(tar_bytes(members))
        assert_identical(*both(lambda: outcome(f"{folder}/s.tar", cls, on_error)))


SIDE, SHARE = st.integers(1, 70), st.floats(0, 0.49) | st.just(0.0)


@pytest.mark.parametrize("widest", [0, 256])
@given(st.tuples(SIDE, SIDE, SIDE, SIDE), st.sampled_from([1, 3]), st.tuples(*[SHARE] * 4), st.booleans())
def test_resizing_gives_the_bytes_of_pillow(widest, sides, channels, margins, flip):
    pixels = np.random.default_rng(sides).choice(np.uint8([0, 1, 77, 254, 255]), (*sides[:2], channels))
    (height, width), (left, top, right, bottom) = sides[:2], margins
    box = left * width, top * height, (1 - right) * width, (1 - bottom) * height
    ours, twin = np.zeros((2, *sides[2:], channels), np.uint8)
    assert _kernel.native.resize(pixels, ours, box, flip, widest)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_kernel, "native", None)
        resize(pixels, twin, box=box, flip=flip)
    assert ours.tolist() == twin.tolist()


MEMBER_NAMES = st.sampled_from(
    ["a.txt", "a.TXT", "./d.e/b.x.npy", "a.cls", "a", "a.", "d/.a", "é" * 60 + ".txt"]
)
RECORDS = st.lists(st.tuples(MEMBER_NAMES, st.sampled_from([b"", b"7", bytes(512)])), min_size=1, max_size=3)


@given(st.lists(RECORDS, min_size=1, max_size=3), st.sampled_from([0, 1.5]), CHANGES)
def test_members_are_found_where_the_twin_finds_them(records, mtime, changes):
    @atdata.packable
    class Keyed:
        key: Annotated[str, atdata.Member("__key__")]

    def found():
        opened = open_records(Records(spans.buffers, spans.table, None), Decoder.of(Keyed))
        return opened and (
            list(opened.keys),
            {
                extension: [
                    bytes(view) if there else None for view, there in zip(s.views(), rows, strict=True)
                ]
                for (extension, s), rows in zip(opened.members.items(), opened.present.T, strict=True)
            },
        )

    tars = [tar_bytes(members, tarfile.PAX_FORMAT, mtime) for members in records]
    spans = Spans.of([changed(data[: headers.walk(data).spans[-1, 2]], changes) for data in tars])
    ours, twin = both(found)
    assert ours == twin


class Tokens(list):
    pass


ITEMS = st.sampled_from([0, 1 << 40, 0.5, True, None, "a", b"a", (1,), [1], np.float64(1), HTTPStatus.OK])
LISTS = st.lists(st.integers() | st.floats(), max_size=3) | st.lists(ITEMS, max_size=2)


@given(values=st.lists(LISTS | LISTS.map(Tokens) | ITEMS, max_size=3))
def test_the_same_values_count_as_plain(values):
    native, twin = both(lambda: all_plain(values))
    assert native == twin


@given(sizes=st.lists(st.integers(0, 40), max_size=80), length=st.integers(1, 50))
def test_documents_are_packed_alike(sizes, length):
    def packed():
        rows = WholeDocuments(np.array(sizes, np.uint32), length, _kernel.native)
        pieces = rows.pieces(np.arange(len(rows)))
        return pieces.counts.tolist(), pieces.documents.tolist()

    native, twin = both(packed)
    assert native == twin
