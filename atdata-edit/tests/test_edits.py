import pickle
import random
from typing import Annotated

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.typing import NDArray

import atdata
from atdata.errors import ArgumentError, DatasetNotFoundError, FormatError, UnsupportedError
from atdata.kit import plan_of
from atdata.local import LocalIndex
from support.http_server import FileServer
from support.media_files import jpeg
from support.tars import tar_bytes


@atdata.packable
class Item:
    n: int
    text: str
    ids: Annotated[NDArray[np.int32], atdata.Pad(0)]


def item(n):
    return Item(n, f"text {n}", np.arange(n % 3 + 1, dtype=np.int32))


@pytest.fixture
def ds(tmp_path):
    return atdata.write_dataset(map(item, range(60)), tmp_path / "items", max_shard_samples=25)["train"]


@pytest.fixture
def pets(tmp_path):
    for n, name in enumerate(["cat", "cat", "dog"]):
        (tmp_path / "pets" / name).mkdir(parents=True, exist_ok=True)
        (tmp_path / "pets" / name / f"{n}.jpg").write_bytes(jpeg(16, 16, n))
    return atdata.convert(tmp_path / "pets", tmp_path / "pet-shards")["train"]


def rows_of(ds, names):
    return [[row[name] for name in names] for row in ds]


def test_an_update_changes_just_its_fields_and_keeps_the_class(ds):
    new = ds.update({"000007": {"n": 70, "ids": np.int32([9] * 5)}, "000030": {"text": "new"}})
    assert type(new[7]) is Item and (new[7].n, new[7].text, new[30].text, ds[7].n) == (70, "text 7", "new", 7)
    batch = next(new.ordered(8))
    assert batch.n == [*range(7), 70] and batch.ids.shape == (8, 5) and batch["__key__"][7] == "000007"
    assert new.by_key("000007").n == 70 and new.column("n")[7] == 70 and len(new[:8].pack("ids", 5)) == 4


@pytest.mark.parametrize("typed", [True, False])
@pytest.mark.parametrize("seed", range(12))
def test_any_run_of_edits_is_that_of_a_list(ds, tmp_path, seed, typed):
    chance, ds = random.Random(seed), ds.select_columns(["n", "text"])
    ds = ds if typed else atdata.write_dataset(({**row} for row in ds), tmp_path / "dicts")["train"]
    model = {f"{n:06d}": {"n": n, "text": f"text {n}"} for n in range(60)}
    for step in range(14):
        names, keys = list(next(iter(model.values()))), chance.sample(list(model), 3)
        name = chance.choice(names)
        match chance.choice(["update", "update", "drop", "column", "rename", "remove", "shuffle", "save"]):
            case "update":
                changes = {key: {name: model[keys[0]][name]} for key in keys[1:]}
                ds, model = (
                    ds.update(changes),
                    {key: row | changes.get(key, {}) for key, row in model.items()},
                )
            case "drop":
                ds, model = ds.drop(keys), {key: row for key, row in model.items() if key not in keys}
            case "column":
                name, make = chance.choice([name, "a", "b"]), chance.choice([int, str])
                values = {key: make(chance.randrange(9)) for key in model}
                ds = ds.with_column(name, chance.choice([values, np.array(list(values.values()))]))
                model = {key: row | {name: values[key]} for key, row in model.items()}
            case "rename":
                new = chance.choice([*names, "a", "n"])
                swap = {name: new} | ({new: name} if new in names else {})
                ds = ds.rename_columns(swap)
                model = {key: {swap.get(n, n): v for n, v in row.items()} for key, row in model.items()}
            case "remove" if len(names) > 1:
                ds = ds.remove_columns([name])
                model = {key: {n: v for n, v in row.items() if n != name} for key, row in model.items()}
            case "shuffle":
                ds = ds.shuffle(step)
                model = {key: model[key] for key in ds.column("__key__")}
            case "save":
                LocalIndex().save("edited", ds)
                ds = atdata.load_dataset("@local/edited", split="train")
        assert [dict(row.items()) for row in ds] == list(model.values())
    for name in next(iter(model.values())):
        expected = [row[name] for row in model.values()]
        assert (
            list(ds.column(name))
            == expected
            == [v for b in pickle.loads(pickle.dumps(ds)).ordered(7) for v in b[name]]
        )
    assert ds.column("__key__") == list(model) and not list(tmp_path.rglob("copy-*"))


