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
        (["cat/1.png", "cat/more/2.png", "dog/1.png"], {"train": [(0, "cat"), (0, "cat"), (1, "dog")]}),
        (
            ["train/a/images/1.png", "train/b/images/1.png", "val/images/1.png"],
            {"train": [(0, "a"), (1, "b")], "validation": [(None, None)]},
        ),
        (
            ["seg_train/seg_train/a/1.png", "seg_train/seg_train/b/1.png", "seg_test/seg_test/b/1.png"],
            {"train": [(0, "a"), (1, "b")], "test": [(1, "b")]},
        ),
        (["bullet_train/1.png", "test_tube/1.png"], {"train": [(0, "bullet_train"), (1, "test_tube")]}),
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


def test_a_folder_beside_the_splits_is_a_split_too(tmp_path):
    source = draw(tmp_path / "in", "train/cat/1.png", "test/cat/1.png", "spare/cat/1.png")
    with pytest.warns(AtdataWarning, match="spare lie beside"):
        result = atdata.convert(source, tmp_path / "out")
    assert labels(result) == {name: [(0, "cat")] for name in ("train", "test", "spare")}


def test_class_folders_may_be_given_one_by_one(tmp_path):
    draw(tmp_path, "cat/1.png", "dog/1.png")
    result = atdata.convert([tmp_path / "dog", tmp_path / "cat"], tmp_path / "out")
    assert labels(result) == {"train": [(1, "dog"), (0, "cat")]}


def test_classes_keep_their_numbers_in_all_that_is_added_later(tmp_path):
    draw(tmp_path, "a/bee/1.png", "a/cow/1.png", "b/ant/1.png", "b/cow/1.png", "c/ape/1.png", "c/ant/1.png")
    draw(tmp_path, "d/ape/1.png", "d/aardvark/1.png")
    atdata.convert(tmp_path / "a", tmp_path / "out")
    atdata.convert(tmp_path / "b", tmp_path / "out", split="test")
    atdata.convert(tmp_path / "c", tmp_path / "out", append=True)
    assert labels(atdata.convert(tmp_path / "d", tmp_path / "out", split="more")) == {
        "train": [(0, "bee"), (1, "cow"), (2, "ant"), (3, "ape")],
        "test": [(2, "ant"), (1, "cow")],
        "more": [(4, "aardvark"), (3, "ape")],
    }


@pytest.mark.parametrize("extension", ["jpg", "png", "gif", "bmp", "webp", "ppm"])
def test_a_picture_that_is_cut_short_is_named(tmp_path, extension):
    Image.effect_noise((64, 64), 50).save(path := tmp_path / f"half.{extension}")
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(FormatError, match=rf"half\.{extension} is no picture"):
        atdata.convert(path, tmp_path / "out")


def test_pictures_that_exif_turns_apart_batch_as_a_list(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (4, 3)).save(draw(tmp_path / "in", "a.jpg") / "b.jpg", exif=exif)
    batch = next(atdata.convert(tmp_path / "in", tmp_path / "out")["train"].ordered(2))
    assert [image.shape for image in batch.image] == [(3, 4, 3), (4, 3, 3)]


def test_a_table_that_names_pictures_without_their_extension_gives_their_labels(tmp_path):
    source = draw(tmp_path / "in", "train/10.png", "train/11.png")
    (source / "trainLabels.csv").write_text("id,level\n11,4\n10,2\n")
    ds = atdata.convert(source, tmp_path / "out")["train"]
    assert [(row.path, row.level) for row in ds] == [("train/11.png", 4), ("train/10.png", 2)]


def test_a_row_of_train_takes_no_picture_from_test(tmp_path):
    source = draw(tmp_path / "in", "test/1.png", "train/2.png")
    (source / "train" / "metadata.csv").write_text("file_name,label\n1.png,3\n2.png,4\n")
    with pytest.raises(atdata.errors.MissingFileError, match=r"test/1\.png is of another split"):
        atdata.convert(source, tmp_path / "out")
