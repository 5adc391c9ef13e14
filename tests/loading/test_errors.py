import collections
import pickle
from pathlib import Path

import pytest

import atdata
from atdata import load_dataset
from support.typed_data import Row, one_field


@pytest.fixture(autouse=True)
def shards(tree):
    tree("set/train-0.tar", "set/test-0.tar")
    Path("empty").mkdir()


def raised(kind, function, *arguments, **options):
    """Return the message of an error that is ours, is the built-in `kind` too, and pickles."""
    with pytest.raises(kind) as caught:
        function(*arguments, **options)
    error, copy = caught.value, pickle.loads(pickle.dumps(caught.value))
    assert isinstance(error, atdata.AtdataError)
    assert (type(copy), str(copy)) == (type(error), str(error))
    return str(error)


@pytest.mark.parametrize(
    ("path", "said"),
    [
        ("empty", "empty holds no .tar"),
        ("set/x-*.tar", "nothing matches"),
        ("nowhere/*.tar", "nowhere"),
        ("set/train-{0..1}.tar", "train-1.tar does not exist"),
        ("set/trian-0.tar", "Did you mean 'train-0.tar'"),
        ("sett/", "Did you mean 'set'"),
        ("set/train-0.tar/x.tar", "does not exist"),
    ],
)
def test_no_data_files_is_a_file_not_found_error(path, said):
    message = raised(FileNotFoundError, load_dataset, path, Row)
    assert message.startswith("No data files") and said in message


@pytest.mark.parametrize("split", ["trian", "test+trian", "trian[:5]"])
def test_an_unknown_split_lists_those_there_are(split):
    message = raised(ValueError, load_dataset, "set", Row, split=split)
    assert message == "Split 'trian' not found. The splits are: train, test. Did you mean 'train'?"


@pytest.mark.parametrize(
    "arguments",
    [
        *({"path": path} for path in ("", None, 5, b"set", ["set"], "a\0b", "set/{a.tar", "nosuch://a.tar")),
        *({"sample_type": kind} for kind in ("train", int, Row(1), list[int], collections.OrderedDict)),
        *(
            {"split": split}
            for split in ("", 5, ["train"], "train+", "train[5]", "train[a:]", "train[:200%]")
        ),
        *({"data_files": files} for files in ("", 5, [], {}, [5], {"train": []}, {5: "train-0.tar"})),
        {"path": "set/train-0.tar", "data_files": "*.tar"},
        {"data_files": "memory://elsewhere/a.tar"},
        {"storage_options": "anon"},
        {"cache": 5},
    ],
    ids=str,
)
def test_other_invalid_arguments_are_value_errors_without_the_word_split(arguments):
    assert "Split" not in raised(ValueError, load_dataset, **{"path": "set"} | arguments)


def test_a_name_that_is_not_in_the_index_is_a_key_error():
    assert "@local/nothing" in raised(KeyError, load_dataset, "@local/nothing")


def test_damage_and_disagreement_are_raised_when_read():
    dataset = load_dataset("set", one_field(int), split="train")
    assert "train-0.tar" in raised(atdata.SchemaError, list, dataset)
    Path("set/test-0.tar").write_bytes(Path("set/test-0.tar").read_bytes()[:700])
    dataset = load_dataset("set", Row, split="test")
    assert "test-0.tar" in raised(atdata.ShardError, list, dataset)


def test_every_error_class_derives_from_the_base_and_pickles():
    classes = [getattr(atdata.errors, name) for name in atdata.errors.__all__ if name.endswith("Error")]
    for cls in classes:
        copy = pickle.loads(pickle.dumps(cls("It's so.")))
        assert isinstance(copy, atdata.AtdataError)
        assert (type(copy), str(copy)) == (cls, "It's so.")