def test_a_thousand_edits_are_one_part_and_a_small_record(tmp_path):
    ds = atdata.write_dataset(({"n": n} for n in range(2000)), tmp_path / "a")["train"]
    for n in range(0, 1000, 2):
        ds = ds.update({f"{n:06d}": {"n": -n}}).drop([f"{n + 1:06d}"])
    assert ds.column("n").tolist() == [*range(0, -1000, -2), *range(1000, 2000)]
    assert (plan_of(ds).depth, plan_of(ds).rows.depth) == (1, 1)
    index = LocalIndex()
    index.save("edited", ds)
    assert len(index.read_record("edited", 1)) < 8000


@pytest.mark.parametrize("workers", [0, 2])
def test_batches_ranks_and_resuming_are_those_of_a_copy(ds, tmp_path, workers):
    new = (
        ds.update({f"{n:06d}": {"n": -n} for n in range(0, 60, 7)})
        .drop(["000003"])
        .with_column("s", range(59))
    )
    copy = atdata.write_dataset(new, tmp_path / "copy")["train"]
    options = {"seed": 1, "rank": 1, "world_size": 2, "window": None}
    expected = [(b.n, b.s, b["__key__"], b.lengths("ids").tolist()) for b in copy.shuffled(4, **options)]
    with FileServer(tmp_path / "items") as server:
        far = atdata.load_dataset(f"{server.url}/", split="train").update(
            {f"{n:06d}": {"n": -n} for n in range(0, 60, 7)}
        )
        for view in (new, far.drop(["000003"]).with_column("s", range(59))):
            first, second = (view.shuffled(4, num_workers=workers, **options) for _ in range(2))
            batches = [next(first)]
            second.load_state_dict(first.state_dict())
            assert [
                (b.n, b.s, b["__key__"], b.lengths("ids").tolist()) for b in [*batches, *second]
            ] == expected


def test_a_label_may_be_named_and_a_copy_keeps_files_and_classes(pets, tmp_path):
    new = pets.update({"000000": {"label": "dog"}}).rename_columns({"label": "kind", "image": "photo"})
    copy = atdata.write_dataset(new, tmp_path / "copy")["train"]
    assert copy.schema["kind"].classes == ["cat", "dog"] and copy.column("kind").tolist() == [1, 0, 1]
    assert jpeg(16, 16, 0) in (tmp_path / "copy/train-000000.tar").read_bytes()
    assert np.array_equal(copy[0].photo, pets[0].image) and copy.column("photo.width").tolist() == [16] * 3


def test_an_update_mends_a_picture_that_can_t_be_decoded(tmp_path):
    @atdata.packable
    class Photo:
        jpg: Annotated[NDArray, atdata.media.Picture()]

    (tmp_path / "a.tar").write_bytes(tar_bytes([("a.jpg", jpeg()[:300]), ("b.jpg", jpeg())]))
    mended = atdata.Dataset[Photo](tmp_path / "a.tar").update({"a": {"jpg": jpeg()}})
    assert next(mended.ordered(2)).jpg.shape == (2, 96, 128, 3)


