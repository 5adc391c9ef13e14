"""Large datasets that take little disk: all their shards are hard links to the first."""

import json
import os

import atdata


def linked(folder, samples, shards, **options):
    """Return `shards` copies of these samples, as one dataset."""
    cls = atdata.write_dataset(samples, folder, **options)["train"].sample_type
    path = folder / "atdata.json"
    manifest = json.loads(path.read_text())
    [first] = entries = manifest["splits"]["train"]["shards"]
    suffix = first["path"].partition(".")[2]
    for number in range(1, shards):
        for ending in (suffix, f"{suffix}.offsets".removeprefix("tar.")):
            os.link(folder / f"train-000000.{ending}", folder / f"train-{number:06d}.{ending}")
        entries.append(first | {"path": f"train-{number:06d}.{suffix}"})
    path.write_text(json.dumps(manifest))
    return atdata.load_dataset(folder, cls, split="train")
