"""Lightning and Fabric on one rank, with the callback that the entry point adds."""

import pickle
import shutil
import sys

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import Callback

import atdata
from atdata.errors import UnsupportedError
from atdata.torch import DataLoader
from support.training_data import flat, steps

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning"),
]


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.seen, self.validated = torch.nn.Linear(3, 1), [], []

    def training_step(self, batch):
        self.seen.append((self.current_epoch, batch.number.tolist()))
        return self.layer(batch["values"]).mean()

    def validation_step(self, batch):
        self.log("mean", batch.number.float().mean())

    def on_validation_end(self):
        self.validated.append(self.current_epoch)

    def predict_step(self, batch):
        return batch.number.tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1e-6)


class Saver(Callback):
    """Saves at every kind of moment, and notes how many steps had been taken."""

    def __init__(self):
        self.saved = {}

    def save(self, trainer, module, moment):
        name = f"{moment}-{len(module.seen)}.ckpt"
        trainer.save_checkpoint(name)
        self.saved[name] = len(module.seen)

    def on_train_epoch_start(self, trainer, module):
        self.save(trainer, module, "epoch_start")

    def on_train_batch_start(self, trainer, module, *_):
        self.save(trainer, module, "batch_start")

    def on_train_batch_end(self, trainer, module, *_):
        self.save(trainer, module, "batch_end")

    def on_validation_end(self, trainer, module):
        self.save(trainer, module, "validation")

    def on_train_epoch_end(self, trainer, module):
        self.save(trainer, module, "epoch_end")


