import dataclasses
import itertools
from typing import Annotated

import pytest
from numpy.typing import NDArray

import atdata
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
