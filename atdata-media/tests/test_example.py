import os
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples" / "train_pictures.py"


def test_the_example_learns_from_random_crops_of_jpegs(tmp_path):
    command, environment = (
        [sys.executable, EXAMPLE, tmp_path / "shapes"],
        os.environ | {"OMP_NUM_THREADS": "1"},
    )
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert float(re.search(r"test accuracy: ([\d.]+)%", done.stdout)[1]) > 90
    with tarfile.open(tmp_path / "shapes" / "train-000000.tar") as archive:
        assert archive.getnames()[:2] == ["000000.jpg", "000000.cls"]


def test_the_detector_learns_from_boxes_that_follow_the_crops(tmp_path):
    command = [sys.executable, EXAMPLE.with_name("train_detector.py"), tmp_path / "scenes"]
    done = subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "classes: disc, square, cross" in done.stdout
    assert min(map(float, re.search(r"precision: ([\d.]+)%, recall: ([\d.]+)%", done.stdout).groups())) > 85
