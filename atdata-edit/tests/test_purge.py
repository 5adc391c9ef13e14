import gzip
import os
from itertools import count

import pytest

import atdata
from atdata.errors import ArgumentError, DatasetNotFoundError, MissingFileError, UnsupportedError
from atdata.local import LocalIndex
from support.tars import tar_bytes


def people(stop=30, note="first"):
    return [{"name": f"person-{n:03d}", "note": note} for n in range(stop)]


def names(path, **options):
    return [row["name"] for row in atdata.load_dataset(path, split="train", **options)]


def holders(word, *folders):
    files = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    return [
        path.name
        for path in files
        if word in (gzip.decompress if path.suffix == ".gz" else bytes)(path.read_bytes())
    ]


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_no_byte_is_left_and_the_others_keep_their_keys_and_order(tmp_path, atdata_home, compression):
    folder = tmp_path / "people"
    ds = atdata.write_dataset(people(), folder, max_shard_samples=10, compression=compression)["train"]
    next(folder.glob("train-000001*.columns")).unlink()
    assert len(ds.column("name")) == 30 and holders(b"person-012", atdata_home)
    atdata.purge(folder, ["000012", *(f"{n:06d}" for n in range(20, 30))])
    assert not holders(b"person-012", folder, atdata_home) and not holders(b"person-02", folder, atdata_home)
    rest = [n for n in range(20) if n != 12]
    assert names(folder) == [f"person-{n:03d}" for n in rest]
    more = atdata.write_dataset(people(1), folder, append=True)["train"]
    assert more.column("__key__") == [f"{n:06d}" for n in [*rest, 30]]


def test_versions_that_need_the_shards_are_listed_and_with_force_say_why_they_fail(tmp_path, atdata_home):
    folder, other = tmp_path / "people", LocalIndex(tmp_path / "other.db")
    LocalIndex().save("old", atdata.write_dataset(people(), folder, max_shard_samples=10))
    now = atdata.write_dataset(people(note="second"), folder, max_shard_samples=10, overwrite=True)["train"]
    other.save("theirs", now)
    LocalIndex().save("apart", atdata.Dataset(now.shard_list[0]))
    with pytest.raises(
        ArgumentError, match=r"samples: @local/old@1, @local/theirs@1 in another index\. Remove"
    ):
        atdata.purge(folder, ["000012"])
    assert len(names("@local/old")) == len(names(folder)) == 30
    atdata.purge(folder, ["000012"], force=True)
    assert not holders(b"person-012", folder, atdata_home) and len(names("@local/apart")) == 10
    for name, index in (("old", None), ("theirs", other)):
        with pytest.raises(atdata.ShardError, match=f"@local/{name}@1 no longer loads.*purge"):
            names(f"@local/{name}", index=index)


def test_a_sample_that_only_a_kept_shard_holds_is_erased_too(tmp_path):
    LocalIndex().save("old", atdata.write_dataset(people(), tmp_path / "a"))
    atdata.write_dataset(people(5), tmp_path / "a", overwrite=True)
    atdata.purge(tmp_path / "a", ["000012"], force=True)
    assert not holders(b"person-012", tmp_path / "a") and len(names(tmp_path / "a")) == 5


def test_a_bucket_and_its_copy_in_the_cache_are_purged(s3_bucket, atdata_home):
    url, options = f"{s3_bucket.url}/people", {"storage_options": s3_bucket.options}
    atdata.write_dataset(people(), url, max_shard_samples=10, **options)
    assert len(atdata.load_dataset(url, split="train", cache=True, **options).column("name")) == 30
    assert len(names(url, cache=True, **options)) == 30 and holders(b"person-012", atdata_home)
    atdata.purge(url, ["000012"], **options)
    assert not holders(b"person-012", atdata_home) and "person-012" not in names(url, cache=True, **options)
    assert not holders(b"person-012", atdata_home)


def test_what_is_refused_changes_nothing(tmp_path):
    atdata.write_dataset({"train": people(), "test": people(3)}, tmp_path / "a")
    (tmp_path / "b").mkdir()
    (tmp_path / "b/train-0.tar").write_bytes(tar_bytes([("k.cls", b"1")]))
    with pytest.raises(MissingFileError, match="only what atdata wrote"):
        atdata.purge(tmp_path / "b", ["k"])
    atdata.write_dataset(people(1), tmp_path / "b", split="test")
    before = {path: path.read_bytes() for path in tmp_path.glob("[ab]/[!.]*")}
    for path, keys, error, message in [
        ("a", ["000005", "nope"], DatasetNotFoundError, "'nope'"),
        ("a", ["000001"], ArgumentError, "there twice.*split="),
        ("a", [], ArgumentError, "one or more keys"),
        ("b", ["k"], UnsupportedError, "another program's shard"),
    ]:
        with pytest.raises(error, match=message):
            atdata.purge(tmp_path / path, keys)
    assert before == {path: path.read_bytes() for path in tmp_path.glob("[ab]/[!.]*")}
    atdata.purge(tmp_path / "a", ["000001"], split="test")
    assert [len(own) for own in atdata.load_dataset(tmp_path / "a").values()] == [30, 2]


def killed_at(step, job):
    if (child := os.fork()) == 0:
        steps = count()

        def watched(call):
            return lambda *a, **k: os._exit(9) if next(steps) == step else call(*a, **k)

        for name in ("replace", "rename", "link", "unlink", "remove", "fsync"):
            setattr(os, name, watched(getattr(os, name)))
        try:
            job()
        finally:
            os._exit(0)
    return os.waitpid(child, 0)[1] != 0


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.slow
def test_a_purge_that_is_killed_leaves_the_old_or_the_new_and_another_finishes_it(tmp_path):
    old = [row["name"] for row in people(6)]
    for step in count():
        atdata.write_dataset(people(6), folder := tmp_path / str(step), max_shard_samples=2)
        killed = killed_at(step, lambda folder=folder: atdata.purge(folder, ["000001", "000004"]))
        assert names(folder) in [old] * killed + [[old[n] for n in (0, 2, 3, 5)]]
        if names(folder) == old:
            atdata.purge(folder, ["000001", "000004"])
        else:
            with pytest.raises(DatasetNotFoundError):
                atdata.purge(folder, ["000001"])
        assert not holders(b"person-001", folder) and len(names(folder)) == 4
        if not killed:
            break
    assert step > 10
