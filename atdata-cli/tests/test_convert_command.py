import json
import sys

import pytest
from PIL import Image

import atdata


@pytest.fixture
def sources(tmp_path):
    for name, count in (("train.jsonl", 30), ("test.jsonl", 4)):
        (tmp_path / name).write_text("".join(json.dumps({"id": n, "text": "a"}) + "\n" for n in range(count)))


def test_several_sources_become_splits(run, sources):
    options = "--max-shard-samples", 10, "--compression", "gzip"
    rows = run("convert", "train.jsonl", "test.jsonl", "out", *options).rows
    assert rows[1].startswith("train 30 samples 3 shards") and rows[2].startswith("test 4 samples 1 shard")
    assert atdata.load_dataset("out", split="test").shard_list[0].endswith(".tar.gz")
    assert run("head", "out", "-n", 1, "--json").json == [{"id": 0, "text": "a"}]


def test_a_dry_run_says_what_was_found_and_writes_nothing(run, tmp_path):
    for path in ("pets/train/cat/1.png", "pets/train/dog/1.png", "pets/test/dog/1.png"):
        (tmp_path / path).parent.mkdir(parents=True)
        Image.new("L", (2, 2)).save(tmp_path / path)
    (tmp_path / "pets/notes.odt").touch()
    splits, fields, classes, left = run("convert", "pets", "out", "--dry-run").rows
    assert splits == "splits: train (2 samples), test (1 sample)" and not (tmp_path / "out").exists()
    assert fields == "fields: image (array), label (int), class_name (str), path (str)"
    assert classes == "classes of label: 0 cat, 1 dog" and "left out notes.odt" in left
    assert all(line in run("convert", "pets", "out", "--overwrite").err for line in (splits, left))


def test_files_are_chosen_and_appended(run, sources):
    run("convert", ".", "out", "--data-files", "holdout=test.jsonl", "--resume", "--num-workers", 0)
    run("convert", ".", "out", "--data-files", "t*.jsonl", "--split", "holdout", "--append")
    assert {name: len(ds) for name, ds in atdata.load_dataset("out").items()} == {"holdout": 38}


def test_a_split_is_replaced_only_with_overwrite(run, sources):
    run("convert", "train.jsonl", "out")
    assert "Pass --overwrite" in run("convert", "test.jsonl", "out", "--split", "train", status=1).err
    run("convert", "test.jsonl", "out", "--split", "train", "--overwrite")
    assert len(atdata.load_dataset("out", split="train")) == 4


def test_the_type_may_lie_in_the_current_folder(run, sources, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    code = "import atdata\n@atdata.packable\nclass Line:\n    id: float\n    text: str\n"
    (tmp_path / "line_types.py").write_text(code)
    run("convert", "train.jsonl", "out", "--type", "line_types:Line")
    assert run("inspect", "out", "--json").json[0]["fields"] == {"id": "float", "text": "str"}


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--type", "Line", "module:Class"),
        ("--type", "absent_module:Line", "can't be imported"),
        ("--type", "json:JSONDecoder", "no sample type"),
        ("--max-shard-size", "big", "--max-shard-size must be"),
        ("--engine", "spark", "ray"),
    ],
)
def test_a_wrong_option_is_named(run, sources, tmp_path, monkeypatch, option, value, message):
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert message in run("convert", "train.jsonl", "out", option, value, status=1).err
    assert not (tmp_path / "out").exists()


def test_several_malformed_lines_are_listed_below_the_error(run, tmp_path):
    (tmp_path / "a.jsonl").write_text('{"n": 1}\n{"n": \n{"n": 3}\n{"n"\n')
    first, *more = run("convert", "a.jsonl", "out", status=1).err.splitlines()
    assert first.startswith("error: 2 files or rows") and [line[:2] for line in more] == ["  ", "  "]
    assert "line 2" in more[0] and "line 4" in more[1]


def test_a_malformed_line_is_one_line_of_error(run, tmp_path):
    (tmp_path / "a.jsonl").write_text('{"a": 1}\n{"a": \n')
    err = run("convert", "a.jsonl", "out", status=1).err
    assert "a.jsonl" in err and "line 2" in err and err.count("\n") == 1
