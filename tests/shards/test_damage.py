import gzip
import io
import json
import tarfile
import tracemalloc
import zlib

import msgpack
import pytest

import atdata
from atdata.errors import AtdataWarning, FormatError
from support.tars import READERS, STREAMING, Row, members_of, rows, special, tar_bytes, unbatch


@pytest.fixture(params=READERS)
def read(request):
    return lambda path, sample_type=Row: READERS[request.param](atdata.Dataset[sample_type](path))


@pytest.fixture(params=["ours", "offsets only", "manifest only", "foreign"])
def shard(request, tmp_path):
    """Ten samples of 1,024 bytes each."""
    path = tmp_path / "train-000000.tar"
    if request.param == "foreign":
        path.write_bytes(tar_bytes(members_of(rows(10))))
        return path
    atdata.write_dataset(rows(10), tmp_path)
    if request.param != "ours":
        (tmp_path / ("atdata.json" if request.param == "offsets only" else f"{path.stem}.offsets")).unlink()
    return path


def change(path, at, new=None):
    data = bytearray(path.read_bytes())
    new = bytes([data[at] ^ 1]) if new is None else new
    data[at : at + len(new)] = new
    path.write_bytes(data)


def test_a_sound_shard_gives_its_samples(shard, read):
    assert sorted(read(shard), key=lambda row: row.number) == rows(10)


@pytest.mark.parametrize(
    ("size", "place"),
    [
        (7 * 1024 + 520, "inside sample '000007'"),
        (7 * 1024 + 100, "after sample '000006'"),
        (7 * 1024, "after sample '000006'"),
        (10 * 1024, "after sample '000009'"),
        (10 * 1024 + 512, "inside its end marker"),
    ],
)
def test_a_cut_shard_is_an_error(shard, read, size, place):
    shard.write_bytes(shard.read_bytes()[:size])
    with pytest.raises(atdata.ShardError, match=f"{shard.name} ends at byte {size:,}, {place}.*cut short"):
        read(shard)


@pytest.mark.parametrize("at", [3, 105, 130, 150, 156, 258, 400])
@pytest.mark.parametrize("sample", [0, 4, 9])
def test_a_bit_flipped_in_a_header_is_an_error(shard, read, sample, at):
    change(shard, sample * 1024 + at)
    with pytest.raises(atdata.ShardError, match=f"{shard.name}.*byte {sample * 1024:,}"):
        read(shard)


@pytest.mark.parametrize("length", [512, 1024])
@pytest.mark.parametrize("sample", [0, 4])
def test_a_zeroed_header_or_sample_is_an_error(shard, read, sample, length):
    change(shard, sample * 1024, bytes(length))
    with pytest.raises(atdata.ShardError, match=shard.name):
        read(shard)


@pytest.mark.parametrize("shard", ["ours", "offsets only"], indirect=True)
def test_a_bit_flipped_in_a_payload_is_an_error_in_our_shards(shard, read):
    change(shard, shard.read_bytes().index(b"text 4"))
    with pytest.raises(atdata.ShardError, match=f"{shard.name}: sample '000004'.*checksum"):
        read(shard)


@pytest.mark.parametrize("shard", ["manifest only"], indirect=True)
def test_the_manifest_alone_still_shows_a_flipped_payload(shard, read):
    change(shard, shard.read_bytes().index(b"text 4"))
    with pytest.raises(atdata.ShardError, match=f"{shard.name}.*differ"):
        read(shard)


@pytest.mark.parametrize("reader", STREAMING)
def test_a_bit_flipped_in_a_gzip_payload_is_an_error_before_any_sample(tmp_path, reader):
    path = tmp_path / "data.tar.gz"
    path.write_bytes(gzip.compress(tar_bytes(members_of(rows(10))), compresslevel=0))
    change(path, path.read_bytes().index(b"text 4"))
    with pytest.raises(atdata.ShardError, match=path.name):
        STREAMING[reader](atdata.Dataset[Row](path))
    with pytest.raises(atdata.ShardError):
        atdata.Dataset[Row](path).head(1)


@pytest.mark.parametrize("lost", [1, 8, 40])
def test_a_cut_gzip_stream_is_an_error(tmp_path, lost):
    path = tmp_path / "data.tgz"
    path.write_bytes(gzip.compress(tar_bytes(members_of(rows(10))))[:-lost])
    with pytest.raises(atdata.ShardError, match="cut short"):
        list(atdata.Dataset[Row](path))


