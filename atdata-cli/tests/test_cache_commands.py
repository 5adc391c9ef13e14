import pytest

import atdata
from support.http_server import FileServer


@pytest.mark.parametrize("ranges", [True, False])
def test_a_filled_cache_serves_offline(run, reviews, foreign, tmp_path, ranges):
    foreign("bare/a.tar")
    with FileServer(tmp_path, ranges=ranges) as server:
        ours, bare = f"{server.url}/reviews/", f"{server.url}/bare/a.tar"
        assert run("cache", "fill", ours).out == "Cached 4 shards, 39.9 kB.\n"
        run("cache", "fill", bare)
    splits = atdata.load_dataset(ours, offline=True)
    assert [len(list(split.shuffled(seed=0))) for split in splits.values()] == [30, 5]
    assert len(list(atdata.load_dataset(bare, split="train", offline=True))) == 4


def test_ls_and_clear_take_the_same_url(run, write_reviews, tmp_path):
    with FileServer(tmp_path) as server:
        first, second = (f"{server.url}/{write_reviews(name).name}/" for name in ("first", "second"))
        run("cache", "fill", first)
        run("cache", "fill", second, "--split", "test")
    assert [row.split()[:2] for row in run("cache", "ls").rows[1:3]] == [[first, "9"], [second, "3"]]
    assert "in 9 files" in run("cache", "clear", first).out
    assert all(file["url"].startswith(second) for file in run("cache", "ls", "--json").json)
    assert f"{second}test-000000.tar 1 6.1 kB 6.1 kB" in "\n".join(run("cache", "ls", second).rows)
    run("cache", "clear")
    assert run("cache", "ls", "--json").json == []


def test_another_folder_is_another_cache(run, reviews):
    with FileServer(reviews) as server:
        run("cache", "fill", f"{server.url}/", "--folder", "elsewhere")
    assert (
        run("cache", "ls", "--json").json == [] and run("cache", "ls", "--json", "--folder", "elsewhere").json
    )
    assert (
        len(list(atdata.load_dataset(f"{server.url}/", split="test", cache="elsewhere", offline=True))) == 5
    )


def test_what_cannot_be_cached_is_refused(run, reviews, monkeypatch):
    assert "no remote shards" in run("cache", "fill", reviews, status=1).err
    monkeypatch.setenv("ATDATA_CACHE_SIZE", "20kB")
    with FileServer(reviews) as server:
        assert "over the cache's cap of 20.0 kB" in run("cache", "fill", f"{server.url}/", status=1).err
