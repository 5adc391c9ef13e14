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
    for step in range(1, 41):
        paths = [run / f"tokens-{step:03d}-rank-{rank}-of-{ranks}.npy" for rank in range(ranks)]
        if all(path.exists() and path.stat().st_size > 4 * 128 * 8 // ranks for path in paths):
            found[step] = np.concatenate([np.load(path) for path in paths]).tolist()
    return found


def test_killed_on_two_ranks_and_resumed_on_one_it_sees_the_tokens_of_an_unbroken_run(tmp_path, capsys):
    example, data = runpy.run_path(str(EXAMPLE)), tmp_path / "corpora"
    example["prepare"](data)
    example["train"](data, tmp_path / "whole", 0)
    losses = list(map(float, re.findall(r"loss (\S+)", capsys.readouterr().out)))
    assert losses[-1] < losses[0] - 0.5
    with torchrun(EXAMPLE, "train", data, tmp_path / "broken", "--pause=0.1") as launcher:
        assert any(line.startswith("saved step 10,") for line in launcher.stdout)
    example["train"](data, tmp_path / "broken", 0)

    whole, before, after = (
        tokens_in(tmp_path / "whole", 1),
        *(tokens_in(tmp_path / "broken", n) for n in (2, 1)),
    )
    assert len(whole) == 40 and 10 < min(after) < 40
    assert before | after == after | before == whole
