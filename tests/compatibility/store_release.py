"""Writes what this release stores into `stored/VERSION`, for every later release to open.

Run it once for a release. The values here must stay as they are, since the tests compare with them.
"""

import datetime as dt
import enum
import json
import os
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from dataclasses import field
from pathlib import Path
from typing import Annotated, Any, Literal

import ml_dtypes
import numpy as np
import PIL.Image
from numpy.typing import NDArray

import atdata
from atdata.local import LocalIndex

STORED = Path(__file__).parent / "stored"
WRITTEN_AT = "/RELEASE-FOLDER"
"""An index holds absolute locations. The tests put the folder of their own copy in place of this one."""

DATASETS = {
    "plain": {"max_shard_samples": 5},
    "gzip": {"compression": "gzip"},
    "zstd-cbor": {"compression": "zstd", "codec": "cbor"},
    "gzip-json": {"compression": "gzip", "codec": "json"},
}
ORDERS = {
    "ordered": lambda ds, **ranks: ds.ordered(2, **ranks),
    "exact": lambda ds, **ranks: ds.shuffled(2, seed=7, epoch=3, window=None, **ranks),
    "windowed": lambda ds, **ranks: ds.shuffled(2, seed=7, epoch=3, window="6KB", **ranks),
}


class Mood(enum.Enum):
    GLAD = "glad"
    SAD = 2


@atdata.packable
class Place:
    name: str
    point: tuple[float, float] = (0.0, 0.5)


@atdata.packable
class Everything:
    number: int
    array: NDArray[np.float32]
    tokens: Annotated[NDArray, atdata.Pad(-1)]
    halves: NDArray[ml_dtypes.bfloat16]
    picture: PIL.Image.Image
    raw: bytes
    flag: bool
    maybe: float | None
    mood: Mood
    size: Literal["small", "large"]
    day: dt.date
    moment: dt.datetime
    places: dict[int, list[Place]]
    anything: Any
    tags: list[str] = field(default_factory=list)


def sample(n):
    return Everything(
        number=n,
        array=np.arange(6, dtype=np.float32).reshape(2, 3) + n,
        tokens=np.arange(n, dtype=">i2"),
        halves=np.full(2, n / 2, ml_dtypes.bfloat16),
        picture=PIL.Image.new("RGB", (2, 1), (n, 0, 255)),
        raw=bytes([n, 255]),
        flag=n % 2 == 0,
        maybe=n / 4 if n % 3 else None,
        mood=list(Mood)[n % 2],
        size="large" if n > 5 else "small",
        day=dt.date(2020, 1, 1 + n),
        moment=dt.datetime(2020, 1, 1, n, tzinfo=dt.timezone(dt.timedelta(hours=2))),
        places={n: [Place("Zürich")]},
        anything={"pair": (n, b"x"), 5: [2**64 - 1]},
        tags=["a"] * (n % 2),
    )


def doubled(row: Everything) -> Place:
    return Place(str(2 * row.number))


def store(folder):
    for name, options in DATASETS.items():
        splits = {"train": map(sample, range(12)), "test": [sample(12)]}
        atdata.write_dataset(splits, folder / name, **options)
    (folder / "foreign").mkdir()
    for shard in (folder / "plain").glob("train-*.tar"):
        shutil.copy(shard, folder / "foreign")
    ours, foreign = (
        atdata.load_dataset(folder / name, Everything, split="train") for name in ("plain", "foreign")
    )

    index = LocalIndex(folder / "index.db")
    index.save("views", ours.shuffle(seed=42), description="Shuffled", tags=["one"])
    mixed = atdata.interleave([ours.filter(lambda row: row.flag), ours.shard(3, 1)[::-1]], [2, 1], seed=1)
    index.save("views", {"train": mixed, "test": foreign.select([3, 1])})
    index.save("copied", atdata.load_dataset("@local/views@1", index=index, split="train[:25%]").map(doubled))

    checkpoints = []
    for data, dataset in (("plain", ours), ("foreign", foreign)):
        for order, make in ORDERS.items():
            for ranks in ({}, {"rank": 1, "world_size": 2}):
                iterator = make(dataset, **ranks)
                next(iterator)
                case = {"data": data, "order": order, "ranks": ranks, "state": iterator.state_dict()}
                checkpoints.append(case | {"rest": [batch.number for batch in iterator]})
    (folder / "checkpoints.jsonl").write_text("".join(json.dumps(case) + "\n" for case in checkpoints))


def relocate(database, old, new):
    with closing(sqlite3.connect(database, isolation_level=None)) as connection:
        connection.execute("UPDATE records SET record = replace(record, ?, ?)", (str(old), str(new)))
        connection.execute("VACUUM")


if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[1]))
    from compatibility import store_additions, store_views

    with tempfile.TemporaryDirectory() as home:
        os.environ["ATDATA_HOME"] = home
        release = Path(home, "release")
        store(release)
        store_additions.store(release / "additions")
        store_views.store(release / "views")
        for part in ("additions", "views"):
            store_additions.relocate(release / part, release, WRITTEN_AT)
        relocate(release / "index.db", release, WRITTEN_AT)
        shutil.copytree(release, STORED / atdata.__version__)
