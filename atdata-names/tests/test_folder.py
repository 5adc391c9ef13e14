import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import atdata
from atdata.errors import ArgumentError, AtdataWarning, DatasetNotFoundError, FormatError, UnsupportedError
from atdata.testing import IndexTests
from atdata_index_folder import FolderIndex
from support.cloud import gcs_bucket, gcs_server  # noqa: F401
from support.http_server import FileServer
from support.named_data import output_of, python
from support.view_data import numbers


class TestInAFolder(IndexTests):
    @pytest.fixture
    def index(self, tmp_path):
        return FolderIndex("team", tmp_path / "catalog")


@pytest.mark.slow
class TestInS3(IndexTests):
    @pytest.fixture
    def index(self, s3_bucket):
        s3_bucket.server.require_minio()
        return FolderIndex("team", f"{s3_bucket.url}/catalog", storage_options=s3_bucket.options)


@pytest.fixture
def team(tmp_path, monkeypatch):
    monkeypatch.setenv("ATDATA_INDEXES", f"lab={tmp_path}/other, team = {tmp_path}/a catalog/,")
    return atdata.open_index("team")


@pytest.fixture
def in_bucket(s3_bucket, monkeypatch):
    monkeypatch.setenv("ATDATA_INDEXES", f"team={s3_bucket.url}/catalog")
    for name, option in (
        ("ENDPOINT_URL", "endpoint_url"),
        ("ACCESS_KEY_ID", "key"),
        ("SECRET_ACCESS_KEY", "secret"),
    ):
        monkeypatch.setenv(f"AWS_{name}", s3_bucket.options[option])
    return atdata.open_index("@team")


def load(name, **options):
    return numbers(atdata.load_dataset(f"@team/{name}", split="train", **options))


def test_each_prefix_is_an_index_of_its_own(team, ds, tmp_path):
    assert team.list() == [] and not Path(team.store).exists()
    team.save("some", ds[:3])
    assert team.store == f"{tmp_path}/a catalog" and load("some") == [0, 1, 2]
    assert atdata.open_index("lab").list() == atdata.open_index("local").list() == []
    with pytest.raises(DatasetNotFoundError, match='ATDATA_INDEXES="taem='):
        atdata.open_index("taem")


@pytest.mark.slow
def test_two_people_share_a_shuffled_view_in_the_example(tmp_path):
    example = Path(__file__).parents[2] / "examples" / "shared_view.py"
    printed = subprocess.check_output([sys.executable, example], cwd=tmp_path, text=True)
    assert "shuffle(seed=7) of @team/reviews@1" in printed and "the same 1,000 samples" in printed


@pytest.mark.slow
def test_local_files_in_a_bucket_s_catalogue_are_warned_of_and_a_copy_needs_none(in_bucket, ds, tmp_path):
    view = ds.shuffle(3)
    expected = numbers(view)
    with pytest.warns(AtdataWarning, match=r"@team/view refers to files on this machine.*\.tar.*copy=True"):
        in_bucket.save("view", view)
    in_bucket.save("copy", view, copy=True)
    in_bucket.save("mapped", ds.map(lambda row: row))
    shutil.rmtree(tmp_path / "set")
    in_bucket.save("head", atdata.load_dataset("@team/copy", split="train")[:4])
    assert (load("copy"), load("head"), load("mapped")) == (expected, expected[:4], list(range(20)))


@pytest.mark.slow
def test_loading_a_name_takes_two_requests(in_bucket, ds, monkeypatch):
    from aiobotocore.client import AioBaseClient

    in_bucket.save("copy", ds, copy=True)
    made, call = [], AioBaseClient._make_api_call
    monkeypatch.setattr(AioBaseClient, "_make_api_call", lambda *given: made.append(given[1]) or call(*given))
    assert len(atdata.load_dataset("@team/copy", split="train")) == 20
    assert made == ["ListObjectsV2", "GetObject"]


