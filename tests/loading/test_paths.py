import os
import shutil
from pathlib import Path

import pytest

import atdata
from atdata import load_dataset
from atdata.errors import AtdataWarning
from support.typed_data import Row, contents, numbers, rows


def train(path, **options):
    return numbers(load_dataset(path, Row, split="train", **options))


@pytest.mark.parametrize("name", ["data.tar", "data.tar.gz", "data.tgz", "DATA.TAR", "data.bin"])
def test_one_shard(tree, tmp_path, name):
    tree("other.tar", f"to/{name}")
    for path in (f"to/{name}", Path("to", name), tmp_path / "to" / name, (tmp_path / "to" / name).as_uri()):
        assert train(path) == [1]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("p/s-{1..2}.tar", [0, 1]),
        ("p/s-{10,2,1}.tar", [2, 1, 0]),
        ("p/s-{2..1}.tar", [1, 0]),
        ("p/s-{1,2,1}.tar", [0, 1]),
        ("p/q/t-{008..009}.tar", [3, 4]),
        ("p/{q/t-009,s-{1..2}}.tar", [4, 0, 1]),
        ("p/*.tar", [0, 1, 2]),
        ("p/*", [0, 1, 2]),
        ("p/s-?.tar", [0, 1]),
        ("p/s-[2-9].tar", [1]),
        ("p/*/*.tar", [3, 4]),
        ("p/**/*.tar", [3, 4, 5, 0, 1, 2]),
        ("**/u.tar", [5]),
        ("p/{s-1*,q/*}.tar", [0, 2, 3, 4]),
        ("p/q/../s-1*.tar", [0, 2]),
    ],
)
def test_braces_keep_the_order_written_and_globs_sort_naturally(tree, pattern, expected):
    tree("p/s-1.tar", "p/s-2.tar", "p/s-10.tar", "p/q/t-008.tar", "p/q/t-009.tar", "p/q/z/u.tar")
    Path("p/notes.txt").touch()
    assert train(pattern) == train(Path(pattern)) == expected


@pytest.mark.parametrize("path", ["./", ".", "set", "./set/", "~/set", Path("set")])
def test_a_folder_is_searched_in_depth(tree, tmp_path, monkeypatch, path):
    monkeypatch.setenv("HOME", str(tmp_path))
    tree("set/a/2.tar", "set/a/10.tgz", "set/b/c/1.tar.gz")
    assert train(path) == [0, 1, 2]


def test_a_dataset_survives_a_change_of_folder(tree):
    tree("set/a.tar")
    dataset = load_dataset("set", Row, split="train")
    os.chdir("set")
    assert numbers(dataset) == [0]


@pytest.mark.parametrize(
    "name", ["set [v1]", "{x,y}", "a b", "a,b", "a*b", "what?", "{0..9}", "a{b", "a%20b#c"]
)
def test_an_existing_path_wins_over_a_pattern(tree, name):
    tree(f"{name}/{name}.tar", f"{name}/z.tar", "x/x.tar", "set v/set v.tar", "aab/aab.tar")
    assert train(f"{name}/{name}.tar") == train(name, data_files=f"{name}.tar") == [0]
    assert numbers(atdata.Dataset[Row]([f"{name}/{name}.tar"])) == [0]
    assert sorted(train(name)) == sorted(train(f"{name}/*.tar")) == [0, 1]
    assert train(f"{name}/{{z,z}}.tar") == [1]
    assert contents(atdata.write_dataset(rows(2), f"new/{name}")) == {"train": [0, 1]}


@pytest.mark.parametrize("path", ["./", "**/*.tar"])
def test_a_search_skips_what_is_hidden_temporary_or_a_virtual_environment(tree, path):
    skipped = ["._train-0.tar", ".cache/train-1.tar", "train-1.tar.part", "train-1.tar~", "env/train/a.tar"]
    tree("train-0.tar", *skipped)
    Path("env/pyvenv.cfg").touch()
    assert train(path) == [0]
    assert train(".cache") == train(".cache/*.tar") == [2]


def test_a_link_back_to_a_folder_above_is_not_followed(tree):
    tree("set/train/a.tar")
    os.symlink("..", "set/train/up")
    assert train("set") == [0]


