"""Column files say what reading the samples would, and are never believed when they are wrong."""

import datetime as dt
import enum
import json
import random
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.typing import NDArray

import atdata
from atdata import _kernel
from atdata._shards import column_file
from atdata.kit import plan_of
from atdata.kit.columns import IDENTITY, ask_for, cells, cells_of
from atdata.kit.samples import same
from atdata.media import Picture, Sound
from support.http_server import FileServer
from support.media_files import clip, exif, jpeg, photo, saved, sound
from support.tars import tar_bytes

VALUES = [
    lambda r: r.randint(-3, 3),
    lambda r: r.choice([0, -(1 << 63), (1 << 63) - 1, 1 << 63, 70_000]),
    lambda r: r.choice([0.5, -0.0, 2.0, 1e300, 0.1, float("inf")]),
    lambda r: r.random() < 0.5,
    lambda r: None,
    lambda r: r.choice(["", "en", "é漢"]),
    lambda r: "".join(r.choices("abé漢 ", k=r.randint(0, 400))),
    lambda r: r.randbytes(r.randint(0, 3)),
    lambda r: [r.randint(0, 1) for _ in range(r.choice([0, 2, 20]))],
    lambda r: np.zeros(r.choice([(2,), (3, 1), ()]), np.int16),
    lambda r: {key: r.choice([1, "x", None, [1]]) for key in r.sample("pq", r.randint(0, 2))},
    lambda r: r.choice([(1, 2), dt.date(2024, 1, r.randint(1, 2))]),
]


def random_rows(seed, count):
    chance = random.Random(seed)
    makers = {name: chance.sample(VALUES, chance.choice([1, 1, 2, 4])) for name in "abcd"}
    sparse = chance.choice(["", "d"])
    return [
        {
            n: chance.choice(own)(chance)
            for n, own in makers.items()
            if n != sparse or not row or chance.random() < 0.5
        }
        for row in range(count)
    ]


def identities(ds, name):
    plan = plan_of(ds)
    found = (own.identity() for [own] in cells(plan, [ask_for(plan, name, IDENTITY)]))
    return [pair for bits, tags in found for pair in zip(bits.tolist(), tags.tolist(), strict=True)]


def listed(column):
    return column.tolist() if isinstance(column, np.ndarray) and column.ndim == 1 else list(column)


def check_against_reading(ds, names):
    read = ds.map(lambda row: row)
    for name in names:
        assert same(listed(ds.column(name)), listed(read.column(name))), name
        assert identities(ds, name) == identities(read, name), name


def without_samples(folder):
    """Blank the shards, so that only column files can answer."""
    for shard in folder.glob("*.tar"):
        shard.write_bytes(bytes(shard.stat().st_size))


@pytest.mark.parametrize("seed", range(24))
def test_columns_are_those_of_the_samples(tmp_path, seed):
    rows = random_rows(seed, 1500 if seed % 6 == 0 else 40)
    ds = atdata.write_dataset(rows, tmp_path, max_shard_samples=1300 if seed % 2 == 0 else 15)["train"]
    check_against_reading(ds, "abcd")
    check_against_reading(atdata.concatenate([ds.shuffle(0), ds[::3]]), ["a", "__key__"])


@pytest.mark.parametrize("seed", range(0, 24, 3))
def test_the_kernel_and_its_twin_write_the_same_file(tmp_path, monkeypatch, seed):
    atdata.write_dataset(rows := random_rows(seed, 1500), tmp_path / "kernel")
    monkeypatch.setattr(_kernel, "native", None)
    atdata.write_dataset(rows, tmp_path / "twin")
    assert len({path.read_bytes() for path in tmp_path.glob("*/*.columns")}) == 1


class Tone(enum.Enum):
    WARM, COLD = "warm", "cold"


@atdata.packable
class Inner:
    score: float
    note: str = "none"


@atdata.packable
class Full:
    n: int
    day: dt.date
    tone: Tone
    inner: Inner | None
    either: int | str
    ids: NDArray[np.int32]


@atdata.packable
class Other:
    n: float
    absent: str = "usual"


@atdata.packable
class Checked:
    n: int
    twice: int = -1

    def __post_init__(self):
        self.twice = 2 * self.n