def trainer(**options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return lightning.Trainer(
        accelerator="cpu", enable_checkpointing=False, num_sanity_val_steps=0, **quiet, **options
    )


def fit(loader, resume=None, **options):
    module = Module()
    validation = DataLoader(loader.dataset.filter(bool).filter(lambda item: item.number < 2), 2)
    trainer(**options).fit(module, loader, validation, ckpt_path=resume)
    return module


LOADERS = {
    "length": lambda ds: DataLoader(ds, 12, True, seed=0),
    "no length": lambda ds: DataLoader(ds.filter(lambda item: item.number % 5), 8, True, seed=0),
    "budget": lambda ds: DataLoader(ds[:9], atdata.Budget("number", 20), True, seed=0),
}


@pytest.mark.parametrize("limit", [{"max_epochs": 2}, {"max_steps": 8}], ids=["epochs", "steps"])
@pytest.mark.parametrize("kind", LOADERS)
def test_a_checkpoint_of_any_moment_resumes_exactly(ds, kind, limit):
    saver, plain = Saver(), LOADERS[kind](ds)
    whole = fit(LOADERS[kind](ds), callbacks=[saver], **limit).seen
    expected = [(epoch, numbers) for epoch in range(4) for numbers in steps(plain)]
    assert whole == (expected[:8] if "max_steps" in limit else [s for s in expected if s[0] < 2])
    resumed = {name: fit(LOADERS[kind](ds), name, **limit).seen for name, n in saver.saved.items() if n < 5}
    assert len(resumed) > 10 and resumed == {name: whole[saver.saved[name] :] for name in resumed}


@pytest.mark.parametrize("kind", ["length", "no length"])
@pytest.mark.parametrize("first", ["batch_end-3", "epoch_end-3", "batch_end-2"])
def test_a_resumed_run_resumes_again(ds, kind, first):
    whole, saver = fit(LOADERS[kind](ds), callbacks=[Saver()], max_epochs=2).seen, Saver()
    shutil.copy(f"{first}.ckpt", "first.ckpt")
    fit(LOADERS[kind](ds), "first.ckpt", callbacks=[saver], max_epochs=2)
    assert fit(LOADERS[kind](ds), "batch_end-2.ckpt", max_epochs=2).seen == whole[int(first[-1]) + 2 :]


@pytest.mark.parametrize("limit", [{"max_steps": 8}, {"max_epochs": 2}], ids=["steps", "epochs"])
@pytest.mark.parametrize("stop", [3, 4, 6])
@pytest.mark.parametrize("kind", ["length", "no length"])
def test_a_run_that_max_steps_stopped_goes_on_inside_its_epoch(ds, kind, stop, limit):
    first = trainer(max_steps=stop, limit_val_batches=0)
    first.fit(Module(), LOADERS[kind](ds))
    first.save_checkpoint("stopped.ckpt")
    whole = fit(LOADERS[kind](ds), **limit).seen
    assert fit(LOADERS[kind](ds), "stopped.ckpt", **limit).seen == whole[stop:]


@pytest.mark.parametrize(("saved", "taken"), [("batch_end-2", 12), ("batch_end-5", 30), ("validation-5", 30)])
@pytest.mark.parametrize("size", [4, 16])
def test_another_batch_size_loses_no_sample_and_no_validation(ds, size, saved, taken):
    before = fit(DataLoader(ds, 6, True, seed=0), callbacks=[Saver()], max_epochs=2).seen
    after = fit(DataLoader(ds, size, True, seed=0), f"{saved}.ckpt", max_epochs=2)
    assert flat(numbers for _, numbers in after.seen) == flat(numbers for _, numbers in before)[taken:]
    assert after.validated == [0, 1][taken == 30 :]


@pytest.mark.parametrize("saved", [1, 3, 4, 8])
def test_a_shorter_loader_that_is_cycled_resumes_exactly(ds, saved):
    class Two(Module):
        def training_step(self, batches):
            self.seen.append([batch.number.tolist() for batch in batches])
            return self.layer(batches[0]["values"]).mean()

    def run(resume=None, **options):
        loaders = [DataLoader(ds, 6, True, seed=0), DataLoader(ds[:6], 3, True, seed=1)]
        trainer(max_epochs=2, limit_val_batches=0, **options).fit(module := Two(), loaders, ckpt_path=resume)
        return module.seen

    whole = run(callbacks=[Saver()])
    assert len(whole) == 10 and run(f"batch_end-{saved}.ckpt") == whole[saved:]


def test_a_drawn_seed_outlasts_a_checkpoint_between_epochs(ds):
    whole = fit(DataLoader(ds, 12, True), callbacks=[Saver()], max_epochs=2).seen
    assert fit(DataLoader(ds, 12, True), "epoch_end-3.ckpt", max_epochs=2).seen == whole[3:]


def test_a_mean_is_weighted_by_the_samples_in_each_batch(ds):
    [metrics] = trainer().validate(Module(), DataLoader(ds[:10], 8), verbose=False)
    assert metrics["mean"] == pytest.approx(4.5)


def test_floats_take_the_trainers_precision_and_whole_numbers_stay(ds):
    seen = fit(DataLoader(ds, 30), max_epochs=1, precision="bf16-true").seen
    assert seen == [(0, list(range(30)))] and type(seen[0][1][0]) is int


def test_predicting_leaves_no_sample_out(ds):
    class Own(Module):
        def predict_dataloader(self):
            return DataLoader(ds[:6], 4, drop_last=True)

    assert trainer().predict(Own()) == [[0, 1, 2, 3], [4, 5]]
    assert trainer().predict(
        Module(), DataLoader(ds[:3], None, collate_fn=lambda item: atdata.torch.collate([item]))
    )


def test_a_trainer_still_pickles(ds):
    assert list(map(type, pickle.loads(pickle.dumps(trainer())).callbacks)) == list(
        map(type, trainer().callbacks)
    )


def test_a_program_without_atdata_gets_no_callback_and_a_late_import_is_refused(ds, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delitem(sys.modules, "atdata")
        bare = trainer(max_epochs=1, limit_val_batches=0)
    assert bare.callbacks == []
    monkeypatch.setattr("atdata_torch.lightning.made", False)
    with pytest.raises(UnsupportedError, match="before making the Trainer"):
        bare.fit(Module(), DataLoader(ds, 30))


def test_a_private_name_that_has_gone_is_refused(ds, monkeypatch):
    fit(DataLoader(ds, 12), callbacks=[Saver()], max_epochs=1)
    monkeypatch.delattr("lightning.pytorch.loops.fit_loop._FitLoop.on_load_checkpoint")
    monkeypatch.delattr("lightning.pytorch.utilities.CombinedLoader._load_state_dicts")
    with pytest.raises(UnsupportedError, match="differs from those"):
        fit(DataLoader(ds, 12), "batch_end-1.ckpt", max_epochs=1)


def test_fabric_resumes_a_later_epoch(ds):
    fabric = lightning.Fabric(accelerator="cpu")
    first, second = fabric.setup_dataloaders(LOADERS["length"](ds), LOADERS["length"](ds))
    steps(first)
    loop = iter(first)
    next(loop)
    fabric.save("saved.ckpt", {"loader": first})
    fabric.load("saved.ckpt", {"loader": second})
    assert second.state_dict() == first.state_dict() and second.sampler.epoch == 1
    assert [steps(second), steps(second)] == [steps(loop), steps(first)]
