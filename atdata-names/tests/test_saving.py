import io
import os
import pickle
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest

import atdata
from atdata.errors import ArgumentError, DatasetNotFoundError
from atdata.local import LocalIndex
from support.named_data import load, output_of, python, stored_files
from support.view_data import KINDS, Number, Row, doubled, numbers, odd, row, write_tar, written


def test_an_entry_describes_what_was_saved(index, ds):
    before = datetime.now(UTC)
    entry = index.save("rows", ds.train_test_split(5), description="Twenty rows", tags=["a", "b", "a"])
    assert (entry.name, entry.version, entry.splits) == ("rows", 1, ("train", "test"))
    assert (entry.description, entry.tags) == ("Twenty rows", ("a", "b"))
    assert entry.num_samples == {"train": 15, "test": 5}
    assert before <= entry.created <= datetime.now(UTC)
    assert index.list() == [entry] == [LocalIndex().get("rows")] == [pickle.loads(pickle.dumps(entry))]


@pytest.mark.parametrize("kind", KINDS)
def test_a_picking_view_is_saved_without_a_copy(index, tmp_path, kind):
    source = written(tmp_path / "set", range(20), kind)
    view = source.shuffle(42).filter(odd)
    index.save("odd", view)
    assert list(load("odd", Row)) == list(view)
    assert len(load("odd")) == 10
    assert load("odd").shard_list == source.shard_list
    assert stored_files(index) == []


def test_a_filter_takes_under_eight_bytes_a_row_and_a_shuffle_next_to_none(index, tmp_path):
    ds = atdata.write_dataset(map(Number, range(30_000)), tmp_path / "set")["train"]
    index.save("shuffled", ds.shuffle(0))
    index.save("kept", ds.shuffle(0).filter(odd))
    assert len(index.read_record("shuffled", 1)) < 2_000
    assert len(index.read_record("kept", 1)) < 15_000


@pytest.mark.parametrize("kind", KINDS)
def test_a_map_or_a_copy_outlives_its_source(index, tmp_path, kind):
    ds = written(tmp_path / "set", range(20), kind)
    index.save("mapped", ds.filter(odd).map(doubled))
    index.save("copied", ds[::-1], copy=True)
    shutil.rmtree(tmp_path / "set")
    assert list(load("mapped", Row)) == [row(n) for n in range(2, 40, 4)]
    assert numbers(load("copied")) == list(range(20))[::-1]


def test_only_the_mapped_split_is_copied(index, ds):
    index.save("mixed", {"test": ds[:2].map(lambda sample: {"n": -sample.n}), "train": ds})
    loaded = atdata.load_dataset("@local/mixed", streaming=True)
    assert list(loaded) == ["train", "test"] and loaded.streaming
    assert loaded["train"].shard_list == ds.shard_list
    assert list(loaded["test"]) == [{"n": 0}, {"n": -1}]


@pytest.mark.parametrize("copy", [False, True])
def test_an_empty_view_keeps_its_type(index, ds, copy):
    index.save("none", ds.filter(lambda sample: False), copy=copy)
    assert (len(load("none")), list(load("none")), load("none").sample_type.__name__) == (0, [], "Row")


@pytest.mark.parametrize("copy", [False, True])
def test_an_untyped_foreign_shard_saves(index, tmp_path, copy):
    write_tar(tmp_path / "a.tar", [(f"{n}.{e}", b"%d" % n) for n in range(4) for e in ("cls", "txt")])
    index.save("plain", atdata.Dataset(tmp_path / "a.tar")[::-2], copy=copy)
    assert list(load("plain")) == [{"cls": 3, "txt": "3"}, {"cls": 1, "txt": "1"}]
    assert load("plain").sample_type is atdata.DictSample


def test_a_lone_dataset_keeps_the_split_that_it_was_loaded_as(index, tmp_path):
    both = atdata.write_dataset({"train": [row(0)], "test": [row(1)]}, tmp_path / "set")
    assert index.save("a", both["test"].shuffle(0)).splits == ("test",)
    assert index.save("b", atdata.concatenate(both.values())).splits == ("train",)


def test_a_name_takes_the_forms_of_split(index, ds):
    index.save("parts", {"train": ds[:10], "validation": ds[10:]})
    assert numbers(atdata.load_dataset("@local/parts", split="val[:20%]+train[-1:]")) == [10, 11, 9]
    with pytest.raises(ValueError, match="Split 'test' not found"):
        atdata.load_dataset("@local/parts", split="test")


