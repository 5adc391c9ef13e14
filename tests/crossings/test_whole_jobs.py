"""Where features meet in whole jobs: a language model, a detector and a speech model."""

from pathlib import Path
from typing import Annotated

import numpy as np
import pytest
from numpy.typing import NDArray

import atdata
from atdata import Pad, Ragged
from atdata.errors import SchemaError, UnsupportedError
from atdata.local import LocalIndex
from atdata.media import Boxes, Picture, Sound
from support.media_files import exif, jpeg, sound, tone
from support.viewing import viewer


@atdata.packable
class Scene:
    image: Annotated[NDArray, Picture(size=(32, 32), crop="center")]
    mask: Annotated[NDArray, Picture(mode="index")]
    boxes: Annotated[NDArray, Boxes(of="image"), Ragged]


@atdata.packable
class Utterance:
    wave: Annotated[NDArray, Sound(rate=8000, span=("start", "end")), Pad(0)]
    start: float
    end: float


@atdata.packable
class Recording:
    wave: Annotated[NDArray, Sound(rate=8000), Pad(0)]


def written(samples, folder):
    return atdata.write_dataset(samples, folder)["train"]


def values(ds, name):
    return [row[name].tolist() for row in ds]


@pytest.fixture
def folder(tmp_path):
    """Pictures with 0, 1 and 2 boxes. EXIF turns the second."""
    for name in ("images", "labels"):
        (tmp_path / "streets" / name).mkdir(parents=True)
    (tmp_path / "streets/classes.txt").write_text("bus\ncar")
    for n in range(3):
        options = {"exif": exif(6)} if n == 1 else {}
        (tmp_path / f"streets/images/{n}.jpg").write_bytes(jpeg(seed=n, **options))
        (tmp_path / f"streets/labels/{n}.txt").write_text("1 0.5 0.25 0.25 0.5\n" * n)
    return tmp_path / "streets"


@pytest.fixture
def streets(folder, tmp_path):
    return atdata.convert(folder, tmp_path / "shards")["train"]


@pytest.fixture
def scenes(tmp_path):
    mask = np.arange(48 * 64, dtype=np.uint8).reshape(48, 64) % 5
    boxes = np.float32([[8, 8, 64, 48]])
    return written((Scene(jpeg(seed=n), mask, boxes + n) for n in range(3)), tmp_path / "scenes")


@pytest.fixture
def speech(tmp_path):
    file = sound("flac", tone(4, hertz=333))
    spans = [(1.0, 2.0), (1.0, 1.5), (2.5, 3.0), (1.0, 2.0)]
    return written((Utterance(file, *span) for span in spans), tmp_path / "speech")


def test_a_mixture_with_changes_is_not_saved_as_a_copy_that_would_shuffle_them_away(tmp_path):
    web = written(({"ids": np.uint16([1])} for _ in range(8)), tmp_path / "web")
    arrays, index = atdata.from_arrays(ids=np.full((8, 1), 2, np.uint16)), LocalIndex(tmp_path / "index.db")

    def annealed(late):
        return atdata.mix([web, late], [1, 0], 16, changes={8: [0, 1]})

    stored = written(arrays, tmp_path / "late")
    for late, copy in [(arrays, False), (stored.map(dict), False), (stored, True)]:
        with pytest.raises(UnsupportedError, match="undo the changes"):
            index.save("run", annealed(late), copy=copy)
    assert not index.list()
    index.save("run", annealed(stored))
    loaded = atdata.load_dataset("@local/run", split="train", index=index)
    assert values(loaded.shuffled(seed=0), "ids") == [[1]] * 8 + [[2]] * 8


def test_update_takes_lists_for_boxes_and_their_labels(streets):
    fixed = streets.update(
        {
            "000000": {"boxes": [[1, 2, 30, 40], [0, 0, 5, 5]], "labels": ["car", 0]},
            "000002": {"boxes": [], "labels": []},
        }
    )
    assert values(fixed, "labels") == [[1, 0], [1], []]
    assert {row.labels.dtype for row in fixed} == {np.dtype(np.int64)}
    for wrong in (["van"], [2], [0.5], [None], [[0], [0, 1]], [-(1 << 70)]):
        with pytest.raises(SchemaError, match="labels"):
            streets.update({"000000": {"labels": wrong}})


def test_len_counts_boxes(streets):
    assert [streets.where(f"len(boxes) = {n}").column("__key__") for n in range(3)] == [
        ["000000"],
        ["000001"],
        ["000002"],
    ]


