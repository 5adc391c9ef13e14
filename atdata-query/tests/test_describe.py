import datetime as dt
import json
import math
from collections import Counter

import numpy as np
import pytest

import atdata
from atdata_query.api import describe
from support.media_files import sound, tone


@pytest.mark.parametrize("way", [lambda ds: ds, lambda ds: ds.shuffle(0), lambda ds: ds.map(lambda row: row)])
def test_each_field_has_its_statistics(ds, posts, way):
    found = way(ds).describe()
    assert list(found) == ds.column_names and found.rows == 100
    scores = [post.score for post in posts if post.score is not None and not math.isnan(post.score)]
    score = found["score"]
    assert (score.missing, score.min, score.max, score.counts) == (11, 0.01, 0.99, None)
    assert score.mean == pytest.approx(np.mean(scores))
    assert score.histogram[1] == np.histogram(scores, score.histogram[0])[0].tolist()
    assert found["lang"].counts == {"en": 34, "de": 33, "fr": 33} and found["lang"].mean is None
    assert found["n"].histogram == ([*range(0, 101, 5)], [5] * 20)
    assert found["text"].copies == 10 and found["text"].counts[posts[0].text] == 2
    assert found["text.length"].max == max(len(post.text) for post in posts)
    assert (
        found["tags.length"].counts == Counter(len(post.tags) for post in posts)
        and found["tags"].copies == 97
    )
    assert (found["day"].min, found["day"].max) == (dt.date(2024, 1, 1), dt.date(2024, 1, 28))
    assert found["meta.w"].max == 49.5


def test_pictures_and_classes_are_told_without_reading_a_sample(pets, tmp_path):
    for shard in tmp_path.glob("pet-shards/*.tar"):
        shard.write_bytes(bytes(shard.stat().st_size))
    found = pets.describe()
    assert found["label"].counts == {"cat": 3, "dog": 1} and found["image"].copies == 1
    assert found["image.mode"].counts == {"RGB": 3, "L": 1}
    assert (found["image.width"].min, found["image.height"].max) == (8, 48)
    assert "cat (3), dog (1)" in repr(found) and "1 exact copy" in repr(found)


def test_sounds_have_durations_and_rates(tmp_path):
    (tmp_path / "raw").mkdir()
    for n, rate in enumerate([8000, 16000, 16000]):
        (tmp_path / f"raw/{n}.wav").write_bytes(sound("WAV", tone(n + 1, rate), rate))
    found = atdata.convert(tmp_path / "raw", tmp_path / "out")["train"].describe()
    assert found["audio.rate"].counts == {16000: 2, 8000: 1} and found["audio.seconds"].mean == 2


def test_many_values_odd_values_and_no_rows(tmp_path):
    rows = [
        {
            "id": n * 10**12,
            "name": f"n{min(n, 2000)}",
            "odd": [1, "x", None, [1]][n % 4],
            "far": [math.inf, 1.0][n % 2],
            "no": None,
        }
        for n in range(3000)
    ]
    ds = atdata.write_dataset(rows, tmp_path, max_shard_samples=900)["train"]
    found = ds.describe()
    assert found["id"].counts is None and sum(found["id"].histogram[1]) == 3000
    assert (found["name"].counts, found["name"].copies) == ({"n2000": 1000}, 999)
    assert (found["odd"].type, found["odd"].missing, found["no"].missing) == ("int | list | str", 750, 3000)
    assert found["far"].max == math.inf and found["far"].histogram[1] == [1500]
    assert json.loads(json.dumps(found.as_json(), allow_nan=False))["fields"]["far"]["max"] == "Infinity"
    assert ds[:0].describe().rows == 0


def test_data_stays_text_in_a_terminal_and_a_notebook(tmp_path):
    found = atdata.write_dataset([{"<b>": "<script>\x1b[2J", "n": n} for n in range(30)], tmp_path)[
        "train"
    ].describe()
    page = found._repr_html_()
    assert "\x1b" not in repr(found) and "<script" not in page and "<b>" not in page and "<svg" in page


def test_the_quick_description_has_all_but_the_copies_of_large_values(ds):
    whole, quick = describe(ds), describe(ds, copies=False)
    for name in whole:
        assert (quick[name].histogram, quick[name].missing) == (whole[name].histogram, whole[name].missing)
        assert quick[name].copies in (None, whole[name].copies)
    assert any(quick[name].copies is None and whole[name].copies is not None for name in whole)
