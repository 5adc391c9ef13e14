import pickle
from typing import Annotated

import cloudpickle
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.typing import NDArray

import atdata
from atdata.local import LocalIndex


def padded(multiple):
    @atdata.packable
    class Padded:
        ids: Annotated[NDArray, atdata.Pad(-1, multiple=multiple)]

    return Padded


def written(path, multiple, shapes):
    cls = padded(multiple)
    return atdata.write_dataset([cls(np.ones(shape, np.int32)) for shape in shapes], path)["train"]


@pytest.mark.parametrize("lengths", [[3, 9, 0, 8], [5, 5, 5, 5], [8, 8, 8, 8]])
def test_every_way_to_a_batch_pads_to_the_multiple(tmp_path, lengths):
    ds, cls = written(tmp_path / "rows", 8, lengths * 40), padded(8)
    pq.write_table(pa.table({"ids": [[1] * n for n in lengths * 40]}), tmp_path / "rows.parquet")
    LocalIndex().save("rows", ds)
    ways = [
        ds,
        ds.map(lambda row: row),
        ds.with_column("n", range(160)),
        atdata.join([ds, ds.with_column("n", range(160)).select_columns("n")]),
        atdata.concatenate([ds[:2], atdata.load_dataset(tmp_path / "rows", cls, split="train")[2:]]),
        atdata.load_dataset(tmp_path / "rows", split="train"),
        atdata.load_dataset(tmp_path / "rows.parquet", cls, split="train"),
        atdata.load_dataset("@local/rows", split="train"),
    ]
    width = -(-max(lengths) // 8) * 8
    for way in ways:
        for batch in way.ordered(4):
            for same in (batch, pickle.loads(cloudpickle.dumps(batch))):
                assert same.ids.tolist() == [[1] * n + [-1] * (width - n) for n in lengths]
                assert same.lengths("ids").tolist() == [len(row.ids) for row in same] == lengths


def test_packed_rows_are_padded_too(tmp_path):
    batch = next(written(tmp_path / "rows", 1, [3] * 4).pack("ids", 6).as_type(padded(4)).ordered(2))
    assert batch.ids.tolist() == [[1] * 6 + [-1] * 2] * 2


@pytest.mark.parametrize(
    ("multiple", "shapes", "shape"),
    [
        (8, [(3, 5), (9, 5)], (16, 5)),
        ((1, 8), [(5, 3), (5, 9)], (5, 16)),
        ([1, 8], [(5, 3), (5, 3)], (5, 8)),
        ((4, 4), [(5, 3, 3), (2, 9, 3)], (8, 12, 3)),
        (np.int8(4), [(), ()], ()),
    ],
)
def test_a_number_rounds_the_first_axis_and_a_tuple_each(tmp_path, multiple, shapes, shape):
    written(tmp_path / "rows", multiple, shapes)
    assert next(atdata.load_dataset(tmp_path / "rows", split="train").ordered(2)).ids.shape == (2, *shape)


def test_one_number_is_refused_where_a_later_axis_varies(tmp_path):
    ds = written(tmp_path / "rows", 8, [(5, 3), (5, 9)])
    for size in (2, atdata.Budget("ids", 9)):
        with pytest.raises(atdata.SchemaError, match=r"'ids' varies along axis 1.*multiple=\(1, 8\)"):
            next(ds.ordered(size))


@pytest.mark.parametrize("multiple", [0, -8, 1.5, "8", None, True, (), (8, 0), 1 << 40])
def test_a_multiple_is_a_positive_whole_number(multiple):
    with pytest.raises(atdata.errors.ArgumentError, match="multiple"):
        atdata.Pad(0, multiple=multiple)


@pytest.mark.parametrize(("multiple", "before"), [(128, ()), ((1, 128), (3,))])
def test_a_budget_counts_the_padded_size(tmp_path, multiple, before):
    lengths = np.random.default_rng(0).integers(1, 500, 600).tolist()
    ds = written(tmp_path / "rows", multiple, [(*before, n) for n in lengths])
    batches = list(ds.shuffled(atdata.Budget("ids", 2000), seed=0))
    assert sorted(row.ids.shape[-1] for batch in batches for row in batch) == sorted(lengths)
    shapes = [(len(batch), batch.ids.shape[-1]) for batch in batches]
    full = {(15, 128), (7, 256), (5, 384), (3, 512)}
    assert full <= {*shapes} and sum(shape not in full for shape in shapes) <= 1
    assert max(rows * width for rows, width in shapes) <= 2000
    with pytest.raises(atdata.errors.ArgumentError, match=r"size 512.*padding"):
        next(ds.ordered(atdata.Budget("ids", 500)))
