import math
import multiprocessing
import os
import random

import pytest

import atdata
import atdata_cache as cache
from atdata.errors import AtdataWarning, StorageError
from support.remote_data import Blob, bare_tar, load, numbers, put, rows, write_rows

TEN = rows(10)


def stored_bytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def cached_shards(under=None, folder=None):
    files = cache.cached_files(under, folder)
    return [file.url.rpartition("/")[2] for file in files if file.url.endswith(".tar")]


def every_read(ds):
    exact, windowed = ds.shuffled(seed=3, window=None), ds.shuffled(seed=3)
    return list(ds), numbers(exact), numbers(windowed), len(ds), ds[-1]


def test_nothing_is_cached_unless_asked(dataset_url):
    list(load(dataset_url))
    assert cache.cached_files() == []


def test_a_second_epoch_downloads_nothing(server, dataset_url):
    ds = load(dataset_url, cache=True)
    assert list(ds) == rows(60)
    server.reset()
    assert list(ds) == rows(60)
    assert server.sent(".tar") == 0
    assert list(load(dataset_url, cache=True)) == rows(60)
    assert server.sent() < 20


@pytest.mark.parametrize("written", ["with offsets", "bare"])
@pytest.mark.parametrize(
    "one_pass",
    [
        list,
        lambda ds: list(ds.shuffled(seed=0, window="300KB")),
        lambda ds: list(ds.shuffled(seed=0, window=None)),
        lambda ds: [ds[row] for row in random.Random(0).sample(range(60), 60)],
    ],
    ids=["ordered", "windowed", "exact", "indexed"],
)
def test_after_one_pass_in_any_order_every_read_works_offline(server, served, dataset_url, written, one_pass):
    if written == "bare":
        dataset_url = server.url + "/bare-{0..2}.tar"
        for shard in range(3):
            put(served / f"bare-{shard}.tar", bare_tar(rows(20, start=20 * shard)))
    one_pass(load(dataset_url, cache=True))
    online = every_read(load(dataset_url))
    server.reset()
    assert every_read(load(dataset_url, offline=True)) == online
    assert server.requests == []
    assert all(file.cached == file.size for file in cache.cached_files())


@pytest.mark.parametrize(
    "settings",
    [{"ranges": False}, {"ranges": False, "framing": "chunked"}, {"validator": None}, {"framing": "close"}],
)
def test_files_from_a_plain_server_work_offline(server, dataset_url, settings):
    vars(server).update(settings)
    order = numbers(load(dataset_url, cache=True).shuffled(seed=0))
    server.stop()
    assert numbers(load(dataset_url, offline=True).shuffled(seed=0)) == order
    assert list(load(dataset_url, offline=True)) == rows(60)


def test_the_environment_switches_offline_mode_on(server, dataset_url, monkeypatch, tmp_path):
    list(load(dataset_url, cache=True))
    write_rows(tmp_path / "local", 2)
    server.reset()
    monkeypatch.setenv("ATDATA_OFFLINE", "1")
    assert list(load(dataset_url.rstrip("/"))) == rows(60)
    assert list(atdata.Dataset[Blob](f"{dataset_url}train-000001.tar")) == rows(20, start=20)
    assert list(load(tmp_path / "local")) == rows(2)
    assert server.requests == []
    assert len(load(dataset_url, offline=False)) == 60
    assert server.requests
    monkeypatch.setenv("ATDATA_OFFLINE", "maybe")
    with pytest.raises(ValueError, match="ATDATA_OFFLINE"):
        load(dataset_url)


def test_offline_says_what_is_missing(server, dataset_url):
    with pytest.raises(FileNotFoundError, match=r"/set.* is not in the cache.*cache=True"):
        load(dataset_url, offline=True)
    assert server.requests == []
    assert load(dataset_url, cache=True)[0] == rows(1)[0]
    ds = load(dataset_url, offline=True)
    assert ds[0] == rows(1)[0]
    with pytest.raises(StorageError, match=r"train-000000\.tar: offline.*lacks bytes [\d,]+ to"):
        ds[15]
    with pytest.raises(StorageError, match=r"train-000002\.tar.*offline"):
        ds[59]


