"""Train a small network on the digits, on two ranks, and survive being killed.

    python examples/train_digits.py prepare digits/
    torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/train_digits.py train digits/ run/

Kill it at any moment and run it again. It goes on from its last checkpoint, and ends with exactly the
weights of an unbroken run. It needs the extra torch, and scikit-learn.
"""

import argparse
import os
import time
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray

import atdata
from atdata.torch import DataLoader


@atdata.packable
class Digit:
    image: NDArray[np.float32]
    label: int


def prepare(data: Path) -> None:
    from sklearn.datasets import load_digits

    digits = load_digits()
    pairs = zip(digits.images.astype(np.float32) / 16, digits.target, strict=True)
    samples = [Digit(image, int(label)) for image, label in pairs]
    splits = {"train": samples[:1500], "test": samples[1500:]}
    atdata.write_dataset(splits, data, max_shard_samples=500, overwrite=True)


def add_noise(digit: Digit) -> Digit:
    # The loader seeds NumPy for each step, so a resumed run draws the same noise.
    return Digit(digit.image + np.random.normal(0, 0.05, (8, 8)).astype(np.float32), digit.label)


def train(data: Path, run: Path, epochs: int, workers: int, pause: float) -> None:
    dist.init_process_group("gloo")
    splits = atdata.load_dataset(data, Digit)
    noisy = splits["train"].map(add_noise)
    loader = DataLoader(noisy, batch_size=32, shuffle=True, seed=0, num_workers=workers)

    torch.manual_seed(0)
    nn = torch.nn
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    checkpoint, step = run / "checkpoint.pt", 0
    if checkpoint.exists():
        state = torch.load(checkpoint, weights_only=True)
        for name, part in parts.items():
            part.load_state_dict(state[name])  # Rank 0 saved it, and it serves every rank.
        step = state["step"]
        report(f"resumed after step {step}, in epoch {loader.epoch}")

    parallel = nn.parallel.DistributedDataParallel(model)
    for _ in range(loader.epoch, epochs):
        for batch in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(parallel(batch.image), batch.label).backward()
            optimizer.step()
            step += 1
            if step % 10 == 0:
                save({name: part.state_dict() for name, part in parts.items()} | {"step": step}, checkpoint)
                report(f"saved step {step}")
            time.sleep(pause)

    save(model.state_dict(), run / "weights.pt")
    right, seen = evaluate(model, splits["test"])
    report(f"{right} of {seen} test digits are right")
    dist.destroy_process_group()


@torch.no_grad()
def evaluate(model: torch.nn.Module, test: atdata.Dataset[Digit]) -> list[int]:
    totals = torch.zeros(2, dtype=torch.int64)
    # The ranks don't wait for each other here, so their steps may differ, and no sample is left out.
    for batch in DataLoader(test, batch_size=32, equal_steps=False):
        totals += torch.tensor([(model(batch.image).argmax(1) == batch.label).sum(), len(batch)])
    dist.all_reduce(totals)
    return totals.tolist()


def save(state: dict, path: Path) -> None:
    if dist.get_rank() == 0:
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.save(state, partial := path.with_suffix(".partial"))
        os.replace(partial, path)  # A kill leaves the old file or the new one, never half of one.


def report(message: str) -> None:
    if dist.get_rank() == 0:
        print(message, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", choices=["prepare", "train"])
    parser.add_argument("data", type=Path)
    parser.add_argument("run", type=Path, nargs="?", default=Path("run"))
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--pause", type=float, default=0, help="seconds a step, to leave time to kill it")
    given = parser.parse_args()
    if given.command == "prepare":
        prepare(given.data)
    else:
        train(given.data, given.run, given.epochs, given.workers, given.pause)
