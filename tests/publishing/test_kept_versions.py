"""A version saved by name outlives an overwrite of its folder."""

import itertools
import os
import pickle
import shutil
from functools import partial

import pytest

import atdata
from atdata import load_dataset, write_dataset
from atdata._shards import paging
from atdata.local import LocalIndex
from support import failing_writer
from support.crossing import crossed
from support.typed_data import numbers, rows


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "set"


def write(folder, *span, **options):
    return write_dataset(rows(*span), folder, **{"max_shard_samples": 2, "overwrite": True, **options})[
        "train"
    ]


def named(name, **options):
    return load_dataset(f"@local/{name}", split="train", **options)


def kept(folder):
    return len(list(folder.glob(".atdata-kept/*.tar*")))


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("count", [1, 4, 9])
def test_each_version_loads_in_every_way_and_removing_it_frees_its_shards(folder, count, compression):
    index = LocalIndex()
    index.save("x", write(folder, 4, compression=compression))
    index.save("x", write(folder, 10, 10 + count, compression=compression))
    assert numbers(write(folder, 50, 52)) == numbers(load_dataset(folder, split="train")) == [50, 51]
    assert numbers(named("x@1")) == sorted(numbers(named("x@1").shuffled(seed=0))) == [0, 1, 2, 3]
    assert (named("x@1")[3].n, numbers(pickle.loads(pickle.dumps(named("x@1")))[:1])) == (3, [0])
    index.remove("x@1")
    assert (kept(folder), numbers(named("x"))) == ((count + 1) // 2, [*range(10, 10 + count)])
    index.remove("x")
    assert sorted(os.listdir(folder)) == [
        "atdata.json",
        *(f"train-000000.{e}" for e in ("columns", "offsets", "tar")),
    ]


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize(
    "read", [list, lambda ds: list(ds.shuffled(seed=0)), lambda ds: [*map(ds.__getitem__, range(4))]]
)
def test_a_version_that_is_in_use_during_the_overwrite_follows_its_shards(folder, read, compression):
    LocalIndex().save("x", write(folder, 4, compression=compression))
    unread, used = named("x"), named("x")
    before = read(used)
    write(folder, 10, 12, compression=compression)
    assert read(unread) == read(used) == before and sorted(numbers(before)) == [0, 1, 2, 3]


@pytest.mark.parametrize("count", [1, 4], ids=["fewer shards", "shards of the same size"])
@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("paged", [False, True], ids=["offsets in memory", "paged offsets"])
@pytest.mark.slow
def test_a_reader_of_a_version_goes_on_whenever_the_overwrite_comes(
    tmp_path, monkeypatch, paged, compression, count
):
    if paged:
        monkeypatch.setattr(paging.IN_MEMORY, "most", 0)

    def read(name):
        ds = named(name)
        return numbers(ds), ds[3].n, sorted(numbers(ds.shuffled(seed=0)))

    def overwrite(folder, step):
        if str(step) == folder.name:
            write(folder, 10, 10 + count, compression=compression)

    for step in itertools.count(1):
        folder = tmp_path / str(step)
        LocalIndex().save(folder.name, write(folder, 4, compression=compression))
        found, steps = crossed(folder, partial(read, folder.name), partial(overwrite, folder))
        assert found == ([0, 1, 2, 3], 3, [0, 1, 2, 3]), step
        LocalIndex().remove(folder.name)
        if steps < step:
            break
    assert step > 15


def test_nothing_is_kept_for_a_copy_elsewhere_or_for_shards_that_come_again(folder, tmp_path):
    LocalIndex().save("elsewhere", write(tmp_path / "other", 10, 14))
    LocalIndex().save("x", write(folder, 4))
    write(folder, 4)
    assert kept(folder) == 0
    write(folder, 3)
    assert (kept(folder), numbers(named("x"))) == (1, [0, 1, 2, 3])
    write(folder, 10, 14)
    write(folder, 20, 24)
    assert (kept(folder), numbers(named("x"))) == (2, [0, 1, 2, 3])


def test_a_view_saved_from_an_old_version_keeps_the_shards_after_that_is_removed(folder):
    index = LocalIndex()
    index.save("x", write(folder, 4))
    write(folder, 10, 14)
    index.save("part", named("x").select([3, 0]))
    index.remove("x")
    assert numbers(named("part")) == [3, 0]
    index.remove("part")
    assert kept(folder) == 0


def test_another_persons_writes_and_removals_free_nothing_that_this_index_needs(
    folder, tmp_path, monkeypatch
):
    LocalIndex().save("x", write(folder, 4))
    write(folder, 10, 14)
    with monkeypatch.context() as other:
        other.setenv("ATDATA_HOME", str(tmp_path / "other"))
        LocalIndex().save("x", write(folder, 4))
        write(folder, 20, 24)
        LocalIndex().remove("x")
    assert numbers(named("x")) == [0, 1, 2, 3]


@pytest.mark.parametrize("prefix", ["lab", " @lab "])
def test_the_indexes_of_the_environment_are_asked_too(folder, tmp_path, monkeypatch, prefix):
    monkeypatch.setenv("ATDATA_INDEXES", f"{prefix}={tmp_path}/catalog")
    atdata.open_index("lab").save("x", write(folder, 4))
    write(folder, 10, 14)
    assert numbers(load_dataset("@lab/x", split="train")) == [0, 1, 2, 3]
    atdata.open_index("lab").remove("x")
    assert kept(folder) == 0


def test_a_folder_is_known_through_a_link_and_without_its_manifest(folder, tmp_path):
    LocalIndex().save("x", write(folder, 4))
    (folder / "atdata.json").unlink()
    (tmp_path / "link").symlink_to(folder)
    write(tmp_path / "link", 10, 14)
    assert numbers(named("x")) == [0, 1, 2, 3]


def test_the_next_overwrite_frees_what_a_stopped_removal_left(folder):
    LocalIndex().save("x", write(folder, 4))
    write(folder, 10, 14)
    LocalIndex().delete_record("x", 1)
    write(folder, 20, 24)
    assert not (folder / ".atdata-kept").exists()


def test_if_an_index_cannot_be_asked_all_is_kept_with_a_warning(folder, atdata_home):
    LocalIndex().save("x", write(folder, 4))
    shutil.move(atdata_home / "index.db", atdata_home / "sound")
    (atdata_home / "index.db").write_text("no database")
    with pytest.warns(atdata.errors.AtdataWarning, match="@local can't be asked.*atdata-kept"):
        write(folder, 10, 14)
    shutil.move(atdata_home / "sound", atdata_home / "index.db")
    assert numbers(named("x")) == [0, 1, 2, 3]


@pytest.mark.slow
def test_a_version_outlives_an_overwrite_that_is_killed_at_any_step_and_the_one_after(tmp_path):
    write(tmp_path / "start", 2)
    for run in failing_writer.killed_at_each_step(tmp_path, "named"):
        assert numbers(load_dataset(run, split="train")) in ([0, 1], [*failing_writer.NEW])
        assert numbers(named(run.name)) == [0, 1]
        write(run, 5, 6)
        assert numbers(named(run.name)) == [0, 1]
        LocalIndex().remove(run.name)
        assert len(os.listdir(run)) == 4, run


def test_a_version_in_a_bucket_is_kept_and_freed(s3_bucket, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_bucket.server.endpoint)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", s3_bucket.options["key"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", s3_bucket.options["secret"])
    LocalIndex().save("x", write(f"{s3_bucket.url}/set", 4))
    assert numbers(used := named("x")) == [0, 1, 2, 3]
    write(f"{s3_bucket.url}/set", 10, 12)
    assert numbers(used) == numbers(named("x")) == numbers(named("x", cache=True)) == [0, 1, 2, 3]
    assert numbers(named("x", offline=True)) == [0, 1, 2, 3]
    LocalIndex().remove("x")
    assert s3_bucket.server.client.list_objects_v2(Bucket=s3_bucket.name)["KeyCount"] == 4
