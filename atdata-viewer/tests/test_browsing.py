import re

import numpy as np
import psutil
import pytest
from playwright.sync_api import expect

import atdata
from support.viewing import viewer

pytestmark = pytest.mark.slow


def enter(page, box, text):
    page.fill(box, text)
    page.press(box, "Enter")


def test_the_names_are_listed_searched_and_opened(page, client):
    page.goto(client.url)
    page.get_by_label("Search").fill("made-up")
    expect(page.locator(".entry h3")).to_have_text(["@local/pets"])
    expect(page.locator(".entry")).to_contain_text("train 120 · test 6")
    page.click(".entry")
    expect(page.locator("#title")).to_have_text("@local/pets@1")


def test_pictures_are_a_grid_with_class_names_pages_and_splits(page, visit, rows):
    visit("pets")
    assert rows() == list(range(50))
    expect(page.locator(".card img").first).to_have_js_property("naturalWidth", 64)
    page.click("#next")
    assert rows() == list(range(50, 100))
    expect(page.locator(".card .chip")).to_have_text(["cat"] * 10 + ["dog"] * 40)
    enter(page, "#page", "99")
    assert rows() == list(range(100, 120))
    expect(page.locator("#range")).to_have_text("101–120 of 120")  # noqa: RUF001
    expect(page.locator("#next")).to_be_disabled()
    page.select_option("#split", "test")
    assert rows() == list(range(6))
    page.get_by_label("Table").click()
    expect(page.locator("th bdi")).to_have_text(["image", "label", "class_name", "path"])


def test_the_url_holds_the_view_and_the_python_gives_the_same_rows(page, visit, rows, folder, monkeypatch):
    monkeypatch.setenv("ATDATA_HOME", str(folder / "home"))

    def by_python():
        page.click("#python")
        exec(page.inner_text("#sheet pre"), scope := {})
        page.keyboard.press("Escape")
        return list(map(int, scope["ds"].column("__key__")))

    visit("notes")
    enter(page, "#where", "stars >= 10 AND text LIKE '%''s%'")
    rows()
    page.get_by_role("button", name="stars int").click()
    rows()
    page.click("#reverse")
    rows()
    page.click("#next")
    shown = rows()
    assert shown == by_python()[50:100] and len(shown) == 50
    page.reload()
    assert rows() == shown
    expect(page.locator("#where")).to_have_value("stars >= 10 AND text LIKE '%''s%'")
    page.click("#shuffle")
    assert rows() == by_python()[:50] != sorted(rows())
    page.go_back()
    assert rows() == shown


def test_a_mistake_is_named_beside_the_box_and_the_rows_stay(page, visit, rows):
    visit("notes", where="stars = 3")
    enter(page, "#where", "strs = 4")
    expect(page.locator("#mistake")).to_contain_text("Did you mean 'stars'?")
    expect(page.locator("#where")).to_have_value("strs = 4")
    assert rows() == [3, 53, 103, 153, 203]
    enter(page, "#where", "stars = 400")
    expect(page.locator("#rows")).to_contain_text("No row matches")
    expect(page.locator("#mistake")).to_be_hidden()
    page.goto(page.url.replace("400", "("))
    expect(page.locator("#mistake")).to_contain_text("malformed at character")
    page.get_by_text("Show all rows").click()
    assert len(rows()) == 50


def test_a_click_on_a_bar_filters_and_the_statistics_follow(page, visit, rows, load):
    visit("pets", where="label = 0 OR label = 2")
    page.get_by_label("owl: 20 rows").first.click()
    assert rows() == list(range(100, 120))
    expect(page.locator("#statistics > header")).to_contain_text("20 matching rows")
    bar = page.get_by_label("image.width").locator(".bin").first
    count = int(re.search(r": (\d+) row", bar.get_attribute("title"))[1])
    bar.click()
    assert len(rows()) == count == len(load("pets").where(page.input_value("#where")))


def test_a_jump_finds_a_row_or_a_key_in_any_order(page, visit, rows):
    visit("notes", seed=3, where="stars > 0")
    enter(page, "#target", "207")
    expect(page.locator("#sample h2")).to_have_text("Row 207")
    assert 207 in rows()
    page.keyboard.press("Escape")
    page.select_option("#jump-by", "key")
    enter(page, "#target", "nowhere")
    expect(page.locator("#toast")).to_contain_text("has the key 'nowhere'")
    enter(page, "#target", "000050")
    expect(page.locator("#sample h2")).to_have_text("Row 50")
    expect(page.locator("#toast")).to_have_text("The filter leaves this sample out.")


def test_the_keyboard_alone_is_enough(page, visit, rows):
    visit("pets")
    for key in ("ArrowDown", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#sample h2")).to_have_text("Row 1")
    page.keyboard.press("Escape")
    expect(page.locator("[data-row='1']")).to_be_focused()
    page.keyboard.press("]")
    assert rows()[0] == 50
    page.keyboard.press("Enter")
    expect(page.locator("#sample h2")).to_have_text("Row 50")
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#sample h2")).to_have_text("Row 49")
    assert rows()[0] == 0
    page.keyboard.press("Escape")
    expect(page.locator("[data-row='49']")).to_be_focused()
    page.keyboard.press("/")
    page.keyboard.type("label = 2\n")
    assert len(rows()) == 20


def test_it_fits_a_narrow_window_and_follows_the_theme(page, visit):
    def brightness():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return np.mean(list(map(int, re.findall(r"\d+", colour))))

    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    visit("pets")
    for control in page.locator("#top button, #toolbar button, select, #where, #target").all():
        box = control.bounding_box()
        assert box is None or 0 <= box["x"] <= 360 - box["width"]
    assert brightness() < 40
    page.click("#theme")
    page.reload()
    expect(page.locator(".card").first).to_be_visible()
    assert brightness() > 200


def test_a_slow_query_is_cancelled_and_blocks_no_picture(page, visit, rows, client):
    visit("pets")
    enter(page, "#where", "(SELECT sum(a.range * b.range % 7) FROM range(9999999) a, range(9999999) b) > 0")
    expect(page.locator("#working")).to_contain_text("Filtering")
    assert client.request("media?name=@local/pets&row=110&path=0&form=small")[0] == 200
    page.get_by_role("button", name="Cancel").click()
    assert rows() == list(range(50))
    server = psutil.Process(client.process.pid)
    assert any(server.cpu_percent(0.2) < 10 for _ in range(50))


def test_empty_and_failed_states_say_what_to_do(page, tmp_path):
    with viewer() as running:
        page.goto(running.url)
        expect(page.locator(".notice")).to_contain_text("No dataset has a name yet")
        page.goto(f"{running.url}?name=@local/absent")
        expect(page.get_by_role("alert")).to_contain_text("absent")
        written = atdata.write_dataset([{"n": n} for n in range(60)], tmp_path / "set")["train"]
        atdata.open_index("local").save("set", {"none": written[:0], "all": written})
        page.goto(f"{running.url}?name=@local/set&split=none")
        expect(page.locator("#rows")).to_contain_text("This split has no samples")
        page.select_option("#split", "all")
        expect(page.locator("[data-row]")).to_have_count(50)
    assert running.process.returncode == 0
    page.click("#next")
    expect(page.locator("#rows")).to_contain_text("The viewer doesn't answer")
