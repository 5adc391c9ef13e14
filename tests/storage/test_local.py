import errno
import os

import pytest

from atdata._storage.local import LocalSource


def refuse(*_):
    raise OSError("refused")


@pytest.mark.parametrize("links", [True, False])
def test_create_new_never_replaces_a_file(tmp_path, monkeypatch, links):
    if not links:
        monkeypatch.setattr(os, "link", refuse)
    LocalSource().create_new(str(tmp_path / "a"), b"first")
    with pytest.raises(FileExistsError, match="/a already exists"):
        LocalSource().create_new(str(tmp_path / "a"), b"second")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"a": b"first"}


def test_create_new_that_fails_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", refuse)
    with pytest.raises(OSError, match="refused"):
        LocalSource().create_new(str(tmp_path / "a"), b"first")
    assert list(tmp_path.iterdir()) == []


def test_a_write_that_the_disk_loses_early_publishes_nothing(tmp_path, monkeypatch):
    errors = [OSError(errno.EIO, "Input/output error")]

    def report_once(descriptor):
        if errors:
            raise errors.pop()

    monkeypatch.setattr(os, "fsync", report_once)
    with pytest.raises(OSError, match="Input/output error"), LocalSource().create(str(tmp_path / "a")) as out:
        out.write(bytes(20 << 20))
    assert list(tmp_path.iterdir()) == []
