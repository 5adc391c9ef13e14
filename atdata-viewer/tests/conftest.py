"""One viewer without a path serves most tests, since starting one takes a second."""

import datetime as dt
import enum
import os
from typing import Annotated
from urllib.parse import urlencode

import numpy as np
import pytest
from numpy.typing import NDArray
from playwright.sync_api import expect

import atdata
from atdata.local import LocalIndex
from support.media_files import jpeg
from support.viewing import chromium, viewer

expect.set_options(timeout=30_000)


class Mood(enum.Enum):
    GOOD = "good"
    BAD = "bad"


@atdata.packable
class Note:
    text: str
    stars: int
    score: float | None
    day: dt.date
    mood: Mood
    checked: bool
    meta: dict[str, int]
    vector: Annotated[NDArray[np.float32], atdata.Ragged]


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("viewed")


@pytest.fixture(scope="session")
def index(folder):
    """The index of the shared viewer, with `pets` and `notes`."""
    for split, count in (("train", 120), ("test", 6)):
        for n in range(count):
            name = ["cat", "dog", "owl"][n % 6 // 3 + n % 6 // 5]
            (path := folder / "photos" / split / name / f"{n:03d}.jpg").parent.mkdir(
                parents=True, exist_ok=True
            )
            path.write_bytes(jpeg(64 + n, 48, seed=n))
    notes = (
        Note(
            f"it's note\n{n % 7} " * (1 + n % 3),
            n % 50,
            [None, float("nan"), n / 7, -n / 3][n % 4],
            dt.date(2024, 1, 1 + n % 5),
            list(Mood)[n % 2],
            n % 3 == 0,
            {"order": n % 4},
            np.ones(n % 3 + 1, "f"),
        )
        for n in range(230)
    )
    found = LocalIndex(folder / "home" / "index.db")
    found.save(
        "pets", atdata.convert(folder / "photos", folder / "pets", num_workers=0), description="Made-up pets"
    )
    found.save("notes", atdata.write_dataset(notes, folder / "notes", max_shard_samples=60), tags=["words"])
    return found


@pytest.fixture(scope="session")
def client(folder, index):
    settings = {"ATDATA_HOME": str(folder / "home"), "ATDATA_INDEXES": f"team={folder / 'team'}"}
    with viewer(env=os.environ | settings) as running:
        yield running


@pytest.fixture
def load(index):
    return lambda name, split="train": atdata.load_dataset(f"@local/{name}", split=split, index=index)


@pytest.fixture
def named(index, tmp_path):
    """Give samples, or a dataset, a name that the shared viewer can open."""

    def save(data, **options):
        if not isinstance(data, atdata.Dataset | dict):
            data = atdata.write_dataset(data, tmp_path / "shards", overwrite=True, **options)
        return f"@local/{tmp_path.name}@{index.save(tmp_path.name, data).version}"

    return save


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser):
    """A test fails if the page throws, or asks anything of another host."""
    context = browser.new_context(viewport={"width": 1280, "height": 800})
    opened, problems = context.new_page(), []
    opened.on("pageerror", lambda error: problems.append(error))
    opened.on("request", lambda r: r.url.startswith(("http://127.0.0.1:", "data:")) or problems.append(r.url))
    yield opened
    context.close()
    assert not problems


@pytest.fixture
def visit(page, client):
    def go(name, **state):
        page.goto(
            f"{client.url}?{urlencode({'name': name if name[0] == '@' else f'@local/{name}', **state})}"
        )
        expect(page.locator("#rows")).to_have_attribute("data-state", "ready")
        if "row" in state:
            expect(page.locator("#sample")).to_have_attribute("data-state", "ready")

    return go


@pytest.fixture
def rows(page):
    """Return the numbers of the rows on the page, once they are there."""

    def shown():
        expect(page.locator("#rows")).to_have_attribute("data-state", "ready")
        return page.eval_on_selector_all("[data-row]", "(all) => all.map((one) => Number(one.dataset.row))")

    return shown
