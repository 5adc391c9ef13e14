import dataclasses
import datetime as dt
import enum
import json
import pickle
import subprocess
import sys
import tempfile
import uuid
from dataclasses import field
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.typing import NDArray

import atdata
from atdata.errors import FormatError, NotInstalledError
from support.typed_data import assert_identical, write_maps


class Level(enum.StrEnum):
    LOW = "low"
    HIGH = "high"
    TOP = "high"


@atdata.packable
class Node:
    level: Level = Level.LOW
    children: list["Node"] = field(default_factory=list)


@atdata.packable
class Rich:
    tokens: Annotated[NDArray[np.int32], atdata.Pad(-1)]
    boxes: Annotated[NDArray, atdata.Ragged]
    tree: Node = field(default_factory=Node)
    weights: NDArray = field(default_factory=lambda: np.ones(2))
    limit: float = float("inf")
    raw: bytes = b"\xff"
    day: dt.date = dt.date(2020, 1, 1)
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    last: int = field(kw_only=True)


SAMPLES = [
    Rich(np.int32(range(n)), np.ones(n), Node(Level.HIGH, [Node()]), id=str(n), last=n) for n in (1, 2)
]


@pytest.fixture
def folder(tmp_path):
    atdata.write_dataset(SAMPLES, tmp_path / "set")
    return tmp_path / "set"


def edit_schema(folder, change):
    manifest = json.loads((folder / "atdata.json").read_text())
    change(manifest["splits"]["train"]["schema"])
    (folder / "atdata.json").write_text(json.dumps(manifest))


def test_the_stored_schema_gives_the_type(folder):
    dataset = atdata.load_dataset(folder, split="train")
    assert dataset.sample_type.__name__ == "Rich"
    assert dataset.sample_type is atdata.load_dataset(folder / "train-000000.tar").sample_type
    assert [sample.packed for sample in dataset] == [sample.packed for sample in SAMPLES]
    batch = next(dataset.ordered(2))
    assert (batch.tokens.tolist(), type(batch.boxes)) == ([[0, -1], [0, 1]], list)
    level = batch.tree[0].level
    assert level is type(level).TOP is type(level).HIGH and level == "high"


def test_defaults_are_stored_unless_they_differ_each_time(folder):
    cls = atdata.load_dataset(folder).sample_type
    made = cls(np.int32([]), np.ones(1), id="a", last=0)
    assert made.packed == Rich(np.int32([]), np.ones(1), id="a", last=0).packed
    with pytest.raises(TypeError, match="'id'"):
        cls(np.int32([]), np.ones(1), last=0)


def test_writing_with_the_rebuilt_type_gives_the_same_files(folder, tmp_path):
    atdata.write_dataset(atdata.load_dataset(folder), tmp_path / "copy")
    for path in folder.iterdir():
        assert (tmp_path / "copy" / path.name).read_bytes() == path.read_bytes()


def test_the_schema_names_no_module(folder):
    assert "test_stored_schema" not in (folder / "atdata.json").read_text()


def test_rebuilt_samples_batches_and_datasets_pickle_into_a_new_process_and_back(folder):
    dataset = atdata.load_dataset(folder, split="train")
    program = (
        "import pickle, sys; dataset, batch, sample = pickle.load(sys.stdin.buffer);"
        "assert list(dataset) == list(batch) and dataset[0] == sample;"
        "pickle.dump(list(dataset), sys.stdout.buffer)"
    )
    sent = pickle.dumps((dataset, next(dataset.ordered(2)), dataset[0]))
    received = subprocess.check_output([sys.executable, "-c", program], input=sent)
    assert_identical(pickle.loads(received), list(dataset))


ODD_NAMES = ["first name", "first_name", "class", "", "1st", "__class__", "__init__", "self", "packed", "mro"]


@settings(max_examples=30)
@given(st.lists(st.text(max_size=6), min_size=1, max_size=5, unique=True))
@example(ODD_NAMES)
@example(["ﬁ", "fi", 'a"b', "a\nb", "x=print(1)", "None", "__debug__", "__atdata_origin__", "cls"])
@example(["MISSING", "_HAS_DEFAULT_FACTORY", "_dflt_x", "x", "x_", "_type_x", "_return_type", "BUILTINS"])
def test_any_text_can_name_a_stored_field(names):
    fields = [
        {"name": name, "type": "int"} | ({"default": 9} if n % 2 else {}) for n, name in enumerate(names)
    ]
    schema = {"version": 1, "types": [{"name": "odd one", "fields": fields}]}
    split = {"shards": [{"path": "a.tar"}], "schema": schema}
    with tempfile.TemporaryDirectory() as folder:
        write_maps(Path(folder, "a.tar"), [{name: n for n, name in enumerate(names)}])
        Path(folder, "atdata.json").write_text(json.dumps({"version": 1, "splits": {"train": split}}))
        dataset = atdata.load_dataset(folder, split="train")
        sample, batch = pickle.loads(pickle.dumps(dataset[0])), next(dataset.ordered(1))
        atdata.write_dataset(dataset, Path(folder, "copy"))
        copied = json.loads(Path(folder, "copy", "atdata.json").read_text())["splits"]["train"]["schema"]
    assert [sample[name] for name in names] == list(dataclasses.astuple(sample)) == list(range(len(names)))
    assert [batch[name] for name in names] == [[n] for n in range(len(names))]
    assert copied["types"][0]["fields"] == fields


def test_a_newer_schema_is_refused_but_a_given_type_still_reads(folder):
    edit_schema(folder, lambda schema: schema.update(version=2))
    with pytest.raises(FormatError, match=r"schema version 2.*Upgrade"):
        atdata.load_dataset(folder)
    assert list(atdata.load_dataset(folder, Rich, split="train")) == SAMPLES


@pytest.mark.parametrize(
    "change",
    [
        {"type": {"ref": 99}},
        {"type": {"list": []}},
        {"type": 5},
        {"name": "boxes"},
        {"name": None},
        {"default": {"msgpack": "!"}},
        {"members": []},
    ],
    ids=str,
)
def test_a_malformed_schema_is_refused_at_once(folder, change):
    edit_schema(folder, lambda schema: schema["types"][0]["fields"][0].update(change))
    with pytest.raises(FormatError, match=r"manifest of .*set holds a malformed schema"):
        atdata.load_dataset(folder)


def test_a_type_in_a_schema_is_never_imported(folder):
    plugin = {"plugin": "this.s", "package": "this"}
    edit_schema(folder, lambda schema: schema["types"][0]["fields"][0].update(type=plugin))
    with pytest.raises(NotInstalledError, match=r"'this\.s' is not installed"):
        atdata.load_dataset(folder)
    assert "this" not in sys.modules
