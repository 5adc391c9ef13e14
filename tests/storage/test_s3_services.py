"""What real stores do and MinIO alone doesn't, shown by a relay in front of it."""

import pytest

import atdata
from support.cloud import KEY, SECRET
from support.relay import relayed
from support.remote_data import load, numbers, rows, write_rows


@pytest.fixture
def relay(s3_bucket):
    with relayed(s3_bucket.server.endpoint) as running:
        running.options = {**s3_bucket.options, "endpoint_url": running.url}
        yield running


@pytest.fixture
def url(s3_bucket):
    return f"{s3_bucket.url}/set"


def objects(bucket):
    listed = bucket.server.client.list_objects_v2(Bucket=bucket.name)["Contents"]
    return {item["Key"]: item["ETag"] for item in listed}


@pytest.mark.parametrize("when", ["from the start", "while writing"])
@pytest.mark.slow
def test_a_refused_manifest_is_never_taken_for_none(s3_bucket, relay, url, when):
    def refuse():
        relay.rule = lambda request: (
            request.method != "PUT" and request.target.endswith("atdata.json") and 403
        )

    def samples():
        refuse()
        yield from rows(1)

    write_rows(url, 2, split="alpha", storage_options=relay.options)
    before = objects(s3_bucket)
    if when == "from the start":
        refuse()
    with pytest.raises(PermissionError, match=r"atdata\.json"):
        atdata.write_dataset(samples(), url, split="beta", storage_options=relay.options)
    assert {key: tag for key, tag in objects(s3_bucket).items() if "staging" not in key} == before
    for path in (url, f"{url}/*.tar"):
        with pytest.raises(PermissionError, match=r"atdata\.json"):
            atdata.load_dataset(path, storage_options=relay.options)


def is_conditional(request):
    return request.method == "PUT" and bool({"if-match", "if-none-match"} & request.headers.keys())


@pytest.mark.parametrize("store", ["gets each condition twice", "knows no conditions"])
def test_appends_land_once_on_a_store_that(s3_bucket, relay, url, store):
    def rule(request):
        if is_conditional(request):
            if store == "knows no conditions":
                return 501
            relay.forward(request)
        return None

    relay.rule = rule
    for start in range(2):
        write_rows(url, 1, start=start, append=True, storage_options=relay.options)
    assert numbers(load(url, storage_options=relay.options)) == [0, 1] and len(objects(s3_bucket)) == 7


def test_a_large_shard_is_uploaded_in_equal_parts_and_copied_in_parts(s3_bucket, relay, url, monkeypatch):
    monkeypatch.setattr("atdata_fsspec.source._PART", 5 << 20)
    monkeypatch.setattr("atdata_s3.source._LARGEST_COPY", 6 << 20)
    monkeypatch.setattr("atdata_s3.source._COPY_PART", 5 << 20)
    for start in range(2):
        samples = [*rows(7, start=start, size=900_000), *rows(9, start=20, size=700_000)]
        atdata.write_dataset(samples, url, overwrite=True, storage_options=relay.options)
    parts = [request for request in relay.requests if "partNumber" in request.target]
    sizes = [len(part.body) for part in parts if part.body]
    assert sizes[:2] == [5 << 20] * 2 and sum("x-amz-copy-source-range" in p.headers for p in parts) == 6
    assert list(load(url, storage_options=s3_bucket.options)) == samples


def test_a_copy_that_fails_says_that_the_data_is_published_and_how_to_finish(s3_bucket, relay, url):
    relay.rule = lambda request: "x-amz-copy-source" in request.headers and 400
    with pytest.raises(OSError, match=r"is published.*no samples with append=True"):
        write_rows(url, 2, storage_options=relay.options)
    assert list(load(url, storage_options=relay.options)) == rows(2)
    atdata.write_dataset([], url, append=True, storage_options=s3_bucket.options)
    assert sorted(objects(s3_bucket)) == [
        "set/atdata.json",
        "set/train-000000.columns",
        "set/train-000000.offsets",
        "set/train-000000.tar",
    ]


def test_with_requester_pays_every_request_says_so(relay, url):
    options = {**relay.options, "requester_pays": True}
    write_rows(url, 2, storage_options=options)
    assert list(load(url, storage_options=options)) == rows(2)
    assert {request.headers.get("x-amz-request-payer") for request in relay.requests} == {"requester"}


def test_credentials_that_expire_say_so_and_are_read_again_once_renewed(relay, url, tmp_path, monkeypatch):
    def keys(key):
        (tmp_path / "keys").write_text(f"[default]\naws_access_key_id={key}\naws_secret_access_key={SECRET}")

    write_rows(url, 2, storage_options=relay.options)
    relay.rule = lambda request: "=expired/" in request.headers["authorization"] and 400
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    keys("expired")
    with pytest.raises(PermissionError, match="have expired"):
        list(load(f"{url}/train-000000.tar", storage_options={"endpoint_url": relay.url}))
    keys(KEY)
    assert list(load(url, storage_options={"endpoint_url": relay.url})) == rows(2)
