"""Real ranks, under torchrun with gloo on loopback."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from support.launching import torchrun

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples" / "train_digits.py"


def output_of(*arguments):
    with torchrun(*arguments) as launcher:
        output = launcher.stdout.read()
        assert launcher.wait() == 0
    return output


def test_the_example_is_killed_resumes_and_ends_with_the_same_weights(tmp_path):
    data, whole, broken = tmp_path / "digits", tmp_path / "whole", tmp_path / "broken"
    subprocess.run([sys.executable, EXAMPLE, "prepare", data], check=True)
    unbroken = output_of(EXAMPLE, "train", data, whole)
    with torchrun(EXAMPLE, "train", data, broken, "--pause=0.1") as launcher:
        assert "saved step 30\n" in launcher.stdout
    assert not (broken / "weights.pt").exists()
    resumed = output_of(EXAMPLE, "train", data, broken, "--workers=1")

    step = int(re.match(r"resumed after step (\d+)", resumed)[1])
    assert step >= 30 and step % 24  # An epoch has 24 steps.
    expected, got = (torch.load(run / "weights.pt", weights_only=True) for run in (whole, broken))
    assert len(got) == 4 and all(torch.equal(got[name], expected[name]) for name in expected)
    assert resumed.splitlines()[-1] == unbroken.splitlines()[-1]
    assert int(re.search(r"(\d+) of 297 test digits", resumed)[1]) > 250


RANKS = """
import sys, pytest, torch.distributed as dist, atdata
from atdata.torch import DataLoader

ds = atdata.load_dataset(sys.argv[1], split="train")
early = DataLoader(ds, 8)
dist.init_process_group("gloo")
with pytest.raises(ValueError, match="init_process_group"):
    iter(early)
with pytest.raises(ValueError, match="pass a seed"):
    DataLoader(ds, 8, shuffle=True)
assert sum(map(len, DataLoader(ds, 8, world_size=1))) == 100
own = [number for batch in DataLoader(ds, 8) for number in batch.number.tolist()]
assert own == list(range(50 * dist.get_rank(), 50 * dist.get_rank() + 50))
dist.destroy_process_group()
print("done")
"""


def test_rank_and_world_size_come_from_torch_distributed(ds, tmp_path):
    (tmp_path / "ranks.py").write_text(RANKS)
    assert output_of(tmp_path / "ranks.py", tmp_path / "ds").count("done") == 2
