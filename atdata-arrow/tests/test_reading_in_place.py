"""Parquet is a dataset like any other."""

import hashlib
import os
import pickle
import shutil
import subprocess
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import atdata
import atdata_arrow
from atdata.errors import AtdataWarning, CheckpointError, NotInstalledError, UnsupportedError
from atdata.testing import ShardFormatTests
from support.http_server import FileServer
from support.parquet_data import ids, ids_of_batches, numbered, parquet


@atdata.packable
class Id:
    id: int


class TestParquet(ShardFormatTests):
    @pytest.fixture
    def shard_format(self):
        return atdata_arrow.atdata_shard_formats()[0]

    @pytest.fixture
    def write(self):
        return lambda path, table: pq.write_table(table, path, row_group_size=70)


def load(path="t", *arguments, **options):
    return atdata.load_dataset(path, *arguments, split="train", **options)


@pytest.fixture
def server(tmp_path):
    with FileServer(tmp_path) as running:
        running.pattern = f"{running.url}/t/part-{{0..2}}.parquet"
        yield running


def size_of(paths):
    return sum(map(os.path.getsize, paths))


def test_views_take_the_rows_that_they_would_of_a_list():
    numbered("t")
    ds, rows = load(), list(range(1200))
    assert ids(ds[30:1100:7]) == rows[30:1100:7]
    assert ids(ds.select([799, 3, 800, 3, 1199])) == [799, 3, 800, 3, 1199]
    assert ids(ds.filter(lambda row: row.id % 9 == 0, eager=True)) == rows[::9]
    assert ids(atdata.concatenate([ds[1190:], ds[:2]])) == [*rows[1190:], 0, 1]
    assert ids_of_batches(ds.ordered(64)) == rows
    assert ids(pickle.loads(pickle.dumps(ds))) == rows
    assert ids(atdata.write_dataset(ds[::100], "copy")["train"]) == rows[::100]


@pytest.mark.parametrize("window", ["auto", "6KB", None])
@pytest.mark.parametrize("view", [slice(None), slice(77, 1101, 2), slice(None, None, -1)], ids=str)
def test_ranks_share_a_shuffle_and_resume_it_locally_and_remotely_alike(server, window, view):
    numbered("t")
    local, remote, seen = load()[view], load(server.pattern)[view], []
    for rank in range(4):
        options = {"seed": 3, "window": window, "rank": rank, "world_size": 4}
        whole, stopped = ids_of_batches(local.shuffled(16, **options)), iter(local.shuffled(16, **options))
        first = ids_of_batches(islice(stopped, 3))
        resumed = iter(remote.shuffled(16, **options))
        resumed.load_state_dict(stopped.state_dict())
        assert first + ids_of_batches(resumed) == whole != sorted(whole)
        seen += whole
    assert sorted(seen) == sorted(range(1200)[view])


@pytest.mark.parametrize("method", ["ordered", "shuffled"])
def test_workers_give_the_same_batches(method):
    numbered("t")
    options = {"seed": 1} if method == "shuffled" else {}
    alone, shared = (getattr(load(), method)(90, num_workers=n, **options) for n in (0, 2))
    assert [batch.text for batch in alone] == [batch.text for batch in shared]


@pytest.mark.parametrize("size", [7, 1000])
def test_batches_hold_the_values_of_their_rows(size):
    texts = [None if n == 9000 else f"row {n}" for n in range(12_000)]
    parquet("t/a.parquet", id=range(12_000), text=texts)
    for batches in (load().ordered(size), load().shuffled(size, seed=0)):
        assert sorted(pair for b in batches for pair in zip(b.id, b.text, strict=True)) == [*enumerate(texts)]


