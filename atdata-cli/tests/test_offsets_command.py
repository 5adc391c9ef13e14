import json

import pytest

import atdata
from support.http_server import FileServer
from support.view_data import Row, numbers, write_foreign, write_tar


@pytest.fixture
def folder(tmp_path):
    for part in range(3):
        write_foreign(tmp_path / "set" / f"{part}.tar", range(10 * part, 10 * part + 10))
    return tmp_path / "set"


def test_readers_then_count_nothing_and_check_each_sample(run, folder):
    shards = {path: path.read_bytes() for path in folder.iterdir()}
    result = run("offsets", folder)
    assert (result.status, result.rows) == (0, ["Wrote the offsets of 3 shards, 30 samples."])
    assert all(path.read_bytes() == data for path, data in shards.items())
    assert run("offsets", folder).rows == ["Wrote the offsets of 0 shards, 0 samples; 3 had them already."]
    with FileServer(folder) as server:
        ds = atdata.Dataset[Row](server.url + "/{0..2}.tar")
        assert len(ds) == 30 and server.sent(".tar") < 10
        assert numbers(ds) == list(range(30))
    data = bytearray(shards[folder / "1.tar"])
    data[600] ^= 1
    (folder / "1.tar").write_bytes(data)
    with pytest.raises(atdata.ShardError, match="fails its checksum"):
        list(atdata.Dataset[Row](folder))


def test_samples_of_several_members_stay_the_same(run, tmp_path):
    write_tar(tmp_path / "s.tar", [(f"{n}.{kind}", b"%d" % n) for n in range(5) for kind in ("cls", "txt")])
    before = list(atdata.Dataset(tmp_path / "s.tar"))
    assert run("offsets", tmp_path / "s.tar").status == run("verify", tmp_path / "s.tar").status == 0
    assert list(atdata.Dataset(tmp_path / "s.tar")) == before


def test_damaged_and_compressed_shards_get_none(run, folder):
    (folder / "1.tar").write_bytes((folder / "1.tar").read_bytes()[:3000])
    write_foreign(folder / "3.tar.gz", range(5))
    result = run("offsets", folder, status=1)
    assert "1.tar ends at byte 3,000" in result.err and "3.tar.gz" in result.err
    assert sorted(path.name for path in folder.iterdir() if ".tar" not in path.name) == [
        "0.columns",
        "0.offsets",
        "2.columns",
        "2.offsets",
    ]


def test_a_place_that_is_read_only_is_refused_before_any_download(run, folder):
    with FileServer(folder) as server:
        result = run("offsets", server.url + "/{0..2}.tar", status=1)
        assert "read-only" in result.err
        assert server.sent(".tar") < 10


def test_counts_that_other_programs_left_are_checked_and_never_believed(run, folder):
    (folder / "sizes.json").write_text(json.dumps({"0.tar": 12, "1.tar": 10}))
    (folder / "1_stats.json").write_text(json.dumps({"count": 20, "successes": 11}))
    (folder / "shardindex.json").write_text(json.dumps({"shardlist": [{"url": "2.tar", "nsamples": 9}]}))
    ds = atdata.Dataset[Row](folder)
    assert (len(ds), ds[10].n) == (30, 10)
    said = run("offsets", folder).err
    assert all(words in said for words in ("sizes.json says 12", "1_stats.json says 11", "index.json says 9"))
    assert said.count("warning") == 3
