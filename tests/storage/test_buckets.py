"""What holds for both S3 and GCS."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import atdata
from atdata._finding.sources import open_source
from support.remote_data import Blob, bare_tar, load, numbers, rows, write_rows


def upload(bucket, name, content):
    with open_source(bucket.url, bucket.options).create(f"{bucket.url}/{name}") as out:
        out.write(content)


def objects(bucket):
    return sorted(open_source(bucket.url, bucket.options).list(bucket.url))


def write(bucket, count, **options):
    return write_rows(f"{bucket.url}/set", count, storage_options=bucket.options, **options)


def read(bucket, path="set", **options):
    return load(f"{bucket.url}/{path}", storage_options=bucket.options, **options)


def test_what_is_written_reads_back_in_every_way(bucket):
    assert list(write(bucket, 30, max_shard_samples=10)["train"]) == rows(30)
    ds = pickle.loads(pickle.dumps(read(bucket)))
    assert (len(ds), ds[17], list(ds)) == (30, rows(30)[17], rows(30))
    assert sorted(numbers(ds.shuffled(seed=0))) == list(range(30))
    assert not [name for name in objects(bucket) if "/." in name]


def test_a_shard_of_several_parts_reads_back(bucket):
    write(bucket, 18, size=1_000_000)
    assert list(read(bucket)) == rows(18, size=1_000_000)


def test_files_braces_globs_and_prefixes_find_their_splits(bucket):
    names = ["d/train-2.tar", "d/train-10.tar", "d/val/a b.tar", "d/.hidden/test.tar", "d2/test.tar"]
    for start, name in enumerate(names):
        upload(bucket, name, bare_tar(rows(1, start=start)))

    def found(path, **options):
        splits = atdata.load_dataset(f"{bucket.url}/{path}", Blob, storage_options=bucket.options, **options)
        return {name: numbers(split) for name, split in splits.items()}

    assert found("d") == found("d/") == found("d/**/*.tar") == {"train": [0, 1], "validation": [2]}
    assert found("d/*.tar") == found("d/train-{2,10}.tar") == {"train": [0, 1]}
    assert found("d/train-?.tar") == found("d/train-2.tar") == {"train": [0]}
    assert found("d", data_files={"test": "*/a*.tar"}) == {"test": [2]}


@pytest.mark.parametrize("path", ["/nothing/", "/*.tar", "/s.tar", "-absent/set/"])
def test_what_is_not_there_is_an_error(bucket, path):
    with pytest.raises(FileNotFoundError, match=bucket.name):
        list(load(bucket.url + path, storage_options=bucket.options))


def test_a_new_load_sees_a_new_shard(bucket):
    for start in range(2):
        upload(bucket, f"d/{start}.tar", bare_tar(rows(1, start=start)))
        assert numbers(read(bucket, "d")) == list(range(start + 1))


@pytest.mark.slow
def test_an_overwrite_leaves_only_the_new_shards_and_other_files(bucket):
    write(bucket, 5, max_shard_samples=1)
    upload(bucket, "set/notes.txt", b"mine")
    with pytest.raises(FileExistsError):
        write(bucket, 1)
    write(bucket, 2, start=50, max_shard_samples=1, overwrite=True)
    assert numbers(read(bucket)) == [50, 51]
    assert len([name for name in objects(bucket) if name.endswith(".tar")]) == 2
    assert "set/notes.txt" in objects(bucket)


def test_a_write_that_raises_leaves_the_old_dataset_and_nothing_else(bucket):
    def failing():
        yield from rows(5, start=50)
        raise RuntimeError("no more")

    write(bucket, 3)
    before = objects(bucket)
    with pytest.raises(RuntimeError, match="no more"):
        atdata.write_dataset(
            failing(),
            f"{bucket.url}/set",
            max_shard_samples=2,
            overwrite=True,
            storage_options=bucket.options,
        )
    assert (list(read(bucket)), objects(bucket)) == (rows(3), before)


def test_two_writers_both_land(s3_bucket):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda split: write(s3_bucket, 4, split=split, max_shard_samples=2), ["train", "test"]))
    splits = atdata.load_dataset(f"{s3_bucket.url}/set", Blob, storage_options=s3_bucket.options)
    assert {name: list(split) for name, split in splits.items()} == {"train": rows(4), "test": rows(4)}


def test_a_listing_is_cached_for_offline_use_and_tied_to_its_endpoint(bucket):
    upload(bucket, "d/a.tar", bare_tar(rows(3)))
    list(read(bucket, "d/*.tar", cache=True))
    upload(bucket, "d/b.tar", bare_tar(rows(3)))
    assert list(read(bucket, "d/*.tar", offline=True)) == rows(3)
    with pytest.raises(FileNotFoundError, match="another endpoint"):
        load(f"{bucket.url}/d/*.tar", offline=True)


def test_offline_mode_refuses_to_write(bucket, monkeypatch):
    monkeypatch.setenv("ATDATA_OFFLINE", "1")
    with pytest.raises(atdata.AtdataError, match="offline"):
        write(bucket, 1)
    monkeypatch.delenv("ATDATA_OFFLINE")
    assert objects(bucket) == []


@pytest.mark.parametrize(("scheme", "module", "extra"), [("s3", "s3fs", "s3"), ("gs", "gcsfs.core", "gcs")])
def test_without_the_extra_the_error_gives_the_install_command(server, monkeypatch, scheme, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf'pip install "\.\[{extra}\]"'):
        load(f"{scheme}://bucket/set/", storage_options={"endpoint_url": server.url})
