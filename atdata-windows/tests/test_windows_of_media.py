import io
import json
import tarfile
import wave
from typing import Annotated

import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.typing import NDArray

import atdata
from atdata.local import LocalIndex
from atdata.media import Picture, Points, Sound


def written(samples, path, **options):
    return atdata.write_dataset(samples, path, **options)["train"]


def png(n, side=16):
    """Its channels tell the row, the column and the frame."""
    rows, columns = np.indices((side, side)) * 8
    PIL.Image.fromarray(np.uint8(np.dstack([rows, columns, rows * 0 + n]))).save(out := io.BytesIO(), "PNG")
    return out.getvalue()


@atdata.packable
class Seen:
    n: int
    frame: Annotated[NDArray, Picture(size=(6, 6), crop="random", flip=True)]
    wrist: Annotated[NDArray, Picture()]


@pytest.fixture
def seen(tmp_path):
    return written((Seen(n, png(n), png(n + 100)) for n in range(12)), tmp_path / "seen", codec="members")


def test_the_frames_of_a_window_share_a_crop_that_changes_with_the_epoch(seen):
    ds = seen.windows({"frame": [-2, 0, 1]})
    batch, again, later = (next(ds.shuffled(12, seed=0, epoch=epoch)) for epoch in (0, 0, 1))
    assert batch.frame.shape == (12, 3, 6, 6, 3) and batch.wrist.shape == (12, 16, 16, 3)
    assert batch.frame[:, :, 0, 0, 2].tolist() == np.clip(np.add.outer(batch.n, [-2, 0, 1]), 0, 11).tolist()
    assert (batch.frame[:, :1, ..., :2] == batch.frame[..., :2]).all()
    assert len({frames[0, ..., :2].tobytes() for frames in batch.frame}) > 6
    assert list(batch) == list(again) == list(ds.shuffled(seed=0))
    assert not np.array_equal(batch.frame[np.argsort(batch.n)], later.frame[np.argsort(later.n)])


@atdata.packable
class Marked:
    frame: Annotated[NDArray, Picture(size=(8, 8), crop="random", flip=True)]
    points: Annotated[NDArray, Points(of="frame")]


@pytest.mark.parametrize("named", [["frame"], ["points"], ["frame", "points"]])
@pytest.mark.parametrize("stored", ["tar", "parquet"])
def test_points_follow_their_frame_s_crop_whichever_has_a_window(tmp_path, named, stored):
    points = np.float32([[8, 8], [7, 9]])
    ds = written((Marked(png(n), points) for n in range(12)), tmp_path / "marked", codec="members")
    if stored == "parquet":
        columns = {"frame": list(map(png, range(12))), "points": [points.tolist()] * 12}
        pq.write_table(pa.table(columns), tmp_path / "a.parquet")
        ds = atdata.load_dataset(tmp_path / "a.parquet", Marked, split="train")
    plain = next(ds.shuffled(12, seed=0, window=None))
    assert len({own.tobytes() for own in plain.points}) > 6
    windows = ds.windows(dict.fromkeys(named, (0, 1)))
    LocalIndex().save("marked", windows)
    for same in (windows, atdata.load_dataset("@local/marked", split="train")):
        for name in ("frame", "points"):
            for way in (same, same.select_columns(name)):
                found = next(way.shuffled(12, seed=0, window=None))[name]
                assert np.array_equal(found[:, 0] if name in named else found, plain[name])


def test_only_the_named_frames_are_decoded_and_other_files_are_kept(tmp_path):
    rows = [Seen(n, png(n) if n < 3 else b"\x89PNG broken", png(n)) for n in range(9)]
    ds = written(rows, tmp_path / "seen", codec="members").windows({"frame": [-1, 0], "n": range(6)})[:3]
    assert next(ds.ordered(3)).n[2].tolist() == ds[2].n.tolist() == [2, 3, 4, 5, 6, 7]
    with tarfile.open(written(ds, tmp_path / "copy").shard_list[0]) as tar:
        assert png(2) in tar.extractfile(tar.getmembers()[-1]).read()


def test_a_marker_above_the_windows_decodes_each_frame(seen):
    @atdata.packable
    class Scaled:
        frame: Annotated[NDArray, Picture(size=(4, 4))]
        padded: Annotated[NDArray, atdata.Member("frame_is_pad")]
        key: Annotated[str, atdata.Member("__key__")]

    ds = seen.windows({"frame": [0, 1]}).as_type(Scaled)[10:]
    for row in (ds[1], next(ds.ordered(2))[1]):
        assert (row.frame.shape, row.padded.tolist(), row.key) == ((2, 4, 4, 3), [False, True], "000011")


def test_the_pictures_of_a_parquet_file_are_stacked(tmp_path):
    features = {"huggingface": json.dumps({"info": {"features": {"observation.image": {"_type": "Image"}}}})}
    pictures = [{"bytes": png(n, 16 if n < 3 else 8), "path": "a.png"} for n in range(4)]
    pq.write_table(pa.table({"observation.image": pictures}, metadata=features), tmp_path / "a.parquet")
    ds = atdata.load_dataset(tmp_path / "a.parquet", split="train").windows({"observation.image": [0, 1]})
    assert ds[0]["observation.image"][:, 0, 0, 2].tolist() == [0, 1]
    assert [own.shape for own in next(ds.ordered(2))["observation.image"]] == [(2, 16, 16, 3)] * 2
    with pytest.raises(
        atdata.SchemaError, match=r"'000002'.*'observation.image'.*\(16, 16, 3\).*\(8, 8, 3\)"
    ):
        ds[2]


def test_sounds_of_two_rates_are_not_stacked(tmp_path):
    def wav(rate):
        with wave.open(out := io.BytesIO(), "wb") as file:
            file.setparams((1, 2, rate, 0, "NONE", ""))
            file.writeframes(bytes(100))
        return out.getvalue()

    @atdata.packable
    class Heard:
        sound: Annotated[NDArray, Sound()]

    ds = written([Heard(wav(rate)) for rate in (8000, 8000, 16000)], tmp_path / "a").windows(
        {"sound": [0, 1]}
    )
    assert ds[0].sound.shape == (2, 50)
    with pytest.raises(atdata.SchemaError, match=r"'000001'.*8,000 Hz and of 16,000 Hz"):
        ds[1]
    with pytest.raises(atdata.SchemaError, match="8,000 Hz and of 16,000 Hz"):
        next(ds[::2].ordered(2))
