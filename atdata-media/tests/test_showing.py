"""Media in a notebook, in a repr and on the command line."""

import base64
import io
import json
import re
from typing import Annotated

import numpy as np
import pytest
from numpy.typing import NDArray
from PIL import Image

import atdata
from atdata.media import Frames, Picture, Sound
from atdata_cli._commands import main
from support.media_files import clip, jpeg, saved, shard, sound


@atdata.packable
class Scene:
    jpg: Annotated[NDArray, Picture(size=(32, 32))]
    wav: Annotated[NDArray, Sound(8000)]
    mp4: Annotated[NDArray, Frames(3)]


@pytest.fixture(scope="module")
def contents():
    return {"<b>one.jpg": jpeg(), "<b>one.wav": sound("WAV"), "<b>one.mp4": clip(), "<b>one.txt": b"a cat"}


@pytest.fixture
def path(contents, tmp_path):
    return shard(tmp_path / "scenes.tar", contents)


@pytest.fixture
def run(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "250")

    def run(*arguments):
        with pytest.raises(SystemExit) as exit_:
            main(list(map(str, arguments)))
        assert exit_.value.code == 0
        return capsys.readouterr()

    return run


def embedded(value):
    found = re.findall(r'<(\w+) [^>]*src="data:([\w/]+);base64,([^"]*)"', value._repr_html_())
    return {f"{tag} {mime}": base64.b64decode(data) for tag, mime, data in found}


@pytest.mark.parametrize("sample_type", [None, Scene])
def test_a_dataset_plays_its_files_and_shows_its_keys(path, contents, sample_type):
    ds = atdata.load_dataset(path, sample_type, split="train")
    found = embedded(ds)
    assert list(found) == ["img image/png", "audio audio/wav", "video video/mp4"]
    assert (found["audio audio/wav"], found["video video/mp4"]) == (
        contents["<b>one.wav"],
        contents["<b>one.mp4"],
    )
    assert "&lt;b&gt;one" in ds._repr_html_() and "<b>one" not in ds._repr_html_()


def test_a_sample_and_a_batch_show_what_was_decoded(path, read):
    ds = atdata.Dataset[Scene](path)
    for value in ds[0], next(ds.ordered(1)):
        found = embedded(value)
        assert Image.open(io.BytesIO(found["img image/png"])).size == (32, 32)
        assert Image.open(io.BytesIO(found["img image/gif"])).n_frames == 3
        assert np.array_equal(read(found["audio audio/wav"], Sound()), ds[0].wav)
    assert "video video/mp4" in embedded(atdata.Dataset(path)[0])


def test_a_long_file_is_described_and_not_embedded(tmp_path):
    ds = atdata.Dataset(shard(tmp_path / "a.tar", {"0.wav": sound("WAV", np.zeros(16000 * 200))}))
    assert not embedded(ds) and "wav sound, 16,000 Hz, 200.0 s, 6.4 MB" in ds._repr_html_()


@pytest.mark.parametrize(
    "depth", [np.linspace(500, 60000, 64).astype("u2"), np.linspace(0, 1, 64, dtype="f4")]
)
def test_a_deep_picture_s_thumbnail_spans_its_range(path, depth):
    image = Image.fromarray(depth.reshape(8, 8))
    for value in image, saved(image, "TIFF"):
        found = embedded(atdata.DictSample(depth=value))["img image/png"]
        darkest, brightest = Image.open(io.BytesIO(found)).convert("L").getextrema()
        assert darkest < 5 and brightest > 250


def test_a_repr_describes_a_file(path):
    @atdata.packable
    class Raw:
        mp4: bytes
        txt: bytes

    words = r"<mp4 video, 64 x 48, 4\.0 s, [\d.]+ kB>"
    assert re.search(
        rf"^DictSample\({{'__key__': '<b>one'.*'mp4': {words}", repr(atdata.Dataset(path)[0]), re.S
    )
    assert re.search(rf"Raw\(mp4={words}, txt=b'a cat'\)$", repr(atdata.Dataset[Raw](path)[0]))


def test_head_gives_keys_and_each_file_s_kind_size_and_duration(run, path):
    words = ["jpg picture, 128 x 96", "wav sound, 16,000 Hz, 1.0 s, 32.0 kB", "mp4 video, 64 x 48, 4.0 s"]
    line = run("head", path, "--json").out
    assert len(line) < 250 and json.loads(line)["__key__"] == "<b>one"
    for shown in line, run("head", path).out, run("inspect", path).out:
        assert all(part in shown for part in ["<b>one", *words]), shown
    assert np.shape(json.loads(run("head", path, "--json", "--whole").out)["jpg"]) == (96, 128, 3)


def test_head_gives_numbered_keys_on_request(run, tmp_path):
    atdata.write_dataset([{"n": 5}], tmp_path)
    assert json.loads(run("head", tmp_path, "--json", "--keys").out) == {"__key__": "000000", "n": 5}
    assert run("head", tmp_path, "--keys").out.split() == ["__key__", "n", "000000", "5"]


def test_inspect_gets_past_a_broken_picture_and_names_it(run, tmp_path):
    shown = run("inspect", shard(tmp_path / "a.tar", {"0.jpg": b"<html>404</html>", "1.jpg": jpeg()}))
    assert "jpg picture, 128 x 96" in shown.out and "sample '0'" in shown.err
