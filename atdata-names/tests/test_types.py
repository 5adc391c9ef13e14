import dataclasses
import enum
import pickle
from datetime import date

import numpy as np
import pytest
from numpy.typing import NDArray

import atdata
from support.named_data import load, output_of, python
from support.view_data import Number, Row


class Mood(enum.Enum):
    GOOD = "good"
    BAD = "bad"


@atdata.packable
class Box:
    corner: tuple[int, int]
    score: float = 0.5


@atdata.packable
class Scene:
    image: NDArray[np.uint8]
    boxes: list[Box]
    best: Box | None = None
    mood: Mood = Mood.GOOD
    day: date = date(2020, 1, 2)
    notes: list[str] = dataclasses.field(default_factory=list)


@pytest.fixture(params=[False, True], ids=["referred to", "copied"])
def scenes(index, tmp_path, request):
    samples = [
        Scene(np.full((2, 2), n, np.uint8), [Box((n, 1))], Box((0, n), 1.0), Mood.BAD) for n in range(3)
    ]
    index.save("scenes", atdata.write_dataset(samples, tmp_path / "scenes"), copy=request.param)
    return samples


def test_the_type_is_rebuilt_with_nested_fields_and_defaults(scenes):
    loaded = load("scenes")
    assert [sample.packed for sample in loaded] == [sample.packed for sample in scenes]
    assert (loaded[2].boxes[0].corner, loaded[2].best.score, loaded[2].mood.name) == ((2, 1), 1.0, "BAD")
    fresh = loaded.sample_type(scenes[0].image, [])
    assert (fresh.best, fresh.mood.value, fresh.day, fresh.notes) == (None, "good", date(2020, 1, 2), [])
    assert type(loaded[0].best)((1, 2)).score == 0.5


@pytest.mark.slow
def test_rebuilt_samples_and_datasets_unpickle_in_a_new_process(scenes, tmp_path):
    (tmp_path / "p").write_bytes(pickle.dumps((load("scenes")[1], load("scenes"))))
    code = (
        "import pickle, sys; one, ds = pickle.load(open(sys.argv[1], 'rb')); print(one == ds[1], one.boxes)"
    )
    assert output_of(python(code, tmp_path / "p")) == "True [Box(corner=(1, 1), score=0.5)]"


def test_a_given_type_is_the_type_of_the_samples(scenes):
    assert list(load("scenes", Scene)) == scenes
    assert atdata.load_dataset("@local/scenes", Scene).sample_type is Scene


@pytest.mark.parametrize("split", [None, "train", "train[:1]"])
def test_a_mismatch_is_an_error_at_load_time_that_lists_the_fields(scenes, split):
    @atdata.packable
    class Corner:
        corner: str

    @atdata.packable
    class Other:
        image: NDArray[np.float32]
        best: Corner
        label: int
        notes: list[str]

    with pytest.raises(atdata.SchemaError, match="@local/scenes@1") as caught:
        atdata.load_dataset("@local/scenes", Other, split=split)
    assert all(f"'{name}" in str(caught.value) for name in ("image", "best", "label"))
    assert "notes" not in str(caught.value)


def test_a_type_may_read_some_fields_and_add_defaults(index, ds):
    @atdata.packable
    class Weighted:
        n: float
        weight: float = 1.0

    index.save("x", ds)
    assert load("x", Weighted)[3] == Weighted(3.0, 1.0)


def test_a_narrowed_view_is_saved_with_its_own_type(index, ds):
    index.save("x", ds.as_type(Number))
    assert vars(load("x")[3]) == {"n": 3}
    with pytest.raises(atdata.SchemaError, match="'pixels' is not stored"):
        load("x", Row)


def test_two_classes_of_one_name_keep_their_own_schemas(index, tmp_path):
    for name, kind, value in (("a", int, 7), ("b", str, "seven")):
        sample_type = atdata.packable(type("Sample", (), {"__annotations__": {"value": kind}}))
        index.save(name, atdata.write_dataset([sample_type(value)], tmp_path / name))
    assert load("a").sample_type is not load("b").sample_type
    assert (load("a")[0].value, load("b")[0].value) == (7, "seven")
    with pytest.raises(atdata.SchemaError, match="'value' is stored as int, but declared str"):
        load("a", sample_type)
