"""Trains under each framework on two gloo ranks: unbroken, killed, and resumed. Prints what happened.

The frameworks are imported once, and every rank is a fork of this process.
"""

import json
import multiprocessing
import os
import signal
import sys
from pathlib import Path

import accelerate
import lightning
import torch
import transformers
from lightning.pytorch.callbacks import ModelCheckpoint

import atdata
from atdata.torch import DataLoader
from atdata.transformers import Trainer

QUIET = {"report_to": "none", "disable_tqdm": True, "logging_strategy": "no", "use_cpu": True}
KILLED_AT = 9
"""An epoch has 6 steps."""


class Model(torch.nn.Module):
    def __init__(self, killed):
        super().__init__()
        torch.manual_seed(0)
        config = transformers.BertConfig(
            vocab_size=64, hidden_size=4, num_hidden_layers=1, num_attention_heads=1, intermediate_size=4
        )
        config.hidden_dropout_prob = config.attention_probs_dropout_prob = 0
        self.bert, self.seen, self.killed = transformers.BertForSequenceClassification(config), [], killed

    def forward(self, values, number):
        if self.killed and len(self.seen) == KILLED_AT:
            torch.distributed.barrier()  # Lets the first rank finish its checkpoint.
            os.kill(os.getpid(), signal.SIGKILL)
        self.seen.append(number.tolist())
        return {"loss": self.bert(values.long(), labels=number % 2).loss}


class Module(lightning.LightningModule):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def training_step(self, batch):
        return self.model(**batch)["loss"]

    def validation_step(self, batch):
        self.log("mean", batch.number.float().mean(), sync_dist=True)

    def predict_step(self, batch):
        return batch.number.tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1, momentum=0.9)


def lightning_trainer(**options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    ranks = {"devices": 2, "strategy": "ddp"} if torch.distributed.is_initialized() else {}
    return lightning.Trainer(
        accelerator="cpu", limit_val_batches=options.pop("val", 0), **quiet, **ranks, **options
    )


def under_lightning(model, loader, folder, resume):
    saver = ModelCheckpoint(folder, "{step}", auto_insert_metric_name=False, every_n_train_steps=8)
    path = folder / "8.ckpt" if resume else None
    lightning_trainer(max_epochs=2, callbacks=[saver]).fit(Module(model), loader, ckpt_path=path)


def under_fabric(model, loader, folder, resume):
    fabric = lightning.Fabric(accelerator="cpu", devices=2 if torch.distributed.is_initialized() else 1)
    fabric.launch()
    model, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9))
    loader = fabric.setup_dataloaders(loader)
    state = {"model": model, "optimizer": optimizer, "loader": loader}
    if resume:
        fabric.load(folder / "8.ckpt", state)
    for _ in range(loader.sampler.epoch, 2):
        for batch in loader:
            fabric.backward(model(**batch)["loss"])
            optimizer.step()
            optimizer.zero_grad()
            if len(model.seen) == 8 and not resume:
                fabric.save(folder / "8.ckpt", state)


def under_accelerate(model, loader, folder, resume):
    accelerator, seen = accelerate.Accelerator(cpu=True), model.seen
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    if resume:
        accelerator.load_state(folder)
    for _ in range(loader.epoch, 2):
        for batch in loader:
            accelerator.backward(model(**batch)["loss"])
            optimizer.step()
            optimizer.zero_grad()
            if len(seen) == 8 and not resume:
                accelerator.save_state(folder)


def under_transformers(model, loader, folder, resume):
    size = 4 if torch.distributed.is_initialized() else 8
    arguments = transformers.TrainingArguments(
        folder,
        num_train_epochs=2,
        save_steps=8,
        per_device_train_batch_size=size,
        learning_rate=0.01,
        **QUIET,
    )
    Trainer(model, arguments, train_dataset=loader.dataset).train(resume and str(folder / "checkpoint-8"))


class Counter(torch.nn.Linear):
    def __init__(self):
        super().__init__(3, 1)
        self.seen = []

    def forward(self, values, number):
        self.seen.append(number.tolist())
        return {"loss": super().forward(values).mean()}


def under_a_budget(ds, budget, resumed):
    """An update is two batches: one on each rank, or both on one."""
    options = {"gradient_accumulation_steps": 1 if torch.distributed.is_initialized() else 2, "seed": 1}

    def seen(step):
        saving = {"save_strategy": "no"} if step else {"save_steps": 1}
        model, arguments = Counter(), transformers.TrainingArguments("budget", **options, **saving, **QUIET)
        Trainer(model, arguments, train_dataset=ds, budget=budget).train(step and f"budget/checkpoint-{step}")
        return model.seen

    return [seen(step) for step in resumed]


def train(framework, loader, folder, killed=False, resume=False):
    model = Model(killed)
    framework(model, loader, folder, resume)
    return {"seen": model.seen, "weights": torch.cat([p.flatten() for p in model.parameters()]).tolist()}


def evaluate(ds, early):
    accelerator = accelerate.Accelerator(cpu=True)
    gathered = [
        accelerator.gather_for_metrics((b.number,))[0] for b in accelerator.prepare(DataLoader(ds, 4))
    ]
    trainer, module = lightning_trainer(enable_checkpointing=False, val=1.0), Module(Model(False))
    [metrics] = trainer.validate(module, DataLoader(ds, 4), verbose=False)
    return {"gathered": torch.cat(gathered).tolist(), "predicted": trainer.predict(module, early), **metrics}


def on_ranks(count, name, function, *arguments, **options):
    def main(rank):
        os.dup2(2, 1)
        if count > 1:
            os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
            os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
            store = Path(f"{name}.store").resolve().as_uri()
            torch.distributed.init_process_group("gloo", store, rank=rank, world_size=count)
        Path(f"{name}-{rank}.json").write_text(json.dumps(function(*arguments, **options)))
        if count > 1:
            torch.distributed.barrier()

    ranks = [multiprocessing.get_context("fork").Process(target=main, args=(n,)) for n in range(count)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(120)
        process.kill()
    files = sorted(Path().glob(f"{name}-?.json"))
    return [json.loads(file.read_text()) for file in files] or [process.exitcode for process in ranks]


if __name__ == "__main__":
    assert transformers.BertForSequenceClassification  # Imports it, once.
    ds = atdata.load_dataset(sys.argv[1], split="train")
    # Made before there are ranks, as a script that leaves the launch to its framework does.
    loader = DataLoader(ds, 4, True, seed=0)
    report = {"evaluation": on_ranks(2, "evaluation", evaluate, ds, DataLoader(ds, 1))}
    for framework in (under_lightning, under_fabric, under_accelerate, under_transformers):
        name = framework.__name__.removeprefix("under_")
        whole, broken = Path(f"{name}-whole"), Path(f"{name}-broken")
        report[name] = {
            "whole": on_ranks(2, f"{name}.whole", train, framework, loader, whole),
            "killed": on_ranks(2, f"{name}.killed", train, framework, loader, broken, killed=True),
            "resumed": on_ranks(2, f"{name}.resumed", train, framework, loader, broken, resume=True),
            "alone": on_ranks(1, f"{name}.alone", train, framework, loader, whole, resume=True),
        }
    sized, budget = atdata.load_dataset(sys.argv[2], split="train"), atdata.Budget("size", int(sys.argv[3]))
    report["budget"] = {
        "two": on_ranks(2, "budget.two", under_a_budget, sized, budget, [None, 6]),
        "one": on_ranks(1, "budget.one", under_a_budget, sized, budget, range(1, 10)),
    }
    print(json.dumps(report))
