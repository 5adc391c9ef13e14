"""What atdata writes, `webdataset` and HF `datasets` read, and the other way round."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import webdataset as wds
from numpy.typing import NDArray

import atdata
from support.typed_data import Row, rows, write_members

compressions = pytest.mark.parametrize("compression", [None, "gzip"])


@atdata.packable
class ImageSample:
    image: NDArray
    label: str


def test_shards_from_the_webdataset_writer_are_first_class(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for split in ("train", "test"):
        with wds.writer.TarWriter(f"{split}-000.tar") as sink:
            for i in range(100):
                sample = ImageSample(image=np.random.rand(64, 64, 3).astype(np.float32), label=f"sample_{i}")
                sink.write({**sample.as_wds, "__key__": f"{i:06d}"})

    splits = atdata.load_dataset("./", ImageSample)
    batch = next(iter(splits["train"].ordered(batch_size=16)))
    assert batch.image.shape == (16, 64, 64, 3) and batch.label[:2] == ["sample_0", "sample_1"]
    assert splits["test"][-1] == sample
    assert sorted(os.listdir()) == ["test-000.tar", "train-000.tar"]


def test_the_keys_of_as_wds_serve_as_they_are(tmp_path):
    with wds.TarWriter(str(tmp_path / "a.tar.gz")) as sink:
        for row in [Row(1)] * 3:
            sink.write(row.as_wds)
    assert list(atdata.Dataset[Row](tmp_path / "a.tar.gz")) == [Row(1)] * 3


@compressions
def test_webdataset_reads_what_we_write(tmp_path, compression):
    keys = ["a", "b/c", "é" * 150]
    with atdata.DatasetWriter(tmp_path, max_shard_samples=2, compression=compression) as writer:
        for n, key in enumerate(keys):
            writer.write(Row(n), key=key)
    shards = atdata.load_dataset(tmp_path, split="train").shard_list
    samples = wds.WebDataset(shards, shardshuffle=False).to_tuple("__key__", "msgpack")
    assert list(samples) == [(key, Row(n).packed) for n, key in enumerate(keys)]


@pytest.mark.slow
def test_hf_datasets_reads_what_we_write(tmp_path):
    for compression in (None, "gzip"):
        splits = {"train": rows(5), "test": rows(5, 6)}
        atdata.write_dataset(
            splits, tmp_path / str(compression), max_shard_samples=2, compression=compression
        )
    program = """
import datasets, msgpack
for folder, pattern in (("None", "train-*.tar"), ("gzip", "train-*.tar.gz")):
    for splits in (
        datasets.load_dataset("webdataset", data_files=f"{folder}/{pattern}", streaming=True),
        datasets.load_dataset(f"./{folder}"),
    ):
        print({name: [msgpack.unpackb(row["msgpack"])["n"] for row in splits[name]] for name in splits})
"""
    environment = os.environ | {"HF_HOME": str(tmp_path / "hf"), "HF_DATASETS_OFFLINE": "1", "USE_TORCH": "0"}
    printed = subprocess.check_output(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment, text=True
    )
    train = {"train": [0, 1, 2, 3, 4]}
    assert printed.splitlines() == [str(train), str(train | {"test": [5]})] * 2


class TestToWebdataset:
    @pytest.fixture
    def dataset(self, tmp_path):
        return atdata.write_dataset(rows(10), tmp_path, max_shard_samples=4)["train"]

    @staticmethod
    def numbers(pipeline):
        return [Row.from_bytes(sample["msgpack"]).n for sample in pipeline]

    def test_it_yields_what_webdataset_would_as_often_as_asked(self, dataset):
        theirs = list(wds.WebDataset(dataset.shard_list, shardshuffle=False))
        for sample in theirs:
            sample.pop("__local_path__", None)
        pipeline = dataset.to_webdataset()
        assert list(pipeline) == list(pipeline) == list(pickle.loads(pickle.dumps(pipeline))) == theirs

    def test_webdataset_s_stages_can_follow(self, dataset):
        stages = dataset.to_webdataset().map(lambda sample: (Row.from_bytes(sample["msgpack"]).n,)).batched(6)
        assert [batch[0].tolist() for batch in stages] == [[0, 1, 2, 3, 4, 5], [6, 7, 8, 9]]

    def test_views_apply(self, dataset):
        view = dataset[2:9].filter(lambda row: row.n % 2).map(lambda row: Row(-row.n))
        assert self.numbers(view.to_webdataset()) == [-3, -5, -7]

    def test_a_filter_leaves_the_members_as_they_are(self, tmp_path):
        shard = write_members(
            tmp_path / "a.tar", {"a.cls": b"0", "a.txt": b"x", "b.cls": b"1", "b.txt": b"y"}
        )
        kept = list(atdata.Dataset(shard).filter(lambda sample: sample.cls).to_webdataset())
        assert kept == [{"__key__": "b", "__url__": str(shard), "cls": b"1", "txt": b"y"}]

    def test_workers_share_the_samples(self, dataset):
        loader = wds.WebLoader(dataset.to_webdataset(), batch_size=None, num_workers=2)
        assert self.numbers(loader) == list(range(10))

    def test_damage_is_still_an_error(self, dataset):
        os.truncate(dataset.shard_list[1], 2048)
        with pytest.raises(atdata.ShardError, match=r"train-000001\.tar"):
            list(dataset.to_webdataset())