@pytest.mark.parametrize("suffix", [".tar", ".tar.gz"])
@pytest.mark.parametrize(
    ("content", "looks"),
    [
        (b"", "is empty"),
        (b"<!DOCTYPE html><html><body>Sign in</body></html>" * 30, "HTML page"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:abc\nsize 12\n", "Git LFS pointer"),
        (b'{"a": 1}\n' * 200, "atdata convert"),
    ],
)
def test_a_file_that_is_no_tar_is_named_for_what_it_is(tmp_path, suffix, content, looks):
    path = tmp_path / f"data{suffix}"
    path.write_bytes(content)
    for reader in (READERS if suffix == ".tar" else STREAMING).values():
        with pytest.raises(atdata.ShardError, match=f"{path.name}.*{looks}"):
            reader(atdata.Dataset[Row](path))


def test_a_wrong_suffix_is_explained(tmp_path):
    plain = tar_bytes(members_of(rows(3)))
    (tmp_path / "a.tar").write_bytes(gzip.compress(plain))
    (tmp_path / "b.tar.gz").write_bytes(plain)
    with pytest.raises(atdata.ShardError, match=r"Name it \.tar\.gz"):
        list(atdata.Dataset[Row](tmp_path / "a.tar"))
    with pytest.raises(atdata.ShardError, match=r"Name it \.tar\."):
        list(atdata.Dataset[Row](tmp_path / "b.tar.gz"))


@pytest.mark.parametrize("kind", [tarfile.LNKTYPE, tarfile.SYMTYPE])
def test_a_link_is_an_error_and_never_a_lost_sample(tmp_path, read, kind):
    path = tmp_path / "data.tar"
    path.write_bytes(tar_bytes([*members_of(rows(2)), special("copy.msgpack", kind, "000000.msgpack")]))
    with pytest.raises(atdata.ShardError, match=r"copy\.msgpack.*--hard-dereference"):
        read(path)


@atdata.packable
class Pair:
    cls: int
    txt: str


def unsorted(count, size=1):
    return [(f"{n}.cls", b"1".ljust(size)) for n in range(count)] + [(f"{n}.txt", b"a") for n in range(count)]


@pytest.mark.parametrize("sample_type", [Pair, atdata.DictSample])
@pytest.mark.parametrize(("count", "size"), [(2, 1), (200, 20_000)])
def test_members_that_lie_apart_never_give_half_samples(tmp_path, read, sample_type, count, size):
    path = tmp_path / "data.tar"
    path.write_bytes(tar_bytes(unsorted(count, size)))
    with pytest.raises(atdata.ShardError, match="tar --sort=name"):
        read(path, sample_type)
    with pytest.raises(atdata.ShardError, match="tar --sort=name"):
        atdata.Dataset[sample_type](path).head(1)


def test_members_far_apart_in_a_gzip_stream_are_explained(tmp_path):
    path = tmp_path / "data.tar.gz"
    path.write_bytes(gzip.compress(tar_bytes(unsorted(2000, 4000))))
    with pytest.raises(atdata.ShardError, match="tar --sort=name"):
        atdata.Dataset[Pair](path).head(1)


@pytest.mark.parametrize("order", [[0, 1, 1, 2], [0, 1, 2, 0], [*range(5000), 17]])
def test_a_key_twice_in_a_shard_is_an_error(tmp_path, read, order):
    path, members = tmp_path / "data.tar", members_of(rows(5000))
    path.write_bytes(tar_bytes([members[number] for number in order]))
    with pytest.raises(atdata.ShardError, match="twice"):
        read(path)


def test_a_dot_in_a_key_is_explained(tmp_path, read):
    @atdata.packable
    class Track:
        mp3: bytes

    path = tmp_path / "data.tar"
    path.write_bytes(tar_bytes([("Track 2.0.mp3", b"sound")]))
    with pytest.raises(atdata.SchemaError, match="a key ends at the first dot"):
        read(path, Track)


@pytest.mark.parametrize("shard", ["ours", "offsets only", "manifest only"], indirect=True)
@pytest.mark.parametrize("same_size", [False, True])
def test_a_replaced_shard_is_an_error_with_both_counts(shard, read, same_size):
    data = tar_bytes(members_of(rows(7, start=50)))
    shard.write_bytes(data.ljust(shard.stat().st_size, b"\0") if same_size else data)
    with pytest.raises(atdata.ShardError, match=shard.name) as caught:
        read(shard)
    message = str(caught.value).replace(str(shard), "")
    assert "10 samples" in message
    assert "holds 7" in message


def test_a_damaged_offsets_file_is_an_error_with_a_remedy(tmp_path, read):
    atdata.write_dataset(rows(10), tmp_path)
    change(tmp_path / "train-000000.offsets", 150)
    with pytest.raises(atdata.ShardError, match=r"0\.offsets is damaged.*delete it"):
        read(tmp_path)


def test_newer_formats_are_refused(tmp_path):
    atdata.write_dataset(rows(10), tmp_path)
    change(tmp_path / "train-000000.offsets", 8, b"\x02")
    with pytest.raises(FormatError, match=r"offsets has format version 2.*Upgrade"):
        list(atdata.Dataset[Row](tmp_path))
    (tmp_path / "atdata.json").write_text(json.dumps({"version": 99, "splits": "another shape"}))
    with pytest.raises(FormatError, match=r"atdata\.json has format version 99.*Upgrade"):
        atdata.load_dataset(tmp_path)


@pytest.mark.parametrize("claims", [{"samples": 1 << 41}, {"samples": 1 << 41, "data_size": 1 << 60}])
def test_a_manifest_that_claims_trillions_of_samples_is_refused_at_once(tmp_path, claims):
    atdata.write_dataset(rows(10), tmp_path)
    manifest = json.loads((tmp_path / "atdata.json").read_text())
    manifest["splits"]["train"]["shards"][0] |= claims
    (tmp_path / "atdata.json").write_text(json.dumps(manifest))
    for way in WAYS_TO_SKIP.values():
        with pytest.raises(atdata.AtdataError, match="2,199,023,255,552 samples"):
            list(way(atdata.load_dataset(tmp_path, split="train")))


def test_a_shard_that_changes_while_it_is_read_is_an_error(tmp_path):
    path = tmp_path / "data.tar"
    path.write_bytes(tar_bytes(members_of(rows(5000))))
    samples = iter(atdata.Dataset[Row](path))
    next(samples)
    path.write_bytes(tar_bytes(members_of(rows(6000, start=1))))
    with pytest.raises(atdata.ShardError, match="changed after it was opened"):
        list(samples)


def test_an_iterator_that_has_raised_raises_again(shard):
    change(shard, 4 * 1024)
    samples = iter(atdata.Dataset[Row](shard))
    for _ in range(2):
        with pytest.raises(atdata.ShardError):
            list(samples)


def claims(size, form):
    info = tarfile.TarInfo("a.msgpack")
    info.size = size
    return info.tobuf(form) + bytes(2048)


def zeros_after(start, gigabytes):
    deflater = zlib.compressobj(9, wbits=31)
    head = deflater.compress(start) + deflater.flush(zlib.Z_FULL_FLUSH)
    megabyte = deflater.compress(bytes(1 << 20)) + deflater.flush(zlib.Z_FULL_FLUSH)
    return head + megabyte * 1024 * gigabytes


def npy_of_shape(shape):
    text = f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}, }}\n".encode()
    return b"\x93NUMPY\x01\x00" + len(text).to_bytes(2, "little") + text


