"""`column_names`, `select_columns`, `column`, `sort`, `by_key` and `join`."""

import enum
import json
import pickle
from typing import Annotated

import numpy as np
import pytest
from numpy.typing import NDArray

import atdata
from atdata.errors import ArgumentError
from atdata.local import LocalIndex
from support.documents import documents, tokens
from support.http_server import FileServer
from support.tars import Row, rows, tar_bytes, unbatch
from support.training_data import damage, make, resumed, saved, warnings_allowed


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


@atdata.packable
class Thing:
    colour: Colour
    score: float | None
    vector: NDArray[np.float32]
    name: str = ""


SCORES = [2.0, None, 1.0, float("nan"), 2.0, 0.5]


@pytest.fixture
def things(tmp_path):
    samples = [
        Thing(Colour(1 + n % 2), score, np.full(2, n, np.float32), "bca"[n % 3])
        for n, score in enumerate(SCORES)
    ]
    return atdata.write_dataset(samples, tmp_path / "things", max_shard_samples=4)["train"]


@pytest.fixture
def broken_pictures(tmp_path):
    members = [
        (f"k{n}.{name}", data)
        for n in range(5)
        for name, data in [
            ("jpg", b"no picture"),
            ("cls", b"%d" % (7 - n)),
            ("json", b'{"similarity": %d.5}' % n),
        ]
    ]
    (tmp_path / "s.tar").write_bytes(tar_bytes(members))
    return atdata.Dataset(tmp_path / "s.tar")


def test_selected_columns_keep_their_types_and_pickle(things):
    assert things.column_names == ["colour", "score", "vector", "name"]
    some = things.select_columns(["name", "colour"])
    assert (some.column_names, dict(some[1])) == (["name", "colour"], {"name": "c", "colour": Colour.BLUE})
    assert pickle.loads(pickle.dumps(some))[1] == pickle.loads(pickle.dumps(some[1])) == some[1]
    assert next(things.select_columns("vector").ordered(3)).vector.shape == (3, 2)
    assert things.map(lambda thing: {"a": 1, "b": thing.name}).select_columns(["b"])[0] == {"b": "b"}


def test_a_column_is_an_array_if_one_holds_it_exactly(things, tmp_path):
    assert things.column("vector").tolist() == [[n, n] for n in range(6)]
    assert things[::-2].column("name") == ["a", "b", "c"]
    assert things[:3].column("score") == [2.0, None, 1.0]
    assert things.filter(lambda thing: thing.name == "a").column("__key__") == ["000002", "000005"]
    for number, (values, dtype) in enumerate(
        [
            ([True] * 3, bool),
            ([1, 2, 1 << 63], np.uint64),
            ([1, 2, 0.5], float),
            ([-1, 1, 1 << 63], None),
            ([(1 << 53) + 1, 1, 0.5], None),
        ]
    ):
        found = atdata.write_dataset([{"v": v} for v in values], tmp_path / str(number))["train"].column("v")
        assert (list(found), getattr(found, "dtype", None)) == (values, dtype)


def test_no_other_field_is_decoded(broken_pictures):
    ds = broken_pictures
    assert ds.column_names == ["jpg", "cls", "json"]
    assert ds.column("json.similarity").tolist() == [0.5, 1.5, 2.5, 3.5, 4.5]
    assert ds.sort("cls").column("__key__") == ["k4", "k3", "k2", "k1", "k0"]
    assert ds.select_columns(["cls"]).by_key("k1").cls == 6
    with pytest.raises(atdata.ShardError, match="jpg"):
        ds[0]


def test_a_wrong_name_is_an_error_with_the_right_ones(things, broken_pictures):
    for action in (things.column, things.sort, things.select_columns):
        with pytest.raises(ArgumentError, match=r"no field 'scores'.*Did you mean 'score'"):
            action("scores")
    with pytest.raises(ArgumentError, match="It has: jpg, cls, json"):
        broken_pictures.column("label")
    with pytest.raises(ArgumentError, match="No sample has 'similarty'"):
        broken_pictures.column("json.similarty")
    with pytest.raises(ArgumentError, match="has no order"):
        things.sort("vector")


