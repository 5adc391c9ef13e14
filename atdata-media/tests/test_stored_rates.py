"""An array has a rate only if the schema that it was stored with declares one."""

import json
from pathlib import Path
from typing import Annotated

import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.typing import NDArray

import atdata
from atdata.local import LocalIndex
from atdata.media import Sound
from support.media_files import sound, tone

WAVE = tone(0.1)
RATED = {"plugin": "Sound(rate=16000)", "package": "atdata_media"}


def speech_type(*markers):
    @atdata.packable
    class Speech:
        wave: Annotated[NDArray, *markers, atdata.Pad(0)]

    return Speech


Bare, Speech = speech_type(), speech_type(Sound(16000))


def folder_of(ds):
    return Path(ds.shard_list[0]).parent


def declared(ds, kind=RATED):
    """Give the first field this type in the manifest, as release 1.1 did in a copy under another class."""
    manifest = json.loads((path := folder_of(ds) / "atdata.json").read_text())
    manifest["splits"]["train"]["schema"]["types"][0]["fields"][0]["type"] = kind
    path.write_text(json.dumps(manifest))
    return atdata.load_dataset(folder_of(ds), split="train")


def waves(ds):
    return [row.wave.tolist() for row in ds]


@pytest.fixture
def bare(write):
    return write([Bare(WAVE)] * 2)


@pytest.fixture
def old(write):
    return declared(write([Bare(WAVE)] * 2))


def test_arrays_whose_schema_declares_their_rate_open_at_that_rate(old, through):
    loaded = [atdata.load_dataset(folder_of(old), Speech, split="train"), old.as_type(dict).as_type(Speech)]
    joined = atdata.join([old, atdata.from_arrays(n=np.arange(2))]).as_type(Speech)
    for view in (old, *loaded, joined, old.as_type(speech_type(Sound())), old.map(lambda row: row)):
        assert waves(through(view)) == [WAVE.tolist()] * 2
    assert next(old.ordered(2, num_workers=1)).wave.tolist() == [WAVE.tolist()] * 2
    assert waves(old.as_type(speech_type(Sound(16000, seconds=0.05)))) == [WAVE[:800].tolist()] * 2


def test_so_do_such_arrays_in_a_list_and_in_parquet(write, bare, tmp_path):
    @atdata.packable
    class Takes:
        waves: list[NDArray]

    assert np.array_equal(declared(write([Takes([WAVE])]), {"list": RATED})[0].waves, [WAVE])
    bare.to_parquet(path := tmp_path / "old.parquet")
    table = pq.read_table(path)
    notes = json.loads(table.schema.metadata[b"atdata"])
    with pytest.raises(atdata.SchemaError, match="has no rate"):
        waves(atdata.load_dataset(path, Speech, split="train"))
    notes["schema"]["types"][0]["fields"][0]["type"] = RATED
    pq.write_table(table.replace_schema_metadata({"atdata": json.dumps(notes)}), path)
    for cls in (None, Speech):
        assert waves(atdata.load_dataset(path, cls, split="train")) == waves(bare)


def test_convert_copies_them(old, tmp_path):
    copy = atdata.convert(folder_of(old), tmp_path / "converted", sample_type=Speech)["train"]
    assert waves(copy) == [WAVE.tolist()] * 2


def test_any_other_array_has_no_rate(write, bare, old):
    @atdata.packable
    class Two:
        known: NDArray
        wave: NDArray

    others = [bare, write([{"wave": WAVE}]), declared(write([Two(WAVE, WAVE)]))]
    views = [ds.as_type(Speech) for ds in others] + [old.as_type(speech_type(Sound(8000)))]
    views += [
        atdata.concatenate([old.as_type(Speech), bare.as_type(Speech)]),
        atdata.concatenate([old, bare]),
    ]
    for view in views:
        with pytest.raises(atdata.SchemaError, match=r"\.tar, sample '000000': field 'wave'.*has no rate"):
            waves(view)


def test_an_array_of_unknown_rate_is_not_stored_under_one(write, bare, tmp_path):
    def unread(batch) -> Speech:
        return batch

    index, view = LocalIndex(tmp_path / "index.db"), bare.as_type(Speech)
    late = write([{"wave": sound("WAV")}, {"wave": WAVE}]).as_type(Speech)
    for store in [
        lambda: write(view),
        lambda: write(view.map(unread, batch_size=2)),
        lambda: view.to_parquet(tmp_path / "out.parquet"),
        lambda: index.save("speech", view),
        lambda: index.save("speech", late),
    ]:
        with pytest.raises(atdata.SchemaError, match=r"'00000[01]': field 'wave'.*has no rate"):
            store()
    assert not index.list()


def test_an_append_gives_no_array_a_rate(write, bare):
    speech = write([Speech(WAVE)])
    for ds, more in [(bare, Speech(WAVE)), (speech, Bare(WAVE))]:
        with pytest.raises(atdata.SchemaError, match=r"'wave'.*no rate"):
            atdata.write_dataset([more], folder_of(ds), append=True)
        assert waves(atdata.load_dataset(folder_of(ds), split="train")) == waves(ds)