@pytest.mark.slow
def test_it_works_in_gcs(gcs_bucket, ds):  # noqa: F811
    index = FolderIndex("team", f"{gcs_bucket.url}/catalog", storage_options=gcs_bucket.options)
    assert [index.save("Some", part, copy=True).version for part in (ds, ds[:2])] == [1, 2]
    assert load("Some", index=index) == [0, 1] and [entry.name for entry in index.list()] == ["Some"]
    index.remove("Some")
    assert index.list() == [] and not [path for path in index.source.list(index.store) if ".tar" in path]


RACE = """
import os, sys, atdata
ds = atdata.load_dataset(sys.argv[1], split="train")
atdata.open_index("team").list()
gate, opener = os.pipe()
for n in range(4):
    if os.fork() == 0:
        os.close(opener), os.read(gate, 1)
        for turn in range(3):
            entry = atdata.open_index("team").save("raced", ds[: 1 + 3 * n + turn])
            os.write(1, b"%d %d\\n" % (entry.version, 1 + 3 * n + turn))
        os._exit(0)
os.close(opener)
sys.exit(max(os.wait()[1] for _ in range(4)))
"""


@pytest.mark.parametrize("where", ["team", "in_bucket"])
@pytest.mark.slow
def test_processes_that_race_get_distinct_versions_and_none_is_lost(request, where, ds, tmp_path):
    request.getfixturevalue(where)
    printed = output_of(python(RACE, tmp_path / "set", stderr=subprocess.DEVNULL))
    lengths = dict(map(int, line.split()) for line in printed.splitlines())
    assert sorted(lengths) == list(range(1, 13))
    assert {version: len(load(f"raced@{version}")) for version in lengths} == lengths


KILLS = """
import itertools, os, shutil, sys, atdata
from atdata_index_folder import FolderIndex
from support.killed_job import die_at
ds, start = atdata.load_dataset(sys.argv[1], split="train"), sys.argv[2]
os.fsync = lambda descriptor: None
for step in itertools.count(1):
    index = FolderIndex("team", shutil.copytree(start, f"{start}-{step}"))
    if os.fork() == 0:
        die_at(step, False)
        index.save("some", ds[:5], copy=True)
        index.remove("some", 1)
        os._exit(0)
    print(index.store, flush=True)
    if os.wait()[1] == 0:
        break
"""


@pytest.mark.slow
def test_a_kill_at_any_write_leaves_the_catalogue_readable(team, ds, tmp_path):
    team.save("some", ds[:2], copy=True)
    seen = set()
    for folder in output_of(python(KILLS, tmp_path / "set", team.store)).splitlines():
        index = FolderIndex("team", folder)
        versions = tuple(entry.version for entry in index.versions("some"))
        for version in versions:
            assert load(f"some@{version}", index=index) == list(range({1: 2, 2: 5}[version]))
        assert index.list()[0].version == versions[-1] and index.save("some", ds).version == versions[-1] + 1
        seen.add(versions)
    assert seen == {(1,), (1, 2), (2,)}


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda data: data[:50], "damaged"),
        (lambda data: b"", "damaged"),
        (lambda data: data.replace(b"words", b"\xff\xfe"), "damaged"),
        (lambda data: pickle.dumps(os.getpid), "damaged"),
        (lambda data: json.dumps(json.loads(data) | {"format": 99}).encode(), "Upgrade atdata"),
    ],
)
def test_a_damaged_or_newer_record_is_an_error_that_spoils_no_other(team, ds, spoil, said):
    for name, count in (("bad", 1), ("bad", 2), ("good", 3)):
        team.save(name, ds[:count], description="words")
    record = Path(team.store, "records/bad/2.json")
    record.write_bytes(spoil(record.read_bytes()))
    with pytest.raises(FormatError, match=rf"@team/bad@2.*{said}"):
        load("bad")
    with pytest.warns(AtdataWarning, match="@team/bad@2"):
        assert [entry.name for entry in team.list()] == ["good"]
    assert (load("bad@1"), load("good")) == ([0], [0, 1, 2])
    team.remove("bad", 2)
    assert load("bad") == [0]


