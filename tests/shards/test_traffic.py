"""What other programs' shards cost to count, to take turns among, and to shuffle."""

import multiprocessing
import tracemalloc

import pytest

import atdata
from support.http_server import FileServer
from support.remote_data import Blob, bare_tar, numbers, put, rows
from support.world import rewrite


@pytest.fixture
def server(tmp_path):
    with FileServer(tmp_path) as running:
        yield running


def serve(server, shards, count, size, suffix=""):
    """Return the shards' pattern, and their bytes."""
    contents = [
        bare_tar(rows(count, start=n * count, size=size), "w:gz" if suffix else "w") for n in range(shards)
    ]
    for number, content in enumerate(contents):
        put(server.folder / f"{number}.tar{suffix}", content)
    return f"{server.url}/{{0..{shards - 1}}}.tar{suffix}", sum(map(len, contents))


def test_a_list_of_remote_shards_takes_one_download(server):
    url, size = serve(server, 3, 10, 20_000)
    assert list(atdata.Dataset[Blob](url)) == rows(30)
    assert server.sent() < 1.05 * size


def test_what_counting_downloaded_is_not_served_once_the_shard_is_another(server):
    ds = atdata.Dataset[Blob](serve(server, 1, 10, 20_000)[0])
    assert len(ds) == 10
    rewrite(server.folder / "0.tar", bare_tar(rows(10, start=50)))
    with pytest.raises(atdata.ShardError, match="changed after"):
        ds.head()


def _rank(url, rank):
    assert sum(map(len, atdata.Dataset[Blob](url).shuffled(4, seed=0, rank=rank, world_size=4))) == 16


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_ranks_of_one_machine_share_one_count(server):
    url, size = serve(server, 8, 8, 10_000)
    server.delay = 0.02
    ranks = [multiprocessing.get_context("fork").Process(target=_rank, args=(url, n)) for n in range(4)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    assert [rank.exitcode for rank in ranks] == [0] * 4
    assert server.sent() < 2.05 * size


def test_taking_turns_among_many_compressed_shards_begins_each_twice_at_most(server):
    _, size = serve(server, 50, 30, 500, ".gz")
    mixed = atdata.interleave([atdata.Dataset[Blob](f"{server.url}/{n}.tar.gz") for n in range(50)])
    assert numbers(mixed.ordered()) == [30 * shard + turn for turn in range(30) for shard in range(50)]
    assert server.sent() < 3.05 * size  # Counting takes one more.


def peak_of(samples):
    tracemalloc.start()
    try:
        return sum(1 for _ in samples), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("remote", [False, True])
def test_a_window_of_samples_far_above_the_mean_is_read_in_parts(server, compression, remote):
    samples = (Blob(n, bytes(300_000 * (n < 200))) for n in range(10_000))
    atdata.write_dataset(samples, server.folder / "set", compression=compression)
    ds = atdata.load_dataset(f"{server.url if remote else server.folder}/set/", Blob, split="train")
    count, peak = peak_of(ds[:200].shuffled(seed=0, window="2MB"))
    assert count == 200 and peak < 38e6


def test_compressed_shards_side_by_side_share_their_buffers(tmp_path):
    content = bare_tar([Blob(n, bytes(20_000)) for n in range(120)], "w:gz")
    for number in range(32):
        put(tmp_path / f"{number}.tar.gz", content)
    count, peak = peak_of(atdata.Dataset[Blob](tmp_path).shuffled(seed=0, window="1MB"))
    assert count == 32 * 120 and peak < 35e6