@pytest.mark.parametrize(
    ("values", "kind", "first"),
    [
        (np.float32([0.5, 1, 2]), "float", 0.5),
        ([1, 2.5, 3], "float", 1.0),
        ([None, 1, 2], "int | None", None),
        (torch.arange(3), "int", 0),
        (pd.Series([None, 1, 2], dtype="Int64"), "int | None", None),
        (pd.Series(["a", "b", "c"], index=[5, 4, 3]), "str", "a"),
        ([[1], [], ["a"]], "Any", [1]),
        (np.eye(3), "array", [1, 0, 0]),
        ((n == 0 for n in range(3)), "bool", True),
    ],
)
def test_a_new_column_takes_the_type_of_its_values(ds, values, kind, first):
    new = ds[:3].with_column("new", values)
    assert new.schema["new"].type == kind and np.array_equal(next(new.ordered(3)).new[0], first)


def test_a_column_is_copied_so_that_a_later_change_to_its_array_shows_nowhere(ds):
    new = ds.with_column("s", values := np.zeros(60))
    values[0] = 1
    assert new[0].s == 0


@pytest.mark.parametrize(
    ("edit", "error", "message"),
    [
        (lambda ds: ds.update({"nope": {"n": 1}}), DatasetNotFoundError, "has the key 'nope'"),
        (lambda ds: ds.drop(["000001"]).drop(["000001"]), DatasetNotFoundError, "has the key '000001'"),
        (lambda ds: ds.drop([1]), ArgumentError, "A key is a str"),
        (lambda ds: atdata.concatenate([ds, ds]).drop(["000001"]), ArgumentError, "there twice"),
        (lambda ds: ds.update({"000001": {"n": "x"}}), atdata.SchemaError, "'000001'.*'n'.*declares int"),
        (lambda ds: ds.update({"000001": {"txt": "x"}}), ArgumentError, "Did you mean 'text'"),
        (lambda ds: ds.update({"000001": {"__key__": "x"}}), ArgumentError, "can't change"),
        (lambda ds: ds.update({"000001": 3}), ArgumentError, "by key and field"),
        (lambda ds: ds.with_column("s", [1]), ArgumentError, "1 values, and the dataset has 60"),
        (lambda ds: ds.with_column("s", {"000001": 1}), ArgumentError, "1 values"),
        (lambda ds: ds[:1].with_column("s", [object()]), atdata.SchemaError, "with_column"),
        (lambda ds: ds.rename_columns({"n": "text"}), atdata.SchemaError, "there twice"),
        (lambda ds: ds.rename_columns({"m": "k"}), ArgumentError, "no field 'm'"),
        (lambda ds: ds.remove_columns(["n", "text", "ids"]), ArgumentError, "no field"),
        (lambda ds: ds.flat_map(lambda row: [row]).drop(["000001"]), UnsupportedError, "flat_map"),
    ],
)
def test_what_can_t_be_done_is_refused_at_once(ds, edit, error, message):
    with pytest.raises(error, match=message):
        edit(ds)


@pytest.mark.parametrize("label", [2, "bird"])
def test_a_label_must_be_one_of_the_classes(pets, label):
    with pytest.raises(atdata.SchemaError, match="none of its 2 classes: cat, dog"):
        pets.update({"000000": {"label": label}})


def test_lineage_tells_each_edit_and_a_damaged_record_is_refused(ds):
    index = LocalIndex()
    index.save("a", ds.update({"000001": {"n": 5}}).drop(["000002"]).with_column("s", range(59)))
    assert "with_column('s') of drop(1 row) of update(n in 1 row) of" in index.lineage("a")
    text = index.read_record("a", 1)
    assert '"format":3' in text and index.add_record("a", 2, text.replace('"values":"', '"values":"AAAA'))
    with pytest.raises(FormatError, match="damaged"):
        atdata.load_dataset("@local/a")


def test_drops_between_other_views_fold_and_save(ds):
    model = list(range(60))
    for _ in range(25):
        ds, model = ds.drop([f"{model[3]:06d}"])[::-1], (model[:3] + model[4:])[::-1]
    LocalIndex().save("folded", ds)
    assert atdata.load_dataset("@local/folded", split="train").column("n").tolist() == model
