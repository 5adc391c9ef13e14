import pytest

from support.http_server import FileServer
from support.remote_data import write_rows


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr("atdata._storage.remote._FIRST_WAIT", 0.002)


@pytest.fixture
def served(tmp_path):
    folder = tmp_path / "served"
    folder.mkdir()
    return folder


@pytest.fixture
def server(served):
    with FileServer(served) as running:
        yield running


@pytest.fixture
def dataset_url(server, served):
    """60 samples of 20 kB in three shards, with offsets and a manifest."""
    write_rows(served / "set", 60, max_shard_samples=20)
    return f"{server.url}/set/"


@pytest.fixture(params=["s3_bucket", "gcs_bucket"])
def bucket(request):
    return request.getfixturevalue(request.param)
