"""accelerate on one rank."""

import pytest
from accelerate import Accelerator

import atdata
from atdata.torch import DataLoader
from support.training_data import damage, steps

pytestmark = pytest.mark.slow

LOADERS = {
    "length": lambda ds: DataLoader(ds, 7, True, seed=0),
    "no length": lambda ds: DataLoader(ds.filter(lambda item: item.number % 3), 4, True, seed=0),
    "budget": lambda ds: DataLoader(ds, atdata.Budget("number", 100), True, seed=0),
}
kinds = pytest.mark.parametrize("make", LOADERS.values(), ids=LOADERS)


@kinds
def test_a_saved_state_counts_the_batches_received_and_not_the_one_held_ahead(ds, make):
    first, second, plain = Accelerator(cpu=True), Accelerator(cpu=True), make(ds)
    loader = first.prepare(make(ds))
    got = steps(loader) + steps(loader, 2)
    first.save_state("saved")
    resumed = second.prepare(make(ds))
    second.load_state("saved")
    assert got + steps(resumed) + steps(resumed) == steps(plain) + steps(plain) + steps(plain)


@kinds
def test_accumulated_gradients_are_applied_at_the_end_of_each_epoch(ds, make):
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=4)
    loader, other = accelerator.prepare(make(ds), make(ds))
    for _ in range(2):
        synced = []
        for _ in loader:
            steps(other, 1)  # As an evaluation that is left early.
            with accelerator.accumulate():
                synced.append(accelerator.sync_gradients)
        assert len(synced) % 4 and synced == [n % 4 == 3 for n in range(len(synced) - 1)] + [True]
    assert not accelerator.gradient_state.in_dataloader


def test_an_error_comes_after_the_batch_before_it(ds, tmp_path):
    damage(tmp_path / "ds" / "train-000000.tar", 5)
    loader = Accelerator(cpu=True).prepare(DataLoader(ds, 2))
    loop = iter(loader)
    assert steps(loop, 2) == [[0, 1], [2, 3]]
    for _ in range(2):
        with pytest.raises(atdata.ShardError):
            next(loop)
    assert loader.state_dict()["stages"] == [[1, 4]]
