"""What the emulator can't show: paging, generations, refusals and a cancelled upload."""

import re
import subprocess
import sys
import time

import pytest

import atdata
from atdata_gcs.source import GcsStore
from support.gcs_stand_in import running_stand_in
from support.remote_data import bare_tar, load, rows

TEN = rows(10)


@pytest.fixture
def gcs():
    with running_stand_in() as server:
        yield server


def test_a_public_bucket_needs_no_search_for_credentials(gcs, monkeypatch):
    connections, connect = [], GcsStore.connect
    monkeypatch.setattr(
        GcsStore, "connect", lambda *call: connections.append(connect(*call)) or connections[-1]
    )
    gcs.objects["s.tar"] = (1, bare_tar(TEN))
    assert list(load("gs://bucket/s.tar", storage_options=gcs.options)) == TEN
    assert [(type(fs).__module__, fs.credentials.token) for fs in connections] == [("gcsfs.core", "anon")]


@pytest.mark.parametrize("path", ["d/", "d/*.tar"])
def test_a_listing_of_several_pages_is_complete(gcs, path):
    gcs.objects.update({f"d/{number}.tar": (1, b"x") for number in range(2_100)})
    ds = load(f"gs://bucket/{path}", storage_options=gcs.options)
    assert ds.shard_list == [f"gs://bucket/d/{number}.tar" for number in range(2_100)]


def test_a_new_generation_of_the_same_size_is_an_error(gcs):
    gcs.objects["s.tar"] = (1, bare_tar(TEN))
    ds = load("gs://bucket/s.tar", storage_options=gcs.options)
    assert ds[0] == TEN[0]
    gcs.objects["s.tar"] = (2, bare_tar(rows(10, start=10)))
    with pytest.raises(atdata.ShardError, match=r"s\.tar changed"):
        ds[5]


@pytest.mark.parametrize("status", [401, 403])
@pytest.mark.slow
def test_a_refusal_is_a_permission_error_and_prints_nothing(gcs, status):
    gcs.refusal = status
    program = f"""
import atdata
try:
    list(atdata.load_dataset("gs://bucket/s.tar", split="train", storage_options={gcs.options}))
except PermissionError as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert re.match(r"gs://bucket/s\.tar: access was refused.*No credentials were found", done.stdout)
    assert done.stderr == ""


def test_an_exception_cancels_the_upload(gcs):
    def failing():
        for sample in rows(60, size=1_000_000):
            yield sample
            if gcs.uploads:
                raise RuntimeError("no more")

    with pytest.raises(RuntimeError, match="no more"):
        atdata.write_dataset(failing(), "gs://bucket/set", storage_options={**gcs.options, "token": "anon"})
    assert gcs.uploads == ["cancelled"]


def test_a_stalled_range_is_asked_for_again(gcs, monkeypatch):
    monkeypatch.setattr("atdata_gcs.source._SILENCE", 0.5)
    gcs.objects["s.tar"], gcs.stalls = (1, bare_tar(TEN)), 1
    start = time.monotonic()
    assert list(load("gs://bucket/s.tar", storage_options=gcs.options)) == TEN
    assert gcs.stalls == 0 and time.monotonic() - start < 30  # The library's own limit is 60, or none.
