"""A crop is taken once, also by way of an export, an append or an edit."""

from pathlib import Path
from typing import Annotated

import numpy as np
import pytest
from numpy.typing import NDArray

import atdata
from atdata.media import Boxes, Picture, Sound
from support.media_files import exif, jpeg, sound

ZOOM = {"size": (8, 8), "crop": "center", "zoom": 2.0}
FILES = [jpeg(32, 24), jpeg(32, 24, exif=exif(6))]
BOXES, MASK = np.float32([[12, 8, 18, 15]]), np.random.default_rng(0).integers(0, 9, (24, 32), np.uint8)


def scene_type(options, of_mask=()):
    @atdata.packable
    class Scene:
        image: Annotated[NDArray, Picture(**options)]
        boxes: Annotated[NDArray, Boxes(of="image")]
        mask: Annotated[NDArray, Picture("index", **dict(of_mask))]

    return Scene


Scene = scene_type(ZOOM)


@pytest.fixture
def scenes(write):
    return write([Scene(file, BOXES, MASK) for file in FILES])


def values(ds):
    return [{name: np.array(value).tolist() for name, value in row.items()} for row in ds]


def appended(ds, more):
    """Return the new rows, and the bytes of their shard."""
    whole = atdata.write_dataset(more, Path(ds.shard_list[0]).parent, append=True)["train"]
    return whole[len(ds) :], Path(whole.shard_list[-1]).read_bytes()


@pytest.mark.parametrize("options", [ZOOM, {"size": (8, 8), "crop": "random"}, {"flip": True}], ids=str)
def test_parquet_gives_back_the_crops_that_it_was_given(scenes, tmp_path, options):
    ds = scenes.select([0, 1] * 3).as_type(scene_type(options))
    ds.to_parquet(path := tmp_path / "crops.parquet")
    assert values(atdata.load_dataset(path, split="train")) == values(ds)
    assert values(atdata.convert(path, tmp_path / "shards", num_workers=0)["train"]) == values(ds)


def test_crops_in_a_list_come_back_from_any_sink_and_from_an_append(write, through):
    @atdata.packable
    class Album:
        pages: list[Annotated[NDArray, Picture(**ZOOM)]]

    ds = write([Album(FILES)])
    new, shard = appended(ds, ds.map(dict))
    assert values(through(ds)) == values(new) == values(ds) and all(file in shard for file in FILES)


def test_a_mask_that_zooms_by_itself_is_stored_apart_from_its_turned_picture(scenes, through):
    masks = scenes.as_type(scene_type(ZOOM, of_mask=ZOOM)).select_columns(["mask"])
    assert values(through(masks)) == values(masks)


MORE = {
    "dicts": lambda ds: [{"image": file, "boxes": BOXES, "mask": MASK} for file in FILES],
    "untyped": lambda ds: ds.as_type(dict),
    "mapped": lambda ds: ds.map(dict),
    "batches": lambda ds: ds.map(lambda batch: {**batch}, batch_size=2),
}


@pytest.mark.parametrize("name", MORE)
def test_dicts_are_appended_with_their_files_and_cropped_when_they_are_read(scenes, name):
    new, shard = appended(scenes, MORE[name](scenes))
    assert values(new) == values(scenes) and all(file in shard for file in FILES)


def test_stored_boxes_are_appended_with_the_file_that_they_lie_in(write):
    @atdata.packable
    class Pair:
        image: Annotated[NDArray, Picture(), atdata.Member("jpg")]
        boxes: Annotated[NDArray, Boxes(of="image")]

    ds = write([Pair(file, BOXES) for file in FILES])
    new, shard = appended(ds, write([{"jpg": file, "boxes": BOXES} for file in FILES], codec="members"))
    assert values(new) == values(ds) and all(file in shard for file in FILES)


def test_crops_that_are_appended_to_dicts_stay_as_they_are(write, scenes):
    assert values(appended(write(scenes.map(dict)), scenes)[0]) == values(scenes)


@pytest.mark.parametrize("batch_size", [None, 2])
def test_a_dict_is_appended_under_a_rate_only_with_its_sound_s_file(write, batch_size):
    @atdata.packable
    class Speech:
        wave: Annotated[NDArray, Sound(8000, seconds=0.1)]

    ds = write([Speech(file := sound("WAV"))])
    with pytest.raises(atdata.SchemaError, match=r"'wave'.*no rate"):
        appended(ds, ds.map(lambda row: {"wave": row.wave / 2}))
    new, shard = appended(ds, ds.map(lambda row: {**row}, batch_size=batch_size))
    assert values(new) == values(ds) and file in shard


def test_pictures_keep_their_files_when_they_are_appended_to_samples_with_or_without_a_class(write):
    @atdata.packable
    class Plain:
        jpg: NDArray

    @atdata.packable
    class Named:
        image: Annotated[NDArray, atdata.Member("jpg")]

    untyped = write([{"jpg": file} for file in FILES], codec="members")
    typed, batches = untyped.as_type(Plain), untyped.map(lambda batch: {**batch}, batch_size=1)
    for first, more in [(Plain(MASK), batches), (Named(MASK), untyped), ({"jpg": MASK}, typed)]:
        new, shard = appended(write([first]), more)
        assert values(new.as_type(Plain)) == values(untyped) and all(file in shard for file in FILES)


@pytest.mark.parametrize("wrong", [BOXES[:, ::-1], None])
def test_one_wrong_value_in_a_column_does_not_part_all_boxes_from_their_picture(scenes, wrong):
    with pytest.raises(atdata.SchemaError, match=r"with_column: field 'boxes'.*remove_columns\('boxes'\)"):
        scenes.with_column("boxes", [BOXES, wrong])
    assert values(scenes.with_column("boxes", [BOXES, BOXES])) == values(scenes)


def test_new_boxes_follow_a_picture_that_has_changed_names_with_another_field(scenes):
    def swapped(ds):
        return ds.rename_columns({"image": "mask", "mask": "image"})

    change = {"000001": {"boxes": BOXES + 1}}
    assert values(swapped(atdata.concatenate([swapped(scenes)])).update(change)) == values(
        scenes.update(change)
    )
