"""Reading from a stand-in for the Hub."""

import os
import pickle
import shutil
import sys
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import atdata
import atdata_hub
from atdata.errors import AccessError, ArgumentError, StorageError
from atdata_hub._settings import http_options
from support.hub_server import URL
from support.parquet_data import ids, ids_of_batches, numbered, parquet
from support.tars import rows

ALL = list(range(1200))


def load(url=URL, *arguments, **options):
    return atdata.load_dataset(url, *arguments, split="train", **options)


@pytest.fixture
def commit(hub):
    numbered("repo/data", blob=500)
    Path("repo/README.md").write_text("---\nconfigs:\n- config_name: default\n  data_files: data/*\n---\n")
    return hub.commit("repo")


def test_opening_takes_one_call_and_the_pages_and_each_file_is_resolved_once(hub, commit):
    hub.page = 2
    ds = load()
    assert sorted(ids_of_batches(ds.shuffled(64, seed=0))) == ALL
    assert hub.store.sent() < 1.1 * sum(path.stat().st_size for path in Path("repo/data").iterdir())
    assert pickle.loads(pickle.dumps(ds))[700].id == 700
    assert (len(hub.asked("/revision/")), len(hub.asked("/tree/"))) == (1, 3)
    assert len(hub.asked("/resolve/")) == 2 * 4  # Each is sent on twice.


def test_one_commit_is_read_while_the_branch_moves_on(hub, commit):
    ds = load()
    numbered("repo/data", rows=1)
    hub.commit("repo")
    assert ids(ds) == ids(load(f"{URL}@{commit}")) == ALL
    assert ids(load()) == [0, 1, 2]
    assert all(f"@{commit}/" in url for url in ds.shard_list)


def test_a_name_keeps_the_commit(hub, commit):
    atdata.local.LocalIndex().save("hub", load()[::100])
    numbered("repo/data", rows=1)
    hub.commit("repo")
    hub.requests = []
    assert ids(load("@local/hub")) == ALL[::100]
    assert not hub.asked("/revision/")


@pytest.mark.parametrize(
    ("revision", "written"),
    [("v1", "v1"), ("refs/pr/1", "refs/pr/1"), ("refs/convert/parquet",) * 2, ("a/b", "a%2Fb")],
)
def test_a_revision_and_a_path_below_it(hub, commit, revision, written):
    parquet("other/a b#é/1%.parquet", id=[5])
    hub.commit("other", revision)
    for below in ("", "/", "/a b#é", "/*/*.parquet", "/a b#é/1%.parquet"):
        assert ids(load(f"{URL}@{written}{below}")) == [5]
    assert ids(load("parquet", data_files=f"{URL}@{written}/**/*.parquet")) == [5]


def test_a_repository_of_tars_with_or_without_a_manifest(hub):
    written = atdata.write_dataset({"train": rows(30), "other": rows(4)}, "repo", max_shard_samples=10)
    hub.commit("repo")
    loaded = atdata.load_dataset(URL)
    assert {split: len(ds) for split, ds in loaded.items()} == {"train": 30, "other": 4}
    assert list(loaded["train"]) == list(load("repo"))
    Path("bare").mkdir()
    for split, name in (("train", "train"), ("other", "extra")):
        shutil.copy(written[split].shard_list[0], f"bare/{name}-00000-of-00001.tar")
    commit = hub.commit("bare")
    assert {split: len(list(ds)) for split, ds in atdata.load_dataset(URL).items()} == {
        "train": 10,
        "extra": 4,
    }
    assert atdata.Dataset(f"{URL}/extra-00000-of-00001.tar").shard_list[0].startswith(f"{URL}@{commit}/")


def test_other_formats_can_be_converted_from_the_hub(hub):
    Path("repo").mkdir()
    Path("repo/train.jsonl").write_text('{"id": 1}\n{"id": 2}\n')
    hub.commit("repo")
    with pytest.raises(FileNotFoundError, match="atdata convert"):
        load()
    assert ids(atdata.convert(URL, "out")["train"]) == [1, 2]


def test_a_signature_that_has_expired_is_renewed_once(hub, commit):
    ds = load()
    hub.store.query, hub.requests = "Signature=second", []
    assert ids(ds) == ALL
    assert len(hub.requests) == 2 * 3


@pytest.mark.parametrize("moment", ["opening", "reading"])
@pytest.mark.slow
def test_a_rate_limit_is_waited_out(hub, commit, moment):
    options = {"storage_options": {"retries": 1}}
    ds = load(**options) if moment == "reading" else None
    hub.store.query, hub.limited = "Signature=second", 1.5
    assert (load(**options) if ds is None else ds)[0].id == 0