def test_subfolders_of_no_split_are_left_out_where_shards_lie_in_the_folder(tree):
    tree("train-0.tar", "test/a.tar", "more/val-0.tar", "dist/x.tar.gz")
    with pytest.warns(AtdataWarning, match=r"left out dist/x\.tar\.gz") as caught:
        assert contents(load_dataset("./", Row)) == {"train": [0], "validation": [2], "test": [1]}
    assert [warning.filename for warning in caught] == [__file__]


def test_a_subfolder_of_shards_that_are_named_like_the_rest_is_refused(tree):
    tree("data-0.tar", "more/data-1.tar")
    with pytest.raises(ValueError, match=r"more/data-1\.tar may be more of the data"):
        load_dataset("./", Row)
    assert train("./", data_files="*") == [0] and train("./", data_files="**/*") == [0, 1]


def test_a_shard_of_an_unknown_compression_is_not_left_out_silently(tree):
    tree("a.tar", "b.tar.xz")
    with pytest.raises(atdata.AtdataError, match=r"compression of .*b\.tar\.xz"):
        load_dataset("./")


@pytest.mark.parametrize(
    "pattern",
    [
        "{0..999999999}.tar",
        "{0..999}{0..999}{0..1}.tar",
        "{a,b}" * 40,
        "{a..z}" * 5,
        "{0.." + "9" * 5000 + "}",
    ],
    ids=range(5),
)
def test_braces_past_the_limit_are_refused(tree, pattern):
    with pytest.raises(ValueError, match="over 1,000,000 shards"):
        load_dataset(pattern)


def test_alternatives_add_up_towards_the_limit_and_do_not_multiply():
    splits = load_dataset("memory://none/{train-{0000..1023},val-{0000..1023}}.tar", Row)
    assert splits.num_shards == {"train": 1024, "validation": 1024}


def test_loading_opens_no_shard_and_writes_nothing(tmp_path, atdata_home):
    (tmp_path / "train-0.tar").write_bytes(b"no tar" * 200)
    dataset = load_dataset(tmp_path, Row, split="train")
    assert [path.name for path in (*tmp_path.iterdir(), *atdata_home.iterdir())] == ["train-0.tar"]
    with pytest.raises(atdata.ShardError, match=r"train-0\.tar"):
        list(dataset)


class TestDataFiles:
    @pytest.fixture(autouse=True)
    def shards(self, tree):
        tree("d/test-0.tar", "d/test-1.tar", "d/eval-data.tar", "d/sub/val.tar")

    @pytest.mark.parametrize(
        ("data_files", "expected"),
        [
            ("test-*.tar", {"train": [0, 1]}),
            (Path("sub/val.tar"), {"train": [3]}),
            ("sub", {"train": [3]}),
            (["test-1.tar", "./test-0.tar"], {"train": [1, 0]}),
            (["test-1.tar", "test-*.tar", "sub/../test-{0..1}.tar"], {"train": [1, 0]}),
            ({"test": "eval-data.tar", "train": ["test-{1..0}.tar"]}, {"train": [1, 0], "test": [2]}),
            ({"holdout": "**/val.tar"}, {"holdout": [3]}),
        ],
    )
    def test_it_replaces_detection_and_takes_each_shard_once(self, data_files, expected):
        assert list(contents(load_dataset("d", Row, data_files=data_files)).items()) == list(expected.items())

    def test_a_pattern_may_be_absolute(self, tmp_path):
        assert train("d/sub", data_files=str(tmp_path / "d/test-*.tar")) == [0, 1]

    def test_a_shard_is_in_two_splits_only_if_they_have_the_same_patterns(self):
        with pytest.raises(ValueError, match=r"eval-data\.tar in both 'train' and 'test'"):
            load_dataset("d", Row, data_files={"train": "*.tar", "test": "eval-data.tar"})
        splits = load_dataset("d", Row, data_files={"train": "eval-*.tar", "test": "eval-*.tar"})
        assert contents(splits) == {"train": [2], "test": [2]}

    @pytest.mark.parametrize("missing", ["nothing-*.tar", "nothing.tar", "a[/b].tar"])
    def test_a_pattern_that_matches_nothing_is_named(self, missing):
        for data_files in (["test-*.tar", missing], {"train": "test-*.tar", "test": missing}):
            with pytest.raises(FileNotFoundError) as caught:
                load_dataset("d", Row, data_files=data_files)
            assert missing in str(caught.value)


