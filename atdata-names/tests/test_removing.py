from pathlib import Path

import pytest

import atdata
from support.named_data import load, stored_files
from support.view_data import doubled, numbers, row


def test_removing_a_name_forgets_all_versions_and_keeps_the_users_files(index, ds, tmp_path):
    files = sorted((tmp_path / "set").iterdir())
    index.save("x", ds)
    index.save("x", ds, copy=True)
    index.remove("x")
    assert index.list() == [] == stored_files(index)
    assert sorted((tmp_path / "set").iterdir()) == files
    with pytest.raises(KeyError):
        load("x@1")


def test_one_version_can_be_removed(index, ds):
    for stop in (1, 2, 3):
        index.save("x", ds[:stop], copy=True)
    index.remove("x@2")
    assert [len(list(load(f"x@{entry.version}"))) for entry in index.versions("x")] == [1, 3]
    assert len([path for path in stored_files(index) if path.suffix == ".tar"]) == 2


@pytest.mark.parametrize("way", ["name", "path", "link"])
def test_a_copy_stays_as_long_as_any_entry_needs_it(index, ds, tmp_path, way):
    index.save("mapped", ds.map(doubled))
    folder = Path(load("mapped").shard_list[0]).parent
    (tmp_path / "link").symlink_to(folder)
    place = {"name": "@local/mapped", "path": folder, "link": tmp_path / "link"}[way]
    index.save("part", atdata.load_dataset(place, split="train[:3]"))
    index.save("part", ds)
    index.remove("mapped")
    assert numbers(load("part@1")) == [0, 2, 4]
    index.remove("part")
    assert stored_files(index) == []


def test_files_that_someone_put_in_the_store_stay(index, ds):
    index.save("x", ds, copy=True)
    folder = Path(load("x").shard_list[0]).parent
    theirs = [folder / "notes.txt", folder / "train-000009.tar", Path(index.store) / "notes.txt"]
    for path in theirs:
        path.write_text("mine")
    index.save("y", atdata.write_dataset([row(0)], Path(index.store) / "mine"))
    theirs += filter(Path.is_file, (Path(index.store) / "mine").iterdir())
    index.remove("x")
    index.remove("y")
    assert stored_files(index) == sorted(theirs)


def test_a_view_of_a_removed_copy_is_not_saved(index, ds):
    index.save("x", ds, copy=True)
    view = load("x").shuffle(0)
    list(view)
    index.remove("x")
    with pytest.raises(FileNotFoundError):
        index.save("y", view)
    assert index.list() == []


def test_a_removal_spares_a_copy_that_is_being_written(index, ds):
    index.save("old", ds, copy=True)

    def removing(sample):
        if sample.n == 19:
            index.remove("old")
        return sample

    index.save("new", {"train": ds.map(doubled), "test": ds.map(removing)})
    assert numbers(atdata.load_dataset("@local/new", split="train[-1:]+test[-1:]")) == [38, 19]
