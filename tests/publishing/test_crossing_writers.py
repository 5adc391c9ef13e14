"""Writers on one disk share the staging folder, and the last to leave removes it."""

import itertools
import os
from functools import partial

import pytest

from atdata import DatasetWriter, load_dataset, write_dataset
from atdata.errors import StorageError
from support.crossing import crossed
from support.typed_data import Row, contents, rows


def other_writer(folder, begins, ends, **options):
    writer = DatasetWriter(folder, max_shard_samples=1, **options)

    def meanwhile(step):
        if step == begins:
            writer.write(Row(7))
        if step == ends:
            writer.close()

    return writer, meanwhile


@pytest.mark.parametrize("lasts", [0, 1, 2, None], ids=lambda steps: f"lasting {steps}")
@pytest.mark.parametrize("append", [False, True], ids=["another split", "both append"])
@pytest.mark.slow
def test_a_writer_that_ends_at_any_step_of_another_harms_neither(tmp_path, append, lasts):
    both = [{"train": [0, 1, 7]}, {"train": [7, 0, 1]}] if append else [{"train": [0, 1], "test": [7]}]
    for ends in itertools.count(1 + (lasts or 0)):
        folder, begins = tmp_path / str(ends), 1 if lasts is None else ends - lasts
        writer, meanwhile = other_writer(
            folder, begins, ends, split="train" if append else "test", append=append
        )
        write = partial(write_dataset, rows(2), folder, max_shard_samples=1, append=append)
        if crossed(folder, write, meanwhile)[1] < ends:
            writer.close()
            break
        assert contents(load_dataset(folder)) in both, ends
        assert not [name for name in os.listdir(folder) if name.startswith(".")], ends
    assert ends > 30


def test_a_write_begins_although_each_stage_that_it_looks_into_has_just_gone(tmp_path):
    splits = [f"part{n}" for n in range(30)]
    waiting, ending = {split: DatasetWriter(tmp_path, split=split) for split in splits}, []
    for writer in waiting.values():
        writer.write(Row(7))
    scandir = os.scandir

    def after_its_writer_ended(folder):
        split = os.path.basename(str(folder)).partition(".")[0]
        if split in waiting and not ending:
            ending.append(split)
            waiting.pop(split).close()
            ending.clear()
        return scandir(folder)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "scandir", after_its_writer_ended)
        write_dataset(rows(1), tmp_path)
    assert contents(load_dataset(tmp_path)) == {"train": [0]} | {split: [7] for split in splits}


def test_a_folder_that_cannot_be_made_is_an_error(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "nowhere")
    with pytest.raises(StorageError, match="link"):
        write_dataset(rows(1), tmp_path / "link" / "data")