BOMBS = {
    "gnu.tar": lambda: claims(1 << 42, tarfile.GNU_FORMAT),
    "pax.tar": lambda: claims(1 << 42, tarfile.PAX_FORMAT),
    "within the limit.tar": lambda: claims(1_900_000_000, tarfile.USTAR_FORMAT),
    "header.tar.gz": lambda: zeros_after(claims(1 << 42, tarfile.GNU_FORMAT), 4),
    "padding.tar.gz": lambda: zeros_after(tar_bytes(members_of(rows(1))), 4),
    "shape.tar": lambda: tar_bytes([("a.npy", npy_of_shape((1 << 20, 1 << 20)))]),
    "msgpack.tar": lambda: tar_bytes([("a.msgpack", b"\x81\xa1x" + b"\x91" * 100_000 + b"\x00")]),
    "json.tar": lambda: tar_bytes([("a.json", b"[" * 100_000 + b"]" * 100_000)]),
    "array.tar": lambda: tar_bytes([("a.msgpack", b"\x81\xa1x\xdd\xff\xff\xff\xff")]),
}


@pytest.mark.parametrize("name", BOMBS)
def test_a_huge_claim_is_refused_with_little_allocated(tmp_path, name):
    (tmp_path / name).write_bytes(BOMBS[name]())
    tracemalloc.start()
    try:
        with pytest.raises((atdata.ShardError, atdata.SchemaError), match=name):
            list(atdata.Dataset(tmp_path / name).ordered())
        assert tracemalloc.get_traced_memory()[1] < 40e6
    finally:
        tracemalloc.stop()


