"""The passes of `atdata.text` give the same rows on a cluster."""

import pytest

import atdata
from atdata import text
from atdata_text import _reading

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ray"), pytest.mark.usefixtures("cluster")]


def test_near_copies_and_questions_are_found_by_tasks(tmp_path, monkeypatch):
    monkeypatch.setattr(_reading, "_TASK_ROWS", 40)
    rows = ({"n": n, "text": f"this is page {n % 70} of the book"} for n in range(200))
    ds = atdata.write_dataset(rows, tmp_path, max_shard_samples=90)["train"]
    unique = text.deduplicate(ds, "text", engine="ray")
    clean = text.decontaminate(unique, "text", ["is page 3 of the"], engine="ray")
    assert clean.column("n").tolist() == [n for n in range(70) if n != 3]
