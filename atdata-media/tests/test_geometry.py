"""A sample has one geometry: its masks, boxes and points follow its first picture."""

import dataclasses
import json
from typing import Annotated

import numpy as np
import pytest
from numpy.typing import NDArray
from PIL import Image

import atdata
from atdata import Member, Pad, Ragged
from atdata.errors import ArgumentError, AtdataWarning
from atdata.media import Boxes, Frames, Picture, Points
from support.media_files import clip, exif, jpeg, outline, photo, saved, shard, turned_right

BOX = [60, 40, 232, 200]
RANDOM = {"size": (64, 80), "crop": "random", "flip": True}
CROPS = [
    RANDOM,
    RANDOM | {"area": (0.5, 0.7)},
    {"size": (64, 80), "crop": "center", "zoom": 1.02, "flip": True},
    {"size": (90, 64), "crop": "fit", "flip": True},
    {"size": (64, 80)},
    {"flip": True},
]


def drawing(shrink=1):
    """500 x 375, and white in `BOX`."""
    pixels = np.zeros((375, 500), np.uint8)
    pixels[BOX[1] : BOX[3], BOX[0] : BOX[2]] = 255
    return Image.fromarray(pixels[::shrink, ::shrink])


def sample_type(**fields):
    specs = [
        (name, Annotated[NDArray, *marks] if type(marks) is tuple else marks)
        for name, marks in fields.items()
    ]
    return atdata.packable(dataclasses.make_dataclass("Scene", specs))


def scene_type(options, mask=None):
    return sample_type(
        boxes=(Boxes(of="image"), Ragged),
        mask=(Picture("index", **(options if mask is None else mask)),),
        image=(Picture(**options),),
        points=(Points(of="image"),),
        label=int,
    )


Scene = scene_type(RANDOM)


def stored(orientation=1, shrink=1):
    return {
        "boxes": np.array([BOX]),
        "mask": saved(drawing(shrink), "PNG"),
        "image": saved(drawing().convert("RGB"), "JPEG", exif=exif(orientation)),
        "points": np.reshape(BOX, (2, 2)),
        "label": 0,
    }


@pytest.fixture
def write(tmp_path_factory):
    return lambda rows, **options: atdata.write_dataset(rows, tmp_path_factory.mktemp("ds"), **options)[
        "train"
    ]


def check(rows, image="image"):
    """The box, the points and the mask are where the picture is white."""
    rows, seen = list(rows), 0
    for row in rows:
        [box], pixels = row.boxes, row[image]
        assert (box >= 0).all() and (box[:2] <= box[2:]).all() and (box[2:] <= pixels.shape[1::-1]).all()
        if min(box[2:] - box[:2]) > 3:
            seen += 1
            assert np.abs(box - outline(pixels)).max() <= 1
            if "mask" in row:
                assert np.abs(box - outline(row.mask)).max() <= 2
        else:
            assert (pixels > 127).mean() < 0.06
        if "points" in row:
            assert np.allclose(
                np.clip(np.sort(row.points, 0), 0, pixels.shape[1::-1]).ravel(), box, atol=1e-3
            )
    assert seen > len(rows) / 2


@pytest.mark.parametrize("options", CROPS, ids=range(len(CROPS)))
@pytest.mark.parametrize("orientation", range(1, 9))
def test_masks_boxes_and_points_follow_the_turn_the_crop_and_the_flip(write, orientation, options):
    cls, shrink = scene_type(options), 4 if "size" in options else 1
    ds = write([cls(**stored(orientation, shrink))] * 12)
    check(row for batch in ds.shuffled(6, seed=orientation) for row in batch)


def test_a_mask_follows_without_options_of_its_own_and_at_any_size(write):
    ds = write([stored()] * 20)
    check(ds.as_type(scene_type(RANDOM, mask={})).shuffled(seed=0))
    for row in ds.as_type(scene_type(RANDOM, mask={"size": (32, 40)})).shuffled(seed=0):
        assert ((row.image[::2, ::2, 0] > 127) != (row.mask > 0)).mean() < 0.05


@pytest.mark.parametrize("mode", ["index", "L", None])
def test_a_mask_may_be_upright_already_or_have_a_turn_of_its_own(write, mode):
    cls = sample_type(image=(Picture(**RANDOM),), mask=(Picture(mode, **RANDOM),), boxes=(Boxes("image"),))
    masks = [saved(drawing(2), "PNG"), saved(drawing(2).rotate(-90, expand=True), "PNG")]
    masks += [saved(drawing(), "PNG", exif=exif(6)), saved(drawing(), "JPEG"), np.asarray(drawing())]
    check(write([stored(6) | {"mask": mask} for mask in masks] * 5).as_type(cls).shuffled(seed=0))


