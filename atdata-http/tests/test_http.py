import base64
import datetime
import ipaddress
import logging
import math
import os
import pickle
import ssl
import time
import traceback

import pytest

import atdata
from atdata.errors import StorageError
from support.http_server import FileServer
from support.remote_data import Blob, bare_tar, load, numbers, put, rows, write_rows

TEN = rows(10)


@pytest.fixture
def shard(server, served):
    put(served / "s.tar", bare_tar(TEN))
    return f"{server.url}/s.tar"


def test_a_folder_loads_through_its_manifest(dataset_url, served):
    write_rows(served / "set", 5, start=100, split="test")
    splits = atdata.load_dataset(dataset_url, Blob)
    assert splits.num_shards == {"train": 3, "test": 1}
    assert list(splits["train"]) == rows(60)
    assert list(splits["test"]) == rows(5, start=100)


def test_braces_name_the_shards_and_their_splits(server, served):
    for start, name in enumerate(["train", "val"]):
        put(served / f"data-{name}.tar", bare_tar(rows(1, start=start)))
    splits = atdata.load_dataset(server.url + "/data-{train,val}.tar", Blob)
    assert {name: numbers(split) for name, split in splits.items()} == {"train": [0], "validation": [1]}


@pytest.mark.parametrize("path", ["/", "/*.tar"])
def test_a_folder_without_a_manifest_says_how_to_name_its_shards(server, shard, path):
    with pytest.raises(atdata.AtdataError, match="braces"):
        load(server.url + path)


def test_len_downloads_no_shard_and_a_row_is_one_request(server, dataset_url):
    ds = load(dataset_url)
    assert len(ds) == 60
    assert server.sent(".tar") <= 3
    assert ds[21] == rows(60)[21]
    server.reset()
    assert ds[35] == rows(60)[35]
    assert len(server.requests) == 1
    assert server.sent() < 25_000


def test_a_windowed_shuffle_fetches_each_byte_about_once(server, served):
    write_rows(served / "big", 600, max_shard_samples=200)
    stored = sum(path.stat().st_size for path in (served / "big").iterdir())
    order = numbers(load(f"{server.url}/big").shuffled(seed=1, window="2MB"))
    assert sorted(order) == list(range(600)) != order
    assert server.sent() <= 1.1 * stored


def test_the_next_shard_starts_before_this_one_ends(server, dataset_url):
    samples = iter(load(dataset_url))
    next(samples)
    deadline = time.monotonic() + 10
    while server.sent("train-000001.tar") < 100_000 and time.monotonic() < deadline:
        time.sleep(0.01)
    assert server.sent("train-000001.tar") >= 100_000


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("framing", ["length", "chunked", "close"])
@pytest.mark.parametrize("cut", [{"drop": 50_001}, {"drop": 3 * 20_992}, {"drop": 0}, {"reset": 50_001}])
def test_a_dropped_connection_gives_each_sample_once(server, shard, ranges, framing, cut):
    server.ranges, server.framing = ranges, framing
    ds = load(shard)
    assert list(ds.ordered()) == TEN
    # A request that only asks for the size can take a fault too, if the server sends it the whole body.
    fault = server.fail("s.tar", times=2, **cut)
    assert list(load(shard).ordered()) == TEN
    assert fault.times == 0


@pytest.mark.parametrize("cut", ["drop", "stall"])
def test_a_retry_resumes_at_the_byte_and_progress_renews_the_attempts(server, served, shard, cut):
    server.fail("s.tar", times=math.inf, **{cut: 30_001})
    assert list(load(shard, storage_options={"timeout": 0.2, "retries": 1}).ordered()) == TEN
    assert len(server.asked("s.tar")) > 6
    assert server.sent("s.tar") <= (served / "s.tar").stat().st_size + 1


@pytest.mark.parametrize("status", [408, 429, 500, 502, 503, 504])
def test_a_busy_server_is_tried_again(server, dataset_url, status):
    server.fail("atdata.json", status=status, times=3)
    server.fail("train-000001.tar", status=status, times=3)
    assert list(load(dataset_url)) == rows(60)


