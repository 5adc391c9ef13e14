"""A state that was changed after it was saved is refused as such."""

import pytest

import atdata
from atdata.errors import CheckpointError


@pytest.fixture
def run(tmp_path):
    ds = atdata.write_dataset(({"ids": [n] * n} for n in range(6)), tmp_path / "data")["train"]
    return lambda: ds.shuffled(atdata.Budget("ids", 9), seed=0)


def test_virtual_ranks_do_not_suit_an_exact_shuffle(run):
    next(first := run())
    with pytest.raises(CheckpointError, match="malformed: its virtual ranks"):
        run().load_state_dict(first.state_dict() | {"version": 3, "mark": [1, None, None, None]})


@pytest.mark.parametrize("most", ["8e", "-", ".", "-3", "0", "1e+999", "9" * 400], ids=lambda text: text[:5])
def test_a_budget_must_be_a_positive_number(run, most):
    next(first := run())
    state = first.state_dict()
    with pytest.raises(CheckpointError, match="The checkpoint"):
        run().load_state_dict(state | {"batches": state["batches"].replace(", 9)", f", {most})")})
