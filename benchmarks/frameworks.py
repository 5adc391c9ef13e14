"""What a framework's step costs on our loader, beyond our own reading plus that step over ready batches.

The model has one parameter and ignores its input. Each figure is the median time of a whole epoch of tokens,
the framework's start included. Ready batches are dicts in a list, behind a loader of torch.
"""

from __future__ import annotations

import contextlib
import io
import logging
import warnings
from collections import deque
from functools import partial
from pathlib import Path
from typing import Any

import accelerate
import lightning
import torch
import transformers

import atdata
from atdata.torch import DataLoader
from atdata.transformers import Trainer
from benchmarks import harness
from benchmarks.harness import Row
from benchmarks.workloads import TOKENS, Tokens

BATCH = 32


class Model(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def forward(self, tokens: Any, **_: Any) -> dict[str, Any]:
        return {"loss": self.weight.sum()}


class Module(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.model = Model()

    def training_step(self, batch: Any) -> Any:
        return self.model(batch["tokens"])["loss"]

    def configure_optimizers(self) -> Any:
        return torch.optim.SGD(self.parameters(), lr=0.1)


def _lightning(loader: Any) -> None:
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, enable_checkpointing=False, **quiet)
    if not isinstance(loader, DataLoader):
        trainer.callbacks.clear()  # Ours is part of what is measured.
    trainer.fit(Module(), loader)


def _accelerate(loader: Any) -> None:
    accelerator, model = accelerate.Accelerator(cpu=True), Model()
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.1))
    for batch in accelerator.prepare(loader):
        with accelerator.accumulate(model):
            accelerator.backward(model(batch["tokens"])["loss"])
            optimizer.step()
            optimizer.zero_grad()


def _transformers(folder: Path, loader: Any) -> None:
    class OnReadyBatches(transformers.Trainer):
        def get_train_dataloader(self) -> Any:
            return loader

    quiet = {"report_to": "none", "disable_tqdm": True, "logging_strategy": "no", "save_strategy": "no"}
    arguments = transformers.TrainingArguments(
        str(folder), num_train_epochs=1, per_device_train_batch_size=BATCH, use_cpu=True, **quiet
    )
    cls = Trainer if isinstance(loader, DataLoader) else OnReadyBatches
    with contextlib.redirect_stdout(io.StringIO()):
        cls(Model(), arguments, train_dataset=loader.dataset).train()


def run(folder: Path) -> list[Row]:
    warnings.simplefilter("ignore")
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    ds = atdata.load_dataset(TOKENS.ours(folder), Tokens, split="train")[: harness.scaled(32_000)]

    def ours() -> DataLoader[Any]:
        return DataLoader(ds, BATCH, True, seed=0)

    ready = torch.utils.data.DataLoader(
        [dict(batch.items()) for batch in ours()], None, collate_fn=lambda b: b
    )
    frameworks = {
        "Lightning": _lightning,
        "accelerate": _accelerate,
        "transformers": partial(_transformers, folder / "trainer"),
    }
    rows = []
    for name, train in frameworks.items():
        jobs = {
            "ready batches": partial(train, ready),
            "reading": lambda: deque(ours(), maxlen=0),
            "together": lambda train=train: train(ours()),
        }
        times = harness.race(jobs, rounds=5)
        detail = ", ".join(f"{job} {time / len(ready) * 1e6:,.0f} µs" for job, time in times.items())
        ratio = times["together"] / (times["reading"] + times["ready batches"])
        rows.append(Row(f"a step under {name}, against its parts", ratio, "x", at_most=1.1, detail=detail))
    return rows