def test_retry_after_is_honoured(server, shard):
    server.fail("s.tar", status=429, headers={"Retry-After": "1"})
    began = time.monotonic()
    assert list(load(shard)) == TEN
    assert time.monotonic() - began >= 1


def test_retries_end_in_an_error_with_the_status(server, shard):
    server.fail("s.tar", status=503, times=math.inf)
    with pytest.raises(StorageError, match=r"s\.tar: HTTP 503.*6 attempts"):
        list(load(shard))
    assert len(server.asked("s.tar")) == 6


@pytest.mark.parametrize("fault", [{"stall": 0}, {"drop": 0}])
def test_a_body_that_never_comes_ends_in_an_error(server, shard, fault):
    server.fail("s.tar", times=math.inf, **fault)
    with pytest.raises(StorageError, match=r"s\.tar.*2 attempts"):
        list(load(shard, storage_options={"timeout": 0.1, "retries": 1}))


def test_a_server_that_is_down_is_not_a_missing_file(server, shard):
    server.stop()
    with pytest.raises(StorageError, match="refused") as caught:
        list(load(shard))
    assert not isinstance(caught.value, FileNotFoundError)


@pytest.mark.parametrize(
    ("validator", "conditions"), [("etag", True), ("etag", False), ("weak", True), ("date", True)]
)
def test_a_shard_replaced_by_one_of_the_same_size_is_an_error(server, served, shard, validator, conditions):
    server.validator, server.conditions = validator, conditions
    ds = load(shard)
    assert ds[0] == TEN[0]
    put(served / "s.tar", bare_tar(rows(10, start=10)))
    os.utime(served / "s.tar", (1e9, 1e9))
    with pytest.raises(atdata.ShardError, match=r"s\.tar changed"):
        ds[5]


def test_a_shard_replaced_between_a_drop_and_its_retry_is_an_error(server, served, shard, monkeypatch):
    server.ranges = server.conditions = False
    server.fail("s.tar", drop=50_000, times=math.inf)
    other = bare_tar(rows(10, start=10))
    monkeypatch.setattr("atdata._storage.remote.Retries.failure", lambda *_: put(served / "s.tar", other))
    with pytest.raises(atdata.ShardError, match=r"s\.tar changed"):
        list(load(shard))


@pytest.mark.parametrize("settings", [{"ranges": False}, {"head": False}, {"validator": None}])
def test_a_plain_server_streams_correctly(server, dataset_url, settings):
    vars(server).update(settings)
    assert list(load(dataset_url)) == rows(60)
    assert sorted(numbers(load(dataset_url).shuffled(seed=0))) == list(range(60))


def test_a_server_that_stops_honouring_ranges_still_gives_the_right_bytes(server, dataset_url):
    ds = load(dataset_url)
    assert ds[0] == rows(1)[0]
    server.ranges = False
    assert ds[7] == rows(8)[7]


def test_a_compressed_shard_streams_and_resumes(server, served):
    put(served / "s.tar.gz", bare_tar(TEN, "w:gz"))
    server.fail("s.tar.gz", drop=70_000)
    assert list(load(f"{server.url}/s.tar.gz")) == TEN


def test_an_empty_file_is_a_damaged_shard(server, served):
    put(served / "s.tar", b"")
    with pytest.raises(atdata.ShardError, match="empty"):
        list(load(f"{server.url}/s.tar"))


