"""Combinations that the test of laws does not reach, each with its right value."""

import io
import random
from contextlib import suppress
from pathlib import Path
from typing import Annotated
from unittest import mock

import cloudpickle
import numpy as np
import pandas as pd
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
import torch
from numpy.typing import NDArray

import atdata
from atdata.errors import SchemaError, ShardError
from atdata.local import LocalIndex
from atdata.media import Picture, Sound
from support.installing import script
from support.laws import jpeg


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(samples, path, **options):
    return atdata.write_dataset(samples, path, **options)["train"]


def counting(count, path="counting"):
    return write(({"n": n} for n in range(count)), path)


def typed(**fields):
    return atdata.packable(type("Row", (), {"__annotations__": fields}))


# Keys


def test_an_append_after_a_deletion_goes_on_from_the_highest_key():
    write(counting(5).filter(lambda row: row.n > 2), "kept")
    assert write([{"n": 9}], "kept", append=True).column("__key__") == ["000003", "000004", "000005"]


def test_given_keys_of_digits_are_never_counted_afresh():
    days = write([{"__key__": "000700", "n": 0}, {"__key__": "20240102", "n": 1}], "days")
    counting(2, "out")
    assert write(days, "out", append=True).column("__key__")[2:] == ["000700", "20240102"]
    joined = atdata.join([days, write([{"m": 0}] * 2, "more")])
    assert write(joined.select_columns(["m"]), "joined").column("__key__") == ["000700", "20240102"]


@pytest.mark.parametrize("workers", [0, 2])
def test_every_batch_has_its_keys(workers):
    ds = write(map(typed(n=int), range(6)), "typed")
    for view in (ds, ds.map(lambda row: {"m": row.n}), ds.as_type(dict)):
        batches = view[::-1].ordered(4, num_workers=workers)
        assert [key for batch in batches for key in batch["__key__"]] == [
            f"{n:06d}" for n in range(5, -1, -1)
        ]


def test_each_function_of_a_chain_can_ask_for_the_key():
    ds = counting(3).map(lambda row: {"m": row.n}).map(lambda row: {"was": row["__key__"]})
    assert [(row.was, row["__key__"]) for row in ds[1:]] == [("000001", "000001"), ("000002", "000002")]


# Files


def test_a_picture_that_is_changed_in_place_is_stored_as_its_new_pixels():
    Photo = typed(image=Annotated[NDArray, Picture()])

    def darken(row):
        row.image[0, 0] = 0
        return row

    dark = write(write([Photo(jpeg(0))], "photos", codec="members").map(darken), "dark")
    expected = np.array(PIL.Image.open(io.BytesIO(jpeg(0))))
    expected[0, 0] = 0
    assert np.array_equal(dark[0].image, expected)


def test_a_function_of_batches_decodes_no_picture_that_it_never_reads():
    Photo = typed(image=Annotated[NDArray, Picture()], label=int)
    photos = write([Photo(jpeg(n), n) for n in range(4)], "photos", codec="members")

    def fix(batch):
        batch["label"] = [7] * len(batch)
        return batch

    fixed = photos.map(fix, batch_size=4)
    with mock.patch.object(Picture, "read", side_effect=AssertionError):
        [shard] = write(fixed, "fixed").shard_list
    assert all(jpeg(n) in Path(shard).read_bytes() for n in range(4))


def test_a_sound_keeps_its_own_rate_through_a_map():
    soundfile.write(file := io.BytesIO(), np.sin(np.arange(4800) / 9), 48_000, format="FLAC")
    Speech = typed(wave=Annotated[NDArray, Sound(rate=16_000)], n=int)
    ds = write([Speech(file.getvalue(), 0)], "speech", codec="members")
    assert (ds.schema["wave"].media, ds.schema["wave"].rate) == ("sound", 16_000)
    copy = write(ds.map(lambda row: Speech(row.wave, 1)), "copy")
    assert len(copy.as_type(typed(wave=Annotated[NDArray, Sound()]))[0].wave) == 4800


# Types