WAYS_TO_SKIP = {
    "ordered": lambda ds: ds.ordered(on_error="warn"),
    "batched": lambda ds: ds.ordered(4, on_error="warn"),
    "shuffled": lambda ds: ds.shuffled(seed=0, on_error="warn"),
    "windowed": lambda ds: ds.shuffled(4, seed=0, window="4KB", on_error="warn"),
}


def skipping(path, way, sample_type=Row):
    iterator = WAYS_TO_SKIP[way](atdata.Dataset[sample_type](path))
    with pytest.warns(AtdataWarning, match=path.name):
        items = list(iterator)
    if isinstance(items[0], atdata.SampleBatch):
        assert {len(batch) for batch in items[:-1]} == {4}
        items = unbatch(items)
    return items, iterator.skipped


@pytest.mark.parametrize("way", WAYS_TO_SKIP)
@pytest.mark.parametrize("shard", ["ours", "offsets only", "foreign"], indirect=True)
@pytest.mark.parametrize("damaged", [0, 4, 9])
def test_warn_skips_only_the_sample_with_a_bad_header(shard, way, damaged):
    change(shard, damaged * 1024 + 3)
    samples, skipped = skipping(shard, way)
    assert (sorted(row.number for row in samples), skipped) == ([n for n in range(10) if n != damaged], 1)


@pytest.mark.parametrize("way", WAYS_TO_SKIP)
@pytest.mark.parametrize(
    ("shard", "lost"), [("ours", 3), ("offsets only", 3), ("foreign", 1)], indirect=["shard"]
)
def test_warn_keeps_what_precedes_a_cut(shard, way, lost):
    shard.write_bytes(shard.read_bytes()[: 7 * 1024 + 520])
    samples, skipped = skipping(shard, way)
    assert (sorted(row.number for row in samples), skipped) == (list(range(7)), lost)


@pytest.mark.parametrize("way", WAYS_TO_SKIP)
@pytest.mark.parametrize("header", [0, 1024, 2048, 3072])
def test_warn_drops_all_members_of_a_damaged_sample(tmp_path, way, header):
    path = tmp_path / "data.tar"
    members = [(f"{n}.{extension}", b"%d" % n) for n in range(10) for extension in ("cls", "txt")]
    path.write_bytes(tar_bytes(members, tarfile.PAX_FORMAT, mtime=0.5))
    change(path, 4 * 4096 + header + 3)
    samples, skipped = skipping(path, way, atdata.DictSample)
    expected = [{"cls": n, "txt": str(n)} for n in range(10) if n != 4]
    assert (sorted(samples, key=lambda sample: sample.cls), skipped) == (expected, 1)


@pytest.mark.parametrize("way", WAYS_TO_SKIP)
def test_warn_skips_what_does_not_decode(tmp_path, way):
    path, members = tmp_path / "data.tar", members_of(rows(10))
    members[2] = ("000002.msgpack", b"\xc1")
    members[5] = ("000005.msgpack", msgpack.packb({"number": "five", "text": ""}))
    path.write_bytes(tar_bytes(members))
    samples, skipped = skipping(path, way)
    assert (sorted(row.number for row in samples), skipped) == ([0, 1, 3, 4, 6, 7, 8, 9], 2)


def test_a_sparse_member_is_refused(tmp_path):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=tarfile.PAX_FORMAT) as archive:
        info = tarfile.TarInfo("a.bin")
        info.pax_headers = {"GNU.sparse.major": "1"}
        archive.addfile(info)
    (tmp_path / "data.tar").write_bytes(out.getvalue())
    with pytest.raises(atdata.ShardError, match="sparse"):
        list(atdata.Dataset(tmp_path / "data.tar"))