def test_a_changed_dataset_is_a_new_version_and_old_ones_stay(index, ds):
    views = [ds[:3], ds[:4], ds[:4].as_type(Number), ds[:3]]
    assert [index.save("x", view).version for view in views] == [1, 2, 3, 4]
    assert index.save("x", ds[:3], description="Said at last").version == 5
    assert [len(load(name)) for name in ("x@1", "x@2", "x")] == [3, 4, 3]
    assert [entry.version for entry in index.versions("x")] == [1, 2, 3, 4, 5]
    assert index.get("x", 2) == index.get("@local/x@2") != index.get("x")
    assert [entry.version for entry in index.list()] == [5]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "change", [lambda ds: ds.shuffle(1), lambda ds: ds.filter(odd), lambda ds: ds.map(doubled)]
)
def test_saving_the_same_again_adds_nothing(index, tmp_path, kind, change):
    first = index.save("x", change(written(tmp_path / "set", range(20), kind)))
    files = stored_files(index)
    assert index.save("x", change(atdata.load_dataset(tmp_path / "set", Row, split="train"))) == first
    assert index.save("x", load("x")) == first
    assert stored_files(index) == files


def test_a_copy_is_a_new_version_of_what_was_only_referred_to(index, ds):
    assert [index.save("x", ds, copy=copy).version for copy in (False, True, True)] == [1, 2, 2]


def test_saving_again_mends_a_copy_that_was_deleted(index, ds):
    index.save("x", ds.map(doubled))
    os.remove(load("x").shard_list[0])
    assert index.save("x", ds.map(doubled)).version == 2
    assert len(list(load("x"))) == 20


