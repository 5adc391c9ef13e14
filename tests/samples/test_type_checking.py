import re
import subprocess
import sys
from pathlib import Path

import pytest

import atdata

PROGRAM = """
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, assert_type

import numpy as np
from numpy.typing import NDArray

import atdata
from atdata import Dataset, DatasetDict, SampleBatch, load_dataset

@atdata.packable
class Image:
    image: Annotated[NDArray[np.float32], atdata.Pad(0)]
    label: str
    tags: list[str] = field(default_factory=list)

@dataclass
class Text(atdata.PackableSample):
    text: str

pixels = np.zeros(3, np.float32)
assert_type(Image(pixels, label="cat").label, str)
Image(pixels, label=7)  # wrong: arg-type
Image(pixels)  # wrong: call-arg
Text(7)  # wrong: arg-type
assert_type(Text("a").packed, bytes)
assert_type(Text("a").as_wds, dict[str, Any])
assert_type(Text.from_bytes(b""), Text)

assert_type(load_dataset("a", Image, split="train"), Dataset[Image])
assert_type(load_dataset(Path("a"), Image), DatasetDict[Image])
assert_type(load_dataset("a", Image, split=None)["train"], Dataset[Image])
assert_type(load_dataset("a", split="train"), Dataset[Any])
assert_type(load_dataset("a", data_files={"train": ["a.tar"], "test": "b.tar"}), DatasetDict[Any])
load_dataset("a", Image, "train")  # wrong: call-overload

ds = Dataset[Image]("a.tar")
assert_type(ds[0], Image)
assert_type(ds[1:], Dataset[Image])
assert_type(next(ds.ordered()), Image)
assert_type(next(ds.shuffled(batch_size=2)), SampleBatch[Image])
assert_type(atdata.write_dataset([Text("a")], "out"), DatasetDict[Text])
assert_type(atdata.write_dataset({"train": [Text("a")]}, "out"), DatasetDict[Text])
assert_type(atdata.write_dataset(load_dataset("a", Image), "out"), DatasetDict[Image])
"""

ROWS = """
from dataclasses import dataclass
from typing import Any, assert_type

import atdata
from atdata import Dataset, DatasetDict, load_dataset
from atdata.torch import DataLoader, TensorBatch

@dataclass
class Row(atdata.PackableSample):
    text: str
    label: int

@dataclass
class Other(atdata.PackableSample):
    text: str

ds, other = load_dataset("a", Row, split="train"), load_dataset("b", Other, split="train")
for row in ds:
    row["label"] = row["label"] + 1 if "label" in row else 0
    row.lable  # wrong: attr-defined
    row[0]  # wrong: index
load_dataset("a", split="train")[0]["label"]
ds.as_type(atdata.DictSample)[0]["label"]

assert_type(atdata.mix([ds, ds], [1, 2]), Dataset[Row])
assert_type(atdata.mix({"a": ds, "b": ds}, {"a": 1}, 10, changes={3: {"b": 1}}), Dataset[Row])
assert_type(atdata.mix([ds, ds], tag="source"), Dataset[Any])
assert_type(atdata.mix([ds, other]), Dataset[Any])
assert_type(atdata.concatenate([ds, ds]), Dataset[Row])
assert_type(atdata.concatenate([ds, other]), Dataset[Any])
assert_type(atdata.interleave([ds, ds], [1, 2]), Dataset[Row])
assert_type(ds.shuffle(0).select([1]).shard(2, 0).sort("label").filter(lambda row: row.label), Dataset[Row])
assert_type(ds.where("label = 1").unique("text").update({}).drop([]), Dataset[Row])
assert_type(ds.train_test_split()["test"], Dataset[Row])
assert_type(ds.folds(2), list[DatasetDict[Row]])
assert_type(ds.partition("label")[0], Dataset[Row])
assert_type(atdata.text.decontaminate(atdata.text.deduplicate(ds), "text", []), Dataset[Row])
assert_type(ds.map(lambda row: Other(row.text)), Dataset[Other])
assert_type(ds.windows({"label": range(2)}, within="text"), Dataset[Any])
ds.filter(lambda row: row["label"])

batch = next(ds.ordered(2))
assert_type(batch.to_numpy(), dict[str, Any])
assert_type(batch.lable, Any)
assert_type(list(batch), list[Row])

for tensors in DataLoader(ds, 8, shuffle=True, num_workers=2):
    assert_type(tensors.to("cpu"), TensorBatch[Row])
    assert_type(list(tensors), list[Row])
assert_type(next(iter(DataLoader(ds, batch_size=None))), Row)
assert_type(next(iter(DataLoader(ds, 8, collate_fn=len))), int)
assert_type(DataLoader(ds, 8).samples_at(0), Dataset[Row])
assert_type(next(iter(DataLoader(ds.map(lambda row: (row.text, row.label)), 8))), Any)
DataLoader(ds, 8, seed="0")  # wrong: arg-type
for loose in DataLoader(load_dataset("a", split="train"), 8):
    loose["label"]
loader: DataLoader[Row] = DataLoader(ds, 8)
"""

DECORATED = """
from typing import assert_type

import atdata

@atdata.packable
class Row:
    label: int

@atdata.packable
class Longer(Row):
    text: str = ""

for row in atdata.load_dataset("a", Longer, split="train"):
    row["label"] += 1
    assert_type(Longer.from_bytes(row.packed), Longer)
Longer("one")  # wrong: arg-type
Longer(1).lable  # wrong: attr-defined
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The programs share it, and so mypy's cache."""
    return tmp_path_factory.mktemp("typing")


def check(folder, name, program, more=""):
    (folder / f"{name}.py").write_text(program)
    sources = ":".join(map(str, sorted(Path(atdata.__file__).parents[3].glob("atdata-*/src"))))
    settings = f"[mypy]\nstrict = True\nfollow_imports = silent\nmypy_path = {sources}\n{more}\n"
    # Following these would take minutes, and none of their types is in question.
    skipped = "torch.*,ray.*,pandas.*,pyarrow.*,duckdb.*,datasets.*,webdataset.*,typer.*,rich.*,PIL.*"
    skipped += ",transformers.*,accelerate.*,lightning.*,av.*,pytest.*,_pytest.*,hypothesis.*,urllib3.*"
    (folder / "mypy.ini").write_text(f"{settings}[mypy-{skipped}]\nfollow_imports = skip\n")
    done = subprocess.run(
        [sys.executable, "-m", "mypy", f"{name}.py"], cwd=folder, capture_output=True, text=True
    )
    lines = enumerate(program.splitlines(), 1)
    expected = [(str(number), line.partition("# wrong: ")[2]) for number, line in lines if "# wrong" in line]
    found = re.findall(rf"^{name}\.py:(\d+): error: .*\[([a-z-]+)\]$", done.stdout, re.MULTILINE)
    assert found == expected, done.stdout + done.stderr


@pytest.mark.slow
def test_mypy_sees_constructors_and_overloads(folder):
    check(folder, "program", PROGRAM)


def test_rows_have_keys_and_mixtures_views_and_the_loader_keep_their_type(folder):
    check(folder, "rows", ROWS)


@pytest.mark.slow
def test_the_plugin_shows_what_the_decorator_adds(folder):
    check(folder, "decorated", DECORATED, "plugins = atdata.kit.mypy")
