"""Orders that are made otherwise today. Run by release 1.1, this wrote `checkpoints/mixtures-1.1.0.json`."""

import json
import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

import atdata

CHECKPOINTS = Path(__file__).parent / "checkpoints" / "mixtures-1.1.0.json"


@atdata.packable
class Document:
    ids: Annotated[NDArray, atdata.Ragged]
    size: int
    mel: Annotated[NDArray, atdata.Pad(0)]


def views(folder):
    rows = (Document(np.full(n % 7 + 1, n), n % 7 + 1, np.zeros((2, n % 5 + 1))) for n in range(40))
    ds = atdata.write_dataset(rows, folder, max_shard_samples=15, overwrite=True)["train"]
    both, weights = {"web": ds[:30], "code": ds[30:]}, {"web": 0.7, "code": 0.3}
    mixed, turns = (
        atdata.mix(both, weights, 37, seed=2),
        atdata.interleave(list(both.values()), [3, 1], seed=0),
    )
    return {
        "plain": ds,
        "mix": mixed,
        "shuffled slice": mixed.shuffle(1)[3:],
        "pack of a mix": atdata.mix(both, weights, tag="source").pack("ids", 8),
        "mix of packs": atdata.mix([part.pack("ids", 8) for part in both.values()], [1, 1], 21),
        "mix of a mix": atdata.mix([mixed, ds], [2, 1], 25),
        "interleave": turns,
        "shuffled interleave": turns.shuffle(3),
    }


ORDERS = {
    "ordered": lambda ds: ds.ordered(2, rank=1, world_size=2),
    "exact": lambda ds: ds.shuffled(3, seed=3, epoch=1),
    "window": lambda ds: ds.shuffled(2, seed=3, window="16KB", rank=1, world_size=2),
    "budget": lambda ds: ds.shuffled(atdata.Budget("mel", 10), seed=3),
}


def listed(batches):
    return [[np.asarray(ids).tolist() for ids in batch.ids] for batch in batches]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, CHECKPOINTS.open("w") as file:
        for name, view in views(scratch).items():
            for order in ["budget"] if name == "plain" else ["ordered", "exact", "window"]:
                next(batches := ORDERS[order](view))
                case = {"of": [name, order], "state": batches.state_dict()}
                print(json.dumps(case | {"rest": listed(batches)}), file=file)
