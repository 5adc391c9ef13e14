import gzip
import os
import pickle
import subprocess
import sys
import tarfile
from typing import Annotated

import pytest
from hypothesis import given
from hypothesis import strategies as st

import atdata
from atdata.errors import AtdataWarning
from support.tars import READERS, STREAMING, Row, members_of, rows, special, tar_bytes

FORMS = [tarfile.USTAR_FORMAT, tarfile.PAX_FORMAT, tarfile.GNU_FORMAT]


@atdata.packable
class Keyed:
    key: Annotated[str, atdata.Member("__key__")]
    number: int


def by_number(samples):
    return sorted(samples, key=lambda sample: sample.number)


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("second", [0, 10])
def test_tars_joined_with_cat_give_all_samples(tmp_path, reader, second):
    path = tmp_path / "data.tar"
    path.write_bytes(tar_bytes(members_of(rows(10))) + tar_bytes(members_of(rows(10, start=second))))
    assert by_number(READERS[reader](atdata.Dataset[Row](path))) == by_number(rows(10) + rows(10, second))


def test_our_own_shards_and_gzip_files_can_be_joined(tmp_path):
    shards = atdata.write_dataset(rows(20), tmp_path / "ours", max_shard_samples=10)["train"].shard_list
    parts = [(tmp_path / shard).read_bytes() for shard in shards]
    (tmp_path / "all.tar").write_bytes(b"".join(parts))
    (tmp_path / "all.tgz").write_bytes(b"".join(map(gzip.compress, parts)))
    assert list(atdata.Dataset[Row]([tmp_path / "all.tar", tmp_path / "all.tgz"])) == rows(20) * 2


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("folder", ["", "v1.2/", "long" * 22 + "/données/"])
def test_what_a_mac_adds_is_ignored_and_keys_stay_whole(tmp_path, reader, form, folder):
    members = [special("./", tarfile.DIRTYPE), ("./.DS_Store", b"junk"), special("./v1.2", tarfile.DIRTYPE)]
    for name, data in members_of(rows(10)):
        members += [(f"./{folder}._{name}", b"junk"), (f"./{folder}{name}", data)]
    (tmp_path / "data.tar").write_bytes(tar_bytes(members, form, mtime=0.5 if form == FORMS[1] else 1))
    found = READERS[reader](atdata.Dataset[Keyed](tmp_path / "data.tar"))
    assert by_number(found) == [Keyed(f"{folder}{number:06d}", number) for number in range(10)]


@pytest.mark.parametrize("form", ["ustar", "posix", "gnu", "oldgnu", "v7"])
def test_the_tar_program_s_formats_load(tmp_path, form):
    (tmp_path / "files").mkdir()
    for name, data in members_of(rows(10)):
        (tmp_path / "files" / name).write_bytes(data)
    subprocess.run(
        ["tar", f"--format={form}", "-cf", "data.tar", "-C", "files", "."], cwd=tmp_path, check=True
    )
    for reader in READERS.values():
        assert by_number(reader(atdata.Dataset[Row](tmp_path / "data.tar"))) == rows(10)


def test_one_key_in_two_shards_is_two_samples(tmp_path):
    for name in ("a.tar", "b.tar"):
        (tmp_path / name).write_bytes(tar_bytes(members_of(rows(1))))
    for reader in READERS.values():
        assert reader(atdata.Dataset[Row](tmp_path / "{a,b}.tar")) == rows(1) * 2


def test_a_file_without_an_extension_is_reported(tmp_path):
    (tmp_path / "data.tar").write_bytes(tar_bytes([("README", b"hello"), *members_of(rows(3))]))
    with pytest.warns(AtdataWarning, match="'README' has no extension"):
        assert list(atdata.Dataset[Row](tmp_path / "data.tar")) == rows(3)


