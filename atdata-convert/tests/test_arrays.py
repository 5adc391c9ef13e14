"""`convert` takes NumPy's arrays, in memory and in files."""

import numpy as np
import pytest

import atdata
from atdata.errors import ArgumentError, FormatError

X, Y = np.arange(60, dtype=np.uint8).reshape(10, 2, 3), np.arange(10) % 3


@pytest.fixture(autouse=True)
def _inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "raw").mkdir()


def columns(ds):
    return {name: ds.column(name).tolist() for name in ds.column_names}


def expected(rows=slice(None)):
    return {"x": X[rows].tolist(), "y": Y[rows].tolist()}


def test_mappings_of_arrays():
    ds = atdata.convert({"x": X, "y": Y}, "one", split="test")["test"]
    assert columns(ds) == expected() and ds[0].x.dtype == np.uint8
    both = atdata.convert({"train": {"x": X, "y": Y}, "test": {"x": X[:2], "y": Y[:2]}}, "two")
    assert columns(both["test"]) == expected(slice(2))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_npz_with_the_words_of_splits_in_its_names(save):
    save("raw/digits.npz", x_train=X, y_train=Y, x_test=np.asfortranarray(X[:4]), y_test=Y[:4].astype(">i8"))
    for number, source in enumerate(("raw/digits.npz", "raw", "raw/*.npz")):
        found = atdata.convert(source, f"out{number}")
        assert (columns(found["train"]), columns(found["test"])) == (expected(), expected(slice(4)))


@pytest.mark.parametrize("name", ["{split}/{field}", "{field}_{split}", "{split}-{field}", "{field}{Split}"])
def test_a_folder_of_npy_files(name, tmp_path):
    for split, rows in (("train", slice(7)), ("test", slice(7, None))):
        for field, array in (("x", X), ("y", Y)):
            path = tmp_path / "raw" / name.format(split=split, Split=split.title(), field=field)
            path.parent.mkdir(exist_ok=True)
            np.save(path, array[rows])
    found = atdata.convert("raw", "out", num_workers=1)
    assert (columns(found["train"]), columns(found["test"])) == (expected(slice(7)), expected(slice(7, None)))


def test_numbered_files_are_joined_only_if_they_are_listed():
    np.save("raw/x_0.npy", X[:3]), np.save("raw/x_1.npy", X[3:])
    with pytest.raises(ArgumentError, match="one sample, or may hold many"):
        atdata.convert("raw", "out")
    assert columns(atdata.convert(["raw/x_0.npy", "raw/x_1.npy"], "out")["train"]) == {"x": X.tolist()}


def test_bad_files_are_named(tmp_path):
    np.save("objects.npy", np.array([{}, {}]), allow_pickle=True), np.save("cut.npy", X)
    np.savez("uneven.npz", x=X, classes=np.arange(3))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "cut.npy").read_bytes()[:-1])
    np.save("letters.npy", np.array([65, 2**31], np.uint32).view("U1"))
    with open("huge.npy", "wb") as file:
        header = {"descr": "<f4", "fortran_order": True, "shape": (1 << 20, 1 << 20)}
        np.lib.format.write_array_header_1_0(file, header)
    (tmp_path / "text.npz").write_text("no zip")
    for name, words in (
        ("objects.npy", "pickled"),
        ("cut.npy", "no sound.*cut short"),
        ("huge.npy", "cut short: it has 128 bytes"),
        ("letters.npy", "Unicode"),
        ("uneven.npz", "one length"),
        ("text.npz", "no sound"),
    ):
        with pytest.raises(FormatError, match=f"{name}.*{words}"):
            atdata.convert(name, "out")
