import io
from typing import Annotated

import av
import numpy as np
import pytest
import soundfile
from numpy.typing import NDArray
from PIL import Image

import atdata
from atdata.errors import ArgumentError, AtdataWarning
from atdata.media import Frames, Sound
from support.media_files import ENCODED, clip, frame_numbers, saved, sound, tone, turned_right

SOUNDS = ["WAV", "FLAC", "OGG", "MP3", "AIFF", "RF64", "AU", "M4A", "WEBM"]
CLIPS = {
    "h264": ("mp4", "libx264", {"qp": "5"}),
    "open groups": ("mp4", "libx264", {"qp": "5", "x264-params": "open-gop=1:scenecut=0:b-adapt=0"}),
    "mpeg4": ("mov", "mpeg4", {"bf": "2", "b": "900k"}),
    "vp9": ("webm", "libvpx-vp9", {"lossless": "1", "deadline": "realtime"}),
    "mkv": ("matroska", "libx264", {"qp": "5"}),
    "mpegts": ("mpegts", "libx264", {"qp": "5"}),
    "flv": ("flv", "libx264", {"qp": "5"}),
    "avi": ("avi", "mpeg4", {"b": "900k"}),
}


def clip_of(name):
    kind, codec, options = CLIPS[name]
    return clip(kind, codec, **options)


@pytest.mark.parametrize("kind", SOUNDS)
def test_a_sound_is_resampled_and_keeps_its_pitch_and_length(read, kind):
    wave = read(sound(kind, rate=48000), Sound(rate=16000))
    assert wave.dtype == np.float32 and wave.shape == (16000,)
    assert np.abs(wave - tone()).mean() < 0.02


def test_channels_are_averaged_or_kept(read):
    stereo = np.stack([tone(), 0 * tone()], axis=1)
    data = sound("WAV", stereo)
    assert np.allclose(read(data, Sound()), tone() / 2, atol=1e-4)
    assert np.allclose(read(data, Sound(mono=False)), stereo, atol=1e-4)
    assert read(sound("WAV"), Sound(8000, mono=False)).shape == (8000, 1)


def test_resampling_never_overshoots(read):
    wave = read(sound("WAV", np.sign(tone())), Sound(44100))
    assert (wave.min(), wave.max()) == (-1, 1)


def test_sounds_are_padded_and_their_lengths_known(files):
    ds = files([sound("FLAC", tone(0.5)), sound("WAV", tone(0.25))], Sound(8000), atdata.Pad(0))
    [batch] = ds.ordered(2)
    assert batch.value.shape == (2, 4000) and list(batch.lengths("value")) == [4000, 2000]
    assert not batch.value[1, 2000:].any()


@pytest.mark.parametrize("kind", SOUNDS)
@pytest.mark.parametrize("share", [0.01, 0.5, 0.98])
def test_a_cut_sound_is_damage(files, kind, share):
    data = sound(kind)
    ds = files([data, data[: int(len(data) * share)]], Sound())
    with pytest.raises(atdata.ShardError, match="sample 'key1'"):
        list(ds)
    with pytest.warns(AtdataWarning, match="key1"):
        assert len(list(ds.ordered(on_error="warn"))) == 1


def test_an_mp3_without_a_table_of_contents_is_judged_by_its_frames(read):
    data = sound("MP3").replace(b"Xing", b"none").replace(b"Info", b"none")
    tagged = b"ID3\3\0\0\0\0\0\x10" + bytes(16) + data + b"TAG" + bytes(125)
    assert 16000 <= len(read(tagged, Sound())) < 20000
    assert 32000 <= len(read(sound("MP3") + tagged, Sound())) < 40000
    with pytest.raises(atdata.ShardError, match="cut short"):
        read(data[:-7], Sound())


def test_a_wav_that_was_written_to_a_pipe_is_whole(read):
    data = bytearray(sound("WAV"))
    data[4:8] = data[40:44] = b"\xff\xff\xff\xff"
    assert len(read(bytes(data), Sound())) == 16000


def test_a_flac_that_was_written_to_a_pipe_is_whole(read):
    data = bytearray(sound("FLAC"))
    data[22:26] = bytes(4)
    assert np.allclose(read(bytes(data), Sound()), tone(), atol=1e-4)


def test_ogg_files_in_a_chain_are_not_cut_to_the_first(read):
    with pytest.raises(atdata.SchemaError, match="several Ogg files"):
        read(sound("OGG") + sound("OGG"), Sound())


def test_a_sound_that_claims_days_is_refused_unread(read):
    flac, wav = bytearray(sound("FLAC")), bytearray(sound("WAV", tone(10)))
    flac[22:26], wav[24:28] = b"\xff\xff\xff\xff", (1).to_bytes(4, "little")
    for data in flac, wav:
        with pytest.raises(atdata.ShardError, match=r"claims [\d,]+ s of sound"):
            read(bytes(data), Sound(16000))


