"""One run names all bad files and rows, or leaves them out."""

import io

import numpy as np
import pytest
from PIL import Image

import atdata
from atdata.errors import AtdataWarning, FormatError
from support.converting import put_files
from support.laws import jpeg


def noise():
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (96, 96, 3), np.uint8)).save(
        file := io.BytesIO(), "JPEG"
    )
    return file.getvalue()


LINES = "".join(f'{{"n": {n}}}\n' if n % 2 else "{oops\n" for n in range(300))
CASES = {
    "lines": ({"a.jsonl": LINES}, ["150 files or rows", "line 1 ", "line 199 ", "And 50 more"], 150),
    "rows": ({"a.csv": "k,n\na,1\nb\nc,3\nd,4,5\n"}, ["line 3 ", "line 5 "], 2),
    "files": ({"0.jsonl": '{"n": 1}\n', "1.parquet": "no", "2.parquet": "no"}, ["1.parquet", "2.parquet"], 1),
    "pictures": (
        {
            "cat/1.jpg": jpeg(0),
            "cat/2.jpg": b"no",
            "dog/3.jpg": noise()[:2000] + b"\xff\xd9",
            "dog/4.jfif": jpeg(1),
        },
        ["cat/2.jpg", "dog/3.jpg"],
        2,
    ),
}


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(("files", "named", "sound"), CASES.values(), ids=CASES)
def test_all_are_named_and_nothing_is_published_or_they_are_left_out(tmp_path, files, named, sound, workers):
    source = put_files(tmp_path / "in", files)
    with pytest.raises(FormatError, match="on_error='warn'") as refused:
        atdata.convert(source, tmp_path / "out", num_workers=workers)
    assert not (tmp_path / "out").exists()
    with pytest.warns(AtdataWarning, match="Left out") as warned:
        ds = atdata.convert(source, tmp_path / "out", num_workers=workers, on_error="warn")["train"]
    assert len(list(ds)) == sound and ds.column("__key__") == [f"{n:06d}" for n in range(sound)]
    assert all(words in str(refused.value) for words in named)
    assert all(words in str(warned[0].message) for words in named[1:])


def test_lines_are_numbered_rightly_in_a_file_that_is_cut_into_parts(tmp_path, monkeypatch):
    monkeypatch.setattr("atdata_convert._jobs.PART", 100)
    lines = [f'{{"n": {n}}}' if n not in (41, 77) else "oops" for n in range(1, 90)]
    with pytest.raises(FormatError, match=r"(?s)line 41 .*line 77 "):
        atdata.convert(
            put_files(tmp_path / "in", {"a.jsonl": "\n".join(lines)}), tmp_path / "out", num_workers=0
        )
