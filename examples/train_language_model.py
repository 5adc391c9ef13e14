"""Tokenize two corpora, pack and mix them, and train a tiny language model on any number of ranks.

    python examples/train_language_model.py prepare corpora/
    torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/train_language_model.py train corpora/ run/

Kill it at any moment, and run it again on the same or another number of ranks, or without torchrun. You may
then add `--anneal-at 30`, to end on another mixture, and `--spike-at 22`, to leave out the batch behind a
loss spike. Each step sees exactly the tokens of an unbroken run that had those options from its start. It
needs the extra torch.
"""

import argparse
import inspect
import os
import statistics
import textwrap
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray

import atdata
from atdata.torch import DataLoader

ROW, GLOBAL_BATCH, STEPS, IGNORED = 128, 8, 40, -100


@atdata.packable
class Tokens:
    input_ids: NDArray[np.int32]
    labels: NDArray[np.int32]


def tokenize(batch: atdata.SampleBatch) -> Iterator[Tokens]:
    """A token is a byte, and its label the next one."""
    for text in batch.text:
        ids = np.frombuffer(text.encode(), np.uint8).astype(np.int32)
        yield Tokens(ids[:-1], ids[1:])


def prepare(data: Path) -> None:
    """The corpora are the paragraphs of some of Python's own modules: their docstrings, and their code."""
    modules = argparse, statistics, textwrap
    prose = [inspect.getdoc(value) or "" for module in modules for value in vars(module).values()]
    for name, texts in {"prose": prose, "code": map(inspect.getsource, modules)}.items():
        paragraphs = ({"text": part} for text in texts for part in text.split("\n\n") if part)
        raw = atdata.write_dataset(paragraphs, data / "raw", split=name, overwrite=True)[name]
        atdata.write_dataset(raw.map(tokenize, batch_size=256), data / "tokens", split=name, overwrite=True)


def packed_mixture(data: Path, anneal_at: int | None) -> atdata.Dataset:
    corpora = atdata.load_dataset(data / "tokens", Tokens)
    # Packing first makes the weights shares of tokens. Mixing first would make them shares of documents.
    packed = {
        name: corpus.pack(["input_ids", "labels"], ROW, split=True, pad={"labels": IGNORED})
        for name, corpus in corpora.items()
    }
    changes = {} if anneal_at is None else {anneal_at * GLOBAL_BATCH: {"prose": 1, "code": 9}}
    return atdata.mix(packed, {"prose": 7, "code": 3}, num_samples=STEPS * GLOBAL_BATCH, changes=changes)


class Model(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.positions = torch.nn.Embedding(256, 32), torch.nn.Embedding(ROW, 32)
        self.layer = torch.nn.TransformerEncoderLayer(32, 1, 64, dropout=0, batch_first=True)
        self.head = torch.nn.Linear(32, 256)

    def forward(self, input_ids, position_ids, segment_ids, labels) -> torch.Tensor:
        # A token sees only the earlier ones of its own document.
        hidden = (segment_ids[:, :, None] != segment_ids[:, None, :]) | torch.ones(ROW, ROW).triu(1).bool()
        logits = self.head(self.layer(self.tokens(input_ids) + self.positions(position_ids), hidden))
        return torch.nn.functional.cross_entropy(logits.transpose(1, 2), labels.long(), ignore_index=IGNORED)


def train(
    data: Path, run: Path, pause: float, anneal_at: int | None = None, spike_at: int | None = None
) -> None:
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
    rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    loader = DataLoader(
        packed_mixture(data, anneal_at), batch_size=GLOBAL_BATCH // ranks, shuffle=True, seed=0
    )

    torch.manual_seed(0)
    model = Model()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    run.mkdir(parents=True, exist_ok=True)
    checkpoint = run / "checkpoint.pt"
    if checkpoint.exists():
        state = torch.load(checkpoint, weights_only=True)
        for name, part in parts.items():
            part.load_state_dict(state[name])

    parallel = torch.nn.parallel.DistributedDataParallel(model) if ranks > 1 else model
    for batch in loader:
        step = STEPS - loader.steps_left - 1  # Counted from 0, with any that were skipped.
        np.save(run / f"tokens-{step:03d}-rank-{rank}-of-{ranks}.npy", batch.input_ids.numpy())
        optimizer.zero_grad()
        (loss := parallel(**batch)).backward()
        optimizer.step()
        if step + 1 == spike_at:
            culprits = loader.samples_at(step + 1)
            print(f"skipping step {step + 1}, which begins with {culprits.pieces(0)}", flush=True)
            loader.skip(1)
        if step % 5 == 4 and rank == 0:
            state = {name: part.state_dict() for name, part in parts.items()}
            torch.save(state, partial := checkpoint.with_suffix(".partial"))
            os.replace(partial, checkpoint)  # A kill leaves the old file or the new one.
            print(f"saved step {step}, loss {loss.item():.2f}, rows {loader.drawn()}", flush=True)
        time.sleep(pause)
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", choices=["prepare", "train"])
    parser.add_argument("data", type=Path)
    parser.add_argument("run", type=Path, nargs="?", default=Path("run"))
    parser.add_argument("--pause", type=float, default=0, help="seconds a step, to leave time to kill it")
    parser.add_argument("--anneal-at", type=int, help="the first step of the final mixture")
    parser.add_argument("--spike-at", type=int, help="a step to leave out")
    given = parser.parse_args()
    if given.command == "prepare":
        prepare(given.data)
    else:
        train(given.data, given.run, given.pause, given.anneal_at, given.spike_at)
