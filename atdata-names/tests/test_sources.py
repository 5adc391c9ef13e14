"""The shards that an entry refers to: changed, moved, remote, or behind credentials."""

import os
import shutil
from pathlib import Path

import pytest

import atdata
from atdata.errors import AtdataWarning
from atdata.local import LocalIndex
from support.cloud import KEY, SECRET
from support.http_server import FileServer
from support.named_data import load
from support.view_data import KINDS, Row, doubled, numbers, odd, row, write_foreign, written


def all_bytes(folder):
    return b"".join(path.read_bytes() for path in Path(folder).rglob("*") if path.is_file())


@pytest.mark.parametrize("kind", KINDS)
def test_a_moved_shard_is_named_at_load_time(index, tmp_path, kind):
    ds = written(tmp_path / "set", range(20), kind)
    index.save("x", {"train": ds.shuffle(0), "test": written(tmp_path / "other", range(2))})
    os.rename(ds.shard_list[1], tmp_path / "away")
    with pytest.raises(FileNotFoundError, match=f"{ds.shard_list[1]} is gone, and @local/x@1 needs it"):
        load("x")
    assert len(atdata.load_dataset("@local/x", split="test")) == 2


READS = {
    "ordered": list,
    "batched": lambda ds: list(ds.ordered(4)),
    "shuffled": lambda ds: list(ds.shuffled(seed=0, window="1MB")),
    "saved again": lambda ds: (LocalIndex().save("y", ds), list(load("y"))),
}


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("view", [lambda ds: ds, lambda ds: ds.shuffle(0)], ids=["whole", "shuffle"])
def test_a_shard_with_other_rows_is_an_error(index, tmp_path, kind, view, read):
    ds = written(tmp_path / "set", range(10, 30), kind)
    index.save("x", view(ds))
    before, shard = os.stat(ds.shard_list[0]), Path(ds.shard_list[0])
    written(tmp_path / "new", range(40, 60), kind)
    shutil.copytree(tmp_path / "new", tmp_path / "set", dirs_exist_ok=True)
    os.utime(shard, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(atdata.ShardError, match=r"set/train-\d+\.tar"):
        READS[read](load("x"))


@pytest.mark.parametrize("kind", KINDS)
def test_shards_that_were_restored_from_a_backup_still_load(index, tmp_path, kind):
    view = written(tmp_path / "set", range(20), kind).shuffle(0)
    expected = numbers(view)
    index.save("x", view)
    os.rename(tmp_path / "set", tmp_path / "backup")
    shutil.copytree(tmp_path / "backup", tmp_path / "set", copy_function=shutil.copyfile)
    assert numbers(load("x")) == expected


def test_one_changed_byte_deep_in_a_foreign_shard_is_an_error(index, tmp_path):
    write_foreign(shard := tmp_path / "a.tar", range(2000))
    index.save("x", atdata.Dataset[Row](shard))
    before = shard.stat()
    shard.write_bytes(shard.read_bytes().replace(row(1101).packed, row(1102).packed))
    os.utime(shard, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(atdata.ShardError, match=r"a\.tar has changed since @local/x@1"):
        load("x")[0]


def test_foreign_shards_too_large_to_hash_are_known_by_size_and_time(index, tmp_path, monkeypatch):
    monkeypatch.setattr("atdata_names._pins.MOST_HASHED", 1000)
    ds = written(tmp_path / "set", range(20), "foreign")
    index.save("x", ds)
    os.chmod(ds.shard_list[0], 0o444)
    assert numbers(load("x")) == list(range(20))
    os.utime(ds.shard_list[0], (1, 1))
    with pytest.raises(atdata.ShardError, match="with its modification time"):
        list(load("x"))

    index.save("x", atdata.load_dataset(tmp_path / "set", Row))
    write_foreign(Path(ds.shard_list[0]), range(1, 8))
    os.utime(ds.shard_list[0], (1, 1))
    with pytest.raises(atdata.ShardError, match="has changed"):
        list(load("x"))


@pytest.mark.parametrize("kind", KINDS)
def test_a_filter_whose_shard_has_changed_since_is_not_saved(index, tmp_path, kind):
    view = written(tmp_path / "set", range(20), kind).filter(odd, eager=True)
    written(tmp_path / "new", range(1, 21), kind)
    shutil.copytree(tmp_path / "new", tmp_path / "set", dirs_exist_ok=True)
    with pytest.raises(atdata.ShardError, match="changed after it was opened"):
        index.save("x", view)


def test_a_dataset_that_was_overwritten_after_loading_is_not_saved(index, ds, tmp_path):
    atdata.write_dataset(map(row, range(1, 21)), tmp_path / "set", max_shard_samples=7, overwrite=True)
    with pytest.raises(atdata.ShardError, match=r"train-000000\.tar"):
        index.save("x", ds)


def test_a_shard_of_ours_without_its_manifest_is_known_by_its_checksums(index, ds, tmp_path):
    (tmp_path / "set" / "atdata.json").unlink()
    assert index.save("x", atdata.load_dataset(tmp_path / "set", Row)).num_samples == {"train": 20}
    for path in (tmp_path / "set").glob("*.offsets"):
        path.unlink()
    assert numbers(load("x")) == list(range(20))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_a_saved_view_of_a_bucket_is_cached_and_read_offline(index, s3_bucket, tmp_path, atdata_home, kind):
    local = written(tmp_path / "set", range(20), kind)
    for path in (tmp_path / "set").iterdir():
        s3_bucket.server.client.upload_file(str(path), s3_bucket.name, f"set/{path.name}")
    options = {"storage_options": s3_bucket.options}
    remote = atdata.load_dataset(f"{s3_bucket.url}/set/", Row, split="train", **options)
    index.save("x", remote.shuffle(0).filter(odd))
    expected = numbers(local.shuffle(0).filter(odd))
    assert not any(secret.encode() in all_bytes(atdata_home) for secret in (KEY, SECRET))
    assert numbers(load("x", cache=True, **options)) == expected

    for path in (tmp_path / "set").iterdir():
        s3_bucket.server.client.delete_object(Bucket=s3_bucket.name, Key=f"set/{path.name}")
    offline = load("x", offline=True, **options)
    assert numbers(offline) == expected
    ranks = [numbers(offline.shuffled(seed=1, rank=rank, world_size=2)) for rank in range(2)]
    assert sorted(ranks[0] + ranks[1]) == sorted(expected)
    with pytest.raises(FileNotFoundError, match=r"train-\d+\.tar"):
        list(load("x", **options))


@pytest.mark.parametrize("validator", ["etag", None])
def test_a_remote_shard_that_was_replaced_is_an_error(index, tmp_path, validator):
    write_foreign(tmp_path / "served" / "a.tar", range(10))
    with FileServer(tmp_path / "served", validator=validator) as server:
        index.save("x", atdata.Dataset[Row](f"{server.url}/a.tar")[5:])
        assert numbers(load("x")) == [5, 6, 7, 8, 9]
        write_foreign(tmp_path / "served" / "a.tar", range(10, 20))
        with pytest.raises(atdata.ShardError, match=r"a\.tar has changed"):
            list(load("x"))


@pytest.mark.parametrize(
    "form", ["http://{}/a.tar?sig=hunter2", "http://{}/a.tar?x=hunter2", "http://me:hunter2@{}/a.tar"]
)
def test_a_secret_in_a_url_is_never_stored(index, tmp_path, atdata_home, form):
    write_foreign(tmp_path / "served" / "a.tar", range(10))
    with FileServer(tmp_path / "served") as server:
        ds = atdata.Dataset[Row](form.format(server.url.removeprefix("http://")))
        with pytest.warns(AtdataWarning, match="without its query or password.*copy=True"):
            index.save("x", ds[:2])
        index.save("copied", ds[:2], copy=True)
        assert numbers(load("x")) == numbers(load("copied")) == [0, 1]
    assert b"hunter2" not in all_bytes(atdata_home)


class InMemory(atdata.Index):
    def __init__(self, store, options):
        super().__init__("lab", store, storage_options=options)
        self.texts = {}

    def add_record(self, name, version, text):
        return self.texts.setdefault((name, version), text) is text

    def read_record(self, name, version):
        return self.texts.get((name, version))

    def delete_record(self, name, version):
        self.texts.pop((name, version), None)

    def record_versions(self, name):
        return [version for known, version in self.texts if known == name]

    def record_names(self):
        return [name for name, _ in self.texts]


@pytest.mark.slow
def test_the_store_may_be_a_bucket(ds, s3_bucket):
    index = InMemory(f"{s3_bucket.url}/store/", s3_bucket.options)
    assert [index.save("x", ds.map(doubled)).version for _ in range(2)] == [1, 1]
    index.save("y", atdata.load_dataset("@lab/x", index=index, split="train[:2]"))
    index.remove("x")
    assert [entry.name for entry in index.list()] == ["y"]
    assert numbers(atdata.load_dataset("@lab/y", index=index, split="train")) == [0, 2]
    assert SECRET not in repr(index) + repr(index.texts)
    index.remove("y")
    assert {path.partition("/")[0] for path in index.source.list(index.store)} == {".atdata.removed"}


@pytest.mark.parametrize("kind", ["ours.gz", "foreign"])
def test_workers_of_two_ranks_share_a_saved_view(index, tmp_path, kind):
    view = written(tmp_path / "set", range(40), kind).shuffle(0).filter(odd)
    index.save("x", view)
    seen = []
    for rank in range(2):
        loader = atdata.torch.DataLoader(
            load("x"), batch_size=5, shuffle=True, seed=0, num_workers=2, rank=rank, world_size=2
        )
        seen += [n for batch in loader for n in batch.n.tolist()]
    assert sorted(seen) == sorted(numbers(view))