def test_one_large_group_is_mixed_across_windows_and_ranks():
    numbered("t", files=1, rows=4000, group=4000)
    first = ids(islice(load().shuffled(seed=0, window="4KB", rank=0, world_size=4), 100))
    assert {n // 1000 for n in first} == {0, 1, 2, 3}


def test_only_the_columns_and_groups_that_are_needed_are_fetched(server):
    paths = numbered("t", blob=2000)
    assert ids(load(server.pattern, Id)) == list(range(1200))
    assert server.sent() < size_of(paths) / 25
    ds = load(server.pattern)
    server.reset()
    assert ids([ds[510], ds[549], ds[500]]) == [510, 549, 500]
    assert len(server.requests) == 1 and server.sent() < size_of(paths) / 23


@pytest.mark.parametrize("window", ["auto", "300KB"])
@pytest.mark.parametrize("view", [slice(None), slice(37, 1150)], ids=str)
def test_four_ranks_fetch_little_more_than_the_files_once(server, window, view):
    paths = numbered("t", blob=4000, group=47)
    for rank in range(4):
        list(load(server.pattern)[view].shuffled(16, seed=0, window=window, rank=rank, world_size=4))
    assert server.sent() < 1.2 * size_of(paths)


def test_the_order_of_groups_never_changes():
    numbered("t", files=2, rows=2100, group=1, compression="none", write_statistics=False)
    numbered("u", files=2, rows=9000, group=5000)
    orders = [
        ids_of_batches(load(path, Id).shuffled(500, seed=5, epoch=2, window="50KB", rank=1, world_size=3))
        for path in "tu"
    ]
    assert [hashlib.sha256(repr(order).encode()).hexdigest()[:16] for order in orders] == [
        "b147081c483cc465",
        "eeda3eeaccb891af",
    ]


def test_a_name_keeps_the_rows_and_their_folders_columns_without_a_copy():
    paths = numbered("t/year=2024")
    shutil.copy(paths[0], "plain")
    index = atdata.local.LocalIndex()
    index.save("odd", {"train": load()[1::2], "test": load("parquet", data_files="plain")})
    named = atdata.load_dataset("@local/odd")
    assert list(named["train"]) == list(load()[1::2]) and named["train"][0].year == 2024
    assert named["train"].shard_list == list(map(os.path.abspath, paths))
    assert len(named["test"]) == 400
    os.replace(paths[0], paths[1]), shutil.copy("plain", paths[0])
    with pytest.raises(atdata.ShardError, match=r"part-1\.parquet has changed since"):
        list(load("@local/odd"))


def test_a_pass_in_order_fetches_each_byte_once(server):
    paths = numbered("t", blob=2000, group=400)
    assert ids_of_batches(load(server.pattern).ordered(32)) == list(range(1200))
    assert server.sent() < 1.03 * size_of(paths)


def test_a_server_without_ranges_is_refused_with_the_way_out(server):
    numbered("t")
    server.ranges = False
    with pytest.raises(UnsupportedError, match=r"part-0\.parquet is served without ranges.*convert"):
        load(server.pattern)


def test_what_was_read_with_the_cache_is_there_offline(server):
    numbered("t")
    online = list(load(server.pattern, cache=True))
    server.stop()
    assert list(load(server.pattern, offline=True)) == online


def test_a_remote_file_that_was_replaced_is_an_error(server):
    paths = numbered("t")
    ds = load(server.pattern)
    assert len(list(ds)) == 1200
    os.replace(paths[2], paths[1])
    with pytest.raises(atdata.ShardError, match=r"part-1\.parquet changed"):
        list(ds)


def test_a_group_that_was_kept_does_not_hide_a_replaced_file():
    paths = numbered("t")
    ds = load()
    assert ds[0].id == 0
    os.replace(paths[1], paths[0])
    with pytest.raises(atdata.ShardError, match="changed"):
        ds[1]


def test_a_checkpoint_is_refused_by_other_rows():
    parquet("t/a.parquet", id=[1, 2, 3, 4])
    state = iter(load().ordered()).state_dict()
    parquet("t/a.parquet", id=[1, 3, 2, 4])
    with pytest.raises(CheckpointError):
        iter(load().ordered()).load_state_dict(state)


@pytest.mark.parametrize("batch_size", [None, 32])
def test_a_damaged_group_is_an_error_when_it_is_due_or_is_skipped_alone(batch_size):
    path = Path(numbered("t", compression="none", write_page_checksum=True)[1])
    path.write_bytes(path.read_bytes().replace(b"row 520", b"row 521", 1))
    flat, seen = ids_of_batches if batch_size else ids, []
    with pytest.raises(atdata.ShardError, match=r"part-1\.parquet: its rows 100 to 149 .* download it again"):
        for item in load().ordered(batch_size):
            seen += flat([item])
    assert seen == list(range(480 if batch_size else 500))
    with pytest.warns(AtdataWarning):
        kept = flat(load().shuffled(batch_size, seed=0, on_error="warn"))
    assert sorted(kept) == [*range(500), *range(550, 1200)]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (b"<html>Sign in</html>", "doesn't end as Parquet"),
        (b"PAR1" + bytes(20) + b"\xff\xff\xff\x7fPAR1", "footer claims"),
        (b"PAR1" + b"\xff" * 20 + b"\x14\0\0\0PAR1", "can't be read as parquet"),
    ],
)
def test_a_file_that_is_no_parquet_says_what_it_is(content, words):
    Path("a.parquet").write_bytes(content)
    with pytest.raises(atdata.ShardError, match=rf"a\.parquet.*{words}"):
        load("a.parquet")


