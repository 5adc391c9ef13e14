"""Batches of ordinary members are made by column, and hold what the samples hold one by one."""

import io
import json
from typing import Annotated

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.typing import NDArray

import atdata
from atdata import Member
from atdata._samples.members import MemberReader
from atdata.media import Picture
from support.media_files import jpeg, photo, saved, shard
from support.training_data import warnings_allowed


@atdata.packable
class Row:
    key: Annotated[str, Member("__key__")]
    image: Annotated[NDArray, Picture(size=(2, 2)), Member("jpg", "png")]
    vector: Annotated[NDArray, atdata.Pad(0)]
    text: Annotated[str, Member("txt", "text")] = "none"
    cls: int | None = None


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


NOTES = [{}, {"text": "noted"}, {"cls": 5, "txt": "other"}, {"cls": "five"}, [1]]
CHOICES = [
    [("jpg", jpeg(8, 8)), ("PNG", saved(photo(8, 8), "PNG")), ("jpg", b"broken")],
    [("vector.npy", npy(np.arange(2))), ("vector.npy", npy(np.arange(3)))],
    [None, ("txt", b"a"), ("text", b"b"), ("txt", b"\xff")],
    [None, ("cls", b"1"), ("cls", b"x")],
    [None, ("json", b"{")]
    + [("json", json.dumps(notes).encode()) for notes in NOTES]
    + [("msgpack", msgpack.packb(notes)) for notes in NOTES],
]


@st.composite
def records(draw):
    """Mostly alike, since unlike ones are left to the reference at once."""
    usual = [draw(st.sampled_from(options)) for options in CHOICES]
    found = [usual.copy() for _ in range(3)]
    for record, part in draw(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 4)), max_size=2)):
        found[record][part] = draw(st.sampled_from(CHOICES[part]))
    return {f"k{n}.{name}": data for n, record in enumerate(found) for name, data in filter(None, record)}


@settings(max_examples=200)
@given(members=records())
def test_a_batch_holds_what_its_samples_hold(tmp_path_factory, members):
    ds = atdata.Dataset[Row](shard(tmp_path_factory.mktemp("rows") / "a.tar", members))
    with warnings_allowed():
        assert [row for batch in ds.ordered(3, on_error="warn") for row in batch] == list(
            ds.ordered(on_error="warn")
        )


@pytest.mark.parametrize("second", ["jpg", "png"])
def test_sound_records_never_take_the_slow_way(tmp_path, monkeypatch, second):
    members = {}
    for key, extension in ("a", "jpg"), ("b", second):
        members |= {f"{key}.{extension}": jpeg(), f"{key}.vector.npy": npy(np.ones(2))}
        members |= {f"{key}.txt": key.encode(), f"{key}.json": b'{"cls": 4}'}
    ds = atdata.Dataset[Row](shard(tmp_path / "a.tar", members))
    monkeypatch.delattr(MemberReader, "sample")
    [batch] = ds.ordered(2)
    assert (batch.key, batch.text, batch.cls, batch.image.shape) == (
        ["a", "b"],
        ["a", "b"],
        [4, 4],
        (2, 2, 2, 3),
    )
