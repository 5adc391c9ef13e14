import json
import shutil

import pytest

import atdata
from atdata_index_folder import FolderIndex
from compatibility.store_additions import plain, relocate
from compatibility.store_release import STORED, WRITTEN_AT
from compatibility.store_views import ORDERS, views


@pytest.fixture(params=sorted(STORED.glob("*/views")), ids=lambda path: path.parent.name)
def stored(request, tmp_path):
    folder = shutil.copytree(request.param, tmp_path / "views")
    relocate(folder, WRITTEN_AT, tmp_path)
    return folder


def test_views_have_the_rows_that_they_had_whether_saved_or_made_again(stored):
    rows, index = json.loads((stored / "rows.json").read_text()), FolderIndex("team", stored / "catalog")
    for name, view in views(stored).items():
        assert (
            plain(atdata.load_dataset(f"@team/{name}", index=index, split=view._split or "train"))
            == rows[name]
        )
        assert plain(view) == rows[name]
    assert rows["renumbered"] == [[["label", label]] for label in (0, 1, 2, 0)]
    assert json.loads(index.read_record("windows", 1))["format"] == 3


def test_stored_column_files_answer_without_the_samples(stored, monkeypatch):
    steps = atdata.load_dataset(stored / "steps", split="train")
    monkeypatch.setattr("atdata._shards.reader.ShardReader.read", None)
    assert steps.column("episode").tolist() == [n // 7 for n in range(24)]
    assert steps.column("text")[21] == "step 1"


def test_stored_checkpoints_resume_with_the_same_batches(stored):
    cases = [json.loads(line) for line in (stored / "checkpoints.jsonl").read_text().splitlines()]
    assert 3 in {case["state"]["version"] for case in cases}
    made = views(stored)
    for case in cases:
        iterator = ORDERS[case["order"]](made[case["view"]], **case["ranks"])
        iterator.load_state_dict(case["state"])
        assert list(map(plain, iterator)) == case["rest"]
