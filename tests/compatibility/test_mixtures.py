import json

import pytest

import atdata
from compatibility.mixtures import CHECKPOINTS, ORDERS, listed, views

CASES = {" ".join(case["of"]): case for case in map(json.loads, CHECKPOINTS.read_text().splitlines())}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return views(tmp_path_factory.mktemp("documents"))


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_checkpoint_of_a_view_that_is_made_again_goes_on_in_its_old_order_twice(made, case):
    name, order = case["of"]
    first, second = ORDERS[order](made[name]), ORDERS[order](made[name])
    first.load_state_dict(case["state"])
    batch = next(first)
    second.load_state_dict(first.state_dict())
    assert listed([batch, *second]) == case["rest"]


def test_a_loaders_workers_read_the_old_packs_and_in_the_next_epoch_the_new(made):
    case, packed = CASES["pack of a mix exact"], made["pack of a mix"]
    loader = atdata.torch.DataLoader(packed, 3, True, seed=3, num_workers=1, worker_init_fn=int)
    loader.load_state_dict(case["state"])
    assert listed(loader) == case["rest"] and listed(loader) == listed(packed.shuffled(3, seed=3, epoch=2))
