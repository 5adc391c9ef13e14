"""Released orders never change. Each case is large enough to reach a constant that small data can't."""

import hashlib
import json
from itertools import islice
from pathlib import Path

import pytest

import atdata
from support.linked_data import linked
from support.training_data import Item, flat, items, make, resumed, steps

CHECKPOINTS = Path(__file__).parents[1] / "compatibility" / "checkpoints"


def digest(batches):
    return hashlib.sha256(str(flat(steps(batches))).encode()).hexdigest()[:16]


@pytest.mark.parametrize(
    ("count", "golden"),
    [
        (4095, "1f2fcbe8122ab2b3"),
        (4096, "5ed708df9ed094d6"),
        (4097, "aaf707c63aed346c"),
        (9000, "55c2243938df883d"),
    ],
)
def test_the_exact_shuffle_on_both_sides_of_the_small_one(tmp_path, count, golden):
    ds = make(tmp_path, count, 3)
    assert digest(ds.shuffled(500, seed=1, window=None)) == golden
    assert digest(ds.shuffle(seed=1).ordered(500)) == golden


@pytest.mark.parametrize(("ranks", "golden"), [(1, "59aa06d9d89d5720"), (3, "5fecf0990c212978")])
def test_the_number_of_blocks_in_a_window(tmp_path, ranks, golden):
    ds = make(tmp_path, 9000, 3)
    assert digest(ds.shuffled(500, seed=2, window="4MB", rank=ranks - 1, world_size=ranks)) == golden


def test_the_largest_block(tmp_path):
    ds = linked(tmp_path, items(1009, width=200), 500)  # 775 MB, so a 64th of the window is over 4 MiB.
    assert digest(islice(ds.shuffled(500, seed=3, window="270MB"), 4)) == "0909fe098febb953"


def test_the_automatic_window(tmp_path):
    ds = linked(tmp_path, items(1009, width=200), 200, compression="gzip")
    batches = ds.shuffled(500, seed=4)
    assert digest(islice(batches, 4)) == "2b5dfd4350445c07"
    assert batches.state_dict()["window"] == 100_000_000


@pytest.mark.parametrize(
    ("shards", "golden"), [(32, "e527b1318d2dba04"), (33, "5e643a47747c64ad"), (65, "15e69d8124391e95")]
)
def test_the_number_of_uncounted_shards_that_are_read_side_by_side(tmp_path, shards, golden):
    ds = make(tmp_path, 20 * shards, shards, "tar.gz")
    assert digest(ds.shuffled(50, seed=5, window="200KB")) == golden


def test_windows_over_shards_that_can_only_be_read_forward(tmp_path):
    ds = make(tmp_path, 6000, 3, "tar.gz")
    assert digest(ds[1:].shuffled(500, seed=6, window="5MB")) == "30fd59c4b1c57476"


def test_a_stored_checkpoint_of_the_windows_order_resumes():
    folder = CHECKPOINTS / "windows-1.0.0"
    case = json.loads((folder / "checkpoint.json").read_text())
    assert case["state"]["method"] == "windows"
    view = atdata.load_dataset(folder, Item, split="train")[3:]
    assert steps(resumed(view.shuffled(4, seed=7, window="16KB"), case["state"])) == case["rest"]
