"""The examples of asking and editing run as a user would run them."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import atdata
from support.launching import torchrun

EXAMPLES = Path(__file__).parent.parent / "examples"
pytestmark = pytest.mark.slow


def test_a_messy_folder_becomes_a_named_version_that_trains(tmp_path):
    command = [sys.executable, EXAMPLES / "clean_pictures.py"]
    output = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert float(re.search(r"Accuracy: ([\d.]+)", output)[1]) > 0.95
    clean = atdata.concatenate(atdata.load_dataset("@local/clean-digits").values())
    assert len(clean) == 537 - 9 and set(clean.column("image.width")) == {32}
    assert all(row["path"].split("/")[1].startswith(row["class_name"]) for row in clean)


def test_two_ranks_score_a_dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with torchrun(EXAMPLES / "score_digits.py") as launcher:
        assert "of 1797 digits have a loss over 1" in launcher.stdout.read()
        assert launcher.wait() == 0
    scored = atdata.load_dataset("@local/scored-digits", split="train")
    pixels, labels = scored.column("pixels"), scored.column("label")
    means = np.stack([pixels[labels == label].mean(0) for label in range(10)])
    logits = -((pixels[:, None] - means) ** 2).sum(2)
    expected = np.log(np.exp(logits).sum(1)) - logits[np.arange(len(labels)), labels]
    assert np.allclose(scored.column("loss"), expected, atol=1e-3)