@pytest.mark.parametrize("order", [1, -1])
def test_datasets_combine_by_their_fields_in_either_order(order):
    a, b = write([typed(x=int, y=str)(1, "a")], "a"), write([typed(y=str | None, x=float)(None, 0.5)], "b")
    both = atdata.concatenate([a, b][::order])
    assert [(row.x, row.y) for row in both] == [(1.0, "a"), (0.5, None)][::order]
    assert type(both[0].x) is float and list(both.schema) == ["x", "y"][::order]
    assert list(write(both, "both")) == list(both)


def test_what_cannot_combine_is_refused_at_once_by_its_name():
    a, b = write([typed(x=int, y=str)(1, "a")], "a"), write([typed(x=int, y=bytes)(1, b"")], "b")
    for combine in (atdata.concatenate, atdata.interleave, lambda both: atdata.mix(both, [1, 1])):
        with pytest.raises(SchemaError, match="'y'"):
            combine([a, b])


def test_a_join_reads_stored_values_before_defaults():
    @atdata.packable
    class Weighted:
        n: int
        weight: float = 1.0

    ds = write([{"n": 0}, {"n": 1, "weight": 5.0}], "a")
    assert [row.weight for row in atdata.join([ds, write([{"m": 0}] * 2, "b")]).as_type(Weighted)] == [1, 5]


def test_columns_are_those_of_the_samples_after_post_init():
    @atdata.packable
    class Text:
        ids: list[int]
        score: float

        def __post_init__(self):
            self.ids, self.score = [*self.ids, 99], -self.score

    pq.write_table(pa.table({"ids": [[1, 2], [3]], "score": [1.0, 2.0]}), "train.parquet")
    ds = atdata.load_dataset("train.parquet", Text, split="train")
    assert ds.column("score").tolist() == [-1, -2] and ds.sort("score")[0].score == -2
    assert ds.pack("ids", 5)[0].ids.tolist() == [1, 2, 99, 3, 99]
    assert sorted(map(len, ds.ordered(atdata.Budget("ids", 4)))) == [1, 1]


def test_groups_below_a_tag_follow_a_rewritten_file():
    for labels in ([0, 1] * 20, [0, 1, 1, 0] * 10):
        pq.write_table(pa.table({"label": labels}), "train.parquet", compression="none")
        mixed = atdata.mix([atdata.load_dataset("train.parquet", split="train")], [1], tag="source")
        assert {len(set(batch.label)) for batch in mixed.ordered(4, group_by="label")} == {1}


def test_pack_never_rounds():
    with pytest.raises(SchemaError, match="'x'"):
        list(write([{"x": [0.5]}, {"x": [2**53 + 1]}], "x").pack("x", 2))


# What functions return


def test_a_data_frame_gives_its_rows():
    doubled = counting(3).map(lambda batch: pd.DataFrame({"m": batch.n}) * 2, batch_size=2)
    assert [row.m for row in doubled] == [0, 2, 4]


def test_tuples_are_columns_in_any_batch():
    numbers, squares = next(counting(3).map(lambda row: (row.n, row.n**2)).ordered(3))
    assert (list(numbers), list(squares)) == ([0, 1, 2], [0, 1, 4])


def test_an_attribute_that_is_no_field_is_never_dropped():
    def extend(row):
        row.extra = row.n + 1
        return row

    Row = typed(n=int)
    assert write(write([Row(1)], "a").as_type(dict).map(extend), "b")[0].extra == 2
    assert write(atdata.load_dataset("a", split="train").map(extend), "c")[0].extra == 2
    with pytest.raises(SchemaError, match="'extra'"):
        atdata.load_dataset("a", Row, split="train").map(extend)[0]


def test_an_edit_in_place_happens_once_although_a_batch_is_tried_again():
    def end(batch):
        for ids in batch["ids"]:
            ids.append(99)
        if [5, 99] in batch["ids"]:
            raise ShardError("a bad row")
        return batch

    ds = write(({"ids": [n]} for n in range(8)), "ids").map(end, batch_size=8)
    with pytest.warns(atdata.errors.AtdataWarning):
        assert [row.ids for row in write(ds, "out", on_error="warn")] == [[n, 99] for n in range(8) if n != 5]


# Random numbers


