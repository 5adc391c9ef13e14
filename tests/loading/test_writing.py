import gc
import os
import random
import subprocess
import sys
import tarfile
import tracemalloc
from pathlib import Path
from typing import Annotated

import pytest

import atdata
from atdata import DatasetWriter, load_dataset, write_dataset
from atdata.errors import AtdataWarning
from support.typed_data import Row, contents, numbers, one_field, rows, write_maps

Blob = one_field(bytes)


def snapshot(folder):
    return {str(p.relative_to(folder)): p.is_file() and p.read_bytes() for p in Path(folder).rglob("*")}


def shards_in(folder):
    return sorted(path.name for path in Path(folder).iterdir() if path.suffix in (".tar", ".gz"))


def keys_in(folder):
    return [sample["__key__"] for sample in load_dataset(folder, atdata.DictSample, split="train")]


def test_it_writes_named_shards_and_a_manifest_and_returns_what_is_there(tmp_path):
    folder = tmp_path / "new" / "set"
    splits = write_dataset(iter(rows(5)), folder, max_shard_samples=2)
    assert isinstance(splits, atdata.DatasetDict) and splits.sample_type is Row
    assert list(splits["train"]) == rows(5)
    assert shards_in(folder) == ["train-000000.tar", "train-000001.tar", "train-000002.tar"]
    assert "atdata.json" in snapshot(folder) and len(snapshot(folder)) == 10
    with tarfile.open(folder / "train-000001.tar") as archive:
        members = {member.name: archive.extractfile(member).read() for member in archive}
    assert members == {"000002.msgpack": Row(2).packed, "000003.msgpack": Row(3).packed}


def test_samples_may_be_a_dataset_or_a_mapping_of_split_to_either(tmp_path):
    source = write_dataset(rows(4), tmp_path / "a")["train"]
    assert contents(write_dataset(source, tmp_path / "b", split="test")) == {"test": [0, 1, 2, 3]}
    assert contents(write_dataset({"x": source[:1], "y": rows(2)}, tmp_path / "c")) == {"x": [0], "y": [0, 1]}


def test_a_url_is_a_destination_too():
    url = f"memory://{os.urandom(8).hex()}"
    write_dataset(rows(3), url, max_shard_samples=1)
    write_dataset(rows(1), url, split="test")
    assert contents(write_dataset(rows(5, 7), url, overwrite=True)) == {"train": [5, 6], "test": [0]}


def test_a_new_split_is_added_and_an_existing_one_needs_overwrite(tmp_path):
    write_dataset(rows(2), tmp_path)
    assert contents(write_dataset(rows(2, 3), tmp_path, split="test")) == {"train": [0, 1], "test": [2]}
    before, samples = snapshot(tmp_path), iter(rows(9))
    with pytest.raises(FileExistsError, match=r"split 'test'.*overwrite=True"):
        write_dataset({"extra": samples, "test": samples}, tmp_path)
    assert snapshot(tmp_path) == before and next(samples) == Row(0)
    splits = write_dataset(rows(7, 8), tmp_path, split="test", overwrite=True)
    assert contents(splits) == {"train": [0, 1], "test": [7]}


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_ten_shards_overwritten_by_four_leave_only_the_new_and_what_we_did_not_write(tmp_path, compression):
    write_dataset(rows(10), tmp_path / "set", max_shard_samples=1)
    (tmp_path / "set" / "train-000007.txt").write_text("mine")
    for name in ("set", "fresh"):
        write_dataset(
            rows(20, 24), tmp_path / name, max_shard_samples=1, overwrite=True, compression=compression
        )
    assert snapshot(tmp_path / "set") == snapshot(tmp_path / "fresh") | {"train-000007.txt": b"mine"}


def test_shards_of_other_programs_stay_part_of_the_dataset(tree):
    tree("test/a.tar", "test/val-0.tar")
    splits = write_dataset(rows(5, 6), "test")
    assert (
        contents(splits) == contents(load_dataset("test")) == {"train": [5], "validation": [1], "test": [0]}
    )


def test_shards_of_other_programs_are_never_deleted_or_replaced(tree):
    tree("a/train-0.tar", "b/train-000000.tar", "c/train-000001.tar")
    before = snapshot(".")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        write_dataset(rows(5, 7), "a")
    with pytest.raises(FileExistsError, match=r"train-000000\.tar, which atdata didn't write"):
        DatasetWriter("b", overwrite=True)
    with pytest.raises(FileExistsError, match=r"train-000001\.tar, which atdata didn't write"):
        write_dataset(rows(5, 7), "c", overwrite=True, max_shard_samples=1)
    assert snapshot(".") == before
    with pytest.warns(AtdataWarning, match=r"left out train-0\.tar"):
        assert contents(write_dataset(rows(5, 7), "a", overwrite=True)) == {"train": [5, 6]}
    assert before.items() <= snapshot(".").items()


