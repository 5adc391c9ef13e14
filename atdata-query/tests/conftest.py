import datetime as dt
import math

import pytest

import atdata
from support.media_files import jpeg, photo, saved


@atdata.packable
class Post:
    n: int
    lang: str
    score: float | None
    text: str
    day: dt.date
    tags: list[str]
    meta: dict[str, float]


def post(n):
    score = None if n % 10 == 0 else math.nan if n == 7 else n / 100
    text = f"post {n % 90} " + "é" * (200 + n % 90)
    return Post(
        n,
        ["en", "de", "fr"][n % 3],
        score,
        text,
        dt.date(2024, 1, 1 + n % 28),
        ["a", "b"][: n % 3],
        {"w": n / 2},
    )


@pytest.fixture
def posts():
    return list(map(post, range(100)))


@pytest.fixture
def ds(tmp_path, posts):
    return atdata.write_dataset(posts, tmp_path / "posts", max_shard_samples=40)["train"]


@pytest.fixture
def pets(tmp_path):
    files = {
        "cat/0.jpg": jpeg(32, 16),
        "cat/1.jpg": jpeg(32, 16),
        "cat/2.png": saved(photo(8, 8).convert("L"), "PNG"),
        "dog/3.jpg": jpeg(64, 48, 1),
    }
    for name, data in files.items():
        (tmp_path / "pets" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "pets" / name).write_bytes(data)
    return atdata.convert(tmp_path / "pets", tmp_path / "pet-shards")["train"]
