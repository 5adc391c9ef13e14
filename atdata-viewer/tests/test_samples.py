import io
import json
from typing import Annotated

import numpy as np
import pytest
from numpy.typing import NDArray
from PIL import Image
from playwright.sync_api import expect

import atdata
from atdata.media import Boxes, Frames, Picture, Points, Sound
from support.media_files import clip, exif, jpeg, saved, sound, tone

pytestmark = pytest.mark.slow
_SEEK = """async (player) => {
    player.muted = true;
    await player.play();
    player.currentTime = 2.5;
    await new Promise((done) => player.addEventListener("seeked", done));
    return [player.currentTime, player.duration];
}"""


@atdata.packable
class Scene:
    photo: Annotated[NDArray, Picture(size=(32, 32), crop="random", flip=True)]
    parts: Annotated[NDArray, Picture(mode="index", size=(32, 32), crop="random", flip=True)]
    things: Annotated[NDArray, Boxes(of="photo"), atdata.Ragged]
    joints: Annotated[NDArray, Points(of="photo"), atdata.Ragged]


@atdata.packable
class Recording:
    wave: Annotated[NDArray, Sound(rate=8000, seconds=1)]
    frames: Annotated[NDArray, Frames(2)]


def bounds(found):
    down, across = np.nonzero(found)
    return [across.min(), down.min(), across.max(), down.max()]


@pytest.mark.parametrize("orientation", [1, 3, 6, 7])
def test_a_mask_a_box_and_a_point_lie_on_what_they_mark(page, visit, named, orientation):
    pixels, mask = np.zeros((200, 320, 3), np.uint8), np.zeros((100, 160), np.uint8)
    pixels[20:80, 40:140], mask[10:40, 20:70] = 255, 1
    photo = saved(Image.fromarray(pixels), "JPEG", exif=exif(orientation))
    scene = Scene(
        photo, saved(Image.fromarray(mask), "PNG"), np.array([[40, 20, 140, 80]]), np.array([[90, 50]])
    )
    visit(named([scene]), row=0)
    frame = page.locator(".stage .picture")

    def seen():
        page.wait_for_load_state("networkidle")
        frame.locator("img").evaluate("(image) => image.decode()")
        return np.asarray(Image.open(io.BytesIO(frame.screenshot())).convert("RGB")).astype(int)

    origin, box, point = (
        own.bounding_box() for own in (frame, frame.locator("rect"), frame.locator("circle"))
    )
    page.get_by_role("checkbox", name="things").uncheck()
    page.get_by_role("checkbox", name="joints").uncheck()
    masked = seen()
    page.get_by_role("checkbox", name="parts").uncheck()
    plain = seen()
    left, top, right, bottom = bounds(plain.min(2) > 252)
    assert bounds(abs(masked - plain).max(2) > 40) == pytest.approx([left, top, right, bottom], abs=6)
    drawn = [box["x"] - origin["x"], box["y"] - origin["y"], box["width"], box["height"]]
    assert drawn == pytest.approx([left, top, right - left, bottom - top], abs=8)
    middle = [point[a] + point[b] / 2 - origin[a] for a, b in (("x", "width"), ("y", "height"))]
    assert middle == pytest.approx([(left + right) / 2, (top + bottom) / 2], abs=5)


def test_converted_coco_shows_its_boxes_with_their_classes(page, visit, named, tmp_path):
    (folder := tmp_path / "coco").mkdir()
    (folder / "a.jpg").write_bytes(jpeg(200, 100))
    notes = {
        "images": [{"id": 1, "file_name": "a.jpg"}],
        "annotations": [{"image_id": 1, "category_id": 9, "bbox": [10, 20, 30, 40]}],
        "categories": [{"id": 4, "name": "cup"}, {"id": 9, "name": "fork"}],
    }
    (folder / "instances.json").write_text(json.dumps(notes))
    visit(named(atdata.convert(folder, tmp_path / "shards", num_workers=0)), row=0)
    expect(page.locator(".stage text")).to_have_text(["fork"])
    assert float(page.get_attribute(".stage rect", "width")) == pytest.approx(30)
    expect(page.locator(".card rect")).to_have_count(1)


def test_boxes_without_a_marker_can_be_read_either_way(page, visit, named):
    objects = [{"bbox": [10, 20, 50, 60], "category": "cup"}]
    visit(named([{"image": jpeg(), "mask": np.eye(96, 128, dtype="u1"), "objects": objects}]), row=0)
    expect(page.locator(".stage image")).to_have_count(1)
    expect(page.locator(".stage text")).to_have_text(["cup"])
    assert float(page.get_attribute(".stage rect", "width")) == pytest.approx(50)
    page.select_option(".layers select", "corners")
    assert float(page.get_attribute(".stage rect", "width")) == pytest.approx(40)


def test_whole_sounds_and_videos_play_and_seek(page, visit, named):
    visit(named([Recording(sound("FLAC", tone(4)), clip("webm", "libvpx"))]), row=0)
    for tag in ("audio", "video"):
        at, length = page.locator(f"#sample {tag}").evaluate(_SEEK)
        assert 2.5 <= at <= length == pytest.approx(4, abs=0.2)
    expect(page.locator(".card img")).to_have_js_property("naturalWidth", 64)


def test_sound_that_no_browser_plays_as_it_is_stored_plays(page, visit, named):
    visit(
        named([{"old": sound("AIFF", tone(3)), "plain": {"array": tone(3), "sampling_rate": 16000}}]), row=0
    )
    lengths = [player.evaluate(_SEEK)[1] for player in page.locator("#sample audio").all()]
    assert lengths == pytest.approx([3, 3])


def test_chats_are_turns_and_long_and_nested_values_fold(page, visit, named):
    sample = {
        "messages": [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Good day"}],
        "long": "word " * 10_000 + "last",
        "deep": {"a": {"b": {"c": {"d": {"e": "bottom"}}}}},
        "many": list(range(250)),
        "array": np.array([[1.5, np.nan, -2]], np.float32),
        "large": 2**63 - 1,
    }
    visit(named([sample]), row=0)

    def field(name):
        return page.locator(".field", has=page.get_by_role("heading", name=name))

    expect(field("messages").locator(".turn")).to_have_text(["userHello", "assistantGood day"])
    expect(field("array")).to_contain_text("float32[1, 3] -2 to 1.5 · 1 NaN")
    expect(field("large")).to_contain_text("9223372036854775807")
    assert field("long").bounding_box()["height"] < 300
    page.get_by_text("Unfold 50,004 characters").click()
    field("long").get_by_text("Show more").click()
    expect(field("long").locator(".text")).to_have_text(sample["long"])
    for level in range(1, 5):
        field("deep").locator("summary").nth(level).click()
    expect(field("deep").locator(".text")).to_have_text("bottom")
    field("many").locator("summary").click()
    field("many").get_by_text("Show more").click()
    expect(field("many").locator(".numbers > span")).to_have_text(list(map(str, range(200))))


def test_a_packed_row_shows_its_documents(page, visit, named, tmp_path):
    documents = [{"__key__": f"doc{n}", "ids": np.full(3 + n, n + 7)} for n in range(4)]
    packed = atdata.write_dataset(documents, tmp_path / "documents")["train"].pack("ids", 8, split=True)
    visit(named(packed), row=1)
    expect(page.locator(".pieces .chip")).to_have_text([key for key, _, _ in packed.pieces(1)])
    expect(page.locator(".pieces dd")).to_have_text(["9 9 9 9", "10 10 10 10"])
