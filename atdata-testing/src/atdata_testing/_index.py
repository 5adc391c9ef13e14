"""The test kit for indexes."""

from __future__ import annotations

import json
import pickle
import threading
from functools import partial
from typing import Any

import pytest

from atdata import Dataset, Index, load_dataset, write_dataset
from atdata.errors import DatasetNotFoundError
from atdata_testing._processes import THREADS, at_once, in_fork, in_new_process
from atdata_testing._samples import Row, exactly, rows


def _text(value: Any) -> str:
    return json.dumps({"value": value}, ensure_ascii=False)


@pytest.mark.filterwarnings("ignore:.*refers to files on this machine")
class IndexTests:
    """What an `Index` must do. Override the fixture `index`, which gives each test an empty one."""

    @pytest.fixture
    def index(self) -> Index:
        raise NotImplementedError("Define a fixture named index, which returns your Index, empty.")

    @pytest.fixture
    def dataset(self, tmp_path_factory: pytest.TempPathFactory) -> Dataset[Row]:
        return write_dataset(rows(10), tmp_path_factory.mktemp("dataset"), max_shard_samples=4)["train"]

    def test_an_empty_index_has_nothing(self, index: Index) -> None:
        assert index.read_record("absent", 1) is None
        assert list(index.record_versions("absent")) == []
        assert list(index.record_names()) == []
        assert index.list() == []
        index.delete_record("absent", 1)

    def test_a_record_comes_back_as_it_was_added(self, index: Index) -> None:
        texts = [
            ' {"z": 1.0,\r\n "a": 18446744073709551615}\n',
            _text("é\U0001f600'; --"),
            _text("x" * 2_000_000),
        ]
        for version, text in enumerate(texts, 1):
            assert index.add_record("a", version, text) is True
        assert exactly([index.read_record("a", version) for version in (1, 2, 3)]) == exactly(texts)

    def test_a_taken_version_is_left_as_it_is(self, index: Index) -> None:
        index.add_record("a", 1, _text("first"))
        assert index.add_record("a", 1, _text("second")) is False
        assert index.read_record("a", 1) == _text("first")

    def test_names_that_look_alike_stay_apart(self, index: Index) -> None:
        names = ["set", "Set", "set.1", "set-1", "set_1", "set1", "set.json", "1", "01", "données", "x" * 200]
        for version, name in enumerate(names, 1):
            assert index.add_record(name, 1, _text(name))
            assert index.add_record(name, version + 1, _text(name))
        assert set(index.record_names()) == set(names)
        for version, name in enumerate(names, 1):
            assert sorted(index.record_versions(name)) == [1, version + 1]
            assert index.read_record(name, 1) == _text(name)

    def test_the_latest_version_is_the_largest_number(self, index: Index) -> None:
        records = [(name, n, _text([name, n])) for name, n in (("a", 9), ("a", 10), ("a", 2), ("b", 1))]
        for record in records:
            index.add_record(*record)
        assert sorted(index.records(latest=False)) == sorted(records)
        assert sorted(index.records(latest=True)) == [records[1], records[3]]

    def test_delete_takes_one_record_and_can_be_repeated(self, index: Index) -> None:
        for name, version in (("a", 1), ("a", 10), ("ab", 1)):
            index.add_record(name, version, _text(version))
        index.delete_record("a", 1)
        index.delete_record("a", 1)
        assert index.read_record("a", 1) is None
        assert list(index.record_versions("a")) == [10]
        index.delete_record("a", 10)
        assert set(index.record_names()) == {"ab"}
        assert index.add_record("a", 1, _text("again"))
        assert index.read_record("a", 1) == _text("again")

    def test_one_of_several_writers_gets_a_version(self, index: Index) -> None:
        for version in range(1, 6):
            won = at_once(lambda thread: index.add_record("a", version, _text(thread)))  # noqa: B023
            assert won.count(True) == 1
            assert index.read_record("a", version) == _text(won.index(True))

    def test_a_reader_never_sees_part_of_a_record(self, index: Index) -> None:
        text, last, done = _text("x" * 1_000_000), 5, threading.Event()

        def write_or_read(thread: int) -> set[int]:
            lengths, version = set(), 1
            if thread == 0:
                try:
                    for number in range(1, last + 1):
                        index.add_record("a", number, text)
                finally:
                    done.set()
            while thread == 1 and version <= last:
                finished = done.is_set()
                if (found := index.read_record("a", version)) is not None or finished:
                    lengths.add(len(found or ""))
                    version += 1
            return lengths

        assert at_once(write_or_read)[1] == {len(text)}

    def test_it_pickles_after_use_and_the_copy_shares_its_records(self, index: Index) -> None:
        index.add_record("a", 1, _text(1))
        assert list(index.record_versions("a")) == [1]
        assert pickle.loads(pickle.dumps(index)).add_record("a", 2, _text(2))
        assert sorted(index.record_versions("a")) == [1, 2], "Nothing may be remembered between calls."

    def test_it_works_on_both_sides_of_a_fork(self, index: Index) -> None:
        index.add_record("a", 1, _text(1))
        assert index.read_record("a", 2) is None
        assert in_fork(lambda: [index.add_record("a", n, _text("child")) for n in (1, 2)]) == [False, True]
        assert index.read_record("a", 2) == _text("child")

    def test_a_saved_dataset_loads_here_and_in_a_new_process(
        self, index: Index, dataset: Dataset[Row]
    ) -> None:
        index.save("rows", dataset, description="Ten rows", tags=["small"])
        entry = index.save("rows", dataset[:3])
        assert (entry.version, index.list()) == (2, [entry])
        assert (index.get("rows", 1).description, index.get("rows", 1).tags) == ("Ten rows", ("small",))
        assert _loaded(index, "rows@1") == rows(10)
        assert in_new_process(partial(_loaded, index, "rows")) == rows(3)

    def test_an_unknown_name_or_version_is_an_error(self, index: Index, dataset: Dataset[Row]) -> None:
        index.save("rows", dataset)
        with pytest.raises(DatasetNotFoundError, match=r"Did you mean .*/rows'"):
            _loaded(index, "rwos")
        with pytest.raises(DatasetNotFoundError, match="versions are: 1"):
            _loaded(index, "rows@2")

    def test_saves_at_once_each_get_a_version(self, index: Index, dataset: Dataset[Row]) -> None:
        entries = at_once(lambda thread: index.save("rows", dataset[thread:]))
        assert sorted(entry.version for entry in entries) == list(range(1, THREADS + 1))
        for thread, entry in enumerate(entries):
            assert _loaded(index, f"rows@{entry.version}") == rows(10)[thread:]

    def test_a_copy_lives_in_the_store_until_it_is_removed(self, index: Index, dataset: Dataset[Row]) -> None:
        def shards() -> list[str]:
            return [path for path in index.source.list(index.store) if path.endswith(".tar")]

        index.save("rows", dataset, copy=True)
        assert shards() and _loaded(index, "rows") == rows(10)
        index.remove("rows")
        assert index.list() == [] and shards() == []


def _loaded(index: Index, name: str) -> list[Row]:
    return list(load_dataset(f"@{index.prefix}/{name}", Row, index=index, split="train"))
