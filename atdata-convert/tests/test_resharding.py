import io
import tarfile

import pytest

import atdata
from atdata.errors import ArgumentError


@atdata.packable
class Note:
    txt: str
    cls: int


def make_tar(path, keys, form=tarfile.PAX_FORMAT):
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w", format=form) as tar:
        for key in keys:
            for extension, data in (("txt", key.encode() * 50), ("cls", b"1")):
                info = tarfile.TarInfo(f"{key}.{extension}")
                info.size, info.mtime, info.uname = len(data), 1.5, "someone"
                tar.addfile(info, io.BytesIO(data))
    return path


def members(*paths):
    found = []
    for path in paths:
        with tarfile.open(path) as tar:
            found += [(m.name, m.mtime, m.uname, tar.extractfile(m).read()) for m in tar]
    return found


@pytest.mark.parametrize("form", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT, tarfile.USTAR_FORMAT])
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_members_stay_as_they_are_in_shards_of_the_size_asked_for(tmp_path, form, compression):
    keys = [f"{'folder/' * (n % 2 * 20)}{n}" for n in range(40)]
    sources = [
        make_tar(tmp_path / "a.tar", keys[:25], form),
        make_tar(tmp_path / "b.tar.gz", keys[25:], form),
    ]
    ds = atdata.convert(sources, tmp_path / "out", max_shard_size=30_000, compression=compression)["train"]
    assert members(*ds.shard_list) == members(*sources)
    sizes = [path.stat().st_size for path in (tmp_path / "out").glob("*.tar*")]
    assert max(sizes) <= 30_000 and (compression or len(ds.shard_list) > 2)
    assert (len(ds), ds[-1]["__key__"]) == (40, keys[-1])


@pytest.mark.parametrize("form", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
@pytest.mark.parametrize("key", ["k", "k" * 150, "é", "v1.0/k", "a/" * 60 + "k"])
def test_a_key_that_comes_again_starts_a_new_shard(tmp_path, form, key):
    sources = [make_tar(tmp_path / "a.tar", ["a", key], form), make_tar(tmp_path / "b.tar", [key, "b"])]
    ds = atdata.convert(sources, tmp_path / "out")["train"]
    assert ([sample["__key__"] for sample in ds], len(ds.shard_list)) == (["a", key, key, "b"], 2)


def test_a_dataset_keeps_its_splits_schema_and_codec_also_in_place(tmp_path):
    notes = {"train": [Note(str(n), n) for n in range(6)], "holdout": [Note("h", 0)]}
    atdata.write_dataset(notes, tmp_path, codec="cbor", max_shard_samples=1)
    result = atdata.convert(tmp_path, tmp_path, max_shard_samples=4, overwrite=True)
    assert (result.num_shards, result.sample_type.__name__) == ({"train": 2, "holdout": 1}, "Note")
    assert [sample.cls for sample in result["train"]] == list(range(6))
    with pytest.raises(ArgumentError, match="byte for byte"):
        atdata.convert(tmp_path, tmp_path / "other", codec="msgpack")


def test_a_folder_gives_the_shards_that_load_dataset_finds(tmp_path):
    (tmp_path / "in/dist").mkdir(parents=True)
    for name in ("train-0.tar", "val-0.tar", "dist/package.tar.gz"):
        make_tar(tmp_path / "in" / name, ["a"])
    with pytest.warns(atdata.errors.AtdataWarning, match="left out dist/package"):
        result = atdata.convert(tmp_path / "in", tmp_path / "out")
    assert {name: len(ds) for name, ds in result.items()} == {"train": 1, "validation": 1}


def test_a_type_is_checked_and_stored(tmp_path):
    @atdata.packable
    class Other:
        jpg: bytes

    source = make_tar(tmp_path / "a.tar", ["a"])
    with pytest.raises(atdata.SchemaError, match=r"a\.tar, sample 'a': field 'jpg' is missing"):
        atdata.convert(source, tmp_path / "out", sample_type=Other)
    atdata.convert(source, tmp_path / "out", sample_type=Note)
    assert type(atdata.load_dataset(tmp_path / "out", split="train")[0]).__name__ == "Note"


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
def test_a_damaged_shard_publishes_nothing(tmp_path, name):
    source = make_tar(tmp_path / name, map(str, range(30)))
    source.write_bytes(source.read_bytes()[: source.stat().st_size // 2])
    with pytest.raises(atdata.ShardError, match=name):
        atdata.convert(source, tmp_path / "out", max_shard_samples=2)
    assert not [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
