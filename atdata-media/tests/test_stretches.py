from functools import cache
from typing import Annotated

import av
import numpy as np
import pytest
from numpy.typing import NDArray

import atdata
from atdata.errors import ArgumentError, AtdataWarning
from atdata.media import Frames, Sound
from support.media_files import ENCODED, clip, frame_numbers, sound, tone

SOUNDS = ["WAV", "FLAC", "OGG", "MP3", "AIFF", *ENCODED]
CLIPS = {
    "h264": ("mp4", "libx264", {"qp": "5"}),
    "open groups": ("mp4", "libx264", {"qp": "5", "x264-params": "open-gop=1:scenecut=0:b-adapt=0"}),
    "vp9": ("webm", "libvpx-vp9", {"lossless": "1", "deadline": "realtime"}),
    "hevc": ("mp4", "libx265", {"x265-params": "qp=5:log-level=none:pools=none"}),
    "mpeg4": ("mov", "mpeg4", {"b": "900k", "bf": "2"}),
    "vp9 in mp4": ("mp4", "libvpx-vp9", {"lossless": "1", "deadline": "realtime"}),
    "fragments": ("ismv", "libx264", {"qp": "5"}),
    "mkv": ("matroska", "libx264", {"qp": "5"}),
    "mpegts": ("mpegts", "libx264", {"qp": "5"}),
    "avi": ("avi", "mpeg4", {"b": "900k"}),
    "avi with B-frames": ("avi", "mpeg4", {"b": "900k", "bf": "2"}),
    "mpg": ("mpeg", "mpeg2video", {"b": "900k", "bf": "2"}),
}


@cache
def recording(kind):
    """Nine seconds of a rising tone in noise, which AAC replaces by noise of its own."""
    rate = 48000 if kind in ("WEBM", "OPUS") else 44100
    times = np.arange(9 * rate + 123) / rate
    samples = 0.3 * np.sin(2 * np.pi * (200 + 40 * times) * times)
    return sound(kind, np.float32(samples + np.random.default_rng(0).normal(0, 0.05, len(times))), rate)


@pytest.fixture
def segments(tmp_path):
    def segments(file, marker, spans):
        @atdata.packable
        class Segment:
            value: Annotated[NDArray, marker, atdata.Pad(0)]
            start: float | None
            end: float

        return atdata.write_dataset(
            [Segment(file, *span) for span in spans], tmp_path / "spans", overwrite=True
        )["train"]

    return segments


@pytest.mark.parametrize("rate", [None, 16000])
@pytest.mark.parametrize("kind", SOUNDS)
def test_a_span_equals_that_stretch_of_the_whole(read, segments, capfd, kind, rate):
    whole = read(recording(kind), Sound(rate))
    hertz = rate or (48000 if kind in ("WEBM", "OPUS") else 44100)
    spans = [(0, 0.3), (0.02, 0.5), (2.8, 3.3), (5.1234, 6.5), (8.5, len(whole) / hertz)]
    for row in segments(recording(kind), Sound(rate, span=("start", "end")), spans):
        wanted = whole[round(row.start * hertz) : round(row.end * hertz)]
        assert row.value.shape == wanted.shape and np.abs(row.value - wanted).max() < 2e-5
    start = (len(whole) - hertz) // 2
    assert np.allclose(
        read(recording(kind), Sound(rate, seconds=1, at="center")), whole[start : start + hertz], atol=2e-5
    )
    assert not capfd.readouterr().err


@pytest.mark.parametrize(("stored", "rate"), [(8000, 44100), (44101, 16000), (48000, 100), (22050, 22051)])
def test_any_two_rates_give_that_stretch(read, stored, rate):
    stereo = np.random.default_rng(0).normal(0, 0.2, (30 * stored if rate == 100 else 4 * stored, 2))
    whole, data = read(data := sound("WAV", stereo, stored), Sound(rate, mono=False)), data
    start = (len(whole) - rate) // 2
    found = read(data, Sound(rate, mono=False, seconds=1, at="center"))
    assert np.abs(found - whole[start : start + rate]).max() < 2e-5


@pytest.mark.parametrize("kind", ["M4A", "AAC", "WEBM", "MP3 IN WAV"])
def test_a_part_decodes_few_of_the_packets(read, monkeypatch, kind):
    data, taken, resampler = sound(kind, tone(60)), [], av.AudioResampler

    class Counting:
        def __init__(self, form):
            self.inner = resampler(form)

        def resample(self, frame):
            taken.append(frame.samples / frame.sample_rate)
            return self.inner.resample(frame)

    monkeypatch.setattr(av, "AudioResampler", Counting)
    assert read(data, Sound(16000, seconds=1, at="center")).std() > 0.3
    assert 1 <= sum(taken) < 12


def test_a_part_of_a_flac_is_read_by_seeking(read):
    data = bytearray(recording("FLAC"))
    wanted = read(bytes(data), Sound(seconds=1, at="center"))
    data[5000:9000] = bytes(4000)
    assert np.array_equal(read(bytes(data), Sound(seconds=1, at="center")), wanted)
    with pytest.raises(atdata.ShardError):
        read(bytes(data), Sound())


def test_random_stretches_cover_the_recording_and_follow_the_seed(files):
    ds = files([sound("WAV", np.arange(1000) / 1024, 1000)] * 200, Sound(seconds=0.1, at="random"))

    def starts(**options):
        waves = np.concatenate([batch.value for batch in ds.shuffled(50, seed=0, **options)]) * 1024
        assert (np.diff(waves) == 1).all()
        return waves[:, 0].tolist()

    first = starts()
    assert min(first) < 30 and 870 < max(first) <= 900 and len(set(first)) > 160
    assert first == starts(num_workers=2) != starts(epoch=1)


