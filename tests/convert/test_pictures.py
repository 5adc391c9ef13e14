import tarfile

import pytest
from numpy.typing import NDArray
from PIL import Image

import atdata
from atdata.errors import AtdataWarning, FormatError


def draw(folder, *paths, size=(4, 3)):
    for number, path in enumerate(paths):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size, (number, 0, 0)).save(folder / path)
    return folder


def labels(result):
    return {name: [(s.label, s.class_name) for s in ds] for name, ds in result.items()}


def test_pictures_keep_their_bytes_and_load_with_labels(tmp_path):
    source = draw(tmp_path / "pets", "cat/a.v2.JPG", "cat/test_1.png", "dog/a.png")
    (source / "cat/.DS_Store").touch()
    (source / "README.md").touch()
    atdata.convert(source, tmp_path / "out")
    batch = next(atdata.load_dataset(tmp_path / "out", split="train").ordered(3))
    assert (batch.image.shape, batch.label, batch.class_name) == (
        (3, 3, 4, 3),
        [0, 0, 1],
        ["cat", "cat", "dog"],
    )
    with tarfile.open(tmp_path / "out/train-000000.tar") as tar:
        stored = {m.name: tar.extractfile(m).read() for m in tar if ".image." in m.name}
    assert list(stored) == ["000000.image.jpg", "000001.image.png", "000002.image.png"]
    assert list(stored.values()) == [(source / path).read_bytes() for path in batch.path]


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (
            ["train/cat/1.png", "train/dog/1.png", "val/dog/1.png", "test/1.png"],
            {"train": [(0, "cat"), (1, "dog")], "validation": [(1, "dog")], "test": [(None, None)]},
        ),
        (["car/1.png", "train/1.png"], {"train": [(0, "car"), (1, "train")]}),
        (["test/car/1.png", "test/train/1.png"], {"test": [(0, "car"), (1, "train")]}),
        (["images/a/1.png", "images/test_tube/1.png"], {"train": [(0, "a"), (1, "test_tube")]}),
        (["2/1.png", "10/1.png"], {"train": [(0, "2"), (1, "10")]}),
    ],
)
def test_folders_give_splits_and_classes(tmp_path, paths, expected):
    assert labels(atdata.convert(draw(tmp_path / "in", *paths), tmp_path / "out")) == expected


def test_classes_are_numbered_across_sources(tmp_path):
    draw(tmp_path, "train/cat/1.png", "train/dog/1.png", "test/dog/1.png")
    result = atdata.convert([tmp_path / "train", tmp_path / "test"], tmp_path / "out")
    assert labels(result)["test"] == [(1, "dog")]


def test_pictures_of_several_sizes_batch_as_a_list(tmp_path):
    source = draw(draw(tmp_path / "in", "a.png"), "b.png", size=(2, 2))
    batch = next(atdata.convert(source, tmp_path / "out")["train"].ordered(2))
    assert [image.shape for image in batch.image] == [(3, 4, 3), (2, 2, 3)]


@pytest.mark.parametrize("kind", [bytes, NDArray, Image.Image])
def test_a_class_chooses_how_pictures_are_read(tmp_path, kind):
    fields = {"image": kind, "label": int, "class_name": str, "path": str}
    pet = atdata.packable(type("Pet", (), {"__annotations__": fields}))
    source = draw(tmp_path / "in", "cat/1.png")
    [sample] = atdata.convert(source, tmp_path / "out", sample_type=pet)["train"]
    assert isinstance(sample.image, getattr(kind, "__origin__", kind))
    assert (source / "cat/1.png").read_bytes() in (tmp_path / "out/train-000000.tar").read_bytes()


def test_a_file_that_is_no_picture_is_an_error(tmp_path):
    source = draw(tmp_path / "in", "cat/1.png")
    (source / "cat/2.jpg").write_text("<html>")
    with pytest.raises(FormatError, match=r"cat/2\.jpg is no picture"):
        atdata.convert(source, tmp_path / "out")


def test_files_of_other_kinds_are_named(tmp_path):
    source = draw(tmp_path / "in", "cat/1.png", "cat/2.png")
    (source / "cat/3.heic").touch()
    with pytest.warns(AtdataWarning, match=r"left out cat/3\.heic"):
        assert len(atdata.convert(source, tmp_path / "out")["train"]) == 2
