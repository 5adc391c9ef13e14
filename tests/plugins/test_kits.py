"""The kits can fail: each fault is noticed by the test that is meant for it."""

import runpy
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support.installing import python

BROKEN = Path(__file__).with_name("broken_back_ends.py")
NOTICED_BY = runpy.run_path(str(BROKEN))["NOTICED_BY"]


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """For each test class, its tests' outcomes: passed, failure, error or skipped."""
    folder = tmp_path_factory.mktemp("kits")
    shutil.copy(BROKEN, folder / "test_broken.py")
    command = ["-m", "pytest", "--tb=line", "--junit-xml=report.xml"]
    # With CI set, pytest explains a failed comparison in full, which must not take long.
    python(*command, cwd=folder, check=False, CI="true", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    found = {}
    for case in ElementTree.parse(folder / "report.xml").iter("testcase"):
        outcome = case[0].tag if len(case) else "passed"
        found.setdefault(case.get("classname").rpartition(".")[2], set()).add(outcome)
    return found


@pytest.mark.parametrize("back_end", NOTICED_BY)
@pytest.mark.slow
def test_a_fault_is_noticed(back_end, outcomes):
    assert "failure" in outcomes[back_end] and "error" not in outcomes[back_end]


@pytest.mark.parametrize("back_end", ["TestSoundCodec", "TestSoundSource"])
def test_the_same_back_end_without_a_fault_passes(back_end, outcomes):
    assert outcomes[back_end] == {"passed"}
