import copy
import os
import pickle

import pytest

import atdata
from atdata import load_dataset
from atdata.errors import AtdataWarning
from support.typed_data import Row, contents, numbers, rows

WORDS = {
    "train": ["train", "training"],
    "test": ["test", "testing"],
    "validation": ["val", "valid", "validation", "dev", "development"],
}


@pytest.mark.parametrize(("split", "word"), [(s, word) for s, words in WORDS.items() for word in words])
def test_each_word_names_its_split_in_any_place_and_case(tree, split, word):
    tree(f"{word}.tar", f"{word}0.tar", f"x-{word.upper()}_1.tar.gz", f"z/{word.title()}/a.tar")
    assert {name: sorted(found) for name, found in contents(load_dataset("./", Row)).items()} == {
        split: [0, 1, 2, 3]
    }
    for asked in WORDS[split]:
        assert load_dataset("./", Row, split=asked).shard_list == load_dataset("./")[split].shard_list


@pytest.mark.parametrize(
    ("path", "split"),
    [
        ("train/train.tar", "train"),
        ("val/train-like.tar", "validation"),
        ("train/test/a.tar", "test"),
        ("test/part/a.tar", "test"),
        ("test/x-train-val.tar", "test"),
        ("val-from-train.tar", "validation"),
        ("x-val-dev.tar", "validation"),
        ("contest-0.tar", "train"),
        ("latest.tar", "train"),
        ("evaluation.tar", "eval"),
        ("eval/0.tar", "eval"),
        ("eval/test-0.tar", "test"),
        ("test-eval.tar", "test"),
        ("hold-out.tar", "holdout"),
        ("testset.tar", "test"),
        ("TestData.tar", "test"),
        ("val_set/0.tar", "validation"),
        ("medieval.tar", "train"),
        ("device-tests.tar", "train"),
    ],
)
@pytest.mark.parametrize("form", ["test/set", "test/set/**/*.tar"])
def test_the_nearest_folder_wins_then_the_first_word_and_never_a_folder_above(tree, form, path, split):
    tree(f"test/set/{path}")
    assert contents(load_dataset(form, Row)) == {split: [0]}


def test_words_of_two_splits_are_an_error(tree):
    tree("data-train-test.tar")
    with pytest.raises(ValueError, match=r"data-train-test\.tar.*'train' and 'test'.*data_files"):
        load_dataset("./", Row)


@pytest.mark.parametrize(
    "form", ["data/{}", "data/{}/", "data/{}/*.tar", "data/{}/a.tar", "data/{}/{{a,a}}.tar"]
)
@pytest.mark.parametrize(
    ("name", "split"), [("test", "test"), ("Val", "validation"), ("dev", "train"), ("development", "train")]
)
def test_the_root_folder_s_own_name_counts(tree, form, name, split):
    tree(f"data/{name}/a.tar")
    assert list(load_dataset(form.format(name), Row)) == [split]


def test_the_root_s_name_counts_only_as_typed_and_after_the_file_s(tree):
    tree("test/a.tar", "test/val.tar")
    assert contents(load_dataset("test", Row)) == {"validation": [1], "test": [0]}
    os.chdir("test")
    assert list(load_dataset("./a*.tar", Row)) == list(load_dataset("a.tar", Row)) == ["train"]


def test_a_file_without_a_word_is_train_with_one_warning(tree):
    tree("train-0.tar", "test-0.tar", "extra-0.tar", "more-0.tar")
    with pytest.warns(AtdataWarning, match=r"extra-0\.tar, more-0\.tar, so they count as train") as caught:
        assert contents(load_dataset("./", Row)) == {"train": [2, 3, 0], "test": [1]}
    assert len(caught) == 1


@pytest.mark.parametrize(
    "pattern", ["data-{train,test,val}.tar", "{train,test,val}/a.tar", "{train,test,val}"]
)
def test_patterns_are_expanded_before_splits_are_detected(tree, pattern):
    tree(*(form.format(w) for form in ("data-{}.tar", "{}/a.tar") for w in ("train", "test", "val")))
    assert load_dataset(pattern, Row).num_shards == {"train": 1, "validation": 1, "test": 1}
    assert len(load_dataset(pattern, Row, split="train").shard_list) == 1


def test_splits_list_as_train_validation_test_then_by_name(tree):
    names = ["zoo", "test", "extra", "validation", "train"]
    assert list(atdata.write_dataset(dict.fromkeys(names, rows(1)), "set")) == [
        "train", "validation", "test", "extra", "zoo",
    ]  # fmt: skip


def test_split_rules_come_before_the_words(tree):
    tree("train-0.tar", "eval-0.tar", "sub/eval-test.tar")
    with atdata.plugins.using(atdata.SplitRules({"holdout": ["eval-*.tar"]})):
        assert contents(load_dataset("./", Row)) == {"train": [0], "holdout": [1, 2]}


@pytest.fixture
def folder(tmp_path):
    atdata.write_dataset({"train": rows(20), "test": rows(20, 22)}, tmp_path, max_shard_samples=8)
    return tmp_path


@pytest.mark.parametrize(
    ("split", "expected"),
    [
        ("TEST", [20, 21]),
        ("test+train", [20, 21, *range(20)]),
        ("train[:3]", [0, 1, 2]),
        ("train[:0]", []),
        ("train[:100]", range(20)),
        ("train[-2:]", [18, 19]),
        ("train[:10%]", [0, 1]),
        ("train[90%:]", [18, 19]),
        ("train[-10%:]", [18, 19]),
        ("training[7:9] + testing[50%:]", [7, 8, 21]),
    ],
)
def test_split_takes_sums_and_slices(folder, split, expected):
    dataset = load_dataset(folder, Row, split=split)
    assert (numbers(dataset), len(dataset)) == (list(expected), len(expected))


def test_percent_slices_that_meet_lose_and_repeat_nothing(folder):
    parts = [load_dataset(folder, split=f"train[{cut}]") for cut in (":33%", "33%:67.5%", "67.5%:")]
    assert [n for part in parts for n in numbers(part)] == list(range(20))


def test_a_dataset_dict_is_a_dict_with_three_more_members(folder):
    splits = load_dataset(folder, Row, streaming=True)
    for same in (splits, splits.copy(), copy.copy(splits), pickle.loads(pickle.dumps(splits))):
        assert isinstance(same, dict) and isinstance(same, atdata.DatasetDict)
        assert str(same.keys()) == "dict_keys(['train', 'test'])"
        assert (same.num_shards, same.sample_type, same.streaming) == ({"train": 3, "test": 1}, Row, True)
        assert numbers(same["test"]) == [20, 21]
    assert load_dataset(folder).streaming is False
    assert "'test': Dataset[Row](2 samples, 1 shard" in repr(splits)


def test_a_missing_key_lists_the_splits(tree):
    tree("train.tar", "val.tar")
    splits = load_dataset("./", Row)
    assert splits.get("val") is None
    with pytest.raises(
        KeyError, match=r"Split 'val' not found.*train, validation.*Did you mean 'validation'"
    ):
        splits["val"]
