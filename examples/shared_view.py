"""Two people share a shuffled view by name. Each has a process, a folder and a home of their own.

They have only ATDATA_INDEXES in common. It names a temporary folder here; a team would give a network
folder or a bucket, as in team=s3://bucket/catalog.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import atdata


@atdata.packable
class Review:
    text: str
    stars: int


def save() -> atdata.Dataset[Review]:
    team = atdata.open_index("team")
    reviews = atdata.write_dataset((Review(f"review {n}", n % 5 + 1) for n in range(1000)), "reviews")
    team.save("reviews", reviews, copy=True)  # The shards go to the catalogue, where others can read them.

    view = atdata.load_dataset("@team/reviews", Review, split="train").shuffle(seed=7)
    team.save("shuffled-reviews", view, description="One order for all runs")  # It copies no sample.
    return view


def load() -> atdata.Dataset[Review]:
    return atdata.load_dataset("@team/shuffled-reviews", split="train")


def texts_of(role: str, catalog: str) -> list[str]:
    """Run a role in a home that is deleted afterwards, and return the texts that it read."""
    with tempfile.TemporaryDirectory() as home:
        environment = os.environ | {"ATDATA_HOME": home, "ATDATA_INDEXES": f"team={catalog}"}
        command = [sys.executable, Path(__file__).absolute(), role]
        return subprocess.check_output(command, cwd=home, env=environment, text=True).splitlines()


def main() -> None:
    with tempfile.TemporaryDirectory() as catalog:
        saved, loaded = texts_of("save", catalog), texts_of("load", catalog)
        os.environ["ATDATA_INDEXES"] = f"team={catalog}"
        print(atdata.open_index("team").lineage("shuffled-reviews"))
    if saved != loaded:
        sys.exit("The second person read other samples.")
    print(f"The second person read the same {len(loaded):,} samples in the same order.")


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    else:
        for review in {"save": save, "load": load}[sys.argv[1]]():
            print(review.text)
