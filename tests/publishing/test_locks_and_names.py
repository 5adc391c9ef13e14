import errno
import fcntl
import os
import secrets
import stat
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import atdata
from atdata import load_dataset, write_dataset
from support.typed_data import Row, contents, rows


@pytest.mark.parametrize("disk", ["a folder's lock holds on one host", "no locks"])
def test_writers_take_turns_on_a_network_disk(tmp_path, monkeypatch, disk):
    flock, replace, gate = fcntl.flock, os.replace, threading.Barrier(3)

    def network_flock(descriptor, operation):
        if disk == "no locks":
            raise OSError(errno.ENOLCK, "No locks available")
        if not stat.S_ISDIR(os.fstat(descriptor).st_mode):  # Each thread stands for a host.
            flock(descriptor, operation)

    def slow_replace(old, new):
        time.sleep(0.03 * str(new).endswith("atdata.json"))
        replace(old, new)

    def write(n):
        gate.wait()
        write_dataset([Row(n)], tmp_path, split=f"s{n}")

    monkeypatch.setattr(fcntl, "flock", network_flock)
    monkeypatch.setattr(os, "replace", slow_replace)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, range(3)))
    assert contents(load_dataset(tmp_path)) == {"s0": [0], "s1": [1], "s2": [2]}
    assert len(os.listdir(tmp_path)) == 10


def test_without_conditional_writes_a_stalled_writer_still_notices_that_it_was_overtaken(monkeypatch):
    url, copy = f"memory://{secrets.token_hex(4)}", atdata.Source.copy
    first = threading.Lock()

    def stalling(*arguments):
        if first.acquire(blocking=False):
            write_dataset([Row(2)], url, split="b")
        copy(*arguments)

    monkeypatch.setattr("atdata._storage.lock._SILENCE", 0.2)
    monkeypatch.setattr("atdata._storage.lock._BEAT", 60)
    monkeypatch.setattr(atdata.Source, "copy", stalling)
    write_dataset([Row(1)], url, split="a")
    assert contents(load_dataset(url)) == {"a": [1], "b": [2]}


@pytest.mark.parametrize(("compression", "most"), [(None, 240), ("gzip", 237), ("zstd", 236)])
def test_a_split_name_is_written_if_its_files_fit_and_else_refused_at_once(tmp_path, compression, most):
    name = "語" * 78 + "a" * (most - 234)
    with pytest.raises(ValueError, match="255 bytes"):
        write_dataset(rows(1), tmp_path, split=f"{name}a", compression=compression)
    assert not os.listdir(tmp_path)
    assert contents(write_dataset(rows(1), tmp_path, split=name, compression=compression)) == {name: [0]}