def test_an_empty_record_in_a_bucket_is_damaged_too(in_bucket):
    in_bucket.add_record("empty", 1, "")
    with pytest.raises(FormatError, match=r"@team/empty@1.*damaged"):
        load("empty")


def test_other_files_among_the_records_are_left_alone(team, ds):
    team.save("some", ds)
    strays = ["README", "some/2.json~", "some/02.json", "some/old/3.json", "a b/1.json", "Some/1.json"]
    for stray in (Path(team.store, "records", path) for path in strays):
        stray.parent.mkdir(exist_ok=True)
        stray.write_text("?")
    assert [(entry.name, entry.version) for entry in team.list()] == [("some", 1)]


def test_names_that_differ_in_case_have_folders_that_differ_in_more(team, ds):
    for name in ("set", "Set", "SET", "set."):
        team.save(name, ds)
    assert len({name.casefold().rstrip(".") for name in os.listdir(f"{team.store}/records")}) == 4


@pytest.mark.parametrize("name", ["../../other/records/x", "..", "/x", "x/../x", "a\\b", "."])
def test_a_name_cannot_reach_outside_the_catalogue(team, ds, name):
    atdata.open_index("lab").save("x", ds)
    team.save("x", ds)
    for refused in (lambda: team.save(name, ds), lambda: team.delete_record(name, 1)):
        with pytest.raises(ArgumentError):
            refused()
    for unknown in (lambda: load(name), lambda: load(f"{name}@1"), lambda: team.remove(name)):
        with pytest.raises(DatasetNotFoundError):
            unknown()
    assert len(atdata.open_index("lab").list()) == len(team.list()) == 1


def test_records_hold_no_secrets(s3_bucket, ds):
    index = FolderIndex("team", f"{s3_bucket.url}/catalog", storage_options=s3_bucket.options)
    index.save("some", atdata.write_dataset(ds, f"{s3_bucket.url}/set", storage_options=s3_bucket.options))
    assert load("some", index=index) == list(range(20))
    assert not any(
        secret in index.read_record("some", 1) + repr(index) for secret in s3_bucket.options.values()
    )


def test_a_catalogue_behind_a_web_server_gives_named_versions(team, ds):
    team.save("some", ds[:3], copy=True)
    with FileServer(Path(team.store)) as server:
        served = FolderIndex("team", f"{server.url}?token=1")
        assert load("some@1", index=served) == [0, 1, 2]
        with pytest.raises(UnsupportedError, match="as in @team/name@1"):
            load("some", index=served)


@pytest.mark.parametrize(
    ("value", "prefix", "said"),
    [
        ("lab=/x,ftp://me:secret@127.0.0.1/catalog", "team", "Entry 2 .* is not PREFIX=LOCATION"),
        ("team=", "team", "Entry 1"),
        ("team=/a,team=/b", "team", "2 locations"),
        ("local=/a", "local", "your own index"),
    ],
)
def test_a_wrong_setting_is_named_without_its_secrets(monkeypatch, value, prefix, said):
    monkeypatch.setenv("ATDATA_INDEXES", value)
    with pytest.raises(ArgumentError, match=said) as raised:
        atdata.load_dataset(f"@{prefix}/some")
    assert "secret" not in str(raised.value)
    assert prefix == "local" or atdata.open_index("local").list() == []


def test_a_version_outlives_an_overwrite_until_it_is_removed(team, ds, tmp_path):
    team.save("some", ds.shuffle(1))
    expected = load("some")
    atdata.write_dataset(ds[:1], tmp_path / "set", overwrite=True)
    assert load("some") == expected
    team.remove("some")
    assert len(list((tmp_path / "set").rglob("*.tar"))) == 1
