"""A dataset card's configurations and splits, on the Hub and in a clone."""

import shutil
from pathlib import Path

import pytest

import atdata
from atdata.errors import ArgumentError, FormatError, UnsupportedError
from support.hub_server import URL
from support.parquet_data import ids, parquet

FILES = ["en/train-0", "en/train-1", "en/test-0", "en/deep/train-9", "no/train-0", "no/test-0"]
CARD = """---
license: mit
configs:
- config_name: en
  data_files:
  - split: train
    path: en/train-*
  - split: held_out
    path: [./en/test-*, no/test-0.parquet]
- config_name: no
  data_dir: no
- config_name: 2024
  data_dir: en
  data_files: "**/train-?.parquet"
- config_name: all
  data_files: "**.parquet"
---
# A dataset
---
"""


@pytest.fixture(params=["hub", "clone"])
def with_card(request, hub):
    def with_card(text, files=FILES):
        for number, name in enumerate(files):
            parquet(f"repo/{name}.parquet", id=[number])
        Path("repo/README.md").write_bytes(text.encode())
        hub.commit("repo")
        return URL if request.param == "hub" else "repo"

    return with_card


def found(*arguments, **options):
    return {split: ids(ds) for split, ds in atdata.load_dataset(*arguments, **options).items()}


@pytest.mark.parametrize(("mark", "newline"), [("", "\n"), ("\ufeff", "\r\n"), ("", "\r")])
def test_each_way_to_write_a_configuration(with_card, mark, newline):
    path = with_card(mark + CARD.replace("\n", newline))
    assert found(path, name="en") == {"train": [0, 1], "held_out": [2, 5]}
    assert found(path, name="no") == {"train": [4], "test": [5]}
    assert found(path, name="2024") == {"train": [3, 0, 1]}
    assert found(path, name="all") == {"train": [3, 2, 0, 1, 5, 4]}
    assert found(path, data_files={"mine": "no/*"}) == {"mine": [5, 4]}


def test_of_several_configurations_one_must_be_chosen(with_card):
    path = with_card(CARD)
    for name in (None, "de"):
        with pytest.raises(ArgumentError, match="one of en, no, 2024, all"):
            found(path, name=name)
    assert found(f"{path}/no") == {"train": [4], "test": [5]}


@pytest.mark.parametrize("default", ["config_name: no\n  default: true", "config_name: default"])
def test_the_default_configuration(with_card, default):
    assert found(with_card(CARD.replace("config_name: no", default))) == {"train": [4], "test": [5]}


def test_without_configurations_the_names_decide(with_card):
    files = [f"data/{split}-00000-of-00001" for split in ("train_sft", "train_gen", "test_sft")]
    path = with_card("# Only prose", files)
    assert found(path) == found(path, name="data") == {"train_sft": [0], "train_gen": [1], "test_sft": [2]}
    with pytest.raises(ArgumentError, match="no configuration 'en'"):
        found(path, name="en")


@pytest.mark.parametrize(
    "configs",
    [
        "[unclosed",
        "[{data_files: a}]",
        "[{config_name: a, data_files: [{path: a}]}]",
        "[{config_name: a, data_files: [{split: a, path: {b: c}}]}]",
    ],
)
def test_a_malformed_card_is_an_error_with_a_way_round(with_card, configs):
    path = with_card(f"---\nconfigs: {configs}\n---\n")
    with pytest.raises(FormatError, match=r"README\.md has malformed configs.*data_files"):
        found(path)
    assert found(path, data_files="no/train-*") == {"train": [4]}


def test_files_that_cannot_be_read_in_place_are_refused(with_card):
    Path("repo/en").mkdir(parents=True)
    Path("repo/en/train-2.jsonl").write_text("{}")
    path = with_card(CARD.replace('"**.parquet"', '"**.jsonl"'), FILES[:2])
    with pytest.raises(UnsupportedError, match=r"train-2\.jsonl.*data_files"):
        found(path, name="en")
    with pytest.raises(UnsupportedError, match=r"train-2\.jsonl.*atdata convert"):
        found(path, name="all")


def test_a_folder_of_tars_is_its_tars_whatever_its_card_says(hub):
    [shard] = atdata.write_dataset([{"id": 7}], "made")["train"].shard_list
    parquet("repo/no/train-0.parquet", id=[1])
    shutil.copy(shard, "repo/a.tar")
    Path("repo/README.md").write_text(CARD)
    assert found("repo") == {"train": [7]}
    assert found("repo", name="no") == {"train": [1]}
