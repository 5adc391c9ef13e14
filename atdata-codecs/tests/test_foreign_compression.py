"""Compressed tars that other programs wrote."""

import gzip
import io
import random
import struct
import tarfile
import tracemalloc
import zlib

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

import atdata
import atdata_codecs
from atdata._builtin import gzip as built_in

COMPRESS = {".tar.gz": gzip.compress, ".tar.zst": zstandard.ZstdCompressor(write_checksum=True).compress}
COMPRESSIONS = {
    c.suffixes[0]: c for c in (*built_in.atdata_compressions(), *atdata_codecs.atdata_compressions())
}
SKIPPABLE = struct.pack("<II", 0x184D2A5E, 5) + b"table"


@atdata.packable
class Line:
    txt: str


def lines(count, size=20):
    return [Line(random.Random(n).randbytes(size).hex()) for n in range(count)]


def tar_of(samples):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as archive:
        for number, sample in enumerate(samples):
            member = tarfile.TarInfo(f"{number:04d}.txt")
            member.size = len(sample.txt)
            archive.addfile(member, io.BytesIO(sample.txt.encode()))
    return out.getvalue()


def read(path, data):
    path.write_bytes(data)
    return list(atdata.Dataset[Line](path))


def refused(path, data, said):
    with pytest.raises(atdata.ShardError, match=said):
        read(path, data)


@pytest.fixture(params=list(COMPRESS))
def suffix(request):
    return request.param


@pytest.fixture
def path(tmp_path, suffix):
    return tmp_path / f"data{suffix}"


@pytest.mark.parametrize("name", ["a.tar.zst", "a.tzst", "a.tar.zstd", "A.TAR.ZST", "a.tgz"])
def test_a_folder_of_them_loads_and_shuffles(name, tmp_path):
    samples = lines(50)
    (tmp_path / name).write_bytes(COMPRESS[".tar.gz" if "gz" in name else ".tar.zst"](tar_of(samples)))
    ds = atdata.load_dataset(tmp_path, Line, split="train")
    assert list(ds) == samples
    shuffled = list(ds.shuffled(seed=0))
    assert shuffled != samples and sorted(s.txt for s in shuffled) == sorted(s.txt for s in samples)


def test_frames_may_end_anywhere(path, suffix):
    samples = lines(40, 40_000)
    data, compress = tar_of(samples), COMPRESS[suffix]
    frames = [compress(data[at : at + 700_001]) + compress(b"") for at in range(0, len(data), 700_001)]
    assert read(path, b"".join(frames)) == samples


def test_zstd_without_sizes_or_checksums_and_with_skippable_frames(tmp_path):
    stream = zstandard.ZstdCompressor(write_content_size=False).compressobj()
    frame = stream.compress(tar_of(lines(500))) + stream.flush()
    assert read(tmp_path / "a.tar.zst", SKIPPABLE + frame + SKIPPABLE) == lines(500)


@settings(max_examples=60)
@given(
    suffix=st.sampled_from(list(COMPRESS)),
    parts=st.lists(st.binary(max_size=50) | st.integers(0, 1 << 21).map(bytes), min_size=1, max_size=3),
    step=st.integers(1, 300),
)
def test_a_stream_inflates_alike_in_pieces_of_any_size(suffix, parts, step):
    data = b"".join(map(COMPRESS[suffix], parts))
    pieces = (piece for at in range(0, len(data), step) for piece in (data[at : at + step], b""))
    assert b"".join(COMPRESSIONS[suffix].inflate_stream(pieces)) == b"".join(parts)


def test_a_cut_at_any_byte_is_an_error(path, suffix):
    data = tar_of(lines(4))
    frames = COMPRESS[suffix](data[:4096]) + COMPRESS[suffix](data[4096:])
    for length in range(len(frames)):
        refused(path, frames[:length], path.name)


def test_a_flipped_bit_at_any_byte_is_an_error_or_changes_nothing(path, suffix):
    sound, errors = COMPRESS[suffix](tar_of(lines(4))), 0
    for at in range(len(sound)):
        try:
            assert read(path, sound[:at] + bytes([sound[at] ^ 1 << at % 8]) + sound[at + 1 :]) == lines(4)
        except atdata.ShardError as error:
            errors += path.name in str(error)
    assert errors > len(sound) - 20


def test_a_wrong_checksum_long_after_the_last_sample_is_an_error(path, suffix):
    data = bytearray(COMPRESS[suffix](tar_of(lines(4)) + bytes(20 << 20)))
    data[-5 if suffix == ".tar.gz" else -1] ^= 1
    refused(path, data, "can't be inflated")


def test_garbage_after_the_stream_is_an_error(path, suffix):
    refused(path, COMPRESS[suffix](tar_of(lines(4))) + b"something else", path.name)


@pytest.mark.parametrize(("content", "said"), [(b"<!DOCTYPE html><html>", "HTML"), (b"", "empty")])
def test_a_file_of_another_kind_is_called_what_it_is(path, content, said):
    refused(path, content, said)


def zeros(suffix, size, start=b""):
    """One frame of `size` zeros, in a few hundred kilobytes at most."""
    stream = (
        zlib.compressobj(1, wbits=31) if suffix == ".tar.gz" else zstandard.ZstdCompressor().compressobj()
    )
    blocks = [stream.compress(start), *(stream.compress(bytes(1 << 20)) for _ in range(size >> 20))]
    return b"".join(blocks) + stream.flush()


def peak_of(job):
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_stream_of_zeros_is_inflated_in_bounded_memory(path, suffix):
    bomb, found = zeros(suffix, 60 << 20, tar_of(lines(4))), []
    assert peak_of(lambda: found.extend(read(path, bomb))) < 40 << 20
    assert found == lines(4)


def test_endless_zeros_are_refused(path, suffix):
    bomb = zeros(suffix, 128 << 20, tar_of(lines(4)))
    assert peak_of(lambda: refused(path, bomb, "of zeros")) < 40 << 20


def test_a_member_that_claims_terabytes_is_refused_at_once(path, suffix):
    member = tarfile.TarInfo("0.txt")
    member.size = 1 << 42
    bomb = zeros(suffix, 128 << 20, member.tobuf(tarfile.GNU_FORMAT))
    assert peak_of(lambda: refused(path, bomb, path.name)) < 40 << 20


def test_a_segment_never_inflates_past_its_size(suffix):
    compression = COMPRESSIONS[suffix]
    bomb = compression.compress(bytes(64 << 20))
    assert peak_of(lambda: compression.inflate(bomb, 1000)) < 1 << 20
    assert compression.inflate(bomb, 1000) == bytes(1000)


def test_a_zstd_window_past_the_limit_is_refused_with_the_cause(tmp_path):
    options = zstandard.ZstdCompressionParameters.from_level(1, window_log=30)
    stream = zstandard.ZstdCompressor(compression_params=options).compressobj()
    refused(
        tmp_path / "a.tar.zst",
        stream.compress(tar_of(lines(4))) + stream.flush(),
        r"window of 1,073,741,824 bytes.*--long",
    )
