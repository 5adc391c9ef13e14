"""Under default settings, each of these gives the right result or refuses."""

import errno
import fcntl
import gzip
import io
import multiprocessing
import os
import random
import shutil
import tarfile
from pathlib import Path

import pytest

import atdata
from atdata.errors import ArgumentError, AtdataWarning, ShardError, UnsupportedError
from atdata.local import LocalIndex
from support.installing import script


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(numbers, path="data", **options):
    return atdata.write_dataset([{"n": n} for n in numbers], path, **options)["train"]


def named(name, index=None):
    return [row.n for row in atdata.load_dataset(f"@local/{name}", index=index, split="train")]


# Orders


@pytest.mark.parametrize(
    "view",
    [
        lambda ds: ds.shuffle()[:8],
        lambda ds: ds.train_test_split(seed=None)["train"],
        lambda ds: atdata.concatenate([ds, atdata.mix([ds], [1], seed=None)]),
        lambda ds: atdata.mix([ds.shuffle()], [1], tag="source"),
    ],
)
def test_a_view_that_drew_its_own_seed_is_not_dealt_to_ranks(view):
    ds = view(write(range(20)))
    with pytest.raises(ArgumentError, match=r"seed=0"):
        ds.ordered(rank=0, world_size=2)
    LocalIndex().save("fixed", ds)
    assert next(atdata.load_dataset("@local/fixed", split="train").ordered(rank=0, world_size=2)) == ds[0]


def test_a_flat_map_is_shuffled_across_its_rows_and_keeps_its_keys():
    steps = write(range(50)).flat_map(lambda row: [{"n": row.n, "t": t} for t in range(40)])
    batches = list(steps.shuffled(32, seed=0))
    rows = [row for batch in batches for row in zip(batch.n, batch.t, batch["__key__"], strict=True)]
    assert len(set(batches[0].n)) > 15
    assert sorted(rows) == [(n, t, f"{n:06d}_{t}") for n in range(50) for t in range(40)]
    assert [row.n for row in steps.shuffled(seed=0, window=None)] == [n for n, _, _ in rows]
    assert sorted(row.n for row in steps.shuffled(seed=0, window="9KB")) == sorted(n for n, _, _ in rows)