def test_a_mask_that_fits_in_neither_orientation_is_refused(write):
    ds = write([stored(), stored() | {"mask": saved(drawing().resize((256, 256)), "PNG")}]).as_type(Scene)
    with pytest.raises(atdata.SchemaError, match=r"'000001': field 'mask'.*256 x 256.*500 x 375 in neither"):
        list(ds.ordered(2))


def test_other_photos_of_a_sample_keep_their_own_turn(write):
    cls = sample_type(first=(Picture(**RANDOM),), second=(Picture(**RANDOM),))
    ds = write([cls(jpeg(exif=exif(6)), jpeg(seed=1))] * 4)
    alone = sample_type(second=(Picture(**RANDOM),))
    assert np.array_equal(next(ds.ordered(4)).second, next(ds.as_type(alone).ordered(4)).second)


def test_views_of_one_member_get_draws_of_their_own_and_keep_their_boxes(write):
    cls = sample_type(
        first=(Picture(**RANDOM), Member("image")),
        image=(Picture(**RANDOM),),
        third=(Picture(**RANDOM), Member("image")),
        boxes=(Boxes(of="image"),),
    )
    ds = write([stored()] * 20).as_type(cls)
    [batch] = ds.shuffled(20, seed=0)
    check(batch)
    assert not any(np.array_equal(a, b) for a, b in [(batch.first, batch.image), (batch.image, batch.third)])
    assert np.array_equal(next(ds.select_columns(["third"]).shuffled(20, seed=0)).third, batch.third)
    plain = ds.as_type(sample_type(image=(Picture(**RANDOM),)))
    assert np.array_equal(next(plain.shuffled(20, seed=0)).image, batch.first)


def test_boxes_outside_the_crop_stay_with_no_area_and_points_stay_outside(write):
    cls = scene_type({"size": (100, 100), "crop": "center", "zoom": 3.75})
    boxes = [[0, 0, 10, 10], [190, 150, 250, 400], [499, 0, 500, 375]]
    [row] = write([stored() | {"boxes": boxes, "points": [[0, 137.5], [float("nan"), 200]]}]).as_type(cls)
    assert row.boxes.tolist() == [[0, 0, 0, 0], [0, 12.5, 50, 100], [100, 0, 100, 100]]
    assert row.boxes.dtype == np.float32 and np.array_equal(
        row.points, [[-200, 0], [np.nan, 62.5]], equal_nan=True
    )


def test_fit_pads_evenly_with_zeros(read):
    for data in (saved(Image.new("RGB", (100, 50), "white"), kind) for kind in ("JPEG", "PNG")):
        assert outline(pixels := read(data, Picture(size=(40, 40), crop="fit"))) == [0, 10, 40, 30]
        assert set(pixels.flat) == {0, 255}
        assert outline(read(data, Picture("L", (10, 40), "fit"))) == [10, 0, 30, 10]


def test_zoom_is_a_resize_and_then_a_center_crop(read):
    image = photo(512, 384)
    wanted = image.resize((344, 258), Image.BILINEAR).crop((60, 17, 284, 241))
    found = read(saved(image, "PNG"), Picture(size=(224, 224), crop="center", zoom=258 / 224))
    assert np.abs(found - np.asarray(wanted, float)).max() <= 1


def test_area_bounds_the_share_that_is_taken(write):
    ds = write([stored()] * 100).as_type(scene_type(RANDOM | {"area": (0.4, 0.6)}))
    scales = np.diff(next(ds.ordered(100)).points, axis=1)[:, 0] / np.subtract(BOX[2:], BOX[:2])
    shares = 64 * 80 / np.abs(scales.prod(axis=1)) / (500 * 375)
    assert 0.395 < shares.min() < 0.42 and 0.58 < shares.max() < 0.605


@pytest.mark.parametrize("options", CROPS, ids=range(len(CROPS)))
@pytest.mark.parametrize("turned", [False, True])
def test_all_frames_of_a_clip_and_its_boxes_share_a_crop_and_a_flip(write, options, turned):
    data = clip(count=3, qp="5")
    cls = sample_type(clip=(Frames(3, **options),), boxes=(Boxes(of="clip"),))
    rows = list(write([cls(turned_right(data) if turned else data, np.array([[0, 0, 16, 16]]))] * 12))
    shown = [row for row in rows if min(row.boxes[0, 2:] - row.boxes[0, :2]) > 3]
    assert len({row.boxes.tobytes() for row in rows}) > bool(options.get("flip")) and shown
    for row in shown:
        assert all(np.abs(row.boxes[0] - outline(frame)).max() <= 1 for frame in row.clip)


