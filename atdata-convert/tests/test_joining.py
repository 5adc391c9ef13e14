"""Pictures and sounds with the files and rows that belong to them."""

import io
import zipfile

import pytest
from PIL import Image

import atdata
from atdata.errors import ArgumentError, AtdataWarning, MissingFileError
from support.converting import jsonl, put_files, rows_by_split

SOUND = b"RIFF sound"


def png(shade, mode="L"):
    Image.new(mode, (2, 2), shade).save(out := io.BytesIO(), "png")
    return out.getvalue()


def converted(tmp_path, files, **options):
    """A picture comes back as its shade."""
    result = atdata.convert(put_files(tmp_path / "in", files), tmp_path / "out", **options)
    return {
        name: [{k: int(v.flat[0]) if hasattr(v, "flat") else v for k, v in row.items()} for row in rows]
        for name, rows in rows_by_split(result).items()
    }


def test_files_of_one_name_are_one_sample(tmp_path):
    files = {"a.png": png(1), "a.txt": "one\n", "a.json": '{"w": 2}', "a_mask.png": png(7), "b.png": png(2)}
    assert converted(tmp_path, files | {"b.txt": "two", "README.txt": ""})["train"] == [
        {"image": 1, "json": {"w": 2}, "text": "one", "mask": 7, "path": "a.png"},
        {"image": 2, "json": None, "text": "two", "mask": None, "path": "b.png"},
    ]


@pytest.mark.parametrize("layout", ["{kind}/test/{name}", "test/{kind}/{name}", "test_{kind}/{name}"])
def test_folders_beside_the_images_annotate_them(tmp_path, layout):
    files = {"images a.png": png(1), "masks a.png": png(7), "labels a.txt": "0 1", "masks b.png": png(8)}
    files = {layout.format(kind=k.split()[0], name=k.split()[1]): v for k, v in files.items()}
    with pytest.warns(AtdataWarning, match=r"left out \S*b\.png"):
        [row] = converted(tmp_path, files)["test"]
    assert row == {"image": 1, "labels": "0 1", "masks": 7, "path": next(iter(files))}


@pytest.mark.parametrize("options", [{"data_files": "*.png"}, {"codec": "members"}])
def test_captions_come_along_with_chosen_files_and_as_members(tmp_path, options):
    [row] = converted(tmp_path, {"a.png": png(1), "a.txt": "one"}, **options)["train"]
    assert row == {"image": 1, "text": "one", "path": "a.png"}


def test_rows_bring_the_files_that_they_name_in_their_order(tmp_path):
    rows = [{"file_name": "train/b.png", "n": 1}, {"file_name": "./train/a.png", "n": 2}]
    rows += [{"file_name": "test\\a.png", "n": 3}, {"file_name": "train/b.png", "n": 4}]
    files = {
        "train/a.png": png(1),
        "train/b.png": png(2),
        "test/a.png": png(3),
        "metadata.jsonl": jsonl(rows),
    }
    found = {name: [(r["image"], r["n"]) for r in rows] for name, rows in converted(tmp_path, files).items()}
    assert found == {"train": [(2, 1), (1, 2), (2, 4)], "test": [(3, 3)]}


def test_tables_give_the_splits_and_their_labels_win(tmp_path):
    files = {"train.tsv": "path\tlabel\na.wav\t1\n", "test.tsv": "path\tlabel\nb.wav\t0.5\n"}
    files |= {"clips/a.wav": SOUND, "clips/b.wav": SOUND * 2, "other.tsv": "path\tlabel\nb.wav\t3\n"}
    assert converted(tmp_path, files, data_files={"train": "train.tsv", "test": "test.tsv"}) == {
        "train": [{"audio": SOUND, "path": "a.wav", "label": 1.0}],
        "test": [{"audio": SOUND * 2, "path": "b.wav", "label": 0.5}],
    }


def test_a_file_without_a_row_joins_no_split_that_tables_give(tmp_path):
    files = {"train.csv": "id,y\na.png,1\n", "images/a.png": png(1), "images/b.png": png(2)}
    with pytest.warns(AtdataWarning, match=r"left out images/b\.png, which no row of train\.csv names"):
        assert [row["image"] for row in converted(tmp_path, files)["train"]] == [1]


def test_a_row_may_name_several_files(tmp_path):
    row = {"before_file_name": "a.png", "after_file_names": ["b.png", "c.png"]}
    files = {"metadata.jsonl": jsonl([row]), "a.png": png(1), "b.png": png(2), "c.png": png(3)}
    [row] = converted(tmp_path, files)["train"]
    assert (row["before"], [image.getpixel((0, 0)) for image in row["after"]]) == (1, [2, 3])


def test_a_file_that_no_row_names_is_kept_and_named(tmp_path):
    files = {"labels.csv": "id,text\na.png,one\n", "a.png": png(1), "b.png": png(2)}
    with pytest.warns(AtdataWarning, match=r"no row of labels\.csv names b\.png"):
        assert [(r["image"], r["text"]) for r in converted(tmp_path, files)["train"]] == [
            (1, "one"),
            (2, None),
        ]


@pytest.mark.parametrize("name", ["gone.wav", "../secret.wav", "https://example.org/a.wav"])
def test_nothing_is_published_without_a_file_that_a_row_names(tmp_path, name):
    (tmp_path / "secret.wav").write_bytes(SOUND)
    with pytest.raises(MissingFileError, match=r"metadata\.csv, line 3 names the file"):
        converted(tmp_path, {"metadata.csv": f"file_name\na.wav\n{name}\n", "a.wav": SOUND})
    assert not (tmp_path / "out").exists()


def test_a_name_that_fits_two_files_is_refused(tmp_path):
    with pytest.raises(ArgumentError, match=r"any of x/a\.wav, y/a\.wav"):
        converted(tmp_path, {"t.csv": "file,n\na.wav,1\n", "x/a.wav": SOUND, "y/a.wav": SOUND})


def test_metadata_converted_alone_says_that_its_files_stay_behind(tmp_path):
    put_files(tmp_path, {"metadata.csv": "file_name\na.wav\n", "a.wav": SOUND})
    with pytest.warns(AtdataWarning, match="'file_name' names media files"):
        atdata.convert(tmp_path / "metadata.csv", tmp_path / "out")


def test_sounds_have_classes_as_pictures_do(tmp_path):
    rows = converted(tmp_path, {"no/a.wav": SOUND, "yes/a.flac": b"fLaC"})["train"]
    assert [(row["audio"], row["label"]) for row in rows] == [(SOUND, 0), (b"fLaC", 1)]


def test_masks_with_a_palette_are_reported(tmp_path):
    with pytest.warns(AtdataWarning, match="'masks' have a palette"):
        converted(tmp_path, {"images/a.png": png(1), "masks/a.png": png(1, "P")})


def test_a_zip_is_a_folder(tmp_path):
    with zipfile.ZipFile(tmp_path / "pets.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("pets/test/cat/a.png", "pets/test/dog/a.png", "__MACOSX/pets/test/cat/a.png"):
            archive.writestr(name, png(5))
    result = atdata.convert(tmp_path / "pets.zip", tmp_path / "out")
    assert [(s.image[0, 0], s.class_name) for s in result["test"]] == [(5, "cat"), (5, "dog")]