def test_a_cached_row_costs_a_page_and_not_a_shard(server, served):
    write_rows(served / "big", 200)
    assert load(f"{server.url}/big", cache=True)[100] == rows(1, start=100)[0]
    assert server.sent(".tar") < 300_000


@pytest.mark.parametrize("names", [("a/s.tar", "b/s.tar"), ("s.tar?id=1", "s.tar?id=2")])
def test_two_locations_with_one_name_keep_their_own_contents(server, served, names):
    server.validator = "date"
    for start, name in enumerate(names):
        put(path := served / name.partition("?")[0], bare_tar(rows(1, start=start)))
        os.utime(path, (1e9, 1e9))
        assert numbers(load(f"{server.url}/{name}", cache=True)) == [start]
    assert [numbers(load(f"{server.url}/{name}", offline=True)) for name in names] == [[0], [1]]


@pytest.mark.parametrize("validator", ["etag", None])
def test_a_changed_object_gives_the_new_content_and_frees_the_old(server, served, atdata_home, validator):
    server.validator = validator
    for start in (0, 10):
        put(served / "s.tar", bare_tar(rows(10, start=start)))
        assert list(load(f"{server.url}/s.tar", cache=True)) == rows(10, start=start)
    assert list(load(f"{server.url}/s.tar", offline=True)) == rows(10, start=10)
    assert stored_bytes(atdata_home) < 1.1 * (served / "s.tar").stat().st_size


@pytest.mark.parametrize("ranges", [True, False])
def test_a_failed_download_leaves_nothing(server, served, atdata_home, ranges):
    server.ranges = ranges
    put(served / "s.tar", bare_tar(rows(100)))
    server.fail("s.tar", drop=1_500_000, times=math.inf)
    with pytest.raises(StorageError, match="Gave up"):
        list(load(f"{server.url}/s.tar", cache=True, storage_options={"retries": 0}))
    assert cached_shards() == []
    assert stored_bytes(atdata_home) < 2_000
    server.faults.clear()
    assert list(load(f"{server.url}/s.tar", cache=True)) == rows(100)


def test_a_page_that_was_lost_in_a_crash_is_never_served(dataset_url, atdata_home):
    assert load(dataset_url, cache=True)[0] == rows(1)[0]
    (part,) = atdata_home.rglob("*000000.tar-*/*.part")
    with part.open("r+b") as file:
        file.seek(4096)
        file.write(bytes(4096))
    with pytest.raises(StorageError, match="lacks bytes"):
        load(dataset_url, offline=True)[0]
    assert list(load(dataset_url, cache=True)) == rows(60)


def test_a_cached_shard_that_was_cut_short_is_fetched_again(dataset_url, atdata_home):
    list(load(dataset_url, cache=True))
    (whole,) = atdata_home.rglob("*000001.tar-*/*.whole")
    os.truncate(whole, 1000)
    assert list(load(dataset_url, cache=True)) == rows(60)


def test_the_least_recently_used_shard_goes_first(server, served, atdata_home, monkeypatch):
    monkeypatch.setenv("ATDATA_CACHE_SIZE", "500KB")
    for name in "abc":
        put(served / f"{name}.tar", bare_tar(TEN))
    for name in "abac":
        assert list(load(f"{server.url}/{name}.tar", cache=True)) == TEN
    assert cached_shards() == ["a.tar", "c.tar"]
    assert stored_bytes(atdata_home) <= 500_000
    with pytest.raises(StorageError, match=r"b\.tar.*evicted"):
        list(load(f"{server.url}/b.tar", offline=True))


def test_a_manifest_and_offsets_stay_as_long_as_their_shards(server, served, dataset_url, monkeypatch):
    monkeypatch.setenv("ATDATA_CACHE_SIZE", "1.6MB")
    ds = load(dataset_url, cache=True)
    for name in "ab":
        list(ds)
        put(served / f"{name}.tar", bare_tar(TEN))
        list(load(f"{server.url}/{name}.tar", cache=True))
    assert "a.tar" not in cached_shards()
    assert list(load(dataset_url, offline=True)) == rows(60)


