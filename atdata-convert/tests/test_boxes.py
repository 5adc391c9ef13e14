"""COCO's and YOLO's annotations."""

import io
import json
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest
from numpy.typing import NDArray
from PIL import Image, ImageOps

import atdata
from atdata.errors import AtdataWarning, FormatError
from atdata.media import Boxes, Picture
from support.media_files import exif, outline, saved

BOX = [10, 20, 40, 30]
CATEGORIES = [{"id": 18, "name": "dog"}, {"id": 3, "name": "car"}, {"id": 90, "name": "brush"}]
LINE = "1 0.25 0.5 0.3 0.2\n"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def picture(orientation=1):
    """100 x 50 as stored, and white in `BOX`."""
    image = Image.new("RGB", (100, 50))
    image.paste("white", BOX)
    return saved(image, "PNG", exif=exif(orientation))


def write(files):
    for name, data in files.items():
        Path("source", name).parent.mkdir(parents=True, exist_ok=True)
        data = json.dumps(data) if isinstance(data, dict) else data
        Path("source", name).write_bytes(data.encode() if isinstance(data, str) else data)
    return "source"


def coco(names, categories=CATEGORIES, size=(100, 50), **changed):
    """The first picture has a dog, and the others nothing."""
    images = [
        {"id": 7 + n, "file_name": name, "width": size[0], "height": size[1]} for n, name in enumerate(names)
    ]
    dog = {"id": 1, "image_id": 7, "category_id": 18, "bbox": [10, 20, 30, 10], "segmentation": [[1, 2]]}
    return {"info": {}, "images": images, "annotations": [dog | changed], "categories": categories}


def named(ds):
    return [[ds.schema["labels"].classes[label] for label in row.labels] for row in ds]


def test_coco_gives_boxes_labels_and_class_names():
    files = {f"{folder}/{name}.png": picture() for folder in ("train2017", "val2017") for name in "ab"}
    files["annotations/instances_train2017.json"] = coco(["a.png", "b.png"])
    files["annotations/instances_val2017.json"] = coco(["b.png", "a.png"], CATEGORIES[:1], iscrowd=1)
    files["annotations/person_keypoints_val2017.json"] = coco(["a.png"])
    files["annotations/captions_val2017.json"] = {"images": [], "annotations": []}
    both = atdata.convert(write(files), "shards")
    train, validation = both["train"], both["validation"]
    assert train.schema["labels"].classes == validation.schema["labels"].classes == ["car", "dog", "brush"]
    assert named(train) == named(validation) == [["dog"], []]
    assert validation.column("path") == ["val2017/b.png", "val2017/a.png"]
    [batch] = validation.ordered(2)
    assert [boxes.tolist() for boxes in batch.boxes] == [[BOX], []] and batch.boxes[1].shape == (0, 4)
    assert (batch.image_id, batch.iscrowd[0].tolist()) == ([7, 8], [True])
    assert picture() in Path(train.shard_list[0]).read_bytes()


def test_annotations_beside_their_pictures_and_a_later_split_with_other_classes():
    write({"train/_annotations.coco.json": b"\xef\xbb\xbf" + json.dumps(coco(["a.png"])).encode()})
    write({"train/a.png": picture(), "valid/a.png": picture()})
    write(
        {
            "valid/_annotations.coco.json": coco(
                ["a.png"], [{"id": 18, "name": "fox"}, {"id": 19, "name": "car"}]
            )
        }
    )
    atdata.convert("source/train", "shards", split="train")
    later = atdata.convert("source/valid", "shards", split="validation")["validation"]
    assert later.schema["labels"].classes == ["car", "dog", "brush", "fox"] and named(later) == [["fox"]]
    assert named(atdata.convert("source", "both")["validation"]) == [["fox"]]


def test_what_coco_leaves_out_is_named():
    files = {"val2017/a.png": picture(), "test2017/z.png": picture()}
    files |= {
        f"annotations/instances_{s}2017.json": coco([name])
        for s, name in (("val", "a.png"), ("train", "t.png"))
    }
    with pytest.warns(AtdataWarning) as told:
        assert list(atdata.convert(write(files), "shards")) == ["validation"]
    assert all(name in str([str(own.message) for own in told]) for name in ("instances_train2017", "z.png"))


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (coco(["a.png"], bbox=[1, 2, 3]), r"annotation 1: its bbox is \[1.0, 2.0, 3.0\]"),
        (coco(["a.png"], bbox=[9, 9, -3, 3]), "not x, y, width, height"),
        (coco(["a.png"], bbox="wide"), r"annotations\[0\].bbox"),
        (coco(["a.png"], category_id=5), "category_id 5 is not listed"),
        (coco(["a.png"], image_id=5), "image_id 5 is not listed"),
        (coco(["a.png", "gone.png"]), "'gone.png', which is not in the folder"),
        (coco(["a.png"], size=(50, 100)), "is 100 x 50, and its boxes were drawn on a picture of 50 x 100"),
        (json.dumps(coco(["a.png"]))[:-5], "truncated"),
    ],
    ids=range(8),
)
def test_bad_annotations_are_named(document, cause):
    with pytest.raises(FormatError, match=rf"(labels.json|a.png).*{cause}"):
        atdata.convert(write({"images/a.png": picture(), "labels.json": document}), "shards")


