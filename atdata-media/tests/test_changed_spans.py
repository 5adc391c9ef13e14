"""What a function makes of a span comes back from any sink as it was, or is refused when it is written."""

import dataclasses
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest
from numpy.typing import NDArray

import atdata
from atdata.media import Frames, Sound
from support.media_files import clip, sound

SPAN = ("start", "end")
NOISE = np.random.default_rng(0).uniform(-0.5, 0.5, 4 * 8000).astype(np.float32)
FILE = sound("FLAC", NOISE, 8000)


def segment_type(marker):
    @atdata.packable
    class Segment:
        value: Annotated[NDArray, marker, atdata.Ragged]
        start: float
        end: float

    return Segment


Utterance, Shot = segment_type(Sound(8000, span=SPAN)), segment_type(Frames(4, span=SPAN))


def changing(cls, change):
    def function(row) -> cls:
        return dataclasses.replace(row, **change(row))

    return function


def values(ds):
    return [(row.value.tolist(), row.start, row.end) for row in ds]


def rebased(row):
    return {"start": 0.0, "end": row.end - row.start}


REFUSED = {
    "later": lambda row: {"start": row.start + 0.5, "end": row.end + 0.5},
    "shorter": lambda row: {"start": 0.0, "end": 0.25},
    "quieter": lambda row: {"value": row.value / 2},
}


@pytest.fixture
def speech(write):
    return write([Utterance(FILE, 1.0, 2.0), Utterance(FILE, 2.5, 3.0)])


@pytest.mark.parametrize("rate", [None, 8000, 16000])
@pytest.mark.parametrize("change", [rebased, lambda row: {}], ids=["rebased", "unchanged"])
def test_a_span_comes_back_with_the_samples_that_it_had(speech, through, rate, change):
    cls = segment_type(Sound(rate, span=SPAN))
    view = speech.as_type(cls).map(changing(cls, change))
    assert values(through(view)) == values(view)


def test_a_changed_sound_with_its_own_times_comes_back(speech, through):
    view = speech.map(changing(Utterance, lambda row: rebased(row) | {"value": row.value / 2}))
    assert values(through(view)) == values(view)


def test_a_function_of_batches_may_change_the_times(speech, write):
    def rebase(batch) -> Utterance:
        batch["start"], batch["end"] = [0.0, 0.0], [1.0, 0.5]
        return batch

    view = speech.map(rebase, batch_size=2)
    assert values(write(view)) == values(view)


def test_times_that_choose_the_same_samples_keep_the_file(speech, write):
    view = speech.map(changing(Utterance, lambda row: {"start": row.start + 1e-7}))
    assert values(copy := write(view)) == values(view)
    assert FILE in Path(copy.shard_list[0]).read_bytes()


@pytest.mark.parametrize("change", [rebased, REFUSED["later"]], ids=["rebased", "later"])
def test_frames_come_back_whatever_their_new_times(write, through, change):
    view = write([Shot(clip(qp="5"), 1.0, 2.0)]).map(changing(Shot, change))
    assert values(through(view)) == values(view)


@pytest.mark.parametrize("name", REFUSED)
@pytest.mark.parametrize("sink", ["copy", "index", "parquet", "hf"])
def test_a_span_that_would_be_cut_again_is_refused_when_it_is_written(speech, tmp_path, sink, name):
    view, index = speech.map(changing(Utterance, REFUSED[name])), atdata.local.LocalIndex(tmp_path / "i.db")
    speech.to_parquet(path := tmp_path / "speech.parquet")
    sinks = {
        "copy": lambda: atdata.write_dataset(view, Path(speech.shard_list[0]).parent, overwrite=True),
        "index": lambda: index.save("speech", view),
        "parquet": lambda: view.to_parquet(path),
        "hf": view.to_hf,
    }
    with pytest.raises(
        atdata.SchemaError, match=r"sample (number 0|'000000'): field 'value'.*'start'.*'end'"
    ):
        sinks[sink]()
    assert values(atdata.load_dataset(path, split="train")) == values(speech) and not index.list()
    assert values(view.to_pandas().itertuples()) == values(view)


def test_a_function_may_cut_a_whole_recording_into_spans(write, through):
    @atdata.packable
    class Recording:
        value: Annotated[NDArray, Sound(8000)]

    def second(row) -> Utterance:
        return Utterance(row.value, 1.0, 2.0)

    recordings = write([Recording(FILE)])
    [row] = through(write(recordings.map(second)))
    assert np.array_equal(row.value, recordings[0].value[8000:16000])


@pytest.mark.parametrize("marker", [Sound(8000), Sound(8000, span=SPAN), Sound(span=SPAN)], ids=str)
def test_the_sound_of_a_video_comes_back(write, through, marker):
    ds = write([segment_type(marker)(sound("MKV", NOISE, 8000), 1.0, 2.0)])
    assert values(through(ds)) == values(ds)


def test_nested_spans_come_back_or_are_refused(speech, write, through):
    @atdata.packable
    class Talk:
        turns: list[Utterance]

    def talk(change):
        def function(row) -> Talk:
            return Talk([row, changing(Utterance, change)(row)])

        return speech.map(function)

    def turns(ds):
        return [[np.asarray(turn["value"]).tolist() for turn in row["turns"]] for row in ds]

    assert turns(through(talk(rebased))) == turns(talk(rebased))
    with pytest.raises(atdata.SchemaError, match=r"'000000': field 'turns\[1\].value'"):
        write(talk(REFUSED["later"]))