def test_a_dataset_over_the_cap_keeps_a_steady_part(server, dataset_url, atdata_home, monkeypatch):
    monkeypatch.setenv("ATDATA_CACHE_SIZE", "1MB")
    ds = load(dataset_url, cache=True)
    with pytest.warns(AtdataWarning, match="ATDATA_CACHE_SIZE"):
        assert list(ds) == rows(60)
    for epoch in range(2):
        server.reset()
        assert sorted(numbers(ds.shuffled(seed=0, epoch=epoch, window="300KB"))) == list(range(60))
        assert len({request.path for request in server.asked(".tar")}) == 1
    assert stored_bytes(atdata_home) <= 1_000_000


def test_a_cache_that_cannot_be_written_warns_and_reads_on(dataset_url, tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(AtdataWarning, match="without being cached"):
        assert list(load(dataset_url, cache=tmp_path / "file")) == rows(60)


def _read_shuffled(url, seed):
    samples = load(url, cache=True).shuffled(seed=seed, window="300KB")
    assert sorted(samples, key=lambda sample: sample.number) == rows(60)


@pytest.mark.filterwarnings("ignore:.*doesn't fit", "ignore:.*fork")
@pytest.mark.parametrize("cap", [1_000_000, 10_000_000])
def test_several_processes_share_one_cache(server, dataset_url, atdata_home, monkeypatch, cap):
    monkeypatch.setenv("ATDATA_CACHE_SIZE", str(cap))
    fork = multiprocessing.get_context("fork")
    readers = [fork.Process(target=_read_shuffled, args=(dataset_url, seed)) for seed in range(4)]
    for reader in readers:
        reader.start()
    for reader in readers:
        reader.join()
    assert [reader.exitcode for reader in readers] == [0] * 4
    assert stored_bytes(atdata_home) <= min(cap, 1_400_000)
    if cap > 1_400_000:
        assert list(load(dataset_url, offline=True)) == rows(60)


def test_a_new_signature_finds_the_cached_shard_and_no_secret_is_stored(server, served, atdata_home):
    put(served / "s.tar", bare_tar(TEN))
    url = server.url.replace("://", "://me:hunter2@") + "/s.tar?token=hunter2&X-Amz-Signature=hunter2"
    list(load(url, cache=True, storage_options={"headers": {"X-Key": "hunter2"}}))
    assert list(load(url + "-renewed", offline=True)) == TEN
    files = [path for path in atdata_home.rglob("*") if path.is_file()]
    assert cached_shards() == ["s.tar"]
    assert not any(b"hunter2" in bytes(path) + path.read_bytes() for path in files)


def test_an_expired_signature_does_not_undo_the_cache(server, served):
    put(served / "s.tar", bare_tar(TEN))
    list(load(f"{server.url}/s.tar", cache=True))
    server.query = "sig=new"
    with pytest.raises(PermissionError):
        list(load(f"{server.url}/s.tar", cache=True))
    assert list(load(f"{server.url}/s.tar", offline=True)) == TEN


def test_the_cache_is_listed_and_cleared_by_the_url_as_typed(server, served, dataset_url, tmp_path):
    folder, pattern = tmp_path / "cache", server.url + "/set2/{a,b}.tar"
    for name in "ab":
        put(served / "set2" / f"{name}.tar", bare_tar(TEN))
    for url in (dataset_url, pattern):
        list(load(url, cache=folder))
    (folder / "mine.txt").touch()
    assert cached_shards() == []
    assert cached_shards(pattern, folder) == ["a.tar", "b.tar"]
    assert len(cache.clear(f"{server.url}/set", folder)) == 7
    assert cached_shards(None, folder) == ["a.tar", "b.tar"]
    assert len(list(load(pattern, cache=folder, offline=True))) == 20
    cache.clear(None, folder)
    assert stored_bytes(folder) == 0
    assert (folder / "mine.txt").exists()


@pytest.mark.parametrize("value", [5, "s3://bucket/cache"])
def test_a_cache_that_is_no_local_folder_is_refused(dataset_url, value):
    with pytest.raises(ValueError, match="cache must be"):
        load(dataset_url, cache=value)
