"""Which picture a name in COCO's annotations means."""

import json

import pytest

import atdata
from atdata.errors import FormatError
from support.converting import put_files
from support.media_files import jpeg

PICTURES = {
    "frames/a/1.jpg": jpeg(8, 8),
    "frames/b/1.jpg": jpeg(9, 8),
    "frames/xb/1.jpg": jpeg(10, 8),
    "2.jpg": jpeg(11, 8),
}


def converted(tmp_path, names):
    images = [{"id": number, "file_name": name} for number, name in enumerate(names)]
    document = json.dumps({"images": images, "annotations": [], "categories": []})
    source = put_files(tmp_path / "in", PICTURES | {"notes/all.json": document})
    return atdata.convert(source, tmp_path / "out")["train"]


def test_pictures_of_one_name_are_told_apart_by_their_folders(tmp_path):
    ds = converted(tmp_path, ["b/1.jpg", "../frames/xb/1.jpg", "frames\\a\\1.jpg", "/elsewhere/2.jpg"])
    widths = dict(zip(ds.column("image_id"), ds.column("image.width"), strict=True))
    assert widths == {0: 9, 1: 10, 2: 8, 3: 11}


def test_a_name_of_several_pictures_is_refused(tmp_path):
    with pytest.raises(FormatError, match=r"names '1\.jpg', which is not in the folder, or is there twice"):
        converted(tmp_path, ["1.jpg", "2.jpg"])
