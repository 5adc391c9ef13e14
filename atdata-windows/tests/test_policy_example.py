import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "train_policy.py"


@pytest.mark.slow
def test_the_example_s_policy_learns_to_reach_the_goal(tmp_path):
    command = [sys.executable, EXAMPLE, tmp_path / "episodes"]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    before, after = map(int, re.findall(r"training: (\d+)%", output))
    assert before < 10 and after > 90, output
