import base64
import datetime as dt
import io

import numpy as np
from PIL import Image

import atdata


def test_it_shows_five_samples_of_the_first_split(run, reviews):
    result = run("head", reviews)
    assert result.rows[:2] == ["text stars vector", "review 00 0 float32[2]: 0, 0"] and len(result.rows) == 6
    assert "train, test" in result.err


def test_json_is_one_whole_sample_a_line(run, reviews):
    assert run("head", reviews, "-n", 2, "--split", "test", "--json").json == [
        {"text": "review 30", "stars": 0, "vector": [30, 30]},
        {"text": "review 31", "stars": 1, "vector": [31, 31]},
    ]


def test_values_that_json_lacks_have_a_stated_form(run, tmp_path):
    sample = {
        "raw": b"\x00\xff",
        "day": dt.date(2020, 1, 2),
        "odd": [float("nan"), np.array([-np.inf])],
        "keys": {1: "a", "1": "b"},
        "times": np.array(["2020-01-02"], "M8[D]"),
        "big": 2**64 - 1,
    }
    atdata.write_dataset([sample], tmp_path / "set")
    assert run("head", "set", "--json").json == [
        {
            "raw": "AP8=",
            "day": "2020-01-02",
            "odd": ["NaN", ["-Infinity"]],
            "keys": [[1, "a"], ["1", "b"]],
            "times": ["2020-01-02"],
            "big": 2**64 - 1,
        }
    ]


def test_a_picture_is_its_size_or_its_file(run, tmp_path):
    @atdata.packable
    class Photo:
        picture: Image.Image

    atdata.write_dataset([Photo(Image.new("RGB", (4, 3)))], tmp_path / "set")
    assert run("head", "set").rows[1] == "RGB picture, 4 x 3"
    [row] = run("head", "set", "--json").json
    assert Image.open(io.BytesIO(base64.b64decode(row["picture"]))).size == (4, 3)


def test_long_text_is_cut_only_in_the_table(run, tmp_path):
    atdata.write_dataset([{"text": "word " * 1000}], tmp_path / "set")
    assert len(run("head", "set").out) < 120
    assert run("head", "set", "--json").json == [{"text": "word " * 1000}]


def test_ordinary_members_are_fields(run, foreign):
    assert run("head", foreign("a.tar.gz"), "-n", 1, "--json").json == [{"cls": 0, "txt": "line 0"}]


def test_a_wrong_split_lists_those_there_are(run, reviews):
    assert "Did you mean 'train'" in run("head", reviews, "--split", "trian", status=1).err