@pytest.fixture
def folder(tmp_path):
    rows = (
        Full(
            n,
            dt.date(2024, 1, 1 + n % 3),
            list(Tone)[n % 2],
            Inner(n / 2) if n % 4 else None,
            [n, "x"][n % 2],
            np.arange(n + 1, dtype=np.int32),
        )
        for n in range(12)
    )
    atdata.write_dataset(rows, tmp_path / "full", max_shard_samples=5)
    return tmp_path / "full"


def test_small_fields_keys_and_sizes_need_no_sample(folder):
    ds = atdata.load_dataset(folder, Full, split="train")
    names = ["n", "day", "tone", "inner.score", "inner.note", "either", "__key__"]
    check_against_reading(ds, [*names, "inner", "ids"])
    expected, packed = [listed(ds.column(name)) for name in names], len(ds.pack("ids", 20))
    steps = len(atdata.torch.DataLoader(ds, atdata.Budget("ids", 24), group_by="tone"))
    without_samples(folder)
    ds = atdata.load_dataset(folder, Full, split="train")
    assert [listed(ds.column(name)) for name in names] == expected and packed == 4
    assert ds.sort("inner.score", reverse=True).column("n")[0] == 11
    assert len(atdata.torch.DataLoader(ds, atdata.Budget("ids", 24), group_by="tone")) == steps


def test_types_defaults_and_constructors_count(folder):
    ds = atdata.load_dataset(folder, Other, split="train")
    assert ds.column("n").dtype == np.float64 and ds.column("absent") == ["usual"] * 12
    assert atdata.load_dataset(folder, Checked, split="train")[:3].column("twice").tolist() == [0, 2, 4]

    @atdata.packable
    class Wrong:
        either: int

    with pytest.raises(atdata.SchemaError, match="sample '000001'"):
        atdata.load_dataset(folder, Wrong, split="train").column("either")
    assert atdata.load_dataset(folder, Wrong, split="train")[::2].column("either").tolist() == [
        *range(0, 12, 2)
    ]


@pytest.mark.parametrize("harm", ["missing", "stale", "cut", "newer", *range(0, 900, 37)])
def test_a_column_file_that_is_wrong_is_made_again(folder, harm, atdata_home):
    path = folder / "train-000000.columns"
    data = bytearray(path.read_bytes())
    if isinstance(harm, int):
        data[-harm - 1] ^= 1
    changed = {
        "stale": (folder / "train-000001.columns").read_bytes(),
        "cut": data[:-20],
        "newer": data[:8] + b"\2" + data[9:],
    }
    path.write_bytes(changed.get(harm, data))
    if harm == "missing":
        path.unlink()
    check_against_reading(
        atdata.load_dataset(folder, split="train"), ["n", "day", "inner.score", "either", "ids"]
    )
    if isinstance(harm, str):
        without_samples(folder)
        assert atdata.load_dataset(folder, split="train").column("n").tolist() == [*range(12)]


@atdata.packable
class Crawled:
    image: Annotated[NDArray, Picture(size=(8, 8)), atdata.Member("jpg", "png")]
    label: Annotated[int, atdata.Member("cls")]
    caption: str
    score: float
    mask: bytes | None = None


def crawled(path, labels=(3, 4, 5, 6)):
    members = []
    for n, label in enumerate(labels):
        picture = (
            ("png", saved(photo(20, 10), "PNG"))
            if n == 2
            else ("jpg", jpeg(32, 16, exif=exif(6 if n else 1)))
        )
        notes = json.dumps({"score": n / 4, "label": -1, "deep": {"x": n}}).encode()
        own = [
            picture,
            ("cls", b"%d" % label),
            ("caption", b"no. %d" % n),
            ("json", notes),
            *[("mask", b"m")] * (n == 1),
        ]
        members += [(f"k{n}.{extension}", data) for extension, data in own]
    path.write_bytes(tar_bytes(members))
    return path


def test_foreign_shards_get_theirs_in_the_cache_and_again_when_they_change(tmp_path, atdata_home):
    shard = crawled(tmp_path / "a.tar")
    check_against_reading(
        atdata.Dataset[Crawled](shard), ["label", "caption", "score", "mask", "image.width"]
    )
    check_against_reading(atdata.Dataset(shard), ["cls", "caption", "json", "json.deep.x", "jpg.height"])
    assert atdata.Dataset[Crawled](shard).column("image.width").tolist() == [32, 16, 20, 16]
    assert list(atdata_home.glob("cache/columns/*")) and [path.name for path in tmp_path.glob("a.*")] == [
        "a.tar"
    ]
    assert atdata.Dataset(crawled(shard, (7, 4, 5, 6))).column("cls").tolist() == [7, 4, 5, 6]


