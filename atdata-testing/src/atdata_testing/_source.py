"""The test kits for sources."""

from __future__ import annotations

import pickle
import random
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from atdata import Source, load_dataset, plugins, write_dataset
from atdata.errors import DatasetExistsError, MissingFileError, ShardError, UnsupportedError
from atdata.hookspecs import hookimpl
from atdata_testing._processes import THREADS, at_once, in_fork, in_new_process
from atdata_testing._samples import Row, brief, rows

Put = Callable[[str, bytes], object]

_DATA = random.Random(0).randbytes(300_000)


class ReadOnlySourceTests:
    """What every `Source` must do. Override the fixtures `source`, `folder` and `put`."""

    @pytest.fixture
    def source(self) -> Source:
        raise NotImplementedError("Define a fixture named source, which returns your Source.")

    @pytest.fixture
    def folder(self) -> str:
        raise NotImplementedError("Define a fixture named folder: the URL of an empty one, with no last /.")

    @pytest.fixture
    def put(self) -> Put:
        raise NotImplementedError("Define a fixture named put: a function (path below the folder, bytes).")

    @pytest.fixture
    def url(self, folder: str, put: Put) -> str:
        """A file of random bytes."""
        put("file.bin", _DATA)
        return f"{folder}/file.bin"

    @pytest.fixture
    def _serving(self, source: Source, folder: str) -> Iterator[None]:
        answer = hookimpl(lambda url: source if url.startswith(folder) else None)
        with plugins.using(SimpleNamespace(atdata_source=answer)):
            yield

    def test_stat_gives_the_size_and_a_steady_version(self, source: Source, url: str) -> None:
        file = source.stat(url)
        assert file.size in (len(_DATA), None)
        assert source.stat(url).version == file.version

    def test_a_missing_file_is_named_in_the_error(self, source: Source, folder: str) -> None:
        with pytest.raises(MissingFileError, match=r"absent\.tar") as caught:
            source.stat(f"{folder}/absent.tar")
        assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)

    def test_any_part_of_a_file_can_be_read(self, source: Source, url: str) -> None:
        size = len(_DATA)
        for start, stop in ((0, size), (0, 1), (1, 513), (70_000, 200_001), (size - 1, size)):
            assert _read(source, url, start, stop) == brief(_DATA[start:stop]), f"bytes {start} to {stop}"

    def test_a_file_streams_from_any_byte(self, source: Source, url: str) -> None:
        for start in (0, 1, 299_999):
            assert _joined(source.stream(source.stat(url), start)) == brief(_DATA[start:]), (
                f"from byte {start}"
            )

    def test_an_empty_file_exists(self, source: Source, folder: str, put: Put) -> None:
        put("empty", b"")
        assert _whole(source, f"{folder}/empty") == brief(b"")

    def test_a_replaced_file_is_never_mixed_with_the_old_one(
        self, source: Source, url: str, put: Put
    ) -> None:
        old = source.stat(url)
        put("file.bin", new := _DATA[::-1] + b"more")
        try:
            found = _joined(source.stream(old))
        except ShardError:
            pass
        else:
            assert found == brief(_DATA), "Give the version that was asked for, or raise ShardError."
        assert _whole(source, url) == brief(new)
        assert old.version is None or source.stat(url).version != old.version

    def test_list_gives_relative_paths_or_is_unsupported(self, source: Source, folder: str, put: Put) -> None:
        for path in ("set/a.tar", "set/b/c.tar", "set/b/d/e.tar", "set-other/f.tar"):
            put(path, b"x")
        try:
            found = sorted(source.list(f"{folder}/set"))
        except UnsupportedError:
            assert type(source).create is Source.create, "A source that writes must also list."
            return
        assert found == sorted(source.list(f"{folder}/set/")) == ["a.tar", "b/c.tar", "b/d/e.tar"]
        assert sorted(source.list(f"{folder}/set", depth=1)) == ["a.tar"]
        assert sorted(source.list(f"{folder}/set", depth=2)) == ["a.tar", "b/c.tar"]
        assert sorted(source.list(f"{folder}/absent")) == []
        put("set/new.tar", b"x")
        assert "new.tar" in set(source.list(f"{folder}/set")), "A listing must not be remembered."

    def test_threads_can_share_it(self, source: Source, url: str) -> None:
        def ranges(thread: int) -> list[tuple[int, int]]:
            return [(at, at + 1000) for at in range(thread * 1001, 290_000, 30_000)]

        found = at_once(lambda thread: [_read(source, url, *bounds) for bounds in ranges(thread)])
        wrong = [
            t for t in range(THREADS) if found[t] != [brief(_DATA[start:stop]) for start, stop in ranges(t)]
        ]
        assert not wrong

    def test_it_pickles_after_use(self, source: Source, url: str) -> None:
        _whole(source, url)
        copy, file = pickle.loads(pickle.dumps((source, source.stat(url))))
        assert _joined(copy.stream(file)) == brief(_DATA)

    def test_it_works_on_both_sides_of_a_fork(self, source: Source, url: str) -> None:
        _whole(source, url)
        assert in_fork(lambda: _whole(source, url) == brief(_DATA))
        assert _whole(source, url) == brief(_DATA)

    @pytest.mark.usefixtures("_serving")
    def test_a_dataset_loads_through_it_here_and_in_a_new_process(
        self, folder: str, put: Put, tmp_path_factory: pytest.TempPathFactory
    ) -> None:
        local: Path = tmp_path_factory.mktemp("dataset")
        write_dataset(rows(10), local, max_shard_samples=4)
        for path in local.iterdir():
            if path.is_file():
                put(f"set/{path.name}", path.read_bytes())
        dataset = load_dataset(f"{folder}/set/", Row, split="train")
        assert list(dataset) == rows(10)
        assert sorted(row.number for row in dataset.shuffled(seed=0)) == list(range(10))
        assert in_new_process(partial(list, dataset)) == rows(10)


