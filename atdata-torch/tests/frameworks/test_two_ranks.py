"""Each framework on two gloo ranks. All the runs share one start of Python."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.training_data import UNEVEN, flat, make, uneven

pytestmark = pytest.mark.slow

SCRIPT = Path(__file__).parents[3] / "tests" / "support" / "two_ranks.py"
ALL = list(range(43))


def test_runs_that_are_killed_and_resumed_end_as_unbroken_ones(tmp_path):
    make(tmp_path / "ds", len(ALL), 3)
    sized = uneven(tmp_path / "sized")
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    # With -P, the modules beside the script hide none of the frameworks'.
    command = [sys.executable, "-P", SCRIPT, "ds", "sized", str(UNEVEN.most)]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-6000:]
    print(done.stderr)
    report = json.loads(done.stdout)

    first, second = report.pop("evaluation")
    assert sorted(first["gathered"]) == sorted(second["gathered"]) == ALL
    assert flat(first["predicted"] + second["predicted"]) == ALL
    assert first["mean"] == pytest.approx(21)

    budget = report.pop("budget")
    (first, first_resumed), (second, second_resumed) = budget["two"]
    updates = [own + other for own, other in zip(first, second, strict=True)]
    for epoch in (slice(3), slice(3, 7), slice(7, None)):
        assert sorted(flat(updates[epoch])) == list(range(len(sized)))
    assert (first_resumed, second_resumed) == (first[6:], second[6:])
    assert [flat(seen) for seen in budget["one"][0]] == [flat(updates[step:]) for step in range(1, 10)]

    assert list(report) == ["lightning", "fabric", "accelerate", "transformers"]
    for name, runs in report.items():
        whole = [rank["seen"] for rank in runs["whole"]]
        for epoch in (slice(6), slice(6, None)):
            assert sorted(flat(whole[0][epoch] + whole[1][epoch])) == ALL, name
        assert -signal.SIGKILL in runs["killed"], name
        assert [rank["seen"] for rank in runs["resumed"]] == [seen[8:] for seen in whole], name
        assert runs["resumed"][0]["weights"] == runs["whole"][0]["weights"], name
        assert sorted(flat(runs["alone"][0]["seen"])) == sorted(flat(whole[0][8:] + whole[1][8:])), name
