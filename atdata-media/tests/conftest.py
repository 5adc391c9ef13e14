import dataclasses
import itertools
import pickle
from typing import Annotated

import pytest
from numpy.typing import NDArray

import atdata
from atdata.local import LocalIndex
from support.media_files import shard


@pytest.fixture
def files(tmp_path):
    """Return a dataset of these files, whose one field `value` is an array with these markers."""
    numbers = itertools.count()

    def files(contents, *markers, extension="bin"):
        annotation = Annotated[NDArray, *markers, atdata.Member(extension)]
        cls = atdata.packable(dataclasses.make_dataclass("Sample", [("value", annotation)]))
        members = {f"key{n}.{extension}": data for n, data in enumerate(contents)}
        return atdata.Dataset[cls](shard(tmp_path / f"files{next(numbers)}.tar", members))

    return files


@pytest.fixture
def read(files):
    return lambda data, *markers, **options: files([data], *markers, **options)[0].value


@pytest.fixture
def write(tmp_path):
    numbers = itertools.count()
    return lambda rows, **options: atdata.write_dataset(rows, tmp_path / f"copy{next(numbers)}", **options)[
        "train"
    ]


@pytest.fixture(params=["view", "copy", "members", "index", "parquet", "pickle"])
def through(request, write, tmp_path):
    """Return a dataset as it comes back from a sink."""
    numbers, index = itertools.count(), LocalIndex(tmp_path / "index.db")

    def saved(ds):
        index.save(name := f"saved{next(numbers)}", ds)
        return atdata.load_dataset(f"@local/{name}", split="train", index=index)

    def exported(ds):
        ds.to_parquet(path := tmp_path / f"{next(numbers)}.parquet")
        return atdata.load_dataset(path, split="train")

    return {
        "view": lambda ds: ds,
        "copy": write,
        "members": lambda ds: write(ds, codec="members"),
        "index": saved,
        "parquet": exported,
        "pickle": lambda ds: pickle.loads(pickle.dumps(ds)),
    }[request.param]