def test_the_destination_may_be_the_dataset_being_read(tmp_path):
    old = write_dataset(rows(6), tmp_path, max_shard_samples=2)["train"]
    unread = load_dataset(tmp_path, split="train")
    new = write_dataset(old.map(lambda row: Row(row.n + 10)), tmp_path, max_shard_samples=2, overwrite=True)
    assert numbers(new["train"]) == list(range(10, 16))
    for stale in (old, unread):
        with pytest.raises(atdata.ShardError, match=r"train-000000\.tar"):
            list(stale)


def test_no_samples_make_an_empty_split_but_never_replace_one(tmp_path):
    assert contents(write_dataset({"train": rows(2), "test": []}, tmp_path)) == {"train": [0, 1], "test": []}
    with pytest.raises(ValueError, match="Was the iterator used up"):
        write_dataset(iter([]), tmp_path, overwrite=True)
    splits = load_dataset(tmp_path)
    assert contents(splits) == {"train": [0, 1], "test": []} and len(splits["test"]) == 0


@pytest.mark.parametrize(
    ("samples", "said"),
    [
        ([Row(1), Row("two")], "sample number 1: field 'n' is the str 'two'"),
        ([Row(1), Blob(b"")], "sample number 1: the sample is the Holder"),
        ([{"n": 1}, Row(1)], "sample number 1: it is a Row"),
        ([(1, 2)], "tuple is no sample type"),
        ([Blob(b"")], "holds Row samples in 'train', and Holder is another type"),
    ],
)
def test_a_wrong_sample_is_refused_and_nothing_changes(tmp_path, samples, said):
    write_dataset(rows(1), tmp_path)
    before = snapshot(tmp_path)
    with pytest.raises(atdata.SchemaError, match=said):
        write_dataset(samples, tmp_path, split="test", max_shard_samples=1)
    assert snapshot(tmp_path) == before


def test_splits_have_one_type_which_overwriting_them_all_can_change(tmp_path):
    with pytest.raises(atdata.SchemaError, match="A dataset has one type"):
        write_dataset({"train": rows(1), "test": [Blob(b"")]}, tmp_path)
    write_dataset(rows(1), tmp_path)
    write_dataset([Blob(b"")], tmp_path, overwrite=True)
    assert load_dataset(tmp_path)["train"][0].value == b""


@pytest.mark.parametrize(
    "arguments",
    [
        *({"samples": samples} for samples in (Row(1), "text", None, {}, {"n": 1})),
        *({"path": path} for path in ("", None, "out.tar", "out.tgz", "file", "@local/name")),
        *({"split": split} for split in ("", "../x", "a/b", "a+b", ".a", None)),
        *({"max_shard_size": size} for size in (0, -1, "big", None, True)),
        *({"max_shard_samples": most} for most in (0, 1.5)),
        {"samples": {"train": rows(1), "Train": rows(1)}},
        {"compression": "zip"},
        {"codec": None},
    ],
    ids=str,
)
def test_invalid_arguments_are_refused_before_anything_is_made(tree, arguments):
    Path("file").touch()
    with pytest.raises(atdata.errors.ArgumentError):
        write_dataset(**{"samples": rows(1), "path": "out"} | arguments)
    assert os.listdir() == ["file"]


def test_a_codec_that_returns_text_is_named(tmp_path):
    class Text(atdata.Codec):
        name, encode, decode = "words", staticmethod(str), staticmethod(str)

    class Plugin:
        @atdata.hookimpl
        def atdata_codecs(self):
            return [Text()]

    with (
        atdata.plugins.using(Plugin()),
        pytest.raises(atdata.SchemaError, match=r"'words'.*a str, not bytes"),
    ):
        write_dataset(rows(1), tmp_path, codec="words")