class SourceTests(ReadOnlySourceTests):
    """What a `Source` that also writes must do. Override the fixtures `source` and `folder`."""

    @pytest.fixture
    def put(self, source: Source, folder: str) -> Put:
        return lambda path, data: _write(source, f"{folder}/{path}", data)

    def test_a_file_appears_only_when_its_block_ends(self, source: Source, folder: str) -> None:
        url, pieces = f"{folder}/new/folder/big.bin", [_DATA * 10, b"", b"end"]
        with source.create(url) as out:
            for piece in pieces:
                out.write(piece)
            assert not _exists(source, url)
        assert _whole(source, url) == brief(b"".join(pieces))
        assert list(source.list(folder)) == ["new/folder/big.bin"]

    @pytest.mark.parametrize("interruption", [ZeroDivisionError, SystemExit])
    def test_a_failed_write_changes_nothing(
        self, source: Source, folder: str, url: str, interruption: type[BaseException]
    ) -> None:
        for target in (url, f"{folder}/new.bin"):
            with pytest.raises(interruption), source.create(target) as out:
                out.write(b"partial" * 10_000)
                assert _whole(source, url) == brief(_DATA)
                raise interruption
        assert _whole(source, url) == brief(_DATA)
        assert list(source.list(folder)) == ["file.bin"]

    def test_one_of_two_writers_lands_whole(self, source: Source, folder: str) -> None:
        contents = [b"1" * 50_000, b"2" * 45_000]
        url = f"{folder}/contested.bin"
        with source.create(url) as first, source.create(url) as second:
            for at in range(0, 60_000, 20_000):
                first.write(contents[0][at : at + 20_000])
                second.write(contents[1][at : at + 20_000])
        assert _whole(source, url) in map(brief, contents)

    def test_threads_can_write_at_once(self, source: Source, folder: str, put: Put) -> None:
        at_once(lambda thread: put(f"shared/{thread}", bytes([thread]) * 10_000))
        for thread in range(THREADS):
            assert _whole(source, f"{folder}/shared/{thread}") == brief(bytes([thread]) * 10_000)

    def test_create_new_never_replaces_a_file(self, source: Source, folder: str) -> None:
        source.create_new(url := f"{folder}/new/lock", b"first")
        with pytest.raises(DatasetExistsError):
            source.create_new(url, b"second")
        assert _whole(source, url) == brief(b"first")

    def test_create_over_replaces_only_the_version_that_was_read(self, source: Source, url: str) -> None:
        first = source.stat(url)
        second = source.create_over(first, b"second")
        with pytest.raises(DatasetExistsError):
            source.create_over(first, b"late")
        assert _whole(source, url) == brief(b"second")
        third = source.create_over(second, b"the third")
        source.delete(url)
        with pytest.raises(DatasetExistsError):
            source.create_over(third, b"late")
        assert not _exists(source, url)

    def test_a_copy_outlives_its_original(self, source: Source, folder: str, url: str, put: Put) -> None:
        put("old.bin", b"old")
        copies = [f"{folder}/old.bin", f"{folder}/new/copy.bin"]
        for copy in copies:
            source.copy(url, copy)
        put("file.bin", b"changed")
        assert [_whole(source, copy) == brief(_DATA) for copy in copies] == [True, True]

    def test_delete_takes_one_file_and_can_be_repeated(self, source: Source, folder: str, put: Put) -> None:
        """A name is never a pattern."""
        for name in ("a[1] é.tar", "a1 é.tar"):
            put(name, name.encode())
        url = f"{folder}/a[1] é.tar"
        assert _whole(source, url) == brief("a[1] é.tar".encode())
        source.delete(url)
        source.delete(url)
        assert not _exists(source, url)
        assert list(source.list(folder)) == ["a1 é.tar"]

    @pytest.mark.usefixtures("_serving")
    def test_a_dataset_is_written_and_replaced_through_it(self, folder: str) -> None:
        write_dataset(rows(10), f"{folder}/set", max_shard_samples=4)
        with pytest.raises(DatasetExistsError):
            write_dataset(rows(3, 100), f"{folder}/set")
        write_dataset(rows(3, 100), f"{folder}/set", overwrite=True)
        assert list(load_dataset(f"{folder}/set/", Row, split="train")) == rows(3, 100)


def _write(source: Source, url: str, data: bytes) -> None:
    with source.create(url, size_hint=len(data)) as out:
        out.write(data)


def _whole(source: Source, url: str) -> str:
    return _joined(source.stream(source.stat(url)))


def _joined(pieces: Iterable[bytes]) -> str:
    return brief(b"".join(pieces))


def _read(source: Source, url: str, start: int, stop: int) -> str:
    file = source.stat(url)
    if file.ranged and file.size is not None:
        return brief(source.read(file, start, stop))
    return brief(b"".join(source.stream(file, start))[: stop - start])


def _exists(source: Source, url: str) -> bool:
    try:
        source.stat(url)
    except MissingFileError:
        return False
    return True
