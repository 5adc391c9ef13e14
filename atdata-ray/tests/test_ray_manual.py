import re
from pathlib import Path

import pytest

import atdata

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ray")]


def test_the_manuals_examples_run(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[2] / "docs" / "ray.md").read_text()
    exec(
        "\n".join(re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)),
        {"__name__": "__main__"},
    )
    scored = atdata.load_dataset("scored", split="train")
    assert [(sample.label, sample.brightness) for sample in scored] == [
        (n % 10, n % 256) for n in range(1000)
    ]
