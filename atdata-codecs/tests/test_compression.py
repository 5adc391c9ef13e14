"""Shards that we compress: they are ordinary files, and still seekable."""

import gzip
import itertools
import json
import os
import random
import shutil
import subprocess
import zlib
from pathlib import Path
from types import SimpleNamespace

import pytest
import zstandard

import atdata
import atdata_codecs
from atdata._builtin import gzip as built_in
from support.http_server import FileServer

SUFFIXES = {"gzip": ".tar.gz", "zstd": ".tar.zst"}
INFLATE = {
    "gzip": gzip.decompress,
    "zstd": lambda data: zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True).read(),
}
COUNT = 1500


@atdata.packable
class Note:
    number: int
    text: str


def notes(count=COUNT):
    return [Note(n, random.Random(n).randbytes(100).hex()) for n in range(count)]


def numbers(samples):
    return [sample.number for sample in samples]


def load(location):
    return atdata.load_dataset(location, Note, split="train")


@pytest.fixture(params=list(SUFFIXES))
def compression(request):
    return request.param


@pytest.fixture
def dataset(tmp_path, compression):
    """Three shards of four segments each."""
    written = atdata.write_dataset(notes(), tmp_path / "set", compression=compression, max_shard_samples=500)
    return written["train"]


@pytest.fixture
def shard(dataset):
    return Path(dataset.shard_list[1])


@pytest.fixture(params=["local", "http"])
def location(request, dataset, tmp_path):
    if request.param == "local":
        yield tmp_path / "set"
    else:
        with FileServer(tmp_path) as server:
            yield f"{server.url}/set/"


def test_a_shard_inflates_to_the_plain_shard(shard, compression, tmp_path):
    plain = atdata.write_dataset(notes(), tmp_path / "plain", max_shard_samples=500)["train"].shard_list[1]
    assert shard.name == f"train-000001{SUFFIXES[compression]}"
    assert INFLATE[compression](shard.read_bytes()) == Path(plain).read_bytes()
    assert shard.stat().st_size < Path(plain).stat().st_size / 5


def test_the_same_samples_give_the_same_bytes(shard, compression, tmp_path):
    atdata.write_dataset(notes(), tmp_path / "again", compression=compression, max_shard_samples=500)
    assert (tmp_path / "again" / shard.name).read_bytes() == shard.read_bytes()


def test_the_tar_program_reads_it(shard, compression):
    if not shutil.which(compression) and os.environ.get("CI") != "true":
        pytest.skip(f"needs the {compression} program")
    subprocess.run([compression, "-tq", shard], check=True)
    listed = subprocess.run(["tar", "-tf", shard], capture_output=True, text=True, check=True)
    assert listed.stdout.split() == [f"{n:06d}.msgpack" for n in range(500, 1000)]


@pytest.mark.parametrize("compression", ["gzip"])
def test_gzip_is_one_stream_that_webdataset_reads(dataset, shard):
    import webdataset

    inflater = zlib.decompressobj(31)
    inflater.decompress(shard.read_bytes())
    assert inflater.eof and inflater.unused_data == b""
    samples = webdataset.WebDataset(dataset.shard_list, shardshuffle=False)
    assert [Note.from_bytes(sample["msgpack"]) for sample in samples] == notes()


def test_length_rows_and_batches(location):
    ds, expected = load(location), notes()
    assert len(ds) == COUNT and list(ds) == expected
    rows = [0, 127, 128, 499, 500, 1499, -1, 700]
    assert [ds[row] for row in rows] == list(ds.select(rows)) == [expected[row] for row in rows]
    assert [n for batch in ds.ordered(64) for n in batch.number] == list(range(COUNT))


def test_a_shard_with_its_offsets_needs_no_manifest(shard):
    (shard.parent / "atdata.json").unlink()
    ds = atdata.Dataset[Note](shard)
    assert (len(ds), ds[-1].number) == (500, 999)


def test_without_its_offsets_it_is_read_forward(shard, tmp_path):
    ds = atdata.Dataset[Note](shutil.copy(shard, tmp_path))
    assert list(ds) == notes()[500:1000]
    with pytest.raises(TypeError):
        len(ds)


def test_one_row_inflates_at_most_256_kb_beyond_the_sample(compression, tmp_path):
    samples = [Note(n, "x" * (1_000_000 if n % 100 == 50 else 200)) for n in range(600)]
    atdata.write_dataset(samples, tmp_path, compression=compression)
    real = next(
        c
        for c in (*built_in.atdata_compressions(), *atdata_codecs.atdata_compressions())
        if c.name == compression
    )
    inflated = []

    class Counting(type(real)):
        def inflate(self, segment, size):
            inflated.append(len(data := super().inflate(segment, size)))
            return data

        def inflate_stream(self, pieces):
            for piece in super().inflate_stream(pieces):
                inflated.append(len(piece))
                yield piece

    with atdata.plugins.using(SimpleNamespace(atdata_compressions=atdata.hookimpl(lambda: [Counting()]))):
        ds = load(tmp_path)
    for row in (0, 49, 50, 51, 333, 550, 599):
        inflated.clear()
        assert ds[row] == samples[row]
        assert 0 < sum(inflated) - len(samples[row].packed) <= 256_000


def test_one_remote_row_fetches_one_segment(shard, tmp_path):
    with FileServer(tmp_path) as server:
        assert load(f"{server.url}/set/")[700].number == 700
        assert 0 < server.sent(shard.name) < shard.stat().st_size / 3


