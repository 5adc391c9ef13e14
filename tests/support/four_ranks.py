"""Two data ranks by two tensor ranks, on gloo. Prints each rank's batches under each framework.

The frameworks are imported once, and every rank is a fork of this process.
"""

import json
import multiprocessing
import os
import sys
from pathlib import Path

import accelerate
import lightning
import torch
import torch.distributed.checkpoint as dcp
import transformers
from lightning.fabric.strategies import ModelParallelStrategy as FabricStrategy
from lightning.pytorch.strategies import ModelParallelStrategy
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import atdata
from atdata.torch import DataLoader
from atdata.transformers import Trainer

RANKS, SIZES = 4, {"data_parallel_size": 2, "tensor_parallel_size": 2}


def numbers(batches):
    return [batch.number.tolist() for batch in batches]


def mesh():
    return init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp_replicate", "tp"))


def with_a_group(ds, early):
    """A layer that is split over ranks gives the right result only if they have the same batch."""
    own = mesh()
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.ReLU(), torch.nn.Linear(4, 1))
    loader = DataLoader(ds, 4, True, seed=0, group=own.get_group("dp_replicate"))
    batches = list(loader)
    expected = [model(batch.values) for batch in batches]
    parallelize_module(model, own["tp"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
    for batch, wanted in zip(batches, expected, strict=True):
        assert torch.allclose(model(batch.values), wanted, atol=1e-4)
    return numbers(batches)


def resumed_by_dcp(ds, early):
    first, second = (DataLoader(ds, 4, True, seed=0, group=mesh()["dp_replicate"]) for _ in range(2))
    batch = next(iter(first))
    dcp.save({"loader": first}, checkpoint_id="saved")
    dcp.load({"loader": second}, checkpoint_id="saved")
    return numbers([batch, *second])


def without_a_group(ds, early):
    mesh()
    try:
        return numbers(DataLoader(ds, 4, True, seed=0))
    except atdata.errors.UnsupportedError as error:
        return str(error)


def under_fabric(ds, early):
    strategy = FabricStrategy(lambda model, mesh: model, **SIZES)
    fabric = lightning.Fabric(accelerator="cpu", devices=RANKS, strategy=strategy)
    fabric.launch()
    return numbers(fabric.setup_dataloaders(early))


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.seen = torch.nn.Linear(3, 1), []

    def configure_model(self):
        pass

    def forward(self, values, number):
        self.seen.append(number.tolist())
        return {"loss": self.layer(values).mean()}

    def training_step(self, batch):
        return self(**batch)["loss"]

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def under_lightning(ds, early):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    strategy = ModelParallelStrategy(**SIZES)
    trainer = lightning.Trainer(accelerator="cpu", devices=RANKS, strategy=strategy, max_epochs=1, **quiet)
    trainer.fit(model := Model(), DataLoader(ds, 4, True, seed=0))
    return model.seen


def under_accelerate(ds, early):
    accelerator = accelerate.Accelerator(cpu=True)
    accelerator.state.device_mesh = mesh()  # It makes one itself only on accelerators.
    return numbers(accelerator.prepare(early))


def under_transformers(ds, early):
    options = {
        "report_to": "none",
        "disable_tqdm": True,
        "save_strategy": "no",
        "use_cpu": True,
        "data_seed": 0,
    }
    arguments = transformers.TrainingArguments(
        "run", num_train_epochs=1, per_device_train_batch_size=4, **options
    )
    trainer = Trainer(model := Model(), arguments, train_dataset=ds)
    model._tp_size = 2  # What loading a model with a tensor-parallel plan leaves.
    trainer.train()
    return model.seen


def on_ranks(function, *arguments):
    name = function.__name__

    def main(rank):
        os.dup2(2, 1)
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="4", LOCAL_WORLD_SIZE="4")
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
        store = Path(f"{name}.store").resolve().as_uri()
        torch.distributed.init_process_group("gloo", store, rank=rank, world_size=RANKS)
        Path(f"{name}-{rank}.json").write_text(json.dumps(function(*arguments)))
        torch.distributed.barrier()

    ranks = [multiprocessing.get_context("fork").Process(target=main, args=(n,)) for n in range(RANKS)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(60)
        process.kill()
    return [json.loads(file.read_text()) for file in sorted(Path().glob(f"{name}-?.json"))]


if __name__ == "__main__":
    ds = atdata.load_dataset(sys.argv[1], split="train")
    early = DataLoader(ds, 4, True, seed=0)  # Made before there are ranks.
    runs = (
        with_a_group,
        resumed_by_dcp,
        without_a_group,
        under_fabric,
        under_lightning,
        under_accelerate,
        under_transformers,
    )
    print(json.dumps({run.__name__: on_ranks(run, ds, early) for run in runs}))