def test_exported_boxes_are_turned_once(streets, folder, tmp_path):
    streets.to_parquet(tmp_path / "out.parquet")
    back = atdata.load_dataset(tmp_path / "out.parquet", split="train")
    assert values(back, "boxes") == values(streets, "boxes")
    assert values(back, "image") == values(streets, "image")
    assert streets.to_hf().data["image"][2]["bytes"].as_py() == (folder / "images/2.jpg").read_bytes()


@pytest.mark.slow
def test_the_viewer_opens_an_annotated_folder_and_corrects_its_boxes(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("ATDATA_HOME", str(tmp_path / "home"))
    changes = [
        {"field": "boxes", "text": "[[1, 2, 30, 40.5]]", "json": True},
        {"field": "labels", "text": '["bus"]', "json": True},
    ]
    with viewer(folder) as client:
        cells = dict(client.ask("sample", row=2)["cells"])
        assert cells["labels"]["editor"]["text"] == "[1, 1]"
        assert cells["boxes"]["editor"]["text"].startswith("[[48.0, 0.0, 80.0, 48.0], ")
        for change, stored in zip(changes, ["[[1, 2, 30, 40.5]]", "[0]"], strict=True):
            [checked] = client.ask("check", rows=[2], change=change)["changes"]
            assert checked["cell"]["editor"]["text"] == stored
        assert "(n, 4)" in client.refusal("check", rows=[2], change=changes[0] | {"text": "[[1, 2]]"})
        client.ask("save", to="fixed", edits=[{"split": "train", "row": 2, "change": c} for c in changes])
    row = atdata.load_dataset("@local/fixed", split="train")[2]
    assert (row.boxes.tolist(), row.labels.tolist()) == ([[1, 2, 30, 40.5]], [0])


@pytest.mark.slow
def test_the_trainer_names_a_field_that_it_cannot_stack(streets, tmp_path):
    import torch
    from transformers import TrainingArguments

    from atdata.transformers import Trainer

    class Detector(torch.nn.Linear):
        def forward(self, boxes):
            return {"loss": super().forward(boxes).sum()}

    arguments = TrainingArguments(tmp_path / "run", use_cpu=True, report_to="none")
    with pytest.raises(SchemaError, match="'boxes' has arrays of several shapes"):
        Trainer(Detector(4, 1), arguments, train_dataset=streets.select_columns(["boxes"])).train()


def test_a_copy_of_renamed_linked_fields_keeps_their_files(scenes, speech, tmp_path):
    copy = written(scenes.rename_columns({"image": "pixels"}), tmp_path / "pictures")
    assert jpeg(seed=1) in Path(copy.shard_list[0]).read_bytes()
    assert values(copy, "boxes") == values(scenes, "boxes")
    copy = written(speech.rename_columns({"start": "from_time"}), tmp_path / "sounds")
    assert values(copy, "wave") == values(speech, "wave")


@pytest.mark.parametrize(
    "view", [lambda ds: ds.select_columns(["mask"]), lambda ds: ds.windows({"image": [-1, 0]})]
)
def test_a_mask_that_is_copied_without_its_picture_keeps_its_crop(scenes, tmp_path, view):
    assert values(written(view(scenes), tmp_path / "copy"), "mask") == values(scenes, "mask")


def test_a_changed_span_is_not_written_where_it_could_not_be_read(speech, tmp_path):
    def quieter(row: Utterance) -> Utterance:
        return Utterance(row.wave / 2, row.start, row.end)

    def alone(row: Utterance) -> Utterance:
        return Utterance(row.wave / 2, 0.0, row.end - row.start)

    with pytest.raises(SchemaError, match=r"'wave' is a new array.*Correct 'start' or 'end'"):
        written(speech.map(quieter), tmp_path / "wrong")
    assert values(written(speech.map(alone), tmp_path / "right"), "wave") == values(speech.map(alone), "wave")


def test_spans_of_one_recording_are_no_copies(speech):
    assert speech.unique("wave").column("__key__") == ["000000", "000001", "000002"]


def test_changed_sound_is_exported_with_its_rate(tmp_path):
    def some_quieter(row: Recording) -> Recording:
        return Recording(row.wave / 2) if len(row.wave) > 1000 else row

    files = (Recording(sound("flac", tone(seconds))) for seconds in (0.1, 0.2))
    for n, view in enumerate([whole := written(files, tmp_path / "sounds").map(some_quieter), whole[1:]]):
        view.to_parquet(tmp_path / f"{n}.parquet")
        back = atdata.load_dataset(tmp_path / f"{n}.parquet", split="train")
        assert values(back, "wave") == values(view, "wave")
