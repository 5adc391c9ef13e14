"""The digits, from a write to a read with the server gone. Each test runs a server of its own."""

import numpy as np
import pytest
from numpy.typing import NDArray
from sklearn.datasets import load_digits

import atdata
from support.cloud import KEY, SECRET, running_gcs, running_s3


@atdata.packable
class Digit:
    image: NDArray[np.uint8]
    label: int


@pytest.fixture(scope="module")
def digits():
    data = load_digits()
    return [
        Digit(image.astype(np.uint8), int(label))
        for image, label in zip(data.images, data.target, strict=True)
    ]


def packed(samples):
    return [sample.packed for sample in samples]


def test_through_s3(digits, monkeypatch):
    with running_s3() as server:
        bucket = server.bucket(public=True)
        url = f"{bucket.url}/digits/"
        atdata.write_dataset(digits, url, max_shard_samples=1000, storage_options=bucket.options)
        public = {"endpoint_url": server.endpoint} if server.checks_keys else bucket.options
        ds = atdata.load_dataset(url, Digit, split="train", storage_options=public, cache=True)
        shuffled = packed(ds.shuffled(seed=0))
        assert packed(ds) == packed(digits)
        keys = ["digits/train-000000.tar", "digits/train-000001.tar"]
        source = atdata.S3Source(
            bucket.name, keys, endpoint=server.endpoint, access_key=KEY, secret_key=SECRET
        )
        assert packed(atdata.Dataset[Digit](source)) == packed(digits)
    ds = atdata.load_dataset(url, Digit, split="train", storage_options=public, offline=True)
    assert (packed(ds), packed(ds.shuffled(seed=0))) == (packed(digits), shuffled)
    monkeypatch.setenv("ATDATA_OFFLINE", "1")
    assert packed(atdata.Dataset[Digit](source)) == packed(digits)


def test_through_gcs(digits):
    with running_gcs() as server:
        bucket = server.bucket()
        url, public = f"{bucket.url}/digits/", {"endpoint_url": server.endpoint}
        atdata.write_dataset(digits, url, max_shard_samples=1000, storage_options=bucket.options)
        ds = atdata.load_dataset(url, Digit, split="train", storage_options=public, cache=True)
        assert packed(ds) == packed(digits)
    ds = atdata.load_dataset(url, Digit, split="train", storage_options=public, offline=True)
    assert packed(ds) == packed(digits)


def test_through_http(digits, server, served):
    atdata.write_dataset(digits, served / "digits", max_shard_samples=1000)
    url = f"{server.url}/digits/"
    assert packed(atdata.load_dataset(url, Digit, split="train", cache=True)) == packed(digits)
    server.stop()
    assert packed(atdata.load_dataset(url, Digit, split="train", offline=True)) == packed(digits)
