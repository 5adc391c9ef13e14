import logging
import math
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

import atdata
from atdata_s3.source import S3Store
from support.cloud import KEY, SECRET
from support.remote_data import Blob, bare_tar, load, numbers, put, rows, write_rows

TEN = rows(10)


def upload(bucket, key, samples):
    bucket.server.client.put_object(Bucket=bucket.name, Key=key, Body=bare_tar(samples))
    return f"{bucket.url}/{key}"


def no_keys(bucket):
    return {"storage_options": {"endpoint_url": bucket.server.endpoint}}


@pytest.fixture
def searches(monkeypatch):
    """Each search for credentials that may ask a metadata service."""
    calls, find = [], S3Store.find_credentials

    def watched(self, *, ask_network):
        calls.extend([self] * ask_network)
        return find(self, ask_network=ask_network)

    monkeypatch.setattr(S3Store, "find_credentials", watched)
    return calls


def test_a_public_bucket_needs_no_credentials_and_no_search_for_them(s3_server, searches):
    s3_server.require_minio()
    bucket = s3_server.bucket(public=True)
    write_rows(f"{bucket.url}/set", 10, storage_options=bucket.options)
    assert list(load(f"{bucket.url}/set", **no_keys(bucket))) == TEN
    assert searches == []


def test_a_public_bucket_that_cannot_be_listed_loads_by_manifest_or_by_name(s3_server):
    s3_server.require_minio()
    bucket = s3_server.bucket(public=True, listable=False)
    write_rows(f"{bucket.url}/set", 10, storage_options=bucket.options)
    assert list(load(f"{bucket.url}/set", **no_keys(bucket))) == TEN
    assert list(load(upload(bucket, "bare.tar", TEN), **no_keys(bucket))) == TEN


def test_a_private_bucket_without_credentials_says_so_after_one_search(s3_bucket, searches):
    s3_bucket.server.require_minio()
    with pytest.raises(PermissionError, match="No credentials were found"):
        list(load(upload(s3_bucket, "s.tar", TEN), **no_keys(s3_bucket)))
    assert len(searches) == 1


@pytest.mark.parametrize("place", ["environment", "file", "profile"])
def test_the_usual_credentials_open_a_private_bucket(s3_bucket, monkeypatch, tmp_path, place):
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_bucket.server.endpoint)
    if place == "environment":
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    else:
        section = "work" if place == "profile" else "default"
        put(
            tmp_path / "keys",
            f"[{section}]\naws_access_key_id={KEY}\naws_secret_access_key={SECRET}".encode(),
        )
        monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    options = {"profile": "work"} if place == "profile" else None
    assert list(load(upload(s3_bucket, "s.tar", TEN), storage_options=options)) == TEN


def test_a_refusal_brings_in_the_credentials_that_take_a_search(s3_bucket, monkeypatch):
    s3_bucket.server.require_minio()
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    monkeypatch.setattr(S3Store, "find_credentials", lambda _, ask_network: ask_network)
    assert list(load(upload(s3_bucket, "s.tar", TEN), **no_keys(s3_bucket))) == TEN
    assert list(write_rows(f"{s3_bucket.url}/set", 10, **no_keys(s3_bucket))["train"]) == TEN


@pytest.mark.parametrize("path", ["s.tar", "*.tar", ""])
def test_a_wrong_key_is_refused_and_never_shown(s3_bucket, caplog, path):
    s3_bucket.server.require_minio()
    upload(s3_bucket, "s.tar", TEN)
    caplog.set_level(logging.DEBUG)
    options = {**s3_bucket.options, "secret": "hunter2hunter2"}
    with pytest.raises(PermissionError, match=f"{s3_bucket.name}.*403") as caught:
        list(load(f"{s3_bucket.url}/{path}", storage_options=options))
    assert "hunter2" not in "".join(traceback.format_exception(caught.value)) + caplog.text


