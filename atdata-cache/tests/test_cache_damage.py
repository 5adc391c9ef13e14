import pytest

from atdata.errors import StorageError
from support.remote_data import bare_tar, load, put, rows, write_rows

READS = {
    "ordered": lambda ds: list(ds.ordered()),
    "batches": lambda ds: [sample for batch in ds.ordered(4) for sample in batch],
    "shuffled": lambda ds: sorted(ds.shuffled(seed=0), key=lambda sample: sample.number),
    "view": lambda ds: list(ds[::-1].ordered())[::-1],
}


@pytest.fixture(params=["ours", "ours.gz", "foreign", "foreign.gz", "no ranges"])
def url(request, server, served):
    server.ranges = request.param != "no ranges"
    if request.param.startswith("ours"):
        write_rows(served / "set", 30, compression="gzip" if request.param.endswith("gz") else None)
        return f"{server.url}/set/"
    name, mode = ("s.tar.gz", "w:gz") if request.param.endswith("gz") else ("s.tar", "w")
    put(served / name, bare_tar(rows(30), mode))
    return f"{server.url}/{name}"


def flip(home):
    (copy,) = home.rglob("*.tar*/*.whole")
    data = bytearray(copy.read_bytes())
    data[400_000] ^= 1
    copy.write_bytes(data)


def test_a_changed_byte_in_the_cache_is_fetched_again(server, url, atdata_home):
    ds = load(url, cache=True)
    assert list(ds.ordered()) == rows(30)
    for read in READS.values():
        flip(atdata_home)
        assert read(ds) == rows(30)
        server.reset()
        assert read(ds) == read(load(url, offline=True)) == rows(30)
        assert server.sent() < 100


def test_offline_a_changed_byte_is_blamed_on_the_cache(url, atdata_home):
    assert list(load(url, cache=True).ordered()) == rows(30)
    flip(atdata_home)
    with pytest.raises(StorageError, match=r"damaged in the cache.*Read it once online"):
        list(load(url, offline=True).ordered())