def test_what_a_draw_yields_is_frozen():
    data, marker = memoryview(sound("WAV", np.arange(1000) / 1024, 1000)), Sound(seconds=0.1, at="random")
    assert [marker.read(data, draw, None)[0] * 1024 for draw in (0, 7, 2**64 - 1)] == [402, 859, 744]


@pytest.mark.parametrize("at", ["start", "center", "random"])
def test_a_short_recording_is_padded(read, segments, at):
    wave = read(sound("FLAC", tone(0.5)), Sound(16000, seconds=2, at=at))
    assert wave.shape == (32000,) and np.allclose(wave[:8000], tone(0.5), atol=1e-4) and not wave[8000:].any()
    assert not read(sound("WAV", tone(0)), Sound(8000, mono=False, seconds=1, at=at)).any()
    assert frame_numbers(read(clip(count=4, qp="5"), Frames(8, seconds=0.8, at=at))) == [
        0,
        1,
        2,
        3,
        3,
        3,
        3,
        3,
    ]
    [row] = segments(clip(qp="5"), Frames(5, seconds=0.5, at=at, span=("start", "end")), [(1, 1.3)])
    assert frame_numbers(row.value) == [10, 11, 12, 12, 12]
    [row] = segments(sound("WAV"), Sound(seconds=0.5, at=at, span=("start", "end")), [(0.25, 0.5)])
    assert np.allclose(row.value[:4000], tone()[4000:8000], atol=1e-4) and not row.value[4000:].any()


@pytest.mark.parametrize("name", CLIPS)
def test_a_stretch_of_video_has_the_frames_of_the_whole(read, segments, name):
    kind, codec, options = CLIPS[name]
    data = clip(kind, codec, rate=25, **options)
    whole = read(data, Frames(40))
    assert frame_numbers(whole) == list(range(40))
    spans = [(start / 25, (start + 10) / 25) for start in (0, 1, 9, 10, 11, 12, 13, 23, 30)]
    for row in segments(data, Frames(10, span=("start", "end")), spans):
        assert np.array_equal(row.value, whole[round(row.start * 25) : round(row.end * 25)])
    assert frame_numbers(read(data, Frames(4, seconds=0.4))) == [0, 3, 6, 9]
    assert frame_numbers(read(data, Frames(4, seconds=0.4, at="center"))) == [15, 18, 21, 24]


def test_random_stretches_of_video_are_runs_of_frames(files):
    ds = files([clip(qp="5")] * 60, Frames(5, (12, 16), seconds=0.5, at="random"))
    runs = np.array([frame_numbers(frames) for frames in next(ds.shuffled(60, seed=0)).value])
    assert (np.diff(runs) == 1).all() and runs.min() < 3 and runs.max() > 36


def test_a_stretch_of_video_decodes_no_other_group_of_frames(read):
    data = bytearray(clip("mov", "mpeg4", b="900k"))
    starts = [at for at in range(len(data)) if data[at : at + 4] == b"\0\0\1\xb6"]
    data[starts[2] : starts[3]] = b"\xff" * (starts[3] - starts[2])
    assert frame_numbers(read(bytes(data), Frames(2, seconds=1, at="center"))) == [15, 24]


@pytest.mark.parametrize("span", [(-0.1, 1), (3, 4.2), (5, 6), (2, 2), (2, 1), (None, 1), (0, float("nan"))])
@pytest.mark.parametrize("marker", [Sound(span=("start", "end")), Frames(2, span=("start", "end"))], ids=str)
def test_a_span_outside_its_recording_names_the_key_and_the_field(segments, marker, span):
    ds = segments(sound("FLAC", tone(4)) if marker.media == "sound" else clip(), marker, [(1, 4.004), span])
    with pytest.raises(atdata.SchemaError, match=r"'000001': field 'value'.*(lasts 4 s|number of seconds)"):
        list(ds.ordered(2))
    with pytest.warns(AtdataWarning, match="000001"):
        assert len(list(ds.ordered(on_error="warn"))) == 1


def test_a_span_s_fields_may_come_from_anywhere(tmp_path):
    @atdata.packable
    class Segment:
        wave: Annotated[NDArray, Sound(span=("start", "end")), atdata.Pad(0)]
        start: float
        end: float

    def lengths(ds, name="wave"):
        return next(ds.ordered(2)).lengths(name).tolist()

    sounds = atdata.write_dataset([{"wave": sound("FLAC")}] * 2, tmp_path / "sounds")["train"]
    times = atdata.write_dataset([{"start": 0, "end": 0.5}, {"start": 0.5, "end": 0.75}], tmp_path / "times")
    ds = atdata.join([sounds, times["train"]]).as_type(Segment)
    copy = atdata.write_dataset(ds, tmp_path / "copy")["train"]
    added = sounds.with_column("start", [0, 0.5]).with_column("end", [0.5, 0.75]).as_type(Segment)
    for view in (ds, copy, added, copy.select_columns(["wave"]), copy.rename_columns({"start": "from"})):
        assert lengths(view) == [8000, 4000]
    assert lengths(copy.update({"000000": {"end": 0.125}})) == [2000, 4000]
    assert list(map(len, copy.column("wave"))) == [8000, 4000]
    assert [len(batch) for batch in copy.ordered(atdata.Budget("wave", 16000))] == [2]


@pytest.mark.parametrize("marker", [Sound, lambda **options: Frames(2, **options)])
@pytest.mark.parametrize(
    "options",
    [
        {"seconds": 0},
        {"seconds": "3"},
        {"at": "random"},
        {"seconds": 1, "at": "end"},
        {"span": (1, 2)},
        {"span": "se"},
    ],
)
def test_wrong_options_are_refused_at_once(marker, options):
    with pytest.raises(ArgumentError, match=r"^(Sound|Frames): "):
        marker(**options)
