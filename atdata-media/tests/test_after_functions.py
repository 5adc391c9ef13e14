"""A marker decodes a value once. A view above a function doesn't cut or crop its results again."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest
from numpy.typing import NDArray

import atdata
from atdata.media import Boxes, Picture, Sound
from support.media_files import exif, jpeg, sound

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


def values(ds, names):
    return [{name: np.array(row[name]).tolist() for name in names} for row in ds]


ABOVE_DICTS = {
    "as_type": lambda ds, dicts: dicts.as_type(ds.sample_type),
    "concatenate": lambda ds, dicts: atdata.concatenate([ds, dicts])[1:],
    "edit": lambda ds, dicts: dicts.with_column("more", [5]).as_type(ds.sample_type),
    "two functions": lambda ds, dicts: dicts.with_column("more", [5]).map(dict).as_type(ds.sample_type),
    "windows": lambda ds, dicts: dicts.with_column("t", [5]).windows({"t": [0]}).as_type(ds.sample_type),
}


@pytest.mark.parametrize("view", ABOVE_DICTS)
@pytest.mark.parametrize("kind", SAMPLES)
def test_a_marker_follows_its_name_through_a_function_that_returns_dicts(kind, view, write):
    ds = write([SAMPLES[kind]()])
    above = ABOVE_DICTS[view](ds, ds.map(dict))
    assert values(above, ds.column_names) == values(ds, ds.column_names)


def test_a_marker_decodes_what_a_function_brings_in_itself(write):
    ds, photo = write([SAMPLES["boxes"]()]), vars(SAMPLES["boxes"]())
    for source in (ds, write([{"label": 0}])):
        assert list(source.map(lambda row: dict(photo)).as_type(Photo)) == list(ds)


def test_a_function_s_boxes_stay_in_the_crop_that_it_found_them_in(write):
    pictures = write([SAMPLES["boxes"]()]).select_columns(["image"])
    [row] = pictures.map(lambda row: {**row, "boxes": np.float32([[1, 2, 3, 4]]), "label": 0}).as_type(Photo)
    assert np.array_equal(row.image, pictures[0].image) and row.boxes.tolist() == [[1, 2, 3, 4]]


def test_a_function_s_boxes_do_not_follow_a_second_crop_of_their_picture(write):
    ds = write([SAMPLES["boxes"]()])
    joined = atdata.join([ds.remove_columns("boxes"), ds.map(lambda row: {"boxes": row.boxes})])
    with pytest.raises(atdata.SchemaError, match=r"'boxes'.*had followed"):
        list(joined.as_type(Photo))


def test_a_function_s_picture_becomes_a_plain_array(write):
    @atdata.packable
    class Plain:
        image: NDArray

    ds = write([SAMPLES["boxes"]()])
    assert values(ds.map(replace).as_type(Plain), ["image"]) == values(ds, ["image"])


def test_a_nested_sample_of_another_class_is_not_cropped_again(write):
    @atdata.packable
    class Framed:
        photo: Photo

    def same(row) -> Framed:
        return row

    ds = write([Framed(SAMPLES["boxes"]())])
    rebuilt = atdata.load_dataset(Path(ds.shard_list[0]).parent, split="train")
    assert list(rebuilt.map(replace).as_type(Framed)) == list(ds)
    assert list(atdata.concatenate([rebuilt, ds.map(same)])) == list(rebuilt) * 2


def test_an_edit_above_a_function_without_a_type_can_be_written(write):
    ds = write([SAMPLES["boxes"]()] * 3)
    copy = write(ds.map(replace).update({"000001": {"label": 7}}))
    assert values(copy, ["image", "boxes"]) == values(ds, ["image", "boxes"])
    assert copy.column("label").tolist() == [0, 7, 0]


CHANGES = {
    "image": ("boxes", lambda row: replace(row, image=row.image ^ 1)),
    "boxes": ("boxes", lambda row: replace(row, boxes=row.boxes / 2)),
    "pages": ("list", lambda row: replace(row, pages=[page ^ 1 for page in row.pages])),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_changed_crop_is_not_stored_under_its_zoom(write, name):
    kind, change = CHANGES[name]
    ds = write([SAMPLES[kind]()])
    with pytest.raises(
        atdata.SchemaError, match=r"sample number 0: field '(image|pages)'.*zoom into it again"
    ):
        atdata.write_dataset(ds.map(change), Path(ds.shard_list[0]).parent, overwrite=True)
    assert list(write(ds.map(replace))) == list(ds)


def test_a_stretched_picture_that_a_function_changed_keeps_its_mask(write, through):
    @atdata.packable
    class Scene:
        image: Annotated[NDArray, Picture(size=(16, 16))]
        mask: Annotated[NDArray, Picture("index")]

    def change(row) -> Scene:
        return replace(row, image=row.image ^ 1)

    view = write([Scene(pixels(), pixels()[..., 0])]).map(change)
    assert values(through(view), ["image", "mask"]) == values(view, ["image", "mask"])


def test_boxes_that_are_found_in_a_picture_without_a_marker_are_not_turned_again(write, through):
    @atdata.packable
    class Scene:
        image: Annotated[NDArray, Picture(), atdata.Ragged]
        boxes: Annotated[NDArray, Boxes(of="image")]

    def detect(row) -> Scene:
        return Scene(row.jpg, np.float32([[1, 2, 3, 4]]))

    files = [jpeg(16, 8), jpeg(16, 8, exif=exif(6))]
    found = write([{"jpg": file} for file in files], codec="members").map(detect)
    assert values(through(found), ["image", "boxes"]) == values(found, ["image", "boxes"])
    assert files[0] in Path(write(found).shard_list[0]).read_bytes()


def test_a_changed_part_of_a_sound_without_a_rate_is_refused_before_it_is_stored(write, tmp_path):
    @atdata.packable
    class Start:
        wave: Annotated[NDArray, Sound(seconds=0.5)]

    def quieter(row) -> Start:
        return Start(row.wave / 2)

    ds = write([Start(sound("WAV", NOISE, 8000))])
    ds.to_parquet(path := tmp_path / "start.parquet")
    for store in (write, lambda view: view.to_parquet(path)):
        with pytest.raises(atdata.SchemaError, match=r"sample.*'wave'.*true rate"):
            store(ds.map(quieter))
    assert values(atdata.load_dataset(path, split="train"), ["wave"]) == values(ds, ["wave"])
