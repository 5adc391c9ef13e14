"""A marker decodes a value once. A view above a function doesn't cut or crop its results again."""

from dataclasses import replace
from typing import Annotated

import numpy as np
import pytest
from numpy.typing import NDArray

import atdata
from atdata.media import Boxes, Picture, Sound
from support.media_files import sound

CROP = Picture(size=(16, 16), crop="center", zoom=2.0)
NOISE = np.random.default_rng(0).uniform(-0.5, 0.5, 24000).astype(np.float32)


@atdata.packable
class Photo:
    image: Annotated[NDArray, CROP]
    boxes: Annotated[NDArray, Boxes(of="image"), atdata.Ragged]
    label: int


@atdata.packable
class Speech:
    wave: Annotated[NDArray, Sound(8000, span=("start", "end"))]
    start: float
    end: float
    label: int


@atdata.packable
class Album:
    pages: list[Annotated[NDArray, CROP]]
    label: int


def pixels():
    return np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)


SAMPLES = {
    "boxes": lambda: Photo(pixels(), np.array([[26, 18, 36, 28]], np.float32), 0),
    "span": lambda: Speech(sound("WAV", NOISE, 8000), 0.25, 2.0, 0),
    "list": lambda: Album([pixels(), pixels()[::-1]], 0),
}
VIEWS = {
    "as_type": lambda ds: ds.as_type(ds.sample_type),
    "update": lambda ds: ds.update({"000000": {"label": 1}}),
    "with_column": lambda ds: ds.with_column("more", [5]),
    "rename": lambda ds: ds.rename_columns({"label": "kind"}),
    "remove": lambda ds: ds.remove_columns("label"),
    "join": lambda ds: atdata.join([ds, ds.map(lambda row: {"more": 5})]).remove_columns("more"),
    "tag": lambda ds: atdata.mix([ds], tag="source").remove_columns("source"),
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("kind", SAMPLES)
@pytest.mark.parametrize("batched", [False, True], ids=["samples", "batches"])
def test_a_view_of_a_function_has_the_values_that_the_function_gave(kind, view, batched, tmp_path):
    cls = type(sample := SAMPLES[kind]())
    ds = atdata.write_dataset([sample], tmp_path / "set")["train"]

    def relabel(row) -> cls:
        return replace(row, label=1)

    above, expected = VIEWS[view](ds.map(relabel)), ds[0]
    [row] = next(above.ordered(1)) if batched else above
    for name in set(ds.column_names) - {"label"}:
        assert np.array_equal(row[name], expected[name]), name
