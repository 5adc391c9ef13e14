"""A row's number never rests on a guess, and never passes to a file that took its shard's place."""

import gzip
import pickle
from itertools import islice

import pytest

import atdata
from atdata.errors import AtdataWarning
from atdata.local import LocalIndex
from support.http_server import FileServer
from support.view_data import Row, numbers, odd, write_foreign, written
from support.world import rewrite

pytestmark = pytest.mark.filterwarnings("ignore::atdata.errors.AtdataWarning")

DAMAGE = {
    "page": lambda data: b"<html>Please log in</html>" * 100,
    "cut": lambda data: data[: 4 * 1024 + 520],
    "zeros": lambda data: data[: 3 * 1024] + bytes(3 * 1024) + data[6 * 1024 :],
    "header": lambda data: data[: 4 * 1024] + b"?" + data[4 * 1024 + 1 :],
}
VIEWS = {
    "slice": lambda ds: ds[20:25],
    "tail": lambda ds: ds[20:],
    "from the end": lambda ds: ds[-35:],
    "stride": lambda ds: ds[::2],
    "slice of a tail": lambda ds: ds[2:][20:22],
    "select": lambda ds: ds.select([1, 20]),
    "shard": lambda ds: ds.shard(4, 0),
    "split": lambda ds: ds.train_test_split(0.5)["test"],
    "concatenate": lambda ds: atdata.concatenate([ds, ds[:2]])[30:32],
    "interleave": lambda ds: atdata.interleave([ds, ds[:2]]),
}


def four_shards(folder, damage, suffix=""):
    """The second is damaged."""
    for part in range(4):
        write_foreign(path := folder / f"{part}.tar", range(10 * part, 10 * part + 10))
        data = damage(path.read_bytes()) if part == 1 else path.read_bytes()
        path.unlink()
        (folder / f"{part}.tar{suffix}").write_bytes(gzip.compress(data) if suffix else data)
    return lambda: atdata.Dataset[Row](str(folder / f"{{0..3}}.tar{suffix}"))


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_no_view_numbers_rows_past_damage_of_unknown_extent(tmp_path, damage, suffix):
    load = four_shards(tmp_path, DAMAGE[damage], suffix)
    for view in VIEWS.values():
        for on_error in ("raise", "warn"):
            with pytest.raises(atdata.ShardError, match=r"1\.tar.*is unknown.*Leave that shard out"):
                list(view(load()).ordered(on_error=on_error))
    assert numbers(load()[3:10]) == list(range(3, 10))
    assert numbers(load()[3:].ordered(on_error="warn"))[-20:] == list(range(20, 40))


def test_indexing_and_saving_stop_at_such_damage(tmp_path):
    ds = four_shards(tmp_path, DAMAGE["page"])()
    assert ds[9].n == 9
    for use in (lambda: ds[20], lambda: ds[-1], lambda: LocalIndex().save("view", ds[20:25])):
        with pytest.raises(atdata.ShardError, match=r"1\.tar"):
            use()


def repeated_key(data):
    return data[: 7 * 1024] + data[1024:2048] + data[7 * 1024 :]


@pytest.mark.parametrize("damage", [*DAMAGE.values(), repeated_key], ids=[*DAMAGE, "repeated key"])
@pytest.mark.parametrize(("suffix", "window"), [("", None), ("", "6KB"), (".gz", None), (".gz", "6KB")])
def test_resuming_anywhere_gives_what_an_unbroken_pass_does(tmp_path, damage, suffix, window):
    load = four_shards(tmp_path, damage, suffix)

    def start():
        ds = load()
        return ds.shuffled(seed=0, window=window, on_error="warn") if window else ds.ordered(on_error="warn")

    unbroken, before, seen = numbers(start()), start(), []
    assert len(set(unbroken)) == len(unbroken) >= 30
    for sample in before:
        seen.append(sample.n)
        after = start()
        after.load_state_dict(before.state_dict())
        assert seen + numbers(after) == unbroken


def test_a_slice_of_a_lazy_filter_skips_damage_only_when_asked(tmp_path):
    written(tmp_path, range(40), per_shard=40)
    path = tmp_path / "train-000000.tar"
    data = bytearray(path.read_bytes())
    for number in (5, 20):
        data[number * 1024 + 520] ^= 1
    path.write_bytes(data)
    view = atdata.load_dataset(tmp_path, Row, split="train").filter(odd)[:8]
    for _ in range(2):
        samples = view.ordered(on_error="warn")
        assert (numbers(samples), samples.skipped) == ([1, 3, 7, 9, 11, 13, 15, 17], 1)
        with pytest.raises(atdata.ShardError, match="000005"):
            list(view.ordered())
    with pytest.warns(AtdataWarning, match="000005"):
        list(atdata.load_dataset(tmp_path, Row, split="train").filter(odd)[:8].ordered(on_error="warn"))


@pytest.mark.parametrize("name", ["s.tar", "s.tar.gz"])
@pytest.mark.parametrize("remote", [False, True])
def test_nothing_is_applied_to_the_file_that_replaced_a_shard(tmp_path, name, remote):
    write_foreign(tmp_path / name, range(20))
    write_foreign(tmp_path / f"other-{name}", range(101, 121))
    with FileServer(tmp_path) as server:
        ds = atdata.Dataset[Row](f"{server.url}/{name}" if remote else tmp_path / name)
        before = ds.ordered()
        assert numbers(islice(before, 3)) == [0, 1, 2]
        state, kept = before.state_dict(), ds.filter(odd, eager=True)
        rewrite(tmp_path / name, (tmp_path / f"other-{name}").read_bytes())
        resumed = ds.ordered()
        resumed.load_state_dict(state)
        for samples in (resumed, ds.ordered(), kept, pickle.loads(pickle.dumps(ds)), ds.shuffled(seed=0)):
            with pytest.raises(atdata.ShardError, match="changed after it was opened"):
                next(iter(samples))