def test_two_files_for_one_picture_are_refused():
    with pytest.raises(FormatError, match=r"both annotate a\.png"):
        atdata.convert(
            write({"a.png": picture(), "old.json": coco(["a.png"]), "new.json": coco(["a.png"])}), "shards"
        )


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["stored", "halved", "upright", "yolo"])
def test_boxes_lie_on_their_objects_in_a_picture_that_exif_turns(kind, orientation):
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(picture(orientation))))
    (x0, y0, x1, y1), (width, height) = upright.getbbox(), upright.size
    files = {"images/a.png": picture(orientation), "all.json": coco(["a.png"])}
    if kind == "halved":
        files["all.json"] = coco(["a.png"], size=(200, 100), bbox=[20, 40, 60, 20])
    elif kind == "upright" and orientation > 4:
        files["all.json"] = coco(["a.png"], size=upright.size, bbox=[x0, y0, x1 - x0, y1 - y0])
    elif kind == "yolo":
        shares = np.divide([(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0], [width, height] * 2)
        files = {"images/a.png": files["images/a.png"], "labels/a.txt": "0 " + " ".join(map(str, shares))}
    [row] = atdata.convert(write(files), "shards")["train"]
    assert np.allclose(row.boxes, [outline(row.image)]) and outline(row.image) == [x0, y0, x1, y1]


def test_a_png_may_state_its_turn_behind_its_pixels():
    data = picture(3)
    start, stop, end = data.index(b"eXIf") - 4, data.index(b"IDAT") - 4, data.index(b"IEND") - 4
    late = data[:start] + data[stop:end] + data[start:stop] + data[end:]
    [row] = atdata.convert(write({"images/a.png": late, "labels/a.txt": "0 0.75 0.5 0.3 0.2"}), "shards")[
        "train"
    ]
    assert np.allclose(row.boxes, [outline(row.image)]) and outline(row.image) == [60, 20, 90, 30]


@pytest.mark.parametrize(
    "files",
    [
        {"images/train/a.png": 0, "labels/train/a.txt": LINE, "images/val/a.png": 0, "labels/val/a.txt": LINE}
        | {"data.yaml": "path: /data/x\ntrain: images/train\nval: images/val\nnames:\n  1: no\n  0: cat\n"},
        {
            "train/images/a.png": 0,
            "train/labels/a.txt": LINE,
            "valid/images/a.png": 0,
            "valid/labels/a.txt": LINE,
        }
        | {"data.yaml": "train: ../train/images\nval: ../valid/images\nnc: 2\nnames: ['cat', 'no']\n"},
        {"images/day/a.png": 0, "labels/day/a.txt": LINE, "images/night/a.png": 0, "labels/night/a.txt": LINE}
        | {"x.yml": "train: [images/day]\nval: C:\\sets\\images\\night\nnames: [cat, no]\n"},
        {"images/a.png": 0, "labels/a.txt": LINE, "images/b.png": 0, "labels/b.txt": LINE}
        | {"one.txt": "./images/a.png\n", "two.txt": "./images/b.png\n"}
        | {"data.yaml": "train: one.txt\nval: two.txt\nnames: [cat, no]\n"},
        {
            "train/a.png": 0,
            "train/a.txt": LINE,
            "val/a.png": 0,
            "val/a.txt": "\ufeff1.0\t.25 .5 3e-1 0.2 0.9\r\n\r\n",
        }
        | {"obj.names": "cat\r\nno\r\n"},
        {"train/a.png": 0, "train/a.txt": "1 0.1 0.4 0.4 0.45 0.2 0.6", "val/a.png": 0, "val/a.txt": LINE}
        | {"train/classes.txt": "cat\nno", "val/classes.txt": "cat\nno\n"},
        {"images/train/a.png": 0, "labels/train/a.txt": LINE.strip() + " 0.3 0.5 2 0.2 0.5 0"}
        | {"images/val/a.png": 0, "labels/val/a.txt": LINE, "d.yaml": "kpt_shape: [2, 3]\nnames: [cat, no]"},
        {"Images/Day/A.PNG": 0, "Labels/day/a.txt": LINE, "Images/Night/a.png": 0, "Labels/Night/a.TXT": LINE}
        | {"x.yml": "train: images/day\nval: images/night\nnames: [cat, no]\n"},
    ],
    ids=["ultralytics", "roboflow", "other folders", "lists", "darknet", "polygons", "poses", "letter case"],
)
def test_yolo_gives_boxes_labels_and_class_names(files):
    both = atdata.convert(write({name: data or picture() for name, data in files.items()}), "shards")
    assert list(both) == ["train", "validation"]
    for ds in both.values():
        assert ds.schema["labels"].classes == ["cat", "no"] and named(ds) == [["no"]]
        assert np.allclose(ds[0].boxes, [BOX])


def test_a_picture_without_labels_shows_no_object():
    files = {f"images/{name}.png": picture() for name in "abc"} | {"labels/b.txt": "", "labels/c.txt": LINE}
    with pytest.warns(AtdataWarning, match=r"labels/z\.txt"):
        ds = atdata.convert(write(files | {"labels/z.txt": LINE}), "shards")["train"]
    assert [row.labels.tolist() for row in ds] == [[], [], [1]] and ds.schema["labels"].classes is None


def test_labels_in_another_letter_case_go_to_a_picture_that_has_none_and_must_be_one_file():
    files = {f"images/{name}.png": picture() for name in "Aab"} | {"labels/a.txt": LINE, "labels/B.txt": LINE}
    assert [row.labels.tolist() for row in atdata.convert(write(files), "shards")["train"]] == [[], [1], [1]]
    with pytest.raises(FormatError, match=r"B\.txt.*b\.TXT.*images/b\.png"):
        atdata.convert(write({"labels/b.TXT": LINE}), "more")


def test_coco_finds_a_picture_in_another_letter_case_unless_one_has_the_very_name():
    files = {f"train/{name}": picture() for name in ("A.PNG", "B.png", "b.png")} | {"val/a.png": picture()}
    files |= {"train.json": coco(["a.png", "b.png", "B.png"]), "val.json": coco(["a.png"])}
    paths = atdata.convert(write(files), "shards")["train"].column("path")
    assert paths == ["train/A.PNG", "train/b.png", "train/B.png"]


def test_all_bad_lines_are_named():
    lines = LINE + "2 .5 .5 .1 .1\n0 25 25 30 10\ncat .5 .5 .1 .1\n0 .5 .5 -.01 .1\n0 .1 .1 .1 .1 .1 .1 .1\n"
    with pytest.raises(FormatError) as caught:
        atdata.convert(
            write({"images/a.png": picture(), "labels/a.txt": lines, "classes.txt": "a\nb"}), "shards"
        )
    causes = [
        "class 2 has no name",
        "shares of the picture",
        "not a class",
        "shares of the picture",
        "neither",
    ]
    for number, (line, cause) in enumerate(zip(str(caught.value).splitlines(), causes, strict=False), 2):
        assert f"labels/a.txt, line {number}: " in line and cause in line
    assert len(str(caught.value).splitlines()) == 6


def test_captions_and_other_json_are_no_annotations():
    files = {"a.png": picture(), "a.txt": "1 2 3 4 5", "a.json": coco(["a.png"])}
    [row] = atdata.convert(write(files), "shards")["train"]
    assert row.text == "1 2 3 4 5" and "boxes" not in row


@atdata.packable
class Detection:
    image: Annotated[NDArray, Picture(size=(40, 40), crop="fit", flip=True)]
    boxes: Annotated[NDArray, Boxes(of="image"), atdata.Ragged]
    labels: Annotated[NDArray, atdata.Pad(-1)]
    path: str


@pytest.mark.parametrize("codec", ["msgpack", "members"])
@pytest.mark.parametrize("declared", [None, Detection])
def test_a_type_that_crops_is_applied_in_reading_alone(declared, codec):
    write({"images/a.png": picture(), "labels/a.txt": LINE})
    ds = atdata.convert("source", "shards", sample_type=declared, codec=codec)["train"].as_type(Detection)
    rows = [ds[0] for _ in range(40)]
    assert {tuple(row.boxes[0]) for row in rows} == {(4, 18, 16, 22), (24, 18, 36, 22)}
    assert all(outline(row.image) == row.boxes[0].tolist() for row in rows)
