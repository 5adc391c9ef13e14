"""Tall piles of views. Run by release 1.0, this wrote `checkpoints/piles-1.0.0.json`."""

import json
from pathlib import Path

import atdata

FOLDER = Path(__file__).parent
CHECKPOINTS = FOLDER / "checkpoints" / "piles-1.0.0.json"


def pile(kind, rounds):
    ds = atdata.load_dataset(FOLDER / "stored/1.0.0/plain", split="train")
    for n in range(rounds):
        if kind == "shuffle":
            ds = ds.shuffle(n)
        elif kind == "interleave":
            ds = atdata.interleave([ds[::2], ds[1::2].shuffle(n)])
        else:
            ds = atdata.concatenate([ds[3:].filter(lambda row: True, eager=True), ds[:3]])
    return ds[1:]


def loop(kind, rounds, window):
    return pile(kind, rounds).shuffled(2, seed=3, window=window)


if __name__ == "__main__":
    cases = []
    for made in [("shuffle", 70), ("interleave", 11), ("concatenate", 10), ("concatenate", 13)]:
        for window in (None, "16KB"):
            next(batches := loop(*made, window))
            state = batches.state_dict()
            cases.append({"of": [*made, window], "state": state, "rest": [b.number for b in batches]})
    CHECKPOINTS.write_text("".join(json.dumps(case) + "\n" for case in cases))
