"""Score a dataset with a model on several ranks, and put the scores beside their rows without a copy.

    torchrun --standalone --nproc-per-node 2 examples/score_digits.py

Needs scikit-learn, for the data, and the extras torch and query. It writes ./digits and ./losses, and adds
a name to your index.
"""

import shutil

import numpy as np
import torch
import torch.distributed as dist
from sklearn.datasets import load_digits

import atdata
from atdata.local import LocalIndex


def main() -> None:
    dist.init_process_group("gloo")
    if dist.get_rank() == 0:
        source = load_digits()
        pairs = zip(np.float32(source.data / 16), source.target, strict=True)
        atdata.write_dataset(({"pixels": x, "label": y} for x, y in pairs), "digits", overwrite=True)
        shutil.rmtree("losses", ignore_errors=True)
    dist.barrier()

    ds = atdata.load_dataset("digits", split="train")
    means = torch.tensor(np.stack([own.column("pixels").mean(0) for own in ds.partition("label").values()]))

    def score(batch):
        logits = -(torch.cdist(torch.tensor(batch.pixels), means) ** 2)  # The model: the nearest class mean.
        losses = torch.nn.functional.cross_entropy(logits, torch.tensor(batch.label), reduction="none")
        return {"loss": losses.tolist()}

    share = ds.shard(dist.get_world_size(), dist.get_rank())
    atdata.write_dataset(share.map(score, batch_size=256), "losses", append=True)
    dist.barrier()

    if dist.get_rank() == 0:
        scored = atdata.join([ds, atdata.load_dataset("losses", split="train")], on="__key__")
        LocalIndex().save("scored-digits", scored)
        print(f"{len(scored.where('loss > 1'))} of {len(scored)} digits have a loss over 1. The hardest:")
        print(*scored.sort("loss", reverse=True)[:5].column("__key__"))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