def test_a_long_wait_is_told_and_an_endless_one_is_refused(hub, commit, monkeypatch, caplog):
    waits = []
    monkeypatch.setattr(
        time, "sleep", lambda seconds: (waits.append(seconds), setattr(hub, "limited_until", 0))
    )
    hub.limited = 299.5
    assert len(load()) == 1200
    assert max(waits) == 300 and "Waiting 300 s for the rate limit" in caplog.text
    hub.limited = 86_400
    with pytest.raises(StorageError, match="rate limit"):
        load()


@pytest.mark.parametrize("way", ["variable", "file", "option"])
def test_the_token_goes_to_the_hub_alone(hub, commit, monkeypatch, way):
    hub.token, hub.page, hub.links = "hf_madeup", 2, hub.store.url
    with pytest.raises(AccessError, match=r"org/name is private, gated or absent.*HF_TOKEN"):
        load()
    if way == "variable":
        monkeypatch.setenv("HF_TOKEN", hub.token)
    if way == "file":
        Path("hf").mkdir()
        Path("hf/token").write_text(f"{hub.token}\r\n")
    ds = load(storage_options={"token": hub.token} if way == "option" else None, cache=True)
    assert ids(ds) == ALL
    assert not any("Authorization" in request.headers for request in hub.store.requests)
    assert hub.token not in repr(ds) + repr(iter(ds.ordered()).state_dict())
    kept = [path for path in Path(os.environ["ATDATA_HOME"]).rglob("*") if path.is_file()]
    assert kept and not any(hub.token.encode() in path.read_bytes() for path in kept)
    with pytest.raises(AccessError):
        load(storage_options={"token": False})


@pytest.mark.parametrize("way", ["argument", "HF_HUB_OFFLINE", "ATDATA_OFFLINE"])
def test_offline_it_is_the_commit_that_was_cached(hub, commit, monkeypatch, way):
    online = list(load(cache=True))
    hub.requests, hub.store.requests = [], []
    if way != "argument":
        monkeypatch.setenv(way, "1")
    options = {"offline": True} if way == "argument" else {}
    assert list(load(**options)) == list(load(f"{URL}@{commit}", **options)) == online
    with pytest.raises(StorageError, match="not in the cache"):
        load(f"{URL}@v2", **options)
    assert not hub.requests and not hub.store.requests


@pytest.mark.parametrize(
    ("url", "options", "error", "words"),
    [
        (f"{URL}@nope", {}, FileNotFoundError, "no revision 'nope'"),
        (f"{URL}@{'0' * 40}", {}, FileNotFoundError, "no revision '0000"),
        (f"{URL}/data/nope.parquet", {}, FileNotFoundError, r"nope\.parquet"),
        ("org/name", {}, FileNotFoundError, "write hf://datasets/org/name"),
        ("hf://datasets/org/other", {}, AccessError, "private, gated or absent"),
        ("hf://datasets/../x", {}, ArgumentError, "malformed"),
        (URL, {"tokn": "x"}, ArgumentError, "not 'tokn'"),
        (URL, {"token": "hf_a\nhf_b"}, ArgumentError, "one line"),
    ],
)
def test_a_mistake_is_named(commit, url, options, error, words):
    with pytest.raises(error, match=words):
        load(url, storage_options=options)


def test_writing_is_left_to_fsspec(monkeypatch):
    class Writable(MemoryFileSystem):
        protocol = "hf"

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path.removeprefix("hf://"))

    monkeypatch.setattr(Writable, "store", {})
    monkeypatch.setattr(Writable, "pseudo_dirs", [""])
    monkeypatch.setitem(sys.modules["fsspec.registry"]._registry, "hf", Writable)
    source = atdata_hub.atdata_source(URL, {})
    with source.create(f"{URL}/a") as out:
        out.write(b"new")
    assert source.read(source.stat(f"{URL}/a"), 0, 3) == b"new"
    source.delete(f"{URL}/a")
    assert not list(source.list(URL))


def test_no_token_is_sent_unasked_when_implicit_tokens_are_off(monkeypatch):
    monkeypatch.setenv("HUGGING_FACE_HUB_TOKEN", "hf_madeup")
    assert http_options({})["headers"] == {"Authorization": "Bearer hf_madeup"}
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    assert http_options({})["headers"] == {} != http_options({"token": True})["headers"]


def test_one_folder_is_listed_alone_and_its_files_are_resolved_for_any_range(hub, tmp_path):
    for n in range(30):
        (folder := tmp_path / "large" / "data" / str(n)).mkdir(parents=True)
        pq.write_table(pa.table({"id": [n]}), folder / "0.parquet")
    hub.commit(tmp_path / "large")
    hub.page = 2
    assert atdata.load_dataset(f"{URL}/data/7/", split="train")[0].id == 7
    assert len(hub.asked("/tree/")) == 1
    assert {"Range" in request.headers for request in hub.asked("/resolve/")} == {False}
