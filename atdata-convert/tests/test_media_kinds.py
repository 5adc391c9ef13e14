"""Every kind of file that `convert` takes, a marker decodes."""

import dataclasses
from typing import Annotated

import numpy as np
import pytest
from numpy.typing import NDArray

import atdata
from atdata.media import Frames, Picture, Sound
from atdata_convert._formats.media import KINDS
from support.media_files import clip, frame_numbers, photo, saved, sound, tone

PICTURES = dict.fromkeys(("jpg", "jpeg", "jfif", "jpe"), "JPEG") | dict.fromkeys(("ppm", "pgm", "pbm"), "PPM")
SOUNDS = {"aif": "AIFF"}
CLIPS = {"mkv": ("matroska",), "webm": ("webm", "libvpx"), "avi": ("avi", "mpeg4"), "m4v": ("mp4",)}
CLIPS |= {"mpg": ("mpeg", "mpeg1video"), "mpeg": ("vob", "mpeg2video")}


def converted(tmp_path, extension, data, marker):
    (tmp_path / "files").mkdir()
    (tmp_path / "files" / f"a.{extension}").write_bytes(data)
    cls = atdata.packable(dataclasses.make_dataclass("Row", [(KINDS[extension], Annotated[NDArray, marker])]))
    ds = atdata.convert(tmp_path / "files", tmp_path / "shards")["train"]
    return ds, ds.as_type(cls)[0][KINDS[extension]]


@pytest.mark.parametrize("extension", [name for name in KINDS if KINDS[name] == "image"])
def test_pictures(tmp_path, extension):
    image = photo().convert({"pgm": "L", "pbm": "1", "gif": "P"}.get(extension, "RGB"))
    data = saved(image, PICTURES.get(extension, extension.replace("tiff", "tif").replace("tif", "tiff")))
    _, pixels = converted(tmp_path, extension, data, Picture())
    assert np.abs(pixels - np.asarray(image.convert("RGB"), float)).mean() < 5


@pytest.mark.parametrize("extension", [name for name in KINDS if KINDS[name] == "audio"])
def test_sounds(tmp_path, extension):
    data = sound(SOUNDS.get(extension, extension.upper()), rate=48000)
    ds, wave = converted(tmp_path, extension, data, Sound(16000, seconds=0.5, at="center"))
    assert len(wave) == 8000 and abs(wave.std() - tone().std()) < 0.02
    assert ds.column("audio.rate").tolist() == [48000]


@pytest.mark.parametrize("extension", [name for name in KINDS if KINDS[name] == "video"])
def test_videos(tmp_path, extension):
    data = clip(*CLIPS.get(extension, (extension,)), rate=25, b="900k")
    ds, frames = converted(tmp_path, extension, data, Frames(4))
    assert frame_numbers(frames) == [0, 13, 26, 39] and ds.column("video.width").tolist() == [64]


def test_a_declared_span_is_cut_in_reading_and_the_file_is_kept(tmp_path):
    @atdata.packable
    class Segment:
        audio: Annotated[NDArray, Sound(span=("start", "end"))]
        start: float
        end: float

    (tmp_path / "files").mkdir()
    (tmp_path / "files" / "a.flac").write_bytes(sound("FLAC"))
    (tmp_path / "files" / "metadata.csv").write_text("file_name,start,end\na.flac,0.5,0.75\n")
    with pytest.warns(atdata.errors.AtdataWarning, match="'path'"):
        [row] = atdata.convert(tmp_path / "files", tmp_path / "shards", sample_type=Segment)["train"]
    assert np.allclose(row.audio, tone()[8000:12000], atol=1e-4)
