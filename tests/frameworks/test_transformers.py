"""`atdata.transformers.Trainer` on one rank."""

import os
import shutil
from pathlib import Path

import pytest
import torch
import transformers

import atdata
from atdata.errors import AtdataWarning, CheckpointError
from atdata.transformers import Trainer
from support.training_data import flat

STORED = Path(__file__).parents[1] / "compatibility" / "checkpoints" / "transformers-1.1.0.json"


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.seen = torch.nn.Linear(3, 1), []

    def forward(self, values, number, labels=None):
        self.seen.append(number.tolist())
        return {"loss": self.layer(values).mean(), "logits": number}


def trainer(ds, size=8, collator=None, **options):
    quiet = {"report_to": "none", "disable_tqdm": True, "logging_strategy": "no", "use_cpu": True}
    options = {"num_train_epochs": 2, "save_steps": 1, "per_device_train_batch_size": size} | options
    return Trainer(Model(), transformers.TrainingArguments("saved", **quiet, **options), collator, ds)


def train(ds, resume=None, **options):
    made = trainer(ds, **options)
    made.train(resume and f"saved/checkpoint-{resume}")
    return made.model.seen


@pytest.mark.parametrize("length", [True, False])
def test_every_checkpoint_resumes_exactly_without_replay(ds, length):
    decoded = []
    ds = ds.map(lambda item: decoded.append(item.number) or item)
    ds, options = (ds, {}) if length else (ds.filter(bool), {"max_steps": 8})
    whole = train(ds, **options)
    assert sorted(flat(whole[:4])) == sorted(flat(whole[4:])) == list(range(30)) and whole[:4] != whole[4:]
    for step in (6, 4, 3):
        decoded.clear()
        assert train(ds, step, **options) == whole[step:]
        assert decoded == flat(whole[step:])


def test_the_state_that_release_1_1_stored_resumes(ds):
    whole = train(ds)
    shutil.copy(STORED, "saved/checkpoint-6/atdata_state.json")
    assert train(ds, 6) == whole[6:]


def test_the_batch_may_be_split_otherwise_but_not_changed(ds):
    whole = flat(train(ds))
    assert flat(train(ds, 2, size=4, gradient_accumulation_steps=2, save_strategy="no")) == whole[16:]
    with pytest.raises(CheckpointError, match="8 samples an update"):
        train(ds, 2, size=4)
    with pytest.raises(CheckpointError, match="dataloader_drop_last"):
        train(ds, 5, dataloader_drop_last=True)
    with pytest.raises(CheckpointError, match="other data"):
        train(ds[1:], 2)
    os.remove("saved/checkpoint-2/atdata_state.json")
    with pytest.raises(CheckpointError, match="ignore_data_skip"):
        train(ds, 2)
    with pytest.warns(AtdataWarning, match="afresh"):
        assert flat(train(ds, 2, ignore_data_skip=True))[:30] == whole[:30]


@pytest.mark.parametrize("remove", [True, False])
def test_columns_give_the_batch_that_the_default_collator_makes_of_rows(ds, remove):
    @atdata.packable
    class Wide:
        values: list[int]
        number: float
        label: int
        text: str
        unused: bool

    wide = atdata.write_dataset([Wide([n, 1], n / 2, n, "a", True) for n in range(4)], "wide")["train"]
    columns, rows = (
        next(iter(trainer(wide, 4, collator, remove_unused_columns=remove).get_train_dataloader()))
        for collator in (None, lambda rows: transformers.default_data_collator(rows))
    )
    assert "labels" in rows and ("unused" in rows) != remove
    torch.testing.assert_close(columns, rows)


def test_prediction_gives_each_sample_once_in_order(ds):
    labelled = ds.map(lambda item: {"values": item.values, "number": item.number, "labels": 0})
    assert trainer(ds).predict(labelled).predictions.tolist() == list(range(30))