@pytest.mark.parametrize("query", ["sig=a%2Fb&n=test", "sig=a%2fb%7e+[x]*{1,2}&p=/val/|%zz"])
def test_a_query_is_sent_as_it_is_and_names_no_split(server, shard, query):
    server.query = query
    splits = atdata.load_dataset(f"{shard}?{query}", Blob)
    assert list(splits) == ["train"]
    assert list(splits["train"]) == TEN
    assert {request.target.partition("?")[2] for request in server.requests} == {query}


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        ({"status": 401}, PermissionError),
        ({"status": 403}, PermissionError),
        ({"status": 404}, FileNotFoundError),
        ({"status": 400}, StorageError),
        ({"status": 503}, StorageError),
        ({"drop": 0}, StorageError),
        ({"status": 302, "headers": {"Location": "/s.tar?sig=hunter2"}}, StorageError),
        ({"status": 302, "headers": {"Location": "ftp://127.0.0.1/s.tar"}}, StorageError),
    ],
)
def test_an_error_has_its_kind_and_shows_no_secret(server, shard, caplog, fault, kind):
    caplog.set_level(logging.DEBUG)
    server.fail("s.tar", times=math.inf, **fault)
    url, options = shard.replace("://", "://me:hunter2@") + "?sig=hunter2", {"headers": {"X-Key": "hunter2"}}
    with pytest.raises(kind, match=r"s\.tar") as caught:
        list(load(url, storage_options=options))
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), atdata.AtdataError)
    assert "s.tar" in caplog.text
    assert "hunter2" not in "".join(traceback.format_exception(caught.value)) + caplog.text


def test_a_dataset_and_its_checkpoint_show_no_secret(shard):
    ds = load(shard.replace("://", "://me:hunter2@") + "?sig=hunter2")
    samples = ds.ordered()
    next(samples)
    assert "hunter2" not in repr(ds) + str(samples.state_dict())


def test_a_login_in_the_url_is_sent(server, shard):
    assert list(load(shard.replace("://", "://me:p%40ss@"))) == TEN
    assert server.requests[-1].headers["Authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"


def test_a_redirect_to_another_server_is_followed_without_the_token(server, served, shard):
    with FileServer(served, query="sig=a%2fb") as other:
        server.fail("s.tar", status=302, times=math.inf, headers={"Location": f"{other.url}/s.tar?sig=a%2fb"})
        assert list(load(shard, storage_options={"headers": {"Authorization": "Bearer t"}})) == TEN
    assert all(request.headers["Authorization"] == "Bearer t" for request in server.requests)
    assert other.requests
    assert not any("Authorization" in request.headers for request in other.requests)


def test_proxy_variables_are_honoured(server, served, shard, monkeypatch):
    with FileServer(served) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert list(load(f"{shard}?a=%2f")) == TEN
        assert (proxy.asked("s.tar")[0].target, server.requests) == (f"{shard}?a=%2f", [])
        proxy.reset()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert list(load(shard)) == TEN
        assert proxy.requests == []


def test_https_needs_a_trusted_certificate(served, shard, tmp_path, monkeypatch):
    tls = _self_signed(tmp_path / "server.pem")
    with FileServer(served, tls=tls, query="sig=a%2fb") as secure:
        with pytest.raises(StorageError, match="SSL_CERT_FILE"):
            list(load(f"{secure.url}/s.tar?sig=a%2fb"))
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "server.pem"))
        assert list(load(f"{secure.url}/s.tar?sig=a%2fb")) == TEN


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"header": {}}, "Did you mean 'headers'"),
        ({"headers": {"Authorization": "hunter2\n"}}, "newline"),
        ({"timeout": 0}, "timeout"),
    ],
)
def test_bad_options_are_refused(shard, options, message):
    with pytest.raises(ValueError, match=message) as caught:
        load(shard, storage_options=options)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("url", ["http://127.0.0.1:port/s.tar", "http:///s.tar", "http://[::1/s.tar"])
def test_a_malformed_url_is_refused(url):
    with pytest.raises(atdata.AtdataError, match="valid URL"):
        list(load(url))


def test_http_is_read_only(server):
    with pytest.raises(atdata.AtdataError, match="read-only"):
        write_rows(f"{server.url}/new", 1)


def _self_signed(path):
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=loopback")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    path.write_bytes(
        key.private_bytes(pem, form, serialization.NoEncryption()) + certificate.public_bytes(pem)
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return context