@pytest.mark.parametrize(
    ("boxes", "cause"),
    [
        (BOX, r"shape \(4,\).*\(n, 4\)"),
        ([[*BOX, 1]], r"shape \(1, 5\)"),
        ([BOX, [1]], ""),
        ([["a"] * 4], "must be numbers"),
        ([[50, 50, 20, 20]], "add x0 and y0"),
        ([[0, 0, float("inf"), 1]], "is not x0, y0, x1, y1"),
        ("none", ""),
    ],
    ids=range(7),
)
def test_boxes_of_the_wrong_shape_name_the_key_and_the_field(write, boxes, cause):
    ds = write([stored() | {"boxes": []}, stored() | {"boxes": boxes}]).as_type(Scene)
    with pytest.raises(atdata.SchemaError, match=rf"'000001': field 'boxes'.*{cause}"):
        list(ds.ordered(2))
    with pytest.warns(AtdataWarning, match="000001"):
        assert [row.boxes.shape for row in ds.ordered(on_error="warn")] == [(0, 4)]


def test_a_broken_picture_is_not_blamed_on_its_boxes(write):
    with pytest.raises(atdata.ShardError, match=r"'000000': field 'image'"):
        list(write([stored() | {"image": b"<html>"}]).as_type(Scene))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"image": (Picture(),), "boxes": (Boxes("imgae"),)}, "no field 'imgae'. Did you mean 'image'"),
        ({"image": NDArray, "boxes": (Boxes("image"),)}, "neither Picture nor Frames"),
        ({"image": (Picture(),), "boxes": list[Annotated[NDArray, Boxes("image")]]}, "a field of its own"),
    ],
)
def test_boxes_need_their_picture(write, fields, cause):
    with pytest.raises(atdata.SchemaError, match=f"'boxes'.*{cause}"):
        write([stored()]).as_type(sample_type(**fields))
    with pytest.raises(ArgumentError, match="of names"):
        Boxes(of=0)


def test_foreign_members_with_boxes_in_json(tmp_path):
    @atdata.packable
    class Foreign:
        image: Annotated[NDArray, Picture(**RANDOM), Member("jpg", "png")]
        mask: Annotated[NDArray | None, Picture("index", **RANDOM), Member("png")]
        boxes: Annotated[NDArray, Boxes(of="image"), Pad(0)]
        points: Annotated[NDArray, Points(of="image"), Member("points.json")]
        label: str = "none"

        def __post_init__(self):
            self.label = f"{self.label} of {self.boxes.shape}"

    own = {"jpg": stored()["image"], "png": stored()["mask"], "json": json.dumps({"boxes": [BOX]}).encode()}
    own["points.json"] = json.dumps([BOX[:2], BOX[2:]]).encode()
    members = {f"{n}.{extension}": data for n in range(12) for extension, data in own.items()}
    [batch] = atdata.Dataset[Foreign](shard(tmp_path / "a.tar", members)).shuffled(12, seed=0)
    check(batch)
    assert batch.label[0] == "none of (1, 4)"


def only(name, row):
    return {name: row[name]}


def parquet(ds, folder):
    ds.to_parquet(folder / "a.parquet")
    return atdata.load_dataset(folder / "a.parquet", split="train")


def plain(ds):
    return ds.as_type(dict)


VIEWS = {
    "joined": lambda ds, write, folder: atdata.join(
        [write([only(n, stored())] * 12) for n in stored()]
    ).as_type(Scene),
    "joined with types": lambda ds, write, folder: atdata.join(
        [
            write([stored()] * 12).as_type(sample_type(mask=(Picture("index"),))),
            ds.select_columns(["image", "boxes"]),
        ]
    ),
    "joined after a map": lambda ds, write, folder: atdata.join([ds.map(same_row), write([{"n": 1}] * 12)]),
    "new boxes": lambda ds, write, folder: write(
        [Scene(**stored() | {"boxes": np.zeros((0, 4))})] * 12
    ).with_column("boxes", [np.array([BOX])] * 12),
    "a new picture": lambda ds, write, folder: ds.update({"000003": {"image": stored(6)["image"]}}),
    "a new label": lambda ds, write, folder: ds.update({"000003": {"label": 1}}).where("label < 2"),
    "fewer fields": lambda ds, write, folder: ds.remove_columns(["mask", "label"]),
    "mixed": lambda ds, write, folder: atdata.mix([ds, write([Scene(**stored(8))] * 5)]),
    "filtered": lambda ds, write, folder: plain(ds).filter(lambda row: True).as_type(Scene),
    "a copy": lambda ds, write, folder: write(ds, codec="members"),
    "a mapped copy": lambda ds, write, folder: write(ds.map(same_row)),
    "parquet": lambda ds, write, folder: parquet(plain(write([stored()] * 12)), folder).as_type(Scene),
    "exported": lambda ds, write, folder: parquet(ds.as_type(scene_type({})), folder).as_type(Scene),
}


