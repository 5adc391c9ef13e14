"""The test kit for shard formats."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest

from atdata import RangedFile, ShardFormat, hookimpl, load_dataset, plugins
from atdata.errors import ShardError
from atdata.kit.files import File, LocalSource
from atdata_testing._processes import THREADS, at_once, in_new_process

Write = Callable[[Path, Any], object]
_COUNT = 300


def _rows(first: int = 0) -> list[dict[str, Any]]:
    numbers = range(first, first + _COUNT)
    return [{"id": n, "text": f"é{n}" * (n % 4), "score": n / 8 if n % 7 else None} for n in numbers]


def _values(samples: Any) -> list[dict[str, Any]]:
    return [{name: sample[name] for name in ("id", "text", "score")} for sample in samples]


def _opened(path: Path) -> RangedFile:
    return RangedFile(File(LocalSource(), str(path)))


class ShardFormatTests:
    """What a `ShardFormat` must do. Override the fixtures `shard_format` and `write`."""

    @pytest.fixture
    def shard_format(self) -> ShardFormat:
        raise NotImplementedError("Define a fixture named shard_format, which returns your ShardFormat.")

    @pytest.fixture
    def write(self) -> Write:
        raise NotImplementedError(
            "Define a fixture named write, which returns write(path, table). That stores a pyarrow.Table, "
            "in groups of 100 rows or fewer if the format has groups."
        )

    @pytest.fixture
    def _put(self, shard_format: ShardFormat, write: Write, tmp_path: Path) -> Iterator[Callable[..., Path]]:
        import pyarrow as pa

        def put(rows: list[dict[str, Any]], name: str = "a") -> Path:
            path = tmp_path / f"{name}{shard_format.suffixes[0]}"
            schema = pa.schema({"id": pa.int64(), "text": pa.string(), "score": pa.float64()})
            write(path, pa.Table.from_pylist(rows, schema))
            return path

        with plugins.using(SimpleNamespace(atdata_shard_formats=hookimpl(lambda: [shard_format]))):
            yield put

    def test_the_outline_tells_the_rows_and_the_fields(self, shard_format: ShardFormat, _put: Any) -> None:
        outline = shard_format.outline(_opened(_put(_rows())))
        assert sum(outline.groups) == _COUNT <= outline.size
        assert outline.schema.names == ["id", "text", "score"]
        assert outline.schema.field("score").nullable

    def test_any_group_and_column_can_be_read_alone(self, shard_format: ShardFormat, _put: Any) -> None:
        file = _opened(_put(_rows()))
        outline = shard_format.outline(file)
        for name in outline.schema.names:
            for group in reversed([number for number, count in enumerate(outline.groups) if count]):
                rows = _rows()[sum(outline.groups[:group]) :][: outline.groups[group]]
                found = shard_format.read(file, outline, group, [name])
                assert found.column(name).to_pylist() == [row[name] for row in rows]

    def test_files_are_a_dataset_in_any_order(self, _put: Any) -> None:
        _put([], "b"), _put(_rows(_COUNT), "c")
        ds, rows = load_dataset(_put(_rows()).parent, split="train"), _rows() + _rows(_COUNT)
        assert len(ds) == len(rows) and _values(ds) == rows
        assert _values(ds[n] for n in (599, 0, 300, 299)) == [rows[n] for n in (599, 0, 300, 299)]
        shuffled = _values(ds.shuffled(seed=0))
        assert shuffled != rows and sorted(shuffled, key=lambda row: row["id"]) == rows

    def test_the_fingerprint_is_of_the_content(self, shard_format: ShardFormat, _put: Any) -> None:
        path, swapped = _put(_rows()), [*_rows()[:-2], *_rows()[:-3:-1]]
        paths = [path, Path(shutil.copy(path, path.with_name("copy"))), _put(swapped, "other")]
        first, copy, other = (shard_format.outline(_opened(path)).fingerprint for path in paths)
        assert isinstance(first, str) and first == copy != other

    @pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.999])
    def test_a_file_that_is_cut_short_is_an_error(self, _put: Any, kept: float) -> None:
        path = _put(_rows())
        path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
        with pytest.raises(ShardError, match=path.name):
            list(load_dataset(path, split="train"))

    def test_a_file_that_was_replaced_is_an_error(self, _put: Any) -> None:
        ds = load_dataset(_put(_rows()), split="train")
        _put(_rows(10**6))
        with pytest.raises(ShardError, match="changed"):
            list(ds.ordered(on_error="warn"))

    def test_threads_can_share_it(self, shard_format: ShardFormat, _put: Any) -> None:
        file = _opened(_put(_rows()))
        outline = shard_format.outline(file)
        read = partial(shard_format.read, file, outline, 0, outline.schema.names)
        assert at_once(lambda _: read().to_pylist()) == [_rows()[: outline.groups[0]]] * THREADS

    def test_it_works_in_a_new_process(self, _put: Any) -> None:
        ds = load_dataset(_put(_rows()), split="train")
        assert in_new_process(partial(_values, ds)) == _rows()