def test_s3source_reads_its_keys_literally_and_in_order(s3_bucket):
    keys = ["b [1].tar", "a{1,2}*.tar"]
    for start, key in enumerate(keys):
        upload(s3_bucket, key, rows(1, start=start))
    source = atdata.S3Source(s3_bucket.name, keys, s3_bucket.server.endpoint, KEY, SECRET, "us-east-1")
    ds = atdata.Dataset[Blob](source)
    assert (numbers(ds), ds.shard_list) == ([0, 1], [f"{s3_bucket.url}/{key}" for key in keys])
    assert SECRET not in repr(source) + repr(ds)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(("s3://b", ["k"]), "name alone"), (("b", []), "no keys"), (("b", ["k"], None, "id"), "or neither")],
)
def test_s3source_refuses_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        atdata.S3Source(*arguments)


def test_a_presigned_url_reads_a_private_object(s3_bucket):
    upload(s3_bucket, "a b+c.tar", TEN)
    target = {"Bucket": s3_bucket.name, "Key": "a b+c.tar"}
    ds = load(s3_bucket.server.client.generate_presigned_url("get_object", target))
    assert (list(ds), ds[4]) == (TEN, TEN[4])


@pytest.mark.slow
def test_a_listing_of_over_a_thousand_keys_is_complete(s3_bucket):
    client, keys = s3_bucket.server.client, [f"d/{number}.tar" for number in range(1_050)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: client.put_object(Bucket=s3_bucket.name, Key=key, Body=b"x"), keys))
    for path in ("d/", "d/*.tar"):
        ds = load(f"{s3_bucket.url}/{path}", storage_options=s3_bucket.options)
        assert ds.shard_list == [f"{s3_bucket.url}/{key}" for key in keys]


def test_an_object_replaced_by_one_of_the_same_size_is_an_error(s3_bucket):
    ds = load(upload(s3_bucket, "s.tar", TEN), storage_options=s3_bucket.options)
    assert ds[0] == TEN[0]
    upload(s3_bucket, "s.tar", rows(10, start=10))
    with pytest.raises(atdata.ShardError, match=r"s\.tar changed"):
        ds[5]


@pytest.mark.parametrize("failure", [RuntimeError, KeyboardInterrupt])
def test_an_exception_abandons_no_multipart_upload(s3_bucket, failure):
    client = s3_bucket.server.client

    def uploads():
        return client.list_multipart_uploads(Bucket=s3_bucket.name).get("Uploads", [])

    def failing():
        for sample in rows(60, size=1_000_000):
            yield sample
            if uploads():
                raise failure

    with pytest.raises(failure):
        atdata.write_dataset(failing(), f"{s3_bucket.url}/set", storage_options=s3_bucket.options)
    assert uploads() == []
    assert client.list_objects_v2(Bucket=s3_bucket.name)["KeyCount"] == 0


@pytest.mark.parametrize("cut", ["drop", "stall"])
def test_a_broken_body_resumes_at_the_byte(server, served, cut):
    put(served / "bucket" / "s.tar", bare_tar(rows(190)))
    server.fail("s.tar", times=math.inf, **{cut: 2_000_001})  # Starting again from 0 would never end.
    options = {"endpoint_url": server.url, "anon": True, "config_kwargs": {"read_timeout": 0.5}}
    assert list(load("s3://bucket/s.tar", storage_options=options).ordered()) == rows(190)
    assert sum(request.method == "GET" for request in server.asked("s.tar")) > 1


def test_retries_are_left_to_the_library_and_end_with_the_status(server, served):
    put(served / "bucket" / "s.tar", bare_tar(TEN))
    server.fail("s.tar", status=503, times=math.inf)
    options = {"endpoint_url": server.url, "anon": True, "config_kwargs": {"retries": {"max_attempts": 1}}}
    with pytest.raises(OSError, match=r"s\.tar: HTTP 503"):
        list(load("s3://bucket/s.tar", storage_options=options))
    assert len(server.asked("s.tar")) == 2
