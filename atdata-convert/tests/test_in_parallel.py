"""Workers, appending and resuming."""

from functools import partial
from pathlib import Path

import pytest

import atdata
from atdata._publishing.blocks import numbered_block
from atdata._shards import tar
from atdata._storage.local import LocalSource
from atdata.errors import ArgumentError, FormatError
from support.converting import jsonl, put_files


def keyed(folder):
    return [
        (int(sample["__key__"]), sample["n"]) for sample in atdata.load_dataset(folder, dict, split="train")
    ]


def test_the_shards_do_not_depend_on_the_workers(tmp_path, monkeypatch):
    monkeypatch.setattr("atdata_convert._jobs.PART", 1000)
    monkeypatch.setattr("atdata_convert._jobs._LEAST_JOB", 1)
    files = {
        "a.jsonl": jsonl({"n": n} for n in range(900)),
        "b.csv": "n\n" + "".join(f"{n}\n" for n in (900, 901)),
    }
    source, stored = put_files(tmp_path / "in", files), []
    for workers in (0, 2):
        ds = atdata.convert(source, tmp_path / str(workers), num_workers=workers)["train"]
        stored.append([Path(path).read_bytes() for path in ds.shard_list])
    assert stored[0] == stored[1] and len(stored[0]) > 2
    assert keyed(tmp_path / "2") == [(n, n) for n in range(902)]
    put_files(source, {"a.jsonl": files["a.jsonl"] + "{\n"})
    with pytest.raises(FormatError, match=r"a\.jsonl, line 901 "):
        atdata.convert(source, tmp_path / "bad", num_workers=2)


@pytest.mark.parametrize("first", [0, 999_950, 10**9 - 1])
@pytest.mark.parametrize("sizes", [range(0, 6400, 64), range(513, 1025)])
def test_headers_made_at_once_are_those_made_one_by_one(first, sizes):
    payloads = [(b"x\0" * size)[:size] for size in sizes]
    records = [
        tar.header_for(b"%06d.cbor" % key, len(data)) + data for key, data in enumerate(payloads, first)
    ]
    data, lengths = numbered_block(first, b".cbor", payloads)
    assert bytes(data) == b"".join(record.ljust(tar.padded(len(record)), b"\0") for record in records)
    assert lengths.tolist() == list(map(len, records))


def test_appended_rows_take_the_type_and_codec_that_are_there(tmp_path):
    atdata.convert([{"n": 0.5}, {"n": None}], tmp_path, codec="json")
    ds = atdata.convert([{"n": 2}], tmp_path, append=True)["train"]
    assert repr([s.n for s in ds]) == "[0.5, None, 2.0]" and [key for key, _ in keyed(tmp_path)] == [0, 1, 2]
    for row in ({"n": "x"}, {"n": 1, "more": 1}):
        with pytest.raises(atdata.SchemaError):
            atdata.convert([row], tmp_path, append=True)
    assert len(keyed(tmp_path)) == 3


class Stopping(atdata.Importer):
    name, suffixes = "stopping", (".txt",)

    def __init__(self, stop_at=None):
        self.read, self.stop_at = [], stop_at

    def rows(self, file):
        self.read.append(n := int(file.read()))
        if n == self.stop_at and self.read.count(n) == 2:
            raise KeyboardInterrupt
        return [{"n": n}]

    @atdata.hookimpl
    def atdata_importers(self):
        return [self]


@pytest.mark.parametrize("changed", [False, True])
def test_resuming_writes_only_what_is_left_of_the_same_input(tmp_path, changed):
    source = put_files(tmp_path / "in", {f"{n}.txt": str(n) for n in range(5)})
    options = {"resume": True, "max_shard_size": 1000}
    with atdata.plugins.using(Stopping(3)), pytest.raises(KeyboardInterrupt):
        atdata.convert(source, tmp_path / "out", **options)
    put_files(source, {"0.txt": "10"} if changed else {})
    with atdata.plugins.using(second := Stopping()):
        atdata.convert(source, tmp_path / "out", **options)
    assert second.read[5:] == ([10, 1, 2, 3, 4] if changed else [2, 3, 4])
    assert keyed(tmp_path / "out") == list(enumerate([10 * changed, 1, 2, 3, 4]))


@pytest.mark.parametrize("kind", ["a.csv", "a.jsonl", "shards"])
def test_resuming_goes_on_inside_a_file_and_gives_the_same_shards(tmp_path, monkeypatch, kind):
    monkeypatch.setattr("atdata_convert._formats.delimited.BATCH", 300)
    monkeypatch.setattr("atdata_convert._formats.jsonl._STEP", 70)
    rows = [{"n": n} for n in range(100)]
    put_files(tmp_path, {"a.csv": "n\n" + "".join(f"{n}\n" for n in range(100)), "a.jsonl": jsonl(rows)})
    unbroken = atdata.convert(rows, tmp_path / "shards", max_shard_samples=10)["train"]
    create, created = LocalSource.create, []

    def stopping(source, url, **options):
        if url.endswith(".tar") and ".atdata" in url:
            created.append(url)
            if len(created) in (5, 9):
                raise KeyboardInterrupt
        return create(source, url, **options)

    monkeypatch.setattr(LocalSource, "create", stopping)
    run = partial(atdata.convert, tmp_path / kind, tmp_path / "out", max_shard_samples=10, resume=True)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            run()
    shards = [[Path(path).read_bytes() for path in ds.shard_list] for ds in (run()["train"], unbroken)]
    assert shards[0] == shards[1] and len(created) <= 10 + 2 * 2


@pytest.mark.parametrize(
    "options", [{"num_workers": -1}, {"append": True, "overwrite": True}, {"data_files": "a.csv"}]
)
def test_options_that_cannot_hold_are_refused(tmp_path, options):
    with pytest.raises(ArgumentError, match=next(iter(options))):
        atdata.convert([{"n": 1}], tmp_path, **options)
