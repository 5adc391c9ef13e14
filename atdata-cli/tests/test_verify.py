import gzip
import json
import os
import shutil

import numpy as np
import pytest

import atdata
from support.http_server import FileServer


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 4
    path.write_bytes(data)


def damaged(run, path):
    [report] = run("verify", path, "--json", status=1).json
    assert not report["ok"]
    return {os.path.basename(s["path"]): " ".join(s["problems"]) for s in report["shards"] if s["problems"]}


@pytest.mark.parametrize("options", [{}, {"compression": "gzip"}, {"compression": "zstd"}, {"codec": "json"}])
def test_a_sound_dataset_passes(run, write_reviews, options):
    assert run("verify", write_reviews(**options)).out == "OK: 4 shards, 35 samples.\n"


@pytest.mark.parametrize("compression", [None, "gzip", "zstd"])
def test_a_flipped_bit_is_found_anywhere(run, tmp_path, compression):
    samples = [{"text": f"sample {n}"} for n in range(3)]
    [name] = atdata.write_dataset(samples, tmp_path / "set", compression=compression)["train"].shard_list
    shard = tmp_path / name
    size = shard.stat().st_size
    # Gzip has bits without meaning: a time and a system's name, and the filling of its last block.
    unused = {*range(4, 10), size - 9} if compression == "gzip" else set()
    for at in {*range(0, size, 5 if compression else 97), *range(size - 9, size)} - unused:
        flip(shard, at)
        assert list(damaged(run, "set")) == [shard.name], at
        flip(shard, at)


def test_shards_of_many_megabytes_and_segments(run, tmp_path):
    random = np.random.default_rng(0)
    samples = [{"data": random.bytes(size)} for size in [30_000] * 150 + [3_000_000]]
    for compression in (None, "gzip"):
        [name] = atdata.write_dataset(samples, f"set-{compression}", compression=compression)[
            "train"
        ].shard_list
        assert "151 samples" in run("verify", name).out
        flip(tmp_path / name, 4_000_000)
        assert damaged(run, name)


def test_all_damaged_shards_are_reported(run, reviews):
    flip(reviews / "train-000000.tar", 3 * 1024 + 520)
    (reviews / "train-000001.tar").unlink()
    os.truncate(reviews / "test-000000.tar", 5 * 1024)
    problems = damaged(run, reviews)
    assert list(problems) == ["train-000000.tar", "train-000001.tar", "test-000000.tar"]
    assert "sample '000003', at byte 3,072, fails its checksum" in problems["train-000000.tar"]
    assert "does not exist" in problems["train-000001.tar"] and "cut short" in problems["test-000000.tar"]
    rows = run("verify", reviews, status=1).rows
    assert len(rows) == 4 and rows[-1] == "Damaged: 3 of 4 shards."


@pytest.mark.parametrize("with_offsets", [False, True])
def test_a_shard_in_anothers_place_is_found(run, reviews, with_offsets):
    for suffix in (".tar", ".offsets")[: 1 + with_offsets]:
        shutil.copy(reviews / f"train-000001{suffix}", reviews / f"train-000000{suffix}")
    assert list(damaged(run, reviews)) == ["train-000000.tar"]


@pytest.mark.parametrize("fact", ["samples", "size", "data_size"])
def test_a_wrong_manifest_is_found(run, reviews, fact):
    manifest = json.loads((reviews / "atdata.json").read_text())
    manifest["splits"]["test"]["shards"][0][fact] += 1
    (reviews / "atdata.json").write_text(json.dumps(manifest))
    assert "the manifest says" in damaged(run, reviews)["test-000000.tar"]


def test_damaged_offsets_are_found(run, reviews):
    flip(reviews / "test-000000.offsets", 100)
    assert ".offsets is damaged" in damaged(run, reviews)["test-000000.tar"]


def test_without_offsets_the_manifest_still_vouches(run, reviews):
    (reviews / "test-000000.offsets").unlink()
    assert run("verify", reviews).out.startswith("OK")
    flip(reviews / "test-000000.tar", 522)
    assert list(damaged(run, reviews)) == ["test-000000.tar"]


def test_a_shard_that_was_compressed_anew_no_longer_fits_its_offsets(run, write_reviews):
    shard = write_reviews(compression="gzip") / "test-000000.tar.gz"
    size = shard.stat().st_size
    shard.write_bytes(gzip.compress(gzip.decompress(shard.read_bytes())).ljust(size, b"\0"))
    assert shard.stat().st_size == size and "segment" in damaged(run, shard)[shard.name]


def test_samples_must_fit_the_stored_schema(run, reviews):
    manifest = reviews / "atdata.json"
    manifest.write_text(manifest.read_text().replace('"int"', '"str"'))
    result = run("verify", reviews, status=1)
    assert "field 'stars' is the int 0" in result.out and "has 5 more problems" in result.out


def test_it_says_when_there_are_no_checksums(run, foreign):
    out = run("verify", foreign("a.tar")).out
    assert "No checksums in a.tar" in out and "OK: 1 shard, 4 samples." in out


def test_a_foreign_tar_needs_its_end_marker(run, foreign):
    shard = foreign("a.tar")
    os.truncate(shard, 8 * 1024)
    assert "cut short" in damaged(run, shard)["a.tar"]


def test_gzips_own_checksum_is_checked(run, foreign):
    shard = foreign("a.tar.gz")
    run("verify", shard)
    flip(shard, -6)
    assert "can't be inflated" in damaged(run, shard)["a.tar.gz"]


@pytest.mark.parametrize("ranges", [True, False])
def test_a_remote_shard_is_downloaded_once(run, write_reviews, ranges):
    folder = write_reviews(compression="gzip")
    with FileServer(folder, ranges=ranges) as server:
        assert run("verify", f"{server.url}/").out.startswith("OK")
        sent = sum(request.sent for request in server.requests if request.path == "/test-000000.tar.gz")
        assert not ranges or sent <= (folder / "test-000000.tar.gz").stat().st_size + 1
        flip(folder / "test-000000.tar.gz", 50)
        assert list(damaged(run, f"{server.url}/")) == ["test-000000.tar.gz"]


def test_a_named_dataset_is_verified(run, reviews):
    run("save", reviews, "reviews")
    assert run("verify", "@local/reviews").out.startswith("OK")
    flip(reviews / "test-000000.tar", 522)
    assert list(damaged(run, "@local/reviews")) == ["test-000000.tar"]


def test_nothing_to_verify_is_an_error(run):
    assert "No data files" in run("verify", ".", status=1).err