def same_row(row: Scene) -> Scene:
    return dataclasses.replace(row, label=1)


@pytest.mark.parametrize("name", VIEWS)
def test_the_geometry_holds_through_views_and_copies(write, tmp_path, name):
    view = VIEWS[name](write([Scene(**stored())] * 12), write, tmp_path)
    batches = list(view.shuffled(4, seed=0))
    check(row for batch in batches for row in batch)
    assert len({boxes.tobytes() for batch in batches for boxes in batch.boxes}) > 8
    again = [row.boxes.tolist() for row in view.shuffled(seed=0)]
    assert again == [boxes.tolist() for batch in batches for boxes in batch.boxes]


def test_boxes_are_the_same_without_their_picture_and_under_other_names(write, tmp_path):
    ds = write([Scene(**stored(6))] * 12)
    wanted = [row.boxes.tolist() for row in ds]
    renamed = ds.rename_columns({"image": "photo"})
    check(write(renamed), "photo")
    views = [
        ds.select_columns(["boxes"]),
        ds.remove_columns(["image"]),
        renamed,
        renamed.select_columns(["boxes"]),
    ]
    views += [write(views[0]), atdata.join([views[0], write([{"image": 1}] * 12)])]
    for number, view in enumerate(views):
        assert [row.boxes.tolist() for row in view] == wanted, number
    assert np.array_equal(ds.column("boxes"), wanted)
    assert np.array_equal(ds.select_columns(["mask"]).column("mask"), [row.mask for row in ds])


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("changed", ["image", "boxes", "label"])
def test_a_copy_keeps_the_files_of_a_picture_and_its_boxes_together_or_not_at_all(write, changed, batched):
    cls = sample_type(image=(Picture(**CROPS[2]),), boxes=(Boxes("image"),), label=int)

    def change(row: cls) -> cls:
        row[changed] = (
            np.asarray(row[changed]) * 0.999 if changed == "boxes" else np.asarray(row[changed]) ^ 1
        )
        return row

    source = write([stored(6)] * 12).as_type(cls)
    copy = write(source.map(change, batch_size=4) if batched else source.map(change))
    check(copy)
    with open(copy.shard_list[0], "rb") as file:
        assert (stored(6)["image"] in file.read()) == (changed == "label")


def test_new_boxes_for_a_picture_that_is_not_moved_keep_its_file(write):
    cls = sample_type(image=(Picture(),), boxes=(Boxes("image"),))
    copy = write(
        write([stored()]).as_type(cls).map(lambda row: dataclasses.replace(row, boxes=row.boxes + 1))
    )
    with open(copy.shard_list[0], "rb") as file:
        assert stored()["image"] in file.read() and (copy[0].boxes == np.add([BOX], 1)).all()


def test_workers_and_resuming_give_the_same_boxes(write):
    ds = write([Scene(**stored())] * 12)
    first, second = ds.shuffled(4, seed=0), ds.shuffled(4, seed=0, num_workers=2)
    next(first)
    second.load_state_dict(first.state_dict())
    assert [list(batch) for batch in first] == [list(batch) for batch in second]


def test_a_saved_view_and_windows_keep_the_boxes(write):
    cls = scene_type(CROPS[2] | {"flip": False})
    ds = write([cls(**stored(6))] * 4)
    index, wanted = atdata.local.LocalIndex(), ds[0].boxes.tolist()
    for name, view in {
        "fewer": ds.select_columns(["boxes"]),
        "renamed": ds.rename_columns({"image": "photo"}),
    }.items():
        index.save(name, view)
        assert atdata.load_dataset(f"@local/{name}", split="train")[0].boxes.tolist() == wanted
    assert ds.windows({"image": [-1, 0]})[1].boxes.tolist() == wanted
    assert np.array(ds.windows({"boxes": [-1, 0]})[1].boxes).tolist() == [wanted] * 2
    assert ds.windows({"label": [-1, 0]})[1].boxes.tolist() == wanted