def test_a_misspelt_codec_gets_a_suggestion(tmp_path):
    with pytest.raises(atdata.AtdataError, match="Did you mean 'msgpack'"):
        write_dataset(rows(1), tmp_path, codec="msgpak")


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize(
    ("limit", "size"), [(2048, 2048), (5000, 5000), ("20KB", 20_000), ("300KiB", 307_200)]
)
def test_files_stay_within_max_shard_size_unless_one_sample_is_larger(tmp_path, compression, limit, size):
    chance = random.Random(0)
    samples = [Blob(chance.randbytes(chance.randrange(size // 8))) for _ in range(40)]
    samples[9] = Blob(chance.randbytes(size))
    dataset = write_dataset(samples, tmp_path, max_shard_size=limit, compression=compression)["train"]
    assert list(dataset) == samples
    large = [shard for shard in dataset.shard_list if os.path.getsize(shard) > size]
    assert list(atdata.Dataset[Blob](large)) == [samples[9]]
    assert size < 20_000 or len(dataset.shard_list) <= 7


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.slow
def test_the_same_samples_give_the_same_bytes_in_another_process(tmp_path, compression):
    program = f"""
import os, sys, time, atdata
@atdata.packable
class Item:
    tags: dict
    either: int | str | bytes = 0
os.umask(int(sys.argv[2]))
time.time = lambda: float(sys.argv[2])
items = [Item({{"a": n, "b": (n,)}}) for n in range(5)]
atdata.write_dataset(dict(a=items, b=items), sys.argv[1], max_shard_samples=2, compression={compression!r})
"""
    for seed in "12":
        environment = os.environ | {"PYTHONHASHSEED": seed}
        subprocess.run([sys.executable, "-c", program, tmp_path / seed, seed], env=environment, check=True)
    assert len(shards_in(tmp_path / "1")) == 6
    assert snapshot(tmp_path / "1") == snapshot(tmp_path / "2")


def test_samples_are_not_kept_in_memory(tmp_path):
    tracemalloc.start()
    try:
        write_dataset((Blob(bytes(100_000)) for _ in range(300)), tmp_path)
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


class TestDatasetWriter:
    def test_it_writes_the_same_files_and_publishes_when_the_block_ends(self, tmp_path):
        with DatasetWriter(tmp_path / "a", split="test", max_shard_samples=2) as writer:
            for row in rows(5):
                writer.write(row)
            with pytest.raises(FileNotFoundError, match="didn't finish"):
                load_dataset(tmp_path / "a")
        write_dataset(rows(5), tmp_path / "b", split="test", max_shard_samples=2)
        assert snapshot(tmp_path / "a") == snapshot(tmp_path / "b")
        with pytest.raises(ValueError, match="is closed"):
            writer.write(Row(5))

    def test_an_error_in_the_block_publishes_nothing(self, tmp_path):
        with pytest.raises(KeyboardInterrupt), DatasetWriter(tmp_path, max_shard_samples=1) as writer:
            writer.write(Row(0))
            writer.write(Row(1))
            raise KeyboardInterrupt
        assert snapshot(tmp_path) == {}

    def test_a_writer_that_is_never_closed_warns(self, tmp_path):
        with pytest.warns(AtdataWarning, match="never closed"):
            DatasetWriter(tmp_path).write(Row(0))
            gc.collect()

    def test_keys_are_kept(self, tmp_path):
        keys = ["a", "dir.v1/b c", "é" * 200, None, "x" * 92, "y" * 93]
        with DatasetWriter(tmp_path) as writer:
            for n, key in enumerate(keys):
                writer.write(Row(n), key=key)
        keys[3] = "000003"
        assert keys_in(tmp_path) == keys
        with tarfile.open(tmp_path / "train-000000.tar") as archive:
            assert archive.getnames() == [f"{key}.msgpack" for key in keys]

    @pytest.mark.parametrize(
        "key", ["Track 2.0", "", "/a", "../a", "a/../b", "./a", "a/", "a\n", "\ud800", 5, "000000"], ids=ascii
    )
    def test_a_bad_or_repeated_key_is_refused_and_the_writer_goes_on(self, tmp_path, key):
        with DatasetWriter(tmp_path) as writer:
            writer.write(Row(0))
            with pytest.raises(ValueError, match="first dot" if key == "Track 2.0" else "key"):
                writer.write(Row(9), key=key)
            with pytest.raises(atdata.SchemaError):
                writer.write(Row("9"))
            writer.write(Row(1))
        assert contents(load_dataset(tmp_path)) == {"train": [0, 1]}

    def test_a_sample_can_bring_its_own_key(self, tmp_path):
        Keyed = one_field(Annotated[str, atdata.Member("__key__")])
        for name, sample in (("typed", Keyed("own")), ("dict", {"__key__": "own", "n": 1})):
            with DatasetWriter(tmp_path / name) as writer:
                writer.write(sample)
                with pytest.raises(ValueError, match="Pass only one"):
                    writer.write(sample, key="other")
            assert keys_in(tmp_path / name) == ["own"]


def test_a_dataset_in_a_subfolder_is_left_alone(tmp_path):
    write_dataset(rows(1), tmp_path / "old")
    write_maps(tmp_path / "val" / "a.tar", [{"n": 9}])
    assert contents(write_dataset(rows(5, 6), tmp_path)) == {"train": [5], "validation": [9]}
    assert contents(load_dataset(tmp_path / "old")) == {"train": [0]}
