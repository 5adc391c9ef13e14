import datetime as dt

import pytest
from playwright.sync_api import expect

import atdata
from support.media_files import jpeg

pytestmark = pytest.mark.slow


def save(page, name, prefix="local"):
    page.keyboard.press("Control+s")
    page.get_by_label("Index").select_option(prefix)
    page.fill("#save-name", name)
    page.press("#save-name", "Enter")


def edited(page, words):
    expect(page.locator("#edit-count")).to_have_text(words)


def test_a_correction_loads_by_name_and_the_source_stays(page, visit, load, folder):
    def stored():
        return {path: path.read_bytes() for path in (folder / "pets").glob("[!.]*")}

    before = stored()
    visit("pets", row=2)
    page.locator("#sample").get_by_label("label").select_option(label="owl")
    expect(page.locator("#sample .was").first).to_have_text("was cat")
    page.keyboard.press("Escape")
    expect(page.locator("[data-row='2'] .chip")).to_have_text("owl")
    for row in (4, 5):
        page.focus(f"[data-row='{row}']")
        page.keyboard.press("d")
    edited(page, "3 rows edited, not saved")
    page.keyboard.press("Control+z")
    edited(page, "2 rows edited, not saved")
    page.select_option("#split", "test")
    expect(page.locator(".card")).to_have_count(6)
    page.get_by_label("Select row 0").click()
    page.get_by_label("Select row 2").click(modifiers=["Shift"])
    page.get_by_label("Set label").select_option(label="dog")
    edited(page, "5 rows edited, not saved")
    save(page, "no/name")
    expect(page.locator("#sheet .mistake")).to_contain_text("letters, digits")
    page.fill("#save-name", "better")
    page.press("#save-name", "Enter")
    page.get_by_text("Open the result").click()
    expect(page.locator("#title")).to_have_text("@local/better@1")

    changes = atdata.diff(load("pets"), better := load("better"))
    assert (changes.changed, changes.removed, changes.added) == (["000002"], ["000004"], [])
    assert (better[2].label, better[2].class_name) == (2, "owl")
    assert load("better", "test").column("label").tolist() == [1, 1, 1, 1, 1, 2]
    assert stored() == before


def test_small_fields_are_checked_by_their_types_and_saved_in_a_team_s_index(
    page, visit, folder, monkeypatch
):
    def change(name, text):
        page.get_by_label(f"Change {name}").click()
        page.locator(".editor").get_by_label(name).fill(text)
        page.get_by_text("Apply").click()

    visit("notes", row=2)
    change("stars", "4.5")
    expect(page.locator("#sample .mistake:visible")).to_contain_text("declares int")
    page.locator(".editor").get_by_text("Cancel").click()
    values = {
        "stars": str(2**62 + 1),
        "text": "two\nlines",
        "day": "2020-02-29",
        "mood": "bad",
        "meta": '{"a": 1}',
    }
    for count, (name, text) in enumerate(values.items(), 1):
        change(name, text)
        expect(page.locator(".field.changed")).to_have_count(count)
    page.get_by_label("Change score").click()
    page.get_by_text("Set to None").click()
    expect(page.locator(".field.changed")).to_have_count(6)
    save(page, "notes", "team")
    expect(page.locator("#sheet h2")).to_have_text("Saved as @team/notes@1")

    monkeypatch.setenv("ATDATA_INDEXES", f"team={folder / 'team'}")
    note = atdata.load_dataset("@team/notes", split="train")[2]
    assert (note.stars, note.text, note.day) == (2**62 + 1, "two\nlines", dt.date(2020, 2, 29))
    assert (note.mood.name, note.meta, note.score) == ("BAD", {"a": 1}, None)


def test_corrected_boxes_and_labels_are_drawn_before_they_are_saved(page, visit, named, tmp_path):
    (folder := tmp_path / "yolo").mkdir()
    (folder / "a.jpg").write_bytes(jpeg(200, 100))
    (folder / "a.txt").write_text("1 0.5 0.5 0.2 0.2")
    (folder / "classes.txt").write_text("cup\nfork")
    visit(named(atdata.convert(folder, tmp_path / "shards", num_workers=0)), row=0)
    for name, text in {"boxes": "[[0, 0, 50, 50], [60, 0, 90, 20]]", "labels": '["cup", 1]'}.items():
        page.get_by_label(f"Change {name}").click()
        page.locator(".editor").get_by_label(name).fill(text)
        page.get_by_text("Apply").click()
        expect(page.locator(".stage rect")).to_have_count(2)
    expect(page.locator(".stage text")).to_have_text(["cup", "fork"])
    page.keyboard.press("Escape")
    page.click("#undo")
    page.click("[data-row='0']")
    expect(page.locator(".stage rect").first).to_have_attribute("width", "50")
    expect(page.locator(".stage text")).to_have_count(0)


def test_leaving_with_unsaved_edits_asks_first(page, visit):
    asked = []
    page.on("dialog", lambda dialog: (asked.append(dialog.type), dialog.dismiss()))
    visit("notes", row=1)
    page.get_by_role("button", name="Drop").click()
    edited(page, "1 row edited, not saved")
    page.keyboard.press("Escape")
    with page.expect_event("dialog"):
        page.click("#home", no_wait_after=True)
    assert asked == ["beforeunload"]
    page.click("#undo")
    expect(page.locator("#edits")).to_be_hidden()
    page.click("#home")
    expect(page.locator("#title")).to_have_text("Datasets")
    assert asked == ["beforeunload"]


def test_the_history_shows_versions_lineage_and_the_rows_that_differ(page, visit, named, load):
    pets = load("pets")
    named(pets[:100])
    visit(named(pets[:101].update({"000003": {"label": "owl"}}).drop(["000005", "000006"])))
    page.get_by_role("button", name="History").click()
    expect(page.locator(".version h3")).to_have_text(["Version 2", "Version 1"])
    expect(page.locator(".lineage").first).to_contain_text("drop(2 rows) of update(label in 1 row)")
    expect(page.locator(".comparison .segments button")).to_have_text(["1 changed", "1 added", "2 removed"])
    expect(page.locator(".difference .chip")).to_have_text(["cat", "owl"])
    page.get_by_text("2 removed").click()
    expect(page.locator(".difference .key")).to_have_text(["000005", "000006"])
    page.locator(".difference .key").first.click()
    expect(page.locator("#sample h2")).to_have_text("Row 5")
    assert page.inner_text("#title").endswith("@1")


def test_an_edit_that_could_not_be_saved_is_refused_at_once(client, named, load):
    twice = named(load("notes").select([0, 0, 1]))
    assert "there twice" in client.refusal("check", name=twice, rows=[1])
    assert "row numbers" in client.refusal("check", name=twice, rows=[3])
    wrong = {"field": "label", "text": "3", "json": True}
    assert "none of its 3 classes" in client.refusal("check", name="@local/pets", rows=[0], change=wrong)
    assert "no index @other" in client.refusal("save", name=twice, edits=[], prefix="other", to="a")