def test_an_exact_shuffle_is_that_of_plain_shards(location, tmp_path):
    plain = atdata.write_dataset(notes(), tmp_path / "plain", max_shard_samples=500)["train"]
    found = numbers(load(location).shuffled(seed=3, window=None))
    assert found == numbers(plain.shuffled(seed=3, window=None)) != sorted(found)


@pytest.mark.parametrize("window", ["auto", "300KB"])
def test_a_windowed_shuffle_gives_each_sample_once(location, window):
    first, again, second = (
        numbers(load(location).shuffled(seed=3, epoch=epoch, window=window)) for epoch in (0, 0, 1)
    )
    assert sorted(first) == sorted(second) == list(range(COUNT))
    assert first == again != second


@pytest.mark.parametrize("window", ["ordered", None, "300KB"])
def test_resuming_twice_equals_one_run(location, window):
    def start():
        ds = load(location)
        return ds.ordered() if window == "ordered" else ds.shuffled(seed=1, window=window)

    found, state = [], None
    for count in (130, 700, None):
        run = start()
        if state:
            run.load_state_dict(json.loads(state))
        found += numbers(itertools.islice(run, count))
        state = json.dumps(run.state_dict())
    assert found == numbers(start())


def test_ranks_share_the_samples(dataset):
    parts = [numbers(dataset.shuffled(seed=0, rank=rank, world_size=2)) for rank in (0, 1)]
    assert sorted(parts[0] + parts[1]) == list(range(COUNT))


@pytest.mark.parametrize("limit", [10_000, 100_000])
@pytest.mark.parametrize("size", [100, 3000])
def test_files_stay_within_max_shard_size_and_fill_it(compression, limit, size, tmp_path):
    samples = [{"noise": random.Random(n).randbytes(size)} for n in range(5 * limit // size)]
    ds = atdata.write_dataset(samples, tmp_path, compression=compression, max_shard_size=limit)["train"]
    sizes = [Path(shard).stat().st_size for shard in ds.shard_list]
    assert len(sizes) > 4 and max(sizes) <= limit and min(sizes[:-1]) > limit / 2
    assert list(ds) == samples and ds[-1] == samples[-1]


def test_a_sample_larger_than_max_shard_size_is_alone(compression, tmp_path):
    samples = [{"noise": random.Random(0).randbytes(size)} for size in (10, 400_000, 10)]
    ds = atdata.write_dataset(samples, tmp_path, compression=compression, max_shard_size=50_000)["train"]
    assert len(ds.shard_list) == 3 and list(ds) == samples and ds[1] == samples[1]


READS = {
    "ordered": lambda ds, **options: ds.ordered(**options),
    "exact": lambda ds, **options: ds.shuffled(seed=0, window=None, **options),
    "windowed": lambda ds, **options: ds.shuffled(seed=0, window="300KB", **options),
}


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 0x10
    path.write_bytes(data)


@pytest.mark.parametrize("read", READS)
def test_a_flipped_bit_is_an_error(location, shard, read):
    sound = shard.read_bytes()
    for at in range(20, len(sound) - 20, len(sound) // 7):
        flip(shard, at)
        with pytest.raises(atdata.ShardError, match=shard.name):
            list(READS[read](load(location)))
        shard.write_bytes(sound)


@pytest.mark.parametrize("read", READS)
def test_skipping_damage_loses_one_segment_and_counts_it(location, shard, read):
    flip(shard, shard.stat().st_size * 3 // 8)
    with pytest.warns(atdata.errors.AtdataWarning, match=shard.name):
        found = list(run := READS[read](load(location), on_error="warn"))
    expected = notes()
    assert all(sample == expected[sample.number] for sample in found)
    assert len(set(numbers(found))) + run.skipped == COUNT and 0 < run.skipped <= 128


def test_a_row_of_a_damaged_segment_is_an_error_and_the_others_are_not(dataset, shard):
    flip(shard, 100)
    ds = load(shard.parent)
    with pytest.raises(atdata.ShardError, match=shard.name):
        ds[500]
    assert ds[999].number == 999


@pytest.mark.parametrize("read", READS)
def test_a_cut_shard_is_an_error(location, shard, read):
    sound = shard.read_bytes()
    for length in (0, 5, len(sound) // 2, len(sound) - 9, len(sound) - 1):
        shard.write_bytes(sound[:length])
        with pytest.raises(atdata.ShardError, match=shard.name):
            list(READS[read](load(location)))


def test_splits_may_differ_in_compression_and_codec(dataset, tmp_path):
    atdata.write_dataset(notes(3), tmp_path / "set", split="test", codec="cbor", compression="zstd")
    atdata.write_dataset(notes(2), tmp_path / "set", split="validation", codec="json")
    joined = atdata.load_dataset(tmp_path / "set", Note, split="test+validation+train[:1]")
    assert numbers(joined) == [0, 1, 2, 0, 1, 0]


def test_overwriting_with_plain_shards_leaves_no_compressed_ones(dataset, shard):
    ds = atdata.write_dataset(dataset[:10], shard.parent, overwrite=True)["train"]
    assert list(ds) == notes(10) and not list(shard.parent.glob(f"*{shard.suffix}*"))


def test_an_unknown_compression_lists_those_there_are(tmp_path):
    with pytest.raises(ValueError, match=r"zstd, gzip.*Did you mean 'gzip'"):
        atdata.write_dataset(notes(1), tmp_path, compression="gzp")
