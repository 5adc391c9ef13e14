"""Joins, mixtures and packs, crossed with each other and with the rest."""

import io
import json
from collections import Counter
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.typing import NDArray
from PIL import Image

import atdata
from atdata.local import LocalIndex
from atdata.media import Picture
from support.documents import Document, documents, tokens
from support.http_server import FileServer
from support.installing import python
from support.tars import tar_bytes, unbatch
from support.training_data import resumed, saved

COUNT = 240
COMMANDS = """
import sys
from atdata_cli import main
for words in sys.argv[1:]:
    try:
        main(words.split())
    except SystemExit as end:
        assert not end.code
"""


@pytest.fixture
def folder(tmp_path):
    documents(tmp_path / "tars", [n % 7 for n in range(100)])
    more = (Document(tokens(n, n % 7), n, "abc"[n % 3]) for n in range(100, COUNT))
    atdata.write_dataset(more, tmp_path / "tars", append=True, compression="gzip")
    scores = pa.table({"score": [n / 2 for n in reversed(range(COUNT))], "note": ["x"] * COUNT})
    pq.write_table(scores, tmp_path / "scores.parquet", row_group_size=50)
    return tmp_path


def mixture(root, **options):
    tars = atdata.load_dataset(f"{root}/tars/", Document, split="train", **options)
    scores = atdata.load_dataset(f"{root}/scores.parquet", split="train", **options)[::-1]
    both = atdata.join([scores.select_columns(["score"]), tars])
    return atdata.mix({"early": both[:100], "late": both[100:]}, {"early": 3, "late": 1}, 400, tag="part")


def checked(samples):
    for sample in samples:
        assert (sample.score, sample.part) == (sample.number / 2, "early" if sample.number < 100 else "late")
        assert sample.ids.tolist() == tokens(sample.number, sample.number % 7).tolist()
    return [sample.number for sample in samples]


@pytest.mark.parametrize("size", [8, atdata.Budget("ids", 40)], ids=["plain", "budget"])
@pytest.mark.slow
def test_parquet_joined_to_appended_tars_is_mixed_cached_and_resumed_offline_on_other_ranks(folder, size):
    expected = Counter(checked(list(mixture(folder))))
    with FileServer(folder) as server:
        url, online = server.url, mixture(server.url, cache=True)
        LocalIndex().save("mixed", online)
        assert (
            Counter(checked(list(atdata.load_dataset("@local/mixed", split="train", cache=True)))) == expected
        )
        unbroken = Counter(checked(unbatch(online.shuffled(size, seed=0))))
        first = online.shuffled(size, seed=0, num_workers=2)
        seen = unbatch([next(first) for _ in range(5)])
        state = saved(first)
    for offline in (
        mixture(url, offline=True),
        atdata.load_dataset("@local/mixed", split="train", offline=True),
    ):
        ranks = [
            offline.shuffled(size, seed=0, rank=rank, world_size=3, num_workers=rank) for rank in range(3)
        ]
        rest = [list(resumed(batches, state)) for batches in ranks]
        assert len(set(map(len, rest))) == 1
        assert Counter(checked(seen + unbatch(unbatch(rest)))) == unbroken


def test_a_packed_mixture_is_exported_written_and_outlives_an_overwrite(folder):
    packed = mixture(folder).pack("ids", 16)
    expected = packed.column("ids").tolist()
    assert [ids.tolist() for ids in packed.to_pandas()["ids"]] == expected
    packed.to_parquet(folder / "packed.parquet")
    assert pq.read_table(folder / "packed.parquet")["ids"].to_pylist() == expected
    written = atdata.write_dataset(packed, folder / "packed", num_workers=2, max_shard_samples=20)["train"]
    assert written.column("ids").tolist() == expected and "segment_ids" in packed._repr_html_()
    LocalIndex().save("packed", packed)
    documents(folder / "tars", [1], overwrite=True)
    assert atdata.load_dataset("@local/packed", split="train").column("ids").tolist() == expected


def test_the_command_line_looks_at_a_saved_pack(folder):
    packed = mixture(folder).pack("ids", 16)
    LocalIndex().save("packed", packed)
    commands = [f"{command} @local/packed" for command in ("inspect --json", "head", "verify", "log")]
    facts, *lines = python("-c", COMMANDS, *commands).stdout.splitlines()
    assert json.loads(facts)["splits"]["train"]["samples"] == len(packed)
    assert any("position_ids" in line for line in lines) and any(line.startswith("OK") for line in lines)


def test_a_join_keeps_a_picture_s_marker_and_its_random_crops(tmp_path):
    @atdata.packable
    class Photo:
        image: Annotated[NDArray, Picture(size=(8, 8), crop="random"), atdata.Member("png")]

    Image.fromarray(np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)).save(
        file := io.BytesIO(), "PNG"
    )
    (tmp_path / "s.tar").write_bytes(tar_bytes([(f"{n}.png", file.getvalue()) for n in range(6)]))
    photos = atdata.Dataset[Photo](tmp_path / "s.tar")
    both = atdata.join([photos, documents(tmp_path / "documents", [1] * 6)])

    def crops(ds, epoch):
        return [sample.image.tobytes() for sample in unbatch(ds.shuffled(3, seed=0, epoch=epoch))]

    assert crops(both, 0) == crops(photos, 0) == crops(both.select_columns(["image"]), 0) != crops(both, 1)
    assert len(set(crops(both, 0))) == 6
