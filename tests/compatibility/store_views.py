"""The formats and orders that came with release 2.0. `store_release.py` stores them beside the older ones.

The values here must stay as they are, since the tests compare with them.
"""

import io
from typing import Annotated

import numpy as np
import PIL.Image
from numpy.typing import NDArray

import atdata
from atdata.media import Boxes, Picture, Sound
from atdata_index_folder import FolderIndex
from compatibility.store_additions import store_results


@atdata.packable
class Step:
    number: int
    episode: int
    text: str
    labels: Annotated[NDArray[np.uint8], atdata.Pad(0, multiple=4)]


@atdata.packable
class Scene:
    image: Annotated[NDArray, Picture(size=(4, 4), crop="random", flip=True, area=(0.5, 1.0))]
    boxes: Annotated[NDArray, Boxes(of="image"), atdata.Ragged]
    wave: Annotated[NDArray, Sound(rate=8000, seconds=0.001, at="random")]


def scene(n):
    PIL.Image.fromarray(np.arange(8 * 8 * 3, dtype=np.uint8).reshape(8, 8, 3) + n).save(
        file := io.BytesIO(), "PNG"
    )
    return Scene(
        file.getvalue(), np.array([[1, 2, 6, n + 3]], np.float32), np.arange(32, dtype=np.float32) / 64
    )


def views(folder):
    steps, scenes, pets, birds = (
        atdata.load_dataset(folder / name, split="train") for name in ("steps", "scenes", "pets", "birds")
    )
    changes = {12: {"late": 1, "early": 1}}
    return {
        "steps": steps,
        "scenes": scenes,
        "edited": steps.update({"000003": {"text": "new"}})
        .drop(["000005"])
        .with_column("half", np.arange(23) / 2),
        "renamed": steps.rename_columns({"text": "words"}).where("number % 3 = 0"),
        "stable": steps.train_test_split(0.3, stable=True)["test"],
        "unique": atdata.text.deduplicate(steps, "text"),
        "stream": atdata.mix(
            {"early": steps[:8], "late": steps[8:]}, {"early": 1}, 30, seed=5, changes=changes
        ),
        "chunks": steps.pack("labels", 4, overflow="chunk"),
        "windows": steps.remove_columns("labels").windows({"number": [-1, 0, 2]}, within="episode"),
        "renumbered": atdata.concatenate([pets, birds]).select_columns(["label"]),
    }


ORDERS = {
    "plain": lambda ds, **ranks: ds.shuffled(2, seed=7, epoch=3, **ranks),
    "steps": lambda ds, **ranks: ds.ordered(2, deal="steps", **ranks),
    "virtual": lambda ds, **ranks: ds.shuffled(2, seed=7, window=3000, virtual_ranks=2, **ranks),
    "budget": lambda ds, **ranks: ds.shuffled(atdata.Budget("labels", 16), seed=7, **ranks),
}
RUNS = [
    *((name, "plain") for name in ("scenes", "edited", "stream", "chunks", "windows")),
    *((name, order) for name in ("steps", "stream") for order in ("steps", "virtual", "budget")),
]


def store(folder):
    folder.mkdir()
    steps = (Step(n, n // 7, f"step {n % 20}", np.full(n % 6 + 1, n, np.uint8)) for n in range(24))
    atdata.write_dataset(steps, folder / "steps", max_shard_samples=10)
    atdata.write_dataset(map(scene, range(6)), folder / "scenes")
    for name, classes in (("pets", ("cat", "dog")), ("birds", ("bird", "cat"))):
        for label in classes:
            (place := folder.parent.parent / name / label).mkdir(parents=True)
            (place / "0.png").write_bytes(scene(0).image)
        atdata.convert(place.parent, folder / name)

    made, index = views(folder), FolderIndex("team", folder / "catalog")
    for name, view in made.items():
        index.save(name, view)
    store_results(folder, made, RUNS, ORDERS)
