"""Ranks that share a batch, and `torch.distributed.checkpoint`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch.distributed.checkpoint as dcp

import atdata
from atdata.errors import ArgumentError
from atdata.torch import DataLoader
from support.training_data import make, steps

SCRIPT = Path(__file__).parents[3] / "tests" / "support" / "four_ranks.py"


@pytest.mark.slow
def test_two_data_ranks_by_two_tensor_ranks(tmp_path):
    ds = make(tmp_path / "ds", 43, 3)
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-P", SCRIPT, "ds"]
    done = subprocess.run(
        command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True, check=True
    )
    report = json.loads(done.stdout)
    assert ["Pass the data-parallel group" in text for text in report.pop("without_a_group")] == [True] * 4
    expected = [steps(ds.shuffled(4, seed=0, rank=rank // 2, world_size=2)) for rank in range(4)]
    assert report == dict.fromkeys(report, expected) and len(report) == 6


def test_a_group_is_a_group_and_stands_alone(tmp_path):
    ds = make(tmp_path, 4)
    with pytest.raises(ArgumentError, match="data-parallel group"):
        DataLoader(ds, group="dp")
    with pytest.raises(ArgumentError, match="either it or them"):
        DataLoader(ds, group=object(), rank=0)


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_a_distributed_checkpoint_holds_a_steered_run_and_one_of_release_1_1_loads(tmp_path):
    ds = make(tmp_path / "ds", 60)
    both = [ds[:30], ds[30:]]
    first = DataLoader(atdata.mix(both, [1, 0], 20), 4, True, seed=0)
    seen = steps(first, 2)
    dcp.save({"loader": first}, checkpoint_id=tmp_path / "new")
    second = DataLoader(atdata.mix(both, [1, 0], 30, changes={8: [0, 1]}), 11, True, seed=0)
    dcp.load({"loader": second}, checkpoint_id=tmp_path / "new")
    assert second.samples_at(1).column("number").tolist() == seen[1]
    assert [min(batch) >= 30 for batch in steps(second)] == [True, True]

    next(run := ds.shuffled(4, seed=0))
    state = {name: value for name, value in run.state_dict().items() if name != "steps"}
    dcp.save({"loader": state}, checkpoint_id=tmp_path / "old")
    dcp.load({"loader": (loader := DataLoader(ds, 4, True, seed=0))}, checkpoint_id=tmp_path / "old")
    assert steps(loader) == steps(run)
