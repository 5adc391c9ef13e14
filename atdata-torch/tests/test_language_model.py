"""The example that mixes and packs, on real ranks."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

from support.launching import torchrun

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples" / "train_language_model.py"


def tokens_in(run, ranks):
    """Return each step's global batch, of the steps that all of this many ranks have taken."""
    found = {}
    for step in range(40):
        paths = [run / f"tokens-{step:03d}-rank-{rank}-of-{ranks}.npy" for rank in range(ranks)]
        if all(path.exists() and path.stat().st_size > 4 * 128 * 8 // ranks for path in paths):
            found[step] = np.concatenate([np.load(path) for path in paths]).tolist()
    return found


def test_killed_steered_and_resumed_on_other_ranks_it_is_a_run_that_was_steered_all_along(tmp_path, capsys):
    example, data, broken = runpy.run_path(str(EXAMPLE)), tmp_path / "corpora", tmp_path / "broken"
    example["prepare"](data)
    example["train"](data, tmp_path / "whole", 0, 30, 27)
    printed = capsys.readouterr().out
    losses = list(map(float, re.findall(r"loss ([0-9.]+)", printed)))
    assert losses[-1] < losses[0] - 0.5 and printed.endswith("rows {'code': 144, 'prose': 176}\n")
    with torchrun(EXAMPLE, "train", data, broken, "--pause=0.3") as launcher:
        assert any(line.startswith("saved step 9,") for line in launcher.stdout)
    with torchrun(EXAMPLE, "train", data, broken, "--anneal-at=30", "--spike-at=27", ranks=4) as launcher:
        assert "skipping step 27" in launcher.stdout.read() and launcher.wait() == 0

    whole, before, after = tokens_in(tmp_path / "whole", 1), tokens_in(broken, 2), tokens_in(broken, 4)
    assert sorted(whole) == [*range(27), *range(28, 40)] and 10 <= min(after) < 27
    assert before | after == after | before == whole
