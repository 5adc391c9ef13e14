"""The formats and orders that came with release 1.1. `store_release.py` stores them beside the older ones.

The values here must stay as they are, since the tests compare with them.
"""

import io
import json
from contextlib import suppress
from typing import Annotated
from unittest import mock

import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

import atdata
from atdata.media import Picture, Sound
from atdata_index_folder import FolderIndex

COUNT = 24


@atdata.packable
class Document:
    number: int
    ids: Annotated[NDArray[np.int32], atdata.Ragged]
    topic: str


@atdata.packable
class Photo:
    image: Annotated[NDArray, Picture(size=(2, 2), crop="random", flip=True), atdata.Member("png")]
    wave: Annotated[NDArray, Sound(rate=8000)]
    text: Annotated[str, atdata.Member("txt")]
    vector: NDArray[np.int16]
    number: int


def documents(start, stop):
    return [Document(n, np.full(n % 5 + 1, n + 1, np.int32), "abc"[n % 3]) for n in range(start, stop)]


def photo(n):
    pixels = np.arange(8 * 8 * 3, dtype=np.uint8).reshape(8, 8, 3) + n
    PIL.Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return Photo(file.getvalue(), np.full(4, n / 8, np.float32), f"photo {n}", np.full(2, n, np.int16), n)


def views(folder):
    appended, table, photos = (
        atdata.load_dataset(folder / name, split="train") for name in ("appended", "table", "members")
    )
    deep = appended
    for seed in range(40):
        deep = deep.shuffle(seed)
    return {
        "appended": appended,
        "table": table,
        "photos": photos,
        "folded": deep,
        "join": atdata.join([appended, table[::-1].select_columns(["score"])]),
        "mix": atdata.mix({"a": appended[:8], "b": appended[8:]}, {"a": 3, "b": 1}, 30, seed=5, tag="part"),
        "whole": appended.pack("ids", 8, pad=-1),
        "split": appended.pack("ids", 8, split=True),
    }


ORDERS = {
    "plain": lambda ds, **ranks: ds.shuffled(2, seed=7, epoch=3, **ranks),
    "window": lambda ds, **ranks: ds.shuffled(2, seed=7, epoch=3, window=200, **ranks),
    "budget": lambda ds, **ranks: ds.shuffled(atdata.Budget("ids", 10), seed=7, epoch=3, **ranks),
    "budget in order": lambda ds, **ranks: ds.ordered(atdata.Budget("ids", 10), **ranks),
    "groups": lambda ds, **ranks: ds.shuffled(3, seed=7, epoch=3, group_by="topic", **ranks),
}
RUNS = [
    *((name, "plain") for name in ("photos", "folded", "join", "mix", "whole", "split")),
    *(("appended", order) for order in ("budget", "budget in order", "groups")),
    ("table", "window"),
    ("mix", "budget"),
]


def plain(samples):
    rows = [[[name, np.asarray(value).tolist()] for name, value in sample.items()] for sample in samples]
    return json.loads(json.dumps(rows))


def store(folder):
    folder.mkdir()
    atdata.write_dataset(map(photo, range(6)), folder / "members", codec="members")
    for name in ("appended", "unfinished", "replaced"):
        atdata.write_dataset(documents(0, 16), folder / name)
    atdata.write_dataset(documents(16, COUNT), folder / "appended", append=True)
    with mock.patch("atdata._publishing.folder.Folder._settle", side_effect=SystemExit), suppress(SystemExit):
        atdata.write_dataset(documents(16, COUNT), folder / "unfinished", append=True)
    (folder / "table" / "year=2024").mkdir(parents=True)
    table = pa.table({"number": range(COUNT), "score": [n / 2 for n in range(COUNT)]})
    pq.write_table(table, folder / "table" / "year=2024" / "train.parquet", row_group_size=5)
    atdata.load_dataset(folder / "appended", split="train").to_parquet(folder / "exported.parquet")

    made, index = views(folder), FolderIndex("team", folder / "catalog")
    for name, view in made.items():
        index.save(name, view)
    index.save("Copied", made["mix"], copy=True)
    index.save("kept", atdata.load_dataset(folder / "replaced", split="train"))
    with mock.patch.dict("os.environ", ATDATA_INDEXES=f"team={folder / 'catalog'}"):
        atdata.write_dataset(documents(0, 1), folder / "replaced", overwrite=True)
    store_results(folder, made, RUNS, ORDERS)


def store_results(folder, made, runs, orders):
    """Store each view's rows, and for each run a checkpoint with the batches that follow it."""
    (folder / "rows.json").write_text(json.dumps({name: plain(view) for name, view in made.items()}))
    with open(folder / "checkpoints.jsonl", "w") as file:
        for name, order in runs:
            for ranks in ({}, {"rank": 1, "world_size": 2}):
                next(iterator := orders[order](made[name], **ranks))
                case = {"view": name, "order": order, "ranks": ranks, "state": iterator.state_dict()}
                print(json.dumps(case | {"rest": list(map(plain, iterator))}), file=file)


def relocate(folder, old, new):
    for record in folder.glob("catalog/records/*/*.json"):
        record.write_text(record.read_text().replace(str(old), str(new)))