def test_an_automatic_window_that_would_only_mix_neighbours_is_refused(monkeypatch):
    with tarfile.open("a.tar.gz", "w:gz") as tar:
        for n in range(100):
            (member := tarfile.TarInfo(f"{n:03}.cls")).size = 1
            tar.addfile(member, io.BytesIO(b"%d" % (n // 10)))
    ds = atdata.load_dataset("a.tar.gz", split="train")
    assert len(list(ds.shuffled(seed=0))) == 100
    monkeypatch.setattr("atdata._reading.options.AUTO_WINDOW", 20_000)
    with pytest.raises(UnsupportedError, match=r"atdata convert.*window="):
        next(ds.shuffled(seed=0))
    assert len(list(ds.shuffled(seed=0, window=20_000))) == 100


def test_a_filter_becomes_row_numbers_only_if_it_does_not_depend_on_a_map_s_draws():
    noisy = write(range(100)).map(lambda row: {"n": row.n, "x": random.random()})
    with pytest.raises(UnsupportedError, match="at random"):
        noisy.filter(lambda row: row.x > 0.5, eager=True)
    assert min(row.x for row in noisy.filter(lambda row: row.x > 0.5)) > 0.5
    assert len(noisy.filter(lambda row: row.n % 2, eager=True)) == 50
    assert 20 < len(noisy.filter(lambda row: random.random() < 0.5, eager=True)) < 80


def test_a_join_does_not_pair_rows_with_what_was_made_of_other_rows():
    ds = write(range(10))
    twice = atdata.write_dataset(ds.map(lambda row: {"twice": 2 * row.n}), "twice")["train"]
    with pytest.raises(ArgumentError, match="same keys in another order"):
        atdata.join([ds.shuffle(0), twice])
    assert all(row.twice == 2 * row.n for row in atdata.join([ds.shuffle(0), twice.shuffle(0)]))
    other = atdata.write_dataset([{"m": m} for m in range(10)], "other")["train"]
    assert atdata.join([ds, other[::-1]])[0].m == 9


# Files


def test_a_shard_beside_its_compressed_copy_is_refused():
    Path("both").mkdir()
    plain = Path(shutil.copy(write([1]).shard_list[0], "both"))
    plain.with_suffix(".tar.gz").write_bytes(gzip.compress(plain.read_bytes()))
    for read in (atdata.load_dataset, lambda path: atdata.convert(path, "out")):
        with pytest.raises(ArgumentError, match="same samples twice"):
            read("both")


def test_a_pattern_that_matches_other_files_names_convert():
    Path("a.jsonl").write_text("{}")
    with pytest.raises(FileNotFoundError, match=r"matches a\.jsonl.*atdata convert"):
        atdata.load_dataset("*.jsonl")


# Messages


@pytest.mark.parametrize(
    "path",
    [
        "pipe:curl -H 'Authorization: Bearer SECRET' https://127.0.0.1/a.tar",
        "simplecache::https://127.0.0.1/a.tar?X-Amz-Signature=SECRET",
        " https://127.0.0.1/a.tar?sig=SECRET",
        "htps://127.0.0.1/a.tar?a=1&sig=SECRET",
        "https://me:SECRET/+x@127.0.0.1/a.tar",
    ],
)
def test_an_error_holds_no_secret(path):
    with pytest.raises(atdata.AtdataError) as caught:
        list(atdata.load_dataset(path, split="train", offline=True))
    assert "SECRET" not in f"{caught.value} {caught.value!r}"


def test_control_codes_in_names_stay_text():
    name = "a\x1b[2J"
    ds = atdata.write_dataset([{name: 1}], "data")["train"]
    Path(f"data/{name}.tar").touch()
    with pytest.warns(AtdataWarning) as warned:
        atdata.load_dataset("data")
    with pytest.raises(atdata.AtdataError) as caught:
        atdata.load_dataset(f"{name}.tar")
    for text in (repr(ds.select_columns(name)), repr(ds.schema), str(warned[0].message), str(caught.value)):
        assert "\x1b" not in text and "\\x1b[2J" in text


# Saved versions


def test_a_removed_version_s_number_is_never_given_out_again():
    index, ds = LocalIndex(), write(range(9))
    assert [index.save("x", ds[:n]).version for n in (1, 2)] == [1, 2]
    index.remove("x", 2)
    assert index.save("x", ds[:1]).version == 1 and index.save("x", ds[:3]).version == 3
    index.remove("x")
    assert index.save("x", ds).version == 4


def test_a_version_in_any_index_outlives_overwrites_until_it_is_removed():
    index = LocalIndex("project.db")
    index.save("kept", write([1]))
    for n in (2, 3):
        write([n], overwrite=True)
    assert named("kept", index) == [1]
    index.remove("kept")
    assert not Path("data/.atdata-kept").exists()


def test_a_copy_stays_while_another_index_needs_it():
    ours, theirs = LocalIndex("ours.db"), LocalIndex("theirs.db")
    ours.save("copy", write([1, 2]), copy=True)
    theirs.save("part", atdata.load_dataset("@local/copy", index=ours, split="train[:1]"))
    ours.remove("copy")
    assert named("part", theirs) == [1]
    theirs.remove("part")
    ours.save("later", write([3], "later"), copy=True)
    assert len([*Path(ours.store).glob("copy-*")]) == 1


def test_a_save_that_an_overwrite_overtakes_is_refused_and_leaves_no_version():
    class Overtaken(LocalIndex):
        def add_record(self, name, version, text):
            write([2], overwrite=True)
            return super().add_record(name, version, text)

    with pytest.raises(ShardError, match="replaced while it was being saved"):
        Overtaken().save("kept", write([1]))
    assert LocalIndex().list() == []


def test_each_version_that_is_saved_while_another_process_writes_keeps_its_rows():
    def churn():
        for n in range(1, 10_000):
            write([n], **{"append" if n % 3 == 0 else "overwrite": True})

    write([0])
    index, saved = LocalIndex("project.db"), {}
    (writer := multiprocessing.get_context("fork").Process(target=churn)).start()
    try:
        for attempt in range(1000):
            try:
                ds = atdata.load_dataset("data", split="train")
                rows = [row.n for row in ds]
                index.save(f"v{attempt}", ds)
                saved[f"v{attempt}"] = rows
            except (ShardError, FileNotFoundError):
                continue
            if len({tuple(rows) for rows in saved.values()}) == 8:
                break
    finally:
        writer.kill()
        writer.join()
    write([-1], overwrite=True)
    assert saved and {name: named(name, index) for name in saved} == saved


# Processes and locks


def test_a_writer_opens_a_lock_file_again_that_nfs_calls_stale(monkeypatch):
    flock, calls = fcntl.flock, []

    def stale_once(descriptor, operation):
        calls.append(os.path.exists("data/.atdata.lock"))
        if len(calls) == 1:
            raise OSError(errno.ESTALE, "Stale file handle")
        flock(descriptor, operation)

    monkeypatch.setattr(fcntl, "flock", stale_once)
    assert len(write([1])) == 1 and calls == [False] * 3


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
@pytest.mark.slow
def test_workers_never_run_the_user_s_script_again(tmp_path, method):
    write(range(4))
    code = f"""
        import multiprocessing, atdata
        multiprocessing.set_start_method({method!r}, force=True)
        print("begun")

        def twice(row):
            return {{"n": 2 * row.n}}

        print([row.n for row in atdata.load_dataset("data", split="train").map(twice).ordered(num_workers=2)])
    """
    assert script(code, cwd=tmp_path).stdout == "begun\n[0, 2, 4, 6]\n"
