import re
import subprocess
import sys
from pathlib import Path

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


def test_mypy_sees_constructors_and_overloads(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    source = Path(atdata.__file__).parents[1]
    settings = f"[mypy]\nstrict = True\nfollow_imports = silent\nmypy_path = {source}\n"
    # Following these would take minutes, and none of their types is in question.
    skipped = "torch.*,ray.*,pandas.*,pyarrow.*,duckdb.*,datasets.*,webdataset.*,typer.*,rich.*,PIL.*"
    skipped += ",transformers.*,accelerate.*,lightning.*,av.*,pytest.*,_pytest.*,hypothesis.*,urllib3.*"
    (tmp_path / "mypy.ini").write_text(f"{settings}[mypy-{skipped}]\nfollow_imports = skip\n")
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "program.py"], cwd=tmp_path, capture_output=True, text=True
    )
    lines = enumerate(PROGRAM.splitlines(), 1)
    expected = [(str(number), line.partition("# wrong: ")[2]) for number, line in lines if "# wrong" in line]
    found = re.findall(r"^program\.py:(\d+): error: .*\[([a-z-]+)\]$", done.stdout, re.MULTILINE)
    assert found == expected, done.stdout + done.stderr