def test_an_archive_without_members_is_an_empty_dataset(tmp_path):
    (tmp_path / "data.tar").write_bytes(tar_bytes([]))
    for reader in READERS.values():
        assert reader(atdata.Dataset[Row](tmp_path / "data.tar")) == []
    assert not atdata.Dataset[Row](tmp_path / "data.tar")


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("extension", ["pkl", "pickle", "pyd", "pth"])
def test_a_pickle_is_never_unpickled(tmp_path, extension):
    data = pickle.dumps(Trap(str(tmp_path / "sprung")))
    (tmp_path / "data.tar").write_bytes(tar_bytes([(f"a.{extension}", data)]))
    assert list(atdata.Dataset(tmp_path / "data.tar")) == [{extension: data}]
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("count", [10, 1000])
def test_a_rewritten_shard_is_scanned_afresh(tmp_path, count):
    path = tmp_path / "data.tar"
    path.write_bytes(tar_bytes(members_of(rows(count))))
    before = path.stat()
    assert len(atdata.Dataset[Row](path)) == count
    path.write_bytes(tar_bytes(members_of(rows(count - 3))).ljust(before.st_size, b"\0"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert READERS["indexed"](atdata.Dataset[Row](path)) == rows(count - 3)


def test_a_scan_is_cached_under_the_home_and_never_beside_the_shard(tmp_path, atdata_home):
    path = tmp_path / "data.tar"
    path.write_bytes(tar_bytes(members_of(rows(1000))))
    assert len(atdata.Dataset[Row](path)) == 1000
    assert os.listdir(tmp_path) == ["data.tar"]
    [cached] = [file for file in atdata_home.rglob("*") if file.is_file()]
    written = cached.stat().st_mtime_ns
    assert atdata.Dataset[Row](path)[-1] == rows(1000)[-1]
    assert cached.stat().st_mtime_ns == written
    cached.write_bytes(b"damaged")
    assert len(atdata.Dataset[Row](path)) == 1000


def test_gzip_has_no_length_but_can_still_be_listed_and_tested(tmp_path):
    path = tmp_path / "data.tar.gz"
    path.write_bytes(gzip.compress(tar_bytes(members_of(rows(10)))))
    ds = atdata.Dataset[Row](path)
    assert ds
    assert list(ds) == rows(10)
    assert by_number(ds.shuffled(seed=0)) == rows(10) != list(ds.shuffled(seed=0))
    for impossible in (len, lambda ds: ds[0], lambda ds: ds[-1], lambda ds: ds.shuffled(window=None)):
        with pytest.raises(TypeError, match=f"{path.name}.*atdata convert"):
            impossible(ds)


@pytest.mark.parametrize("size", [70_000, 3 << 20])
def test_large_members_are_counted_and_read(tmp_path, size):
    members = [
        (f"{n}.{extension}", bytes([n]) * size) for n in range(40 if size < 1e6 else 4) for extension in "ab"
    ]
    data = tar_bytes(members, tarfile.PAX_FORMAT, mtime=0.5)
    (tmp_path / "data.tar").write_bytes(data)
    (tmp_path / "data.tgz").write_bytes(gzip.compress(data, 1))
    expected = [{"a": payload, "b": payload} for _, payload in members[::2]]
    assert READERS["indexed"](atdata.Dataset(tmp_path / "data.tar")) == expected
    assert list(atdata.Dataset(tmp_path / "data.tgz")) == expected
    (tmp_path / "data.tar").write_bytes(data[: len(data) - 2 * size])
    with pytest.raises(atdata.ShardError, match="cut short"):
        len(atdata.Dataset(tmp_path / "data.tar"))


def test_many_shards_are_not_opened_by_loading_and_shuffle_with_few_descriptors(tmp_path):
    for number in range(600):
        (tmp_path / f"{number}.tar").write_bytes(tar_bytes(members_of(rows(2, start=2 * number))))
    program = """
import resource, sys, atdata
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
opened = []
sys.addaudithook(lambda event, args: event == "open" and ".tar" in str(args[0]) and opened.append(args[0]))
ds = atdata.load_dataset(sys.argv[1], split="train")
assert not opened
for window in (None, "64KB"):
    assert sorted(sample.number for sample in ds.shuffled(seed=0, window=window)) == list(range(1200))
assert opened
heavy = {"torch", "webdataset", "pyarrow", "s3fs", "gcsfs", "fsspec", "PIL"} & set(sys.modules)
assert not heavy, heavy
"""
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)


KEYS = st.text("ab_é0 ", min_size=1, max_size=70) | st.from_regex(r"\A[a-c]{1,60}\.d/[a-c]{1,60}\Z")
PAYLOADS = (
    st.binary(max_size=40)
    | st.sampled_from([0, 511, 512, 513, 1024, 700_000]).map(bytes)
    | st.just(tar_bytes(members_of(rows(2))))
)
SAMPLES = st.dictionaries(
    KEYS, st.dictionaries(st.sampled_from(["bin", "raw", "x.y"]), PAYLOADS, min_size=1), max_size=8
)
ARCHIVES = st.builds(
    lambda samples, form, mtime: tar_bytes(
        [
            (f"{key}.{extension}", data)
            for key, members in samples.items()
            for extension, data in members.items()
        ],
        form,
        mtime,
    ),
    SAMPLES,
    st.sampled_from(FORMS[1:]),
    st.sampled_from([0, 0.5]),
)


def as_tarfile_reads(path):
    with tarfile.open(path) as archive:
        return [(info.name, archive.extractfile(info).read()) for info in archive]


def flat(samples):
    return [
        (f"{sample['__key__']}.{extension}", data) for sample in samples for extension, data in sample.items()
    ]


@given(ARCHIVES)
def test_the_reader_agrees_with_tarfile(tmp_path_factory, data):
    folder = tmp_path_factory.mktemp("agree")
    (folder / "data.tar").write_bytes(data)
    (folder / "data.tgz").write_bytes(gzip.compress(data, 1))
    expected = as_tarfile_reads(folder / "data.tar")
    for reader in ("ordered", "batched", "indexed"):
        assert flat(READERS[reader](atdata.Dataset(folder / "data.tar"))) == expected
    assert flat(atdata.Dataset(folder / "data.tgz")) == expected
    assert sorted(flat(STREAMING["windowed"](atdata.Dataset(folder / "data.tgz")))) == sorted(expected)


@given(ARCHIVES, st.data())
def test_a_shard_cut_at_any_byte_is_an_error_or_loses_nothing(tmp_path_factory, data, draw):
    path = tmp_path_factory.mktemp("cut") / "data.tar"
    path.write_bytes(data)
    expected = sorted(as_tarfile_reads(path))
    near_a_block = st.builds(lambda b, d: b * 512 + d, st.integers(0, len(data) // 512), st.integers(0, 1))
    path.write_bytes(data[: draw.draw(st.integers(0, len(data)) | near_a_block)])
    outcomes = []
    for reader in READERS.values():
        try:
            outcomes.append(sorted(flat(reader(atdata.Dataset(path)))))
        except atdata.ShardError:
            outcomes.append(None)
    assert outcomes in ([None] * len(READERS), [expected] * len(READERS))
