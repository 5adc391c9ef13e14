import os

import pytest

from support.cloud import s3_bucket, s3_server  # noqa: F401


@pytest.fixture(autouse=True)
def quick_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
