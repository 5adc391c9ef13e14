"""The wheel holds all of the page, and shows each kind of dataset."""

import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect

import atdata
from support.installing import ROOT, copied, install, python
from support.media_files import jpeg, sound
from support.viewing import viewer


@pytest.mark.slow
def test_an_installed_wheel_shows_pictures_speech_chats_and_parquet(page, tmp_path):
    site = install(tmp_path / "site", copied(ROOT / "atdata-viewer", tmp_path))
    found = python("-c", "import atdata_viewer; print(atdata_viewer.__file__)", path=[site], cwd=tmp_path)
    assert found.stdout.startswith(str(site))
    for name in ("cat", "dog"):
        (tmp_path / "photos" / name).mkdir(parents=True)
        (tmp_path / "photos" / name / "a.jpg").write_bytes(jpeg())
    atdata.write_dataset([{"audio": sound("FLAC"), "text": "a tone"}], tmp_path / "speech")
    atdata.write_dataset([{"messages": [{"role": "user", "content": "Hello"}]}], tmp_path / "chat")
    pq.write_table(pa.table({"city": ["Oslo", "Lima"]}), tmp_path / "t.parquet")
    wanted = {
        "speech": "td audio",
        "chat": ".turns",
        "t.parquet": "td :text('Lima')",
        "photos": ".card img",
    }
    (scratch := tmp_path / "scratch").mkdir()
    settings = {"PYTHONPATH": str(site), "TMPDIR": str(scratch)}
    for path, selector in wanted.items():
        with viewer(path, cwd=tmp_path, env=os.environ | settings) as own:
            page.goto(own.url)
            expect(page.locator(selector).first).to_be_visible()
            if path == "photos":
                page.click(".card")
                page.select_option("#sample select", label="dog")
                expect(page.locator("#save")).to_be_visible()
                page.keyboard.press("Control+s")
                page.press("#save-name", "Enter")
                page.get_by_text("Open the result").click()
                expect(page.locator(".card .chip")).to_have_text(["dog", "dog"])
    assert list(scratch.iterdir()) == []
    assert [row.image.shape for row in atdata.load_dataset("@local/photos-corrected", split="train")] == [
        (96, 128, 3)
    ] * 2
    assert atdata.load_dataset("@local/photos-corrected", split="train").column("label").tolist() == [1, 1]


@pytest.mark.slow
def test_loading_the_plugin_imports_no_server():
    code = "import atdata, sys; atdata.plugins._all(); print(*sys.modules)"
    assert {"atdata_viewer", "starlette", "typer"} & set(python("-c", code).stdout.split()) == {
        "atdata_viewer"
    }


@pytest.mark.slow
def test_a_wrong_path_is_refused_in_the_terminal(tmp_path):
    done = python("-m", "atdata", "view", "absent", "--no-browser", cwd=tmp_path, check=False)
    assert (done.returncode, done.stdout) == (1, "") and "absent" in done.stderr


@pytest.mark.slow
def test_a_large_folder_of_loose_files_is_not_copied(tmp_path):
    with (tmp_path / "film.mp4").open("wb") as file:
        file.truncate(2_000_000_001)
    done = python("-m", "atdata", "view", tmp_path, "--no-browser", check=False)
    assert done.returncode == 1 and "over 2 GB" in done.stderr