@pytest.mark.parametrize(
    ("name", "reverse", "rows"),
    [
        ("score", False, [5, 2, 0, 4, 1, 3]),
        ("score", True, [0, 4, 2, 5, 1, 3]),
        ("name", True, [1, 4, 0, 3, 2, 5]),
    ],
)
def test_sorting_is_stable_with_gaps_last(things, name, reverse, rows):
    assert things.sort(name, reverse=reverse).column("vector")[:, 0].tolist() == rows
    numbers = things.filter(lambda thing: thing.score is not None).sort(name, reverse=reverse)
    assert numbers.column("vector")[:, 0].tolist() == [row for row in rows if row != 1]


def test_a_key_finds_its_sample_in_any_view(tmp_path):
    ds = atdata.write_dataset(rows(50), tmp_path, max_shard_samples=7)["train"]
    assert [ds.shuffle(0).by_key(f"{n:06d}") for n in range(50)] == rows(50)
    assert ds.filter(lambda row: row.number > 5).map(lambda row: -row.number).by_key("000007") == -7
    with pytest.raises(KeyError, match="has the key '000007'"):
        ds[:7].by_key("000007")
    with pytest.raises(ArgumentError, match=r"there twice: row 7 is .*train-000001.tar.* row 50 is"):
        atdata.concatenate([ds, ds[7:]]).by_key("000007")


def test_keys_are_read_again_from_a_shard_that_was_replaced(tmp_path):
    for name in ("a", "b"):
        (tmp_path / "s.tar").write_bytes(tar_bytes([(f"{name}.cls", b"1")]))
        assert atdata.Dataset(tmp_path / "s.tar").by_key(name).cls == 1


@pytest.fixture
def parts(tmp_path):
    ds = documents(tmp_path / "ds", [n % 5 for n in range(300)])
    embedded = ds.map(
        lambda batch: {"vector": np.outer(batch.number, [1, 2]), "score": batch.number}, batch_size=64
    )
    return ds, atdata.write_dataset(embedded, tmp_path / "vectors", max_shard_samples=70, compression="gzip")[
        "train"
    ]


def assert_joined(samples, numbers):
    assert [sample.number for sample in samples] == list(numbers)
    for sample in samples:
        assert (sample.score, sample.vector.tolist()) == (sample.number, [sample.number, 2 * sample.number])
        assert sample.ids.tolist() == tokens(sample.number, sample.number % 5).tolist()


def test_a_join_is_a_dataset_like_any_other(parts):
    both = atdata.join(parts)
    assert (len(both), both.column_names) == (300, ["ids", "number", "bucket", "vector", "score"])
    assert_joined(list(both), range(300))
    assert_joined([both[-1], both.by_key("000007")], [299, 7])
    assert_joined(unbatch(both.sort("score", reverse=True).ordered(7, num_workers=2)), range(299, -1, -1))
    assert_joined(list(pickle.loads(pickle.dumps(both[::50]))), range(0, 300, 50))
    assert next(both.ordered(5)).lengths("ids").tolist() == [0, 1, 2, 3, 4]
    first = both.shuffled(20, seed=0, window="50KB")
    seen = list(next(first))
    for rank in range(2):
        seen += unbatch(
            resumed(both.shuffled(9, seed=0, window="50KB", rank=rank, world_size=2), saved(first))
        )
    assert_joined(sorted(seen, key=lambda sample: sample.number), range(300))
    assert [sample["__key__"] for sample in both[:2].to_webdataset()] == ["000000", "000001"]