class TestManifest:
    @pytest.fixture(autouse=True)
    def written(self, tree):
        atdata.write_dataset({"holdout": rows(2), "dev": rows(2, 4)}, "test", max_shard_samples=1)

    def test_it_states_the_splits_also_in_a_copy(self):
        shutil.copytree("test", "copy")
        shutil.rmtree("test")
        assert contents(load_dataset("copy")) == {"dev": [2, 3], "holdout": [0, 1]}
        assert numbers(load_dataset("copy", split="validation")) == [2, 3]

    def test_a_tar_that_it_does_not_list_is_left_out_with_a_warning(self, tree):
        tree("test/dev-000002.tar")
        with pytest.warns(AtdataWarning, match=r"left out dev-000002\.tar"):
            assert numbers(load_dataset("test", split="dev")) == [2, 3]

    def test_a_shard_that_it_lists_must_be_there(self):
        os.remove("test/dev-000001.tar")
        with pytest.raises(FileNotFoundError, match=r"dev-000001\.tar"):
            load_dataset("test")

    def test_it_gives_its_type_to_shards_that_are_named(self):
        for splits in (load_dataset("test/dev-*.tar"), load_dataset("test", data_files="holdout-*")):
            assert splits.sample_type.__name__ == "Row"

    def test_the_shards_load_without_it(self):
        os.remove("test/atdata.json")
        splits = load_dataset("test")
        assert splits.sample_type is atdata.DictSample
        assert contents(splits) == {"validation": [2, 3], "holdout": [0, 1]}

    @pytest.mark.parametrize(
        ("text", "cause"),
        [
            ("", "no valid manifest"),
            ('{"version": 1, "splits": {', "no valid manifest"),
            ("<html>", "web page"),
            ('{"version": 99, "splits": 5}', "format version 99.*Upgrade"),
            ('{"version": 1, "splits": {"a": {"shards": [{"path": "../a.tar"}]}}}', "no path inside"),
            ('{"version": 1, "splits": {"a": {"shards": [{"path": "/a.tar"}]}}}', "no path inside"),
            ('{"version": 1, "splits": {}, "obsolete": ["../a.tar"]}', "no path inside"),
            ('{"version": 1, "splits": {"a": {"shards": [{"path": "a"}, {"path": "a"}]}}}', "listed twice"),
        ],
    )
    def test_a_bad_one_is_refused_by_readers_and_writers(self, text, cause):
        Path("test/atdata.json").write_text(text)
        with pytest.raises(atdata.errors.FormatError, match=rf"atdata\.json.*{cause}"):
            load_dataset("test")
        with pytest.raises(atdata.errors.FormatError):
            atdata.write_dataset(rows(1), "test", overwrite=True)
        assert Path("test/atdata.json").read_text() == text


class TestConstructor:
    @pytest.mark.parametrize(
        ("shards", "expected"),
        [
            ("d/{train,test}-0.tar", [0, 1]),
            ("d/*.tar", [1, 0, 2]),
            ("d", [1, 0, 2]),
            (Path("d/test-0.tar"), [1]),
            (["d/x-train-test.tar", Path("d/train-0.tar"), "d/test-*.tar"], [2, 0, 1]),
        ],
    )
    def test_it_takes_a_pattern_or_a_list_and_detects_no_split(self, tree, tmp_path, shards, expected):
        names = ["d/train-0.tar", "d/test-0.tar", "d/x-train-test.tar"]
        tree(*names)
        dataset = atdata.Dataset[Row](shards)
        assert isinstance(dataset, atdata.Dataset) and dataset.sample_type is Row
        assert dataset.shard_list == [str(tmp_path / names[n]) for n in expected]
        assert list(dataset) == dataset.head(5) == [Row(n) for n in expected]
        assert (len(dataset), dataset[-1]) == (len(expected), Row(expected[-1]))

    def test_without_a_type_samples_are_dicts(self, tree):
        tree("a.tar")
        assert atdata.Dataset("a.tar")[0] == atdata.DictSample(n=0)

    @pytest.mark.parametrize(
        ("shards", "error"), [([], ValueError), (5, ValueError), (["a.tar", "b.tar"], FileNotFoundError)]
    )
    def test_it_refuses_what_names_no_shard(self, tree, shards, error):
        tree("a.tar")
        with pytest.raises(error) as caught:
            atdata.Dataset[Row](shards)
        assert isinstance(caught.value, atdata.AtdataError)
