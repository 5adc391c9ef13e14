import pytest

from atdata.local import LocalIndex
from support.cloud import s3_bucket, s3_server  # noqa: F401
from support.view_data import written


@pytest.fixture
def index():
    return LocalIndex()


@pytest.fixture
def ds(tmp_path):
    """20 rows in three shards."""
    return written(tmp_path / "set", range(20))