def test_typed_untyped_and_mapped_parts_join(tmp_path):
    ds, items = (
        atdata.write_dataset(rows(9), tmp_path / "rows")["train"],
        make(tmp_path / "items", 9, 2, "tar"),
    )
    both = atdata.join([ds[::-1], items.select_columns(["values"])])
    batch = next(both.ordered(2))
    assert (batch.number, batch.values.tolist()) == ([8, 7], [[0] * 3, [1] * 3])
    assert both.as_type(Row)[0] == rows(9)[8]
    plain = atdata.join([ds.as_type(dict), ds.map(lambda row: {"odd": row.number % 2})])
    assert (plain[3], plain[3]["__key__"]) == ({"number": 3, "text": "text 3", "odd": 1}, "000003")
    assert dict(atdata.join([both, plain.select_columns(["odd"])])[1])["odd"] == 1


def test_reading_some_fields_touches_only_their_parts(parts, tmp_path):
    @atdata.packable
    class Keyed:
        name: Annotated[str, atdata.Member("__key__")]
        number: int
        missing: int = 5

    with FileServer(tmp_path) as server:
        both = atdata.join(
            [atdata.load_dataset(f"{server.url}/{n}/", split="train") for n in ("ds", "vectors")]
        )
        server.requests.clear()
        assert both.column("score").tolist() == list(range(300))
        assert {request.path.split("/")[1] for request in server.requests} == {"vectors"}
        assert both.as_type(Keyed)[3] == Keyed("000003", 3)
        assert_joined(
            sorted(unbatch(both.shuffled(32, seed=0, num_workers=2)), key=lambda s: s.number), range(300)
        )


def test_a_part_without_a_class_is_not_needed_for_another_s_fields(tmp_path):
    a, b = (atdata.write_dataset([{name: 1}, {name: 2}], tmp_path / name)["train"] for name in "ab")
    both = atdata.join([a, b])
    (tmp_path / "a" / "train-000000.tar").unlink()
    assert (both.column_names, both.column("b").tolist(), both.select_columns("b")[1].b) == (
        ["a", "b"],
        [1, 2],
        2,
    )


def test_parts_that_don_t_fit_are_refused(parts, tmp_path):
    ds, vectors = parts
    with pytest.raises(ArgumentError, match="300, 299 samples"):
        atdata.join([ds, vectors[1:]])
    with pytest.raises(atdata.SchemaError, match="'ids' would be there twice"):
        atdata.join([ds, ds])
    uneven = atdata.write_dataset([{"a": 1}, {"a": 1, "b": 2}], tmp_path / "uneven")["train"]
    with pytest.raises(atdata.SchemaError, match=r"sample '000001'.*'b', which the first sample lacks"):
        list(atdata.join([ds[:2], uneven]))


def test_damage_in_a_part_costs_its_row(tmp_path):
    items, texts = make(tmp_path / "items", 9), atdata.write_dataset(rows(9), tmp_path / "rows")["train"]
    damage(tmp_path / "items" / "train-000000.tar", 4)
    both = atdata.join([texts.select_columns(["text"]), items])
    with pytest.raises(atdata.ShardError, match=r"items/train-000000.tar: sample '000004'"):
        list(both.ordered(3))
    with warnings_allowed():
        assert [s.number for s in unbatch(both.ordered(3, on_error="warn"))] == [0, 1, 2, 3, 5, 6, 7, 8]


def test_a_join_is_saved_without_a_copy_in_a_newer_record(parts, atdata_home):
    index, both = LocalIndex(), atdata.join(parts).shuffle(0)[:40]
    assert index.save("both", both).num_samples == {"train": 40}
    index.save("narrow", parts[0].select_columns(["number"]))
    loaded = atdata.load_dataset("@local/both", split="train")
    assert_joined(unbatch(loaded.ordered(7)), both.column("number"))
    assert (
        next(resumed(loaded.ordered(7), saved(both.ordered(7)))).number == both[:7].column("number").tolist()
    )
    assert not list(atdata_home.rglob("*.tar"))
    assert [json.loads(index.read_record(name, 1))["format"] for name in ("both", "narrow")] == [2, 1]
    assert index.save("both", both).version == 1