def test_headers_of_sound_and_video_are_columns(tmp_path):
    @atdata.packable
    class Clip:
        wave: Annotated[NDArray, Sound(rate=8000)]
        video: bytes
        broken: bytes

    atdata.write_dataset([Clip(sound("FLAC"), clip(), b"\xff\xd8\xff\xe0 no picture")], tmp_path)
    ds = atdata.load_dataset(tmp_path, Clip, split="train")
    assert len(next(ds.ordered(atdata.Budget("wave", 8000)))) == 1
    without_samples(tmp_path)
    found = {
        name: listed(ds.column(name))[0]
        for name in ["wave.seconds", "wave.rate", "broken.bytes", "broken.width"]
    }
    assert found == {"wave.seconds": 1.0, "wave.rate": 16000, "broken.bytes": 15, "broken.width": None}
    assert ds.column("video.width")[0] > 0 and ds.column("video.seconds")[0] > 0


def test_parquet_serves_from_its_own_columns(tmp_path):
    features = {"huggingface": json.dumps({"info": {"features": {"image": {"_type": "Image"}}}})}
    columns = {
        "n": [1, None, 3],
        "x": [0.5, 1.0, None],
        "ok": [True, None, False],
        "lang": ["en", None, "de"],
        "text": ["x" * 300, "y", "x" * 300],
        "ids": [[1], None, [1, 2]],
        "meta": [{"s": 1.5}, None, {"s": None}],
        "image": [{"bytes": jpeg(16, 8)[:-200], "path": "a"}] * 3,
    }
    pq.write_table(pa.table(columns, metadata=features), tmp_path / "a.parquet", row_group_size=2)
    ds = atdata.load_dataset(tmp_path, split="train")
    check_against_reading(ds.remove_columns("image"), [*list(columns)[:-1], "meta.s", "__key__"])
    assert ds.column("image.width").tolist() == [16] * 3 and len(ds.unique("image")) == 1


def test_a_new_machine_fetches_little_more_than_the_columns(tmp_path):
    rows = (
        {"n": n, "lang": "de" if n % 9 else "en", "ids": np.zeros(500 + n % 50, np.int32)}
        for n in range(4000)
    )
    atdata.write_dataset(rows, tmp_path / "far", max_shard_samples=1000)
    with FileServer(tmp_path / "far") as server:
        ds = atdata.load_dataset(f"{server.url}/", split="train")
        assert len(ds.where("lang = 'en' AND n > 8")) == 444 and len(ds.pack("ids", 2048)) > 1000
        assert server.sent() < 0.02 * sum(path.stat().st_size for path in (tmp_path / "far").iterdir())


def test_they_follow_their_shards_through_an_overwrite(folder):
    atdata.local.LocalIndex().save("kept", atdata.load_dataset(folder))
    atdata.write_dataset([{"m": 1}], folder, overwrite=True)
    assert [path.name for path in folder.glob("*.columns")] == ["train-000000.columns"]
    without_samples(folder / ".atdata-kept")
    assert atdata.load_dataset("@local/kept", split="train").column("n").tolist() == [*range(12)]
    atdata.local.LocalIndex().remove("kept")
    assert not (folder / ".atdata-kept").exists()


def test_maps_of_very_many_keys_take_no_more_room(tmp_path):
    rows = [{"by_id": {f"u{n}": n}, "n": n} for n in range(3000)]
    ds = atdata.write_dataset(rows, tmp_path)["train"]
    assert (tmp_path / "train-000000.columns").stat().st_size < 40_000
    assert ds.column("by_id.u2999")[-2:] == [None, 2999]


def test_keys_of_a_form_that_no_key_has_are_read_from_the_shard(folder):
    path = folder / "train-000000.columns"
    shard = plan_of(atdata.load_dataset(folder, split="train")).shards[0].fingerprint()
    path.write_bytes(column_file.dump(shard, 5, None, [((), cells_of(np.arange(5) / 2, IDENTITY), False)]))
    keys = atdata.load_dataset(folder, split="train").column("__key__")
    assert list(keys) == [f"{n:06}" for n in range(12)]