def test_any_changed_byte_gives_the_same_rows_or_one_of_our_errors():
    path = Path(
        parquet("a.parquet", id=range(20), words=[["a", "b"]] * 20, options={"write_page_checksum": True})
    )
    sound, refused = path.read_bytes(), 0
    rows, footer = [vars(row) for row in load(path)], int.from_bytes(sound[-8:-4], "little") + 8
    for at in range(4, len(sound), 5):
        path.write_bytes(sound[:at] + bytes([sound[at] ^ 0x55]) + sound[at + 1 :])
        try:
            # No checksum covers the footer, where a column's name may change.
            assert [vars(row) for row in load(path)] == rows or at >= len(sound) - footer
        except atdata.AtdataError:
            refused += 1
    assert refused > 40


def test_columns_joins_mixtures_and_packing_take_tables():
    parquet(
        "t/a.parquet",
        id=range(100),
        tokens=[[n] * (n % 3 + 1) for n in range(100)],
        options={"row_group_size": 9},
    )
    ds, more = load(), atdata.write_dataset(({"double": 2 * n} for n in range(100)), "more")["train"]
    assert ds.column("id").tolist() == list(range(100)) and ds.by_key("000042").id == 42
    assert ids(ds.sort("id", reverse=True)) == list(range(100))[::-1]
    assert sorted((r.id, r.double) for r in atdata.join([ds, more]).shuffled(seed=0)) == [
        (n, 2 * n) for n in range(100)
    ]
    assert sorted(ids(atdata.mix([ds[:50], ds[50:]], [1, 1]).shuffled(seed=0))) == list(range(100))
    packed = np.concatenate([row.tokens for row in ds.pack("tokens", 8, split=True)])
    assert packed.tolist()[:199] == [n for row in ds for n in row.tokens]


def test_the_commands_take_tables():
    numbered("t")
    for command, words in {"inspect": "1,200", "head": "row 1", "verify": "1,200 samples"}.items():
        done = subprocess.run([sys.executable, "-m", "atdata", command, "t"], capture_output=True, text=True)
        assert done.returncode == 0 and words in done.stdout, done.stderr


def test_a_program_may_end_while_groups_are_being_read_ahead(server):
    numbered("t", rows=1000, group=50, blob=3000)
    code = f"import atdata; rows = iter(atdata.load_dataset({server.pattern!r})['train']); next(rows)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("on_error", ["raise", "warn"])
def test_a_pyarrow_that_is_too_old_is_named_and_not_taken_for_damage(monkeypatch, on_error):
    numbered("t")
    monkeypatch.setattr("pyarrow.__version__", "20.0.0")
    with pytest.raises(NotInstalledError, match=r"pyarrow 21 or later, and this is 20\.0\.0.*--upgrade"):
        list(load().ordered(on_error=on_error))
