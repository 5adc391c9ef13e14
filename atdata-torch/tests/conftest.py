import warnings

import pytest

from support.http_server import FileServer
from support.training_data import make


@pytest.fixture(autouse=True)
def _more_workers_than_cores():
    warnings.filterwarnings("ignore", "This DataLoader will create")


@pytest.fixture
def ds(tmp_path):
    return make(tmp_path / "ds", 100, 8)


@pytest.fixture
def server(tmp_path):
    with FileServer(tmp_path) as running:
        yield running
