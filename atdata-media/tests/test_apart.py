"""Boxes, points and masks are moved once, also when they are parted from their picture and joined to it."""

import dataclasses
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest
from numpy.typing import NDArray

import atdata
from atdata import Ragged
from atdata.media import Boxes, Frames, Picture, Points
from support.media_files import clip, exif, jpeg, turned_right

FOLLOWERS = ["boxes", "points", "mask"]
RANDOM = {"size": (24, 32), "crop": "random", "flip": True}
CENTER = {"size": (24, 32), "crop": "center", "zoom": 1.5}
PICTURES = [jpeg(64, 48, exif=exif(orientation)) for orientation in range(1, 9)]


def scene_type(options=(), of_mask=()):
    @atdata.packable
    class Scene:
        image: Annotated[NDArray, Picture(**dict(options)), Ragged]
        boxes: Annotated[NDArray, Boxes(of="image"), Ragged]
        points: Annotated[NDArray, Points(of="image")]
        mask: Annotated[NDArray, Picture("index", **dict(of_mask)), Ragged]

    return Scene


Scene, Cropped = scene_type(), scene_type(RANDOM)


@pytest.fixture
def scenes(write):
    """A row for each EXIF orientation."""
    mask = np.random.default_rng(0).integers(0, 9, (48, 64), np.uint8)
    boxes, points = np.array([[4, 8, 40, 30]]), np.array([[3.5, 7], [70, -2]])
    return write([Scene(file, boxes, points, mask) for file in PICTURES])


def values(ds, names=("image", *FOLLOWERS)):
    return [{name: row[name].tolist() for name in names} for row in ds]


def parts(ds, through=lambda ds: ds):
    return [through(ds.select_columns(names)) for names in (["image"], FOLLOWERS)]


def test_what_was_turned_apart_from_its_picture_is_not_turned_again(scenes, through):
    joined = atdata.join(parts(scenes, through))
    assert values(joined) == values(scenes)
    for cls in (Scene, Cropped, scene_type({"upright": False})):
        assert values(joined.as_type(cls)) == values(scenes.as_type(cls))
    assert values(next(joined.as_type(Scene).ordered(8))) == values(scenes)


def test_a_joined_dataset_goes_through_any_sink_before_and_after_its_new_type(scenes, write, through):
    joined = atdata.join(parts(scenes, write))
    assert values(through(joined.as_type(Scene))) == values(scenes)
    assert values(through(write(joined).as_type(Scene))) == values(scenes)
    assert values(through(joined).as_type(Scene)) == values(scenes)


def test_a_copy_of_the_joined_dataset_keeps_the_pictures_files(scenes, write):
    copy = write(atdata.join(parts(scenes, write)).as_type(Cropped))
    assert all(file in Path(copy.shard_list[0]).read_bytes() for file in PICTURES)
    assert values(copy.as_type(Scene)) == values(scenes)


def test_pandas_and_hf_get_the_same_boxes(scenes, write):
    joined, wanted = atdata.join(parts(scenes, write)).as_type(Scene), values(scenes)
    assert values(joined.to_pandas().to_dict("records")) == wanted
    assert [(row["boxes"], row["points"]) for row in joined.to_hf()] == [
        (row["boxes"], row["points"]) for row in wanted
    ]


@pytest.mark.parametrize("options", [RANDOM, CENTER, {"size": (24, 32)}, {"flip": True}], ids=str)
def test_a_view_without_the_picture_is_joined_as_it_is_stored(scenes, options):
    ds = scenes.as_type(cls := scene_type(options))
    image, rest = parts(ds)
    assert values(atdata.join([image, rest])) == values(ds)
    assert values(atdata.join([image, rest]).as_type(cls)) == values(ds)
    singly = [image, *(rest.select_columns([name]) for name in FOLLOWERS)]
    assert values(atdata.join(singly).as_type(Scene)) == values(scenes)


@pytest.mark.parametrize("name", FOLLOWERS)
@pytest.mark.parametrize("options", [RANDOM, CENTER], ids=str)
def test_what_was_stored_in_a_crop_is_refused_beside_a_picture(scenes, write, options, name):
    ds = scenes.as_type(cls := scene_type(options))
    cropped = write(ds.select_columns([name]))
    joined = atdata.join([scenes.remove_columns([name]), cropped]).as_type(cls)
    with pytest.raises(atdata.SchemaError, match=rf"'000000': field '{name}'.*crop.*as_type\(dict\)"):
        list(joined)


def test_convert_does_not_copy_turned_boxes_under_a_type_that_turns_them(scenes, write, tmp_path):
    joined = write(atdata.join(parts(scenes, write)))
    joined.to_parquet(table := tmp_path / "joined.parquet")
    for number, source in enumerate([Path(joined.shard_list[0]).parent, table]):
        with pytest.raises(atdata.SchemaError, match="would follow it again"):
            atdata.convert(source, tmp_path / f"typed{number}", sample_type=Scene)
        plain = atdata.convert(source, tmp_path / f"plain{number}")["train"]
        assert values(plain.as_type(Scene)) == values(scenes)


def test_the_remedy_keeps_the_stored_values(scenes, write):
    apart = parts(scenes.as_type(Cropped).as_type(dict), write)
    assert values(atdata.join(apart).as_type(Cropped)) == values(scenes.as_type(Cropped))


def test_a_mask_that_crops_itself_keeps_its_file_and_follows_its_picture_again(scenes, write):
    ds = scenes.as_type(cls := scene_type(RANDOM, of_mask=RANDOM))
    joined = atdata.join([scenes.remove_columns(["mask"]), write(ds.select_columns(["mask"]))])
    assert values(joined.as_type(cls)) == values(ds)


def test_the_boxes_of_a_turned_clip_are_turned_once(write):
    @atdata.packable
    class Shot:
        frames: Annotated[NDArray, Frames(1)]
        boxes: Annotated[NDArray, Boxes(of="frames")]

    ds = write([Shot(turned_right(clip(count=2)), np.array([[0, 0, 16, 8]]))])
    joined = atdata.join([write(ds.select_columns([name])) for name in ("frames", "boxes")])
    assert joined.as_type(Shot)[0].boxes.tolist() == ds[0].boxes.tolist() == [[40, 0, 48, 16]]


def test_a_function_that_returns_dicts_does_not_part_a_picture_from_its_turn(scenes, through):
    assert values(through(scenes.map(dict)).as_type(Scene)) == values(scenes)


def test_boxes_that_a_function_finds_in_an_upright_picture_stay_where_they_are(scenes, through):
    def detect(row) -> Scene:
        return Scene(row.image, np.float32([[1, 2, 3, 4]]), np.float32([[5, 6]]), row.image[..., 0] // 64)

    found = scenes.select_columns(["image"]).map(detect)
    assert values(through(found)) == values(found)


def test_a_nested_picture_and_its_boxes_keep_their_files_together_or_not_at_all(scenes, write):
    @atdata.packable
    class Album:
        scenes: list[Scene]

    def moved(row: Scene) -> Album:
        return Album([row, dataclasses.replace(row, boxes=row.boxes + 1)])

    albums = scenes.map(moved)
    assert [values(row.scenes) for row in write(albums)] == [values(row.scenes) for row in albums]