@pytest.mark.parametrize("name", CLIPS)
def test_frames_are_evenly_spaced(read, name):
    data = clip_of(name)
    frames = read(data, Frames(4))
    assert (frames.shape, frames.dtype, frame_numbers(frames)) == ((4, 48, 64, 3), np.uint8, [0, 13, 26, 39])
    for count in (1, 2, 6, 9, 40, 50):
        wanted = np.linspace(0, 39, count) if count > 1 else [19.5]
        assert np.abs(np.subtract(frame_numbers(read(data, Frames(count, (12, 20)))), wanted)).max() <= 0.5


def test_an_animation_is_a_clip(read):
    first, *rest = (Image.new("RGB", (8, 8), (5 * n + 20,) * 3) for n in range(9))
    data = saved(first, "GIF", save_all=True, append_images=rest, duration=100)
    assert frame_numbers(read(data, Frames(3))) == [0, 4, 8]


def test_frames_are_spaced_by_time_and_not_by_number(read):
    data = clip(count=11, times=[0, 1, 2, 3, 4, 5, 6, 7, 8, 30, 60], qp="5")
    assert frame_numbers(read(data, Frames(5))) == [0, 8, 9, 9, 10]


def test_frames_between_those_that_are_wanted_are_not_decoded(read):
    data = bytearray(clip("mov", "mpeg4", b="900k"))
    starts = [at for at in range(len(data)) if data[at : at + 4] == b"\0\0\1\xb6"]
    data[starts[18] : starts[19]] = b"\xff" * (starts[19] - starts[18])
    assert frame_numbers(read(bytes(data), Frames(2))) == [0, 39]
    with pytest.raises(atdata.ShardError, match="key0"):
        read(bytes(data), Frames(40))


def test_a_phone_s_video_is_turned_upright(read):
    data = turned_right(clip())
    for marker, shape in ((Frames(2), (2, 64, 48, 3)), (Frames(2, (32, 20)), (2, 32, 20, 3))):
        frames = read(data, marker)
        assert frames.shape == shape and frames[0, 1, -2, 0] > 240 > frames[0, 1, 1, 0]


@pytest.mark.parametrize("name", ["h264", "vp9", "avi", "mpegts", "flv"])
@pytest.mark.parametrize("share", [0, 0.5, 0.98])
def test_a_cut_clip_is_damage(read, name, share):
    data = clip_of(name)
    with pytest.raises(atdata.ShardError, match="sample 'key0'"):
        read(data[: int(len(data) * share)], Frames(1))


def test_a_playlist_is_not_followed(read, tmp_path):
    (tmp_path / "other.mp4").write_bytes(clip())
    with pytest.raises(atdata.ShardError, match="no known format"):
        read(f"ffconcat version 1.0\nfile '{tmp_path}/other.mp4'\n".encode(), Frames(1))


def test_a_clip_that_would_be_huge_is_refused_unread(read):
    data = bytearray(clip("avi", "rawvideo", count=1))
    at = data.index(b"strf") + 12
    for side in (8000, 15000):
        data[at : at + 8] = side.to_bytes(4, "little") * 2
        with pytest.raises(atdata.ShardError, match=r"claims frames|cut short"):
            read(bytes(data), Frames(100))
    with pytest.raises(ArgumentError, match="Ask for less"):
        Frames(10000, (1000, 1000))


def test_the_wrong_marker_or_none_is_told_the_right_one(read):
    for data, markers, remedy in (
        (sound("WAV"), [], r"Sound\(\)"),
        (clip(), [], r"Frames\(8\)"),
        (sound("M4A"), [Frames(2)], r"Sound\(\)"),
        (clip(), [Sound()], "no sound"),
    ):
        with pytest.raises(atdata.SchemaError, match=f"key0.*'value'.*{remedy}"):
            read(data, *markers)


@pytest.mark.parametrize("kind", ENCODED)
def test_whatever_ffmpeg_decodes_is_no_damage(read, kind):
    data = sound(kind, rate=48000)
    with av.open(io.BytesIO(data)) as container:
        length = sum(frame.samples for frame in container.decode(audio=0))
    wave = read(data, Sound())
    assert len(wave) >= 48000 and abs(len(wave) - length) <= 1152
    assert abs(wave[5000:45000].std() - tone().std()) < 0.02


def test_floats_above_full_scale_are_kept(read, tmp_path):
    soundfile.write(file := io.BytesIO(), tone() * 40000, 16000, "FLOAT", format="WAV")
    assert np.array_equal(read(file.getvalue(), Sound()), tone() * 40000)
    assert np.allclose(read(file.getvalue(), Sound(8000))[99:-99], tone(rate=8000)[99:-99] * 40000, atol=1)
    loud = np.float32([-3, 2, 0.5])
    assert read(Sound(16000).encode(loud), Sound(16000)).tolist() == loud.tolist()


