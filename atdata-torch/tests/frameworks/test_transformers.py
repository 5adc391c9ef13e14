"""`atdata.transformers.Trainer` on one rank."""

import os
import shutil
from pathlib import Path

import pytest
import torch
import transformers

import atdata
from atdata.errors import ArgumentError, AtdataWarning, CheckpointError, UnsupportedError
from atdata.torch import DataLoader
from atdata.transformers import Trainer
from support.training_data import UNEVEN, flat, steps, uneven

pytestmark = pytest.mark.slow

STORED = Path(__file__).parents[3] / "tests/compatibility/checkpoints/transformers-1.1.0.json"


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.seen = torch.nn.Linear(3, 1), []

    def forward(self, values, number, labels=None):
        self.seen.append(number.tolist())
        return {"loss": self.layer(values).mean(), "logits": number}


def trainer(ds, size=8, collator=None, budget=None, group_by=None, **options):
    quiet = {"report_to": "none", "disable_tqdm": True, "logging_strategy": "no", "use_cpu": True}
    options = {"num_train_epochs": 2, "save_steps": 1, "per_device_train_batch_size": size} | options
    arguments = transformers.TrainingArguments("saved", **quiet, **options)
    return Trainer(Model(), arguments, collator, ds, budget=budget, group_by=group_by)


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


@pytest.fixture(scope="module")
def sized(tmp_path_factory):
    return uneven(tmp_path_factory.mktemp("sized"))


def three_epochs(sized, seed):
    loader = DataLoader(sized, UNEVEN, True, seed=seed)
    return [steps(loader) for _ in range(3)]


@pytest.mark.usefixtures("ds")
@pytest.mark.parametrize(
    ("seed", "accumulation", "updates"), [(1, 1, [6, 7, 6]), (1, 3, [2, 3, 2]), (5, 2, [4, 3, 4])]
)
def test_under_a_budget_each_epoch_is_whole_and_every_checkpoint_resumes(sized, seed, accumulation, updates):
    options = {"budget": UNEVEN, "seed": seed, "gradient_accumulation_steps": accumulation}
    epochs, unbroken = three_epochs(sized, seed), trainer(sized, num_train_epochs=3, **options)
    unbroken.train()
    assert unbroken.model.seen == flat(epochs)
    assert (unbroken.state.global_step, unbroken.state.epoch) == (unbroken.state.max_steps, 3)
    assert (unbroken.state.max_steps, unbroken.lr_scheduler.get_last_lr()[0]) == (sum(updates), 0)
    taken = [e[n : n + accumulation] for e in epochs for n in range(0, len(e), accumulation)]
    for step in range(1, sum(updates) + 1):
        resumed = trainer(sized, num_train_epochs=3, save_strategy="no", **options)
        resumed.train(f"saved/checkpoint-{step}")
        assert resumed.model.seen == flat(taken[step:]), step
        assert torch.equal(resumed.model.layer.weight, unbroken.model.layer.weight), step


@pytest.mark.usefixtures("ds")
@pytest.mark.parametrize(
    ("options", "count", "saved"),
    [
        ({"max_steps": 14}, 14, 13),
        ({"max_steps": 13}, 13, 13),
        ({"num_train_epochs": 1.5}, 10, 7),
        ({"num_train_epochs": 3, "save_strategy": "epoch"}, 19, 13),
    ],
    ids=str,
)
def test_under_a_budget_a_run_is_as_long_as_asked(sized, options, count, saved):
    whole = flat(three_epochs(sized, 1))[:count]
    assert train(sized, budget=UNEVEN, seed=1, **options) == whole
    assert train(sized, saved, budget=UNEVEN, seed=1, **options) == whole[saved:]


def test_groups_and_what_a_budget_refuses(ds, monkeypatch):
    grouped = atdata.mix({"a": ds[:20], "b": ds[20:]}, {"a": 2, "b": 1}, tag="source")
    whole = train(grouped, group_by="source")
    assert sorted(flat(whole[:5])) == sorted(flat(whole[5:])) == list(range(30))
    assert all(len({number < 20 for number in batch}) == 1 for batch in whole)
    assert train(grouped, 7, group_by="source") == whole[7:]

    budget = atdata.Budget("number", 100)
    whole = train(ds, budget=budget)
    assert train(ds, 2, budget=budget, size=3, save_strategy="no") == whole[2:]
    with pytest.raises(CheckpointError, match="1 batches an update"):
        train(ds, 2, budget=budget, gradient_accumulation_steps=2)
    for other in (None, atdata.Budget("number", 50)):
        with pytest.raises(CheckpointError, match="Budget"):
            train(ds, 2, budget=other)
    with pytest.raises(ArgumentError, match="not 100"):
        train(ds, budget=100)
    with pytest.raises(ArgumentError, match="is a list"):
        train(list(ds), budget=budget)
    monkeypatch.delattr(transformers.Trainer, "_run_epoch")
    with pytest.raises(UnsupportedError, match="cut them short"):
        train(ds, budget=budget)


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