def holding(kind):
    python, legacy, modern = random.Random(0), np.random.RandomState(0), np.random.default_rng(0)
    theirs = torch.Generator().manual_seed(0)
    return {
        "random": lambda row: {"x": python.random()},
        "RandomState": lambda row: {"x": legacy.rand()},
        "Generator": lambda row: {"x": modern.random()},
        "torch.Generator": lambda row: {"x": torch.rand(1, generator=theirs, dtype=torch.float64).item()},
        "torch": lambda row: {"x": torch.rand(1, dtype=torch.float64).item()},
    }[kind]


@pytest.mark.parametrize("kind", ["random", "RandomState", "Generator", "torch.Generator", "torch"])
def test_draws_depend_on_seed_epoch_and_position_alone(kind):
    ds = atdata.mix([counting(40).map(holding(kind))], [1], tag="source")

    def draws(size=4, **options):
        return [x for batch in ds.shuffled(size, **{"seed": 0, **options}) for x in batch["x"]]

    assert draws() == draws(num_workers=2) == draws(7)
    assert len({*draws(), *draws(seed=1), *draws(epoch=1)}) == 120
    next(before := ds.shuffled(4, seed=0))
    (after := ds.shuffled(9, seed=0)).load_state_dict(before.state_dict())
    assert [x for batch in after for x in batch["x"]] == draws()[4:]


def test_a_function_that_begins_to_draw_late_is_seeded_all_the_same():
    ds = counting(200).map(lambda row: {"x": random.random() if row.n > 150 else 0.0})
    one, two = ([row.x for row in ds.shuffled(seed=0, window=1, num_workers=n)] for n in (0, 2))
    assert one == two and len(set(one)) == 50


def test_crops_differ_at_each_draw_under_torch_s_own_loader():
    Photo = typed(image=Annotated[NDArray, Picture(size=(4, 4), crop="random")])
    loader = torch.utils.data.DataLoader(write([Photo(jpeg(0))], "a"), collate_fn=atdata.torch.collate)
    assert len({batch.image.numpy().tobytes() for _ in range(8) for batch in loader}) > 4


# Writers and readers at once


def unfinished_append():
    counting(3, "data")
    with mock.patch("atdata._publishing.folder.Folder._settle", side_effect=SystemExit), suppress(SystemExit):
        write([{"n": 3}], "data", append=True)
    return atdata.load_dataset("data", split="train")


@pytest.mark.parametrize("read_before", [False, True])
def test_a_dataset_that_was_opened_during_an_append_follows_its_shards(read_before):
    ds = unfinished_append()
    assert not read_before or ds[3].n == 3
    write([{"n": 4}], "data", append=True)
    assert [row.n for row in ds] == ds.column("n").tolist() == [0, 1, 2, 3]
    LocalIndex().save("four", ds)
    assert atdata.load_dataset("@local/four", split="train")[3].n == 3


def test_shards_that_have_yet_to_move_are_not_saved_by_name():
    with pytest.raises(ShardError, match="hasn't finished"):
        LocalIndex().save("early", unfinished_append())


@pytest.mark.slow
def test_a_script_that_exits_in_the_middle_of_a_loop_says_nothing(tmp_path):
    counting(100)
    code = """
        import atdata
        ds = atdata.load_dataset("counting", split="train").map(lambda row: row)
        loops = [iter(atdata.torch.DataLoader(ds, 2, num_workers=2)), ds.ordered(2, num_workers=2)]
        [next(loop) for loop in loops]
    """
    assert script(code, cwd=tmp_path).stderr == ""


# Depth


@pytest.mark.slow
def test_deep_piles_of_mixtures_and_joins_read_and_pickle():
    mixed = joined = ds = counting(6)
    for _ in range(200):
        mixed, joined = atdata.mix([mixed, ds], [9, 1], 6), atdata.join([joined])
    for view in (mixed, joined):
        assert list(cloudpickle.loads(cloudpickle.dumps(view))) == list(view) and len(list(view)) == 6


def test_a_function_below_several_joins_is_called_once_for_a_row():
    calls, view = [], counting(1)
    view = atdata.join([view, view.map(lambda row: calls.append(row) or {"first": 0})])
    for number in range(6):
        view = atdata.join([view, view.map(lambda row, name=f"c{number}": {name: 0})])
    calls.clear()
    assert view[0].c5 == 0 and len(calls) == 1