@pytest.mark.parametrize("riff", [0, 36])
def test_a_wav_whose_lengths_were_never_filled_in_is_read(read, riff):
    data = bytearray(sound("WAV"))
    data[4:8], data[40:44] = riff.to_bytes(4, "little"), bytes(4)
    assert np.allclose(read(bytes(data), Sound()), tone(), atol=1e-4)
    assert Sound().header(memoryview(data))["seconds"] == 1


def test_an_empty_wav_with_notes_is_empty(read):
    data = sound("WAV", tone(0))[8:] + b"LIST\4\0\0\0INFO"
    assert len(read(b"RIFF" + len(data).to_bytes(4, "little") + data, Sound())) == 0


@pytest.mark.parametrize("markers", [[atdata.Pad(0)], []])
def test_a_batch_never_stacks_two_rates(files, markers):
    ds = files([sound("WAV", tone(), 8000), sound("FLAC", tone(), 22050)], Sound(), *markers)
    for view in (ds, ds.filter(lambda row: True), ds.map(lambda row: row)):
        with pytest.raises(atdata.SchemaError, match=r"'value'.*8,000 Hz and of 22,050 Hz.*rate=16000"):
            list(view.ordered(2))
    assert len(list(ds.ordered(1))) == len(list(ds)) == 2


def test_an_array_has_no_rate_to_resample_from(read):
    np.save(file := io.BytesIO(), tone())
    assert np.array_equal(read(file.getvalue(), Sound()), tone())
    for marker in (Sound(16000), Sound(seconds=1)):
        with pytest.raises(atdata.SchemaError, match=r"key0.*'value'.*has no rate"):
            read(file.getvalue(), marker)


@pytest.mark.parametrize(
    ("matrix", "shown"),
    [
        ((-1, 0, 0, 1), np.fliplr),
        ((1, 0, 0, -1), np.flipud),
        ((-1, 0, 0, -1), lambda frame: np.rot90(frame, 2)),
        ((0, -1, 1, 0), np.rot90),
        ((0, 1, -1, 0), lambda frame: np.rot90(frame, -1)),
        ((0, 1, 1, 0), lambda frame: frame.swapaxes(0, 1)),
        ((0, -1, -1, 0), lambda frame: np.rot90(frame, 2).swapaxes(0, 1)),
    ],
)
def test_a_video_is_turned_and_mirrored_as_a_player_shows_it(read, matrix, shown):
    data = clip(count=2)
    assert np.array_equal(read(turned_right(data, matrix), Frames(1))[0], shown(read(data, Frames(1))[0]))


@pytest.mark.parametrize(
    ("codec", "options", "kind", "early"),
    [
        ("libx264", CLIPS["open groups"][2], kind, early)
        for kind in ("matroska", "mp4", "mpegts")
        for early in (0, 2)
    ]
    + [("mpeg2video", {"b": "900k", "bf": "2", "sc_threshold": "1000000000"}, "mpeg", 0)],
)
def test_a_clip_that_was_cut_out_of_another_gives_what_can_be_decoded(read, codec, options, kind, early):
    whole = clip("mpegts" if kind.startswith("mpeg") else "mp4", codec, rate=25, **options)
    with av.open(io.BytesIO(whole)) as source, av.open(file := io.BytesIO(), "w", kind) as cut:
        stream = cut.add_stream_from_template(source.streams.video[0])
        packets = [packet for packet in source.demux(video=0) if packet.size]
        for packet in packets[[n for n, own in enumerate(packets) if own.is_keyframe][1] - early :]:
            packet.stream = stream
            cut.mux(packet)
    assert frame_numbers(read(file.getvalue(), Frames(28))) == list(range(12, 40))
    assert frame_numbers(read(file.getvalue(), Frames(2, seconds=0.2)))[0] == 12


@pytest.mark.parametrize("kind", ["mpeg", "vob", "mpeg1video"])
def test_an_mpg_is_decoded(read, kind):
    data = clip(kind, "mpeg2video" if kind == "vob" else "mpeg1video", rate=25, b="900k")
    assert frame_numbers(read(data, Frames(4))) == [0, 13, 26, 39]
    if kind != "mpeg1video":
        with pytest.raises(atdata.ShardError, match="cut short"):
            read(data[:-700], Frames(4))


def test_a_file_in_the_dict_of_hf_datasets_is_decoded(tmp_path):
    @atdata.packable
    class Row:
        audio: Annotated[NDArray, Sound(8000)]
        video: Annotated[NDArray, Frames(2)]

    row = {"audio": {"bytes": sound("WAV"), "path": "a.wav"}, "video": {"bytes": clip(), "path": None}}
    [batch] = atdata.write_dataset([row] * 2, tmp_path)["train"].as_type(Row).ordered(2)
    assert (batch.audio.shape, batch.video.shape) == ((2, 8000), (2, 2, 48, 64, 3))