def test_a_relative_path_works_from_any_folder(index, ds, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    LocalIndex("../other.db").save("x", atdata.load_dataset("../set"))
    monkeypatch.chdir("/")
    (tmp_path / "here").rmdir()
    assert len(load("x", index=LocalIndex(tmp_path / "other.db")).head(20)) == 20
    assert index.list() == []


def test_copies_move_with_the_home_folder(index, ds, atdata_home, tmp_path, monkeypatch):
    index.save("x", ds, copy=True)
    monkeypatch.setenv("ATDATA_HOME", str(shutil.move(atdata_home, tmp_path / "moved")))
    assert numbers(load("x")) == list(range(20))
    assert LocalIndex().save("x", ds, copy=True).version == 1
    LocalIndex().remove("x")
    assert stored_files(LocalIndex()) == []


def test_a_checkpoint_of_a_view_resumes_its_saved_form_in_another_process(index, ds):
    view = ds.shuffle(3).filter(odd, eager=True)
    reader = view.shuffled(seed=1)
    next(reader)
    index.save("x", view)
    code = f"""
import atdata
reader = atdata.load_dataset("@local/x", split="train").shuffled(seed=1)
reader.load_state_dict({reader.state_dict()})
print([sample.n for sample in reader])"""
    assert output_of(python(code)) == str(numbers(reader))


def test_lineage_tells_what_was_done_to_what(index, ds, tmp_path):
    index.save("imdb", ds)
    index.save("mixed", load("imdb").shuffle(seed=42))
    index.save("small", load("mixed").filter(odd).map(doubled)[:2])
    index.remove("mixed")
    assert index.lineage("small").splitlines() == [
        "@local/small@1 = [:2] of map(doubled) of filter(odd) of @local/mixed@1",
        "@local/mixed@1 = shuffle(seed=42) of @local/imdb@1",
        f"@local/imdb@1 = {tmp_path / 'set'}",
    ]


def test_lineage_names_splits_and_every_parent(index, ds):
    index.save("a", {"train": ds, "test": ds[:1]})
    index.save("b", ds[1:])
    index.save("c", atdata.concatenate([load("a"), load("b")]))
    lines = index.lineage("c").splitlines()
    assert lines[0] == "@local/c@1 = concatenate of (train of @local/a@1; @local/b@1)"
    assert [line.partition(" = ")[0] for line in lines[1:]] == [
        "train of @local/a@1",
        "test of @local/a@1",
        "@local/b@1",
    ]


def test_a_copy_shows_its_progress_on_a_terminal_only(index, ds, capsys, monkeypatch):
    index.save("quiet", ds, copy=True)
    assert capsys.readouterr() == ("", "")

    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr("sys.stderr", screen := Terminal())
    index.save("x", ds, copy=True)
    assert "Writing train" in screen.getvalue() and "100%" in screen.getvalue()
    assert numbers(load("x")) == list(range(20))


def test_a_failing_map_saves_nothing_and_leaves_nothing(index, ds):
    with pytest.raises(ZeroDivisionError):
        index.save("x", {"train": ds.map(doubled), "test": ds.map(lambda s: Number(1 // (s.n - 15)))})
    assert index.list() == [] == stored_files(index)


def test_an_unknown_name_suggests_near_ones(index, ds):
    index.save("imdb", ds)
    for attempt in (load, index.get, index.lineage, index.remove, index.versions):
        with pytest.raises(KeyError, match=r"^No dataset '@local/imbd'\. Did you mean '@local/imdb'\?$"):
            attempt("imbd")
    for attempt in (load, index.get, index.lineage, index.remove):
        for version in (0, 2):
            with pytest.raises(DatasetNotFoundError, match="Its versions are: 1"):
                attempt(f"imdb@{version}")


@pytest.mark.parametrize(
    "name",
    ["", ".", "..", "../x", "a/b", "/tmp/x", "a\\b", "a\0", "a\n", "x@2", "-rf", "a b", "é" * 101, "'; --"],
)
def test_a_name_is_one_plain_word(index, ds, atdata_home, name):
    with pytest.raises(ArgumentError, match="name is up to"):
        index.save(name, ds, copy=True)
    with pytest.raises(KeyError):
        index.get(name)
    assert os.listdir(atdata_home) == []


def test_descriptions_tags_and_splits_stay_text(index, ds):
    text = "'); DROP TABLE records; --\n\0[bold]%s {x} ../ 数"
    index.save("données_1.0", {text: ds}, description=text, tags=text, copy=True)
    entry = index.get("données_1.0")
    assert (entry.description, entry.tags, entry.splits) == (text, (text,), (text,))
    assert atdata.load_dataset("@local/données_1.0", split=text).shard_list[0].startswith(index.store)


@pytest.mark.parametrize(
    "attempt",
    [
        lambda index, ds: index.save("x", [row(0)]),
        lambda index, ds: index.save("x", {}),
        lambda index, ds: index.save(ds, "x"),
        lambda index, ds: index.save("x", ds, description=None),
        lambda index, ds: index.save("x", ds, tags=[1]),
        lambda index, ds: index.get("x", "1"),
        lambda index, ds: index.get("x@1", 2),
        lambda index, ds: index.get("@team/x"),
        lambda index, ds: load("x", index="index.db"),
        lambda index, ds: load("x", data_files="*.tar"),
        lambda index, ds: atdata.load_dataset("@local"),
        lambda index, ds: LocalIndex("s3://bucket/index.db"),
    ],
)
def test_a_bad_argument_is_refused(index, ds, attempt):
    with pytest.raises(ArgumentError):
        attempt(index, ds)


def test_a_plugin_answers_for_its_prefix(ds, tmp_path):
    other = LocalIndex(tmp_path / "lab.db")
    other.save("x", ds)

    class Lab:
        @atdata.hookimpl
        def atdata_index(self, name):
            return other if name == "lab" else None

    with atdata.plugins.using(Lab()):
        assert len(atdata.load_dataset("@lab/x", split="train")) == 20
    with pytest.raises(KeyError, match="No index '@lab'"):
        atdata.load_dataset("@lab/x")


def test_a_folder_that_starts_with_an_at_sign_is_a_folder(tmp_path, monkeypatch):
    written(tmp_path / "@scope" / "set", range(3))
    monkeypatch.chdir(tmp_path)
    assert len(atdata.load_dataset("@scope/set", split="train")) == 3


@pytest.mark.slow
def test_the_example_gives_a_new_process_the_same_digits(tmp_path):
    example = Path(__file__).parents[2] / "examples" / "named_digits.py"
    code = "import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')"
    printed = output_of(python(code, example, cwd=tmp_path))
    assert "A new process read the same 906 samples in the same order." in printed
    assert "filter(is_odd) of shuffle(seed=42) of @local/digits@1" in printed
