"""Any pile of views, over any kind of part, into any sink, gives what a plain list would.

To add a view or a kind of part, see `support/laws.py`. To add a sink, write a function here.
`ATDATA_LAWS=2000 pytest tests/model/test_laws.py` tries that many piles.
"""

import io
import os
import pickle
import random
import tarfile
from dataclasses import dataclass
from pathlib import Path

import cloudpickle
import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import atdata
from atdata.local import LocalIndex
from support.laws import FIELDS, Sources, pile_of

PILES = int(os.environ.get("ATDATA_LAWS", 36))


@dataclass
class Seen:
    columns: dict
    keys: list
    classes: list
    files: list | None = None
    """The stored pictures, if the sink stores any."""


SINKS = {}


def sink(function):
    SINKS[function.__name__] = function
    return function


def _from_batches(ds, batches):
    batches = list(batches)
    columns = {name: [value for batch in batches for value in batch[name]] for name in FIELDS}
    return Seen(columns, [key for batch in batches for key in batch["__key__"]], ds.schema["label"].classes)


@sink
def samples(ds, sources):
    rows = list(ds)
    columns = {name: [row[name] for row in rows] for name in FIELDS}
    return Seen(columns, ds.column("__key__"), ds.schema["label"].classes)


@sink
def batches(ds, sources):
    return _from_batches(ds, ds.ordered(4))


@sink
def workers(ds, sources):
    return _from_batches(ds, ds.ordered(3, num_workers=2))


@sink
def columns(ds, sources):
    found = {name: ds.column(name) for name in ["noise", *FIELDS[:3], "crop", "boxes", "wave"]}
    return Seen(found, ds.column("__key__"), ds.schema["label"].classes)


@sink
def blocks(ds, sources):
    return _from_batches(ds, (block.batch() for block in atdata.kit.scan(ds)))


@sink
def torch_loader(ds, sources):
    return _from_batches(ds, atdata.torch.DataLoader(ds, 4))


@sink
def a_pickle(ds, sources):
    return batches(pickle.loads(cloudpickle.dumps(ds)), sources)


def _stored(ds):
    files = []
    for shard in ds.shard_list:
        with tarfile.open(shard) as tar:
            files += [tar.extractfile(member).read() for member in tar if member.name.endswith(".jpg")]
    return files


@sink
def a_write(ds, sources):
    copy = atdata.write_dataset(ds, sources.folder(), max_shard_samples=6)["train"]
    seen = batches(copy, sources)
    seen.files = _stored(copy)
    return seen


@sink
def an_index(ds, sources):
    LocalIndex().save(name := sources.folder().name, ds)
    return batches(atdata.load_dataset(f"@local/{name}", split="train"), sources)


def _from_table(table, classes):
    found = table.to_pydict()
    files = [image["bytes"] for image in found["image"]]
    # Sound is exported as its whole file, and an array of several axes may be its data and its shape.
    crops = {n: [own["data"] if type(own) is dict else own for own in found[n]] for n in ("crop", "boxes")}
    columns = {name: found[name] for name in FIELDS[:4]} | crops | {"image": [*map(pixels, files)]}
    return Seen(columns, found["__key__"], classes, files)


@sink
def parquet(ds, sources):
    ds.to_parquet(path := Path(sources.folder()).with_suffix(".parquet"))
    again = atdata.load_dataset(path, split="train")
    seen = _from_table(pq.read_table(path), again.schema["label"].classes)
    seen.columns |= {name: again.column(name) for name in ("crop", "boxes", "wave")}
    return seen


@sink
def an_arrow_stream(ds, sources):
    return _from_table(pa.table(ds), ds.schema["label"].classes)


@sink
def sql(ds, sources):
    found = ds.sql("SELECT n, label, noise, __key__ FROM ds").to_pydict()
    return Seen(found | {"image": ds.column("image")}, found["__key__"], ds.schema["label"].classes)


@sink
def hf_datasets(ds, sources):
    theirs = ds.to_hf()
    return _from_table(theirs.data.table, theirs.features["label"].names)


@sink
def an_hf_stream(ds, sources):
    theirs = ds.remove_columns("wave").to_hf(streaming=True)  # For sound, HF datasets would load torchcodec.
    rows = list(theirs.decode(False))
    return _from_table(pa.Table.from_pylist(rows), theirs.features["label"].names)


def pixels(file):
    return np.asarray(PIL.Image.open(io.BytesIO(file)))


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    return Sources(tmp_path_factory.mktemp("laws"))


@pytest.mark.parametrize("seed", range(PILES))
def test_every_sink_has_the_values_keys_files_class_names_and_draws_of_a_list(sources, seed):
    pile, told = pile_of(seed, sources)
    draws = {}
    for name, take in SINKS.items():
        where = f"{name} of {told}"
        random.seed(seed)
        torch.manual_seed(seed)
        try:
            seen = take(pile.ds, sources)
        except Exception as error:
            error.add_note(where)
            raise
        assert list(map(int, seen.columns["n"])) == [row.n for row in pile.rows], where
        assert [seen.classes[int(n)] for n in seen.columns["label"]] == [row.label for row in pile.rows], (
            where
        )
        for image, row in zip(seen.columns["image"], pile.rows, strict=True):
            assert np.array_equal(image, pixels(row.file)), where
        for field in seen.columns.keys() & pile.rows[0].decoded:
            values = [np.ravel(np.asarray(value)).tolist() for value in seen.columns[field]]
            assert values == [np.ravel(row.decoded[field]).tolist() for row in pile.rows], f"{field}: {where}"
        assert seen.files in (None, [row.file for row in pile.rows]), where
        # A write tells a key that comes again from the first by a suffix.
        assert [key.partition("-")[0] for key in seen.keys] == [row.key for row in pile.rows], where
        draws[name] = np.array(list(map(float, seen.columns["noise"])), np.float32).tolist()
        # The loader takes its seed from torch, and each piece of a stream has one of its own.
        if name not in ("torch_loader", "an_hf_stream"):
            assert draws[name] == draws["samples"], where
    if pile.noisy:
        random.seed(seed + 1)
        others = np.float32(pile.ds.column("noise")).tolist()
        assert len({*draws["an_hf_stream"]}) == len(pile.rows), told
        assert len({*draws["samples"], *draws["torch_loader"], *others}) == 3 * len(pile.rows), told
