"""`atdata view`, timed in headless Chromium, which is running already and shares the machine with it.

A step is timed from the key press to the frame that has its rows, with the pictures in sight decoded. The
statistics panel is open throughout. Column files and offsets are in the page cache. The JPEGs are 50 KB each.
"""

from __future__ import annotations

import io
import shutil
import tarfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
from tests.support.http_server import FileServer
from tests.support.viewing import Client, chromium, viewer

import atdata
from benchmarks.harness import Row, scaled

LANGUAGES = np.array(["en", "de", "fr", "es", "ja"])
_SHOWN = """() => new Promise((done) => {
    const inSight = (picture) => picture.getBoundingClientRect().top < innerHeight;
    const look = () => {
        const rows = document.querySelector("#rows[data-state=ready]");
        const pictures = [...(rows?.querySelectorAll("img") ?? [])].filter(inSight);
        requestAnimationFrame(rows && pictures.every((picture) => picture.naturalWidth) ? done : look);
    };
    look();
})"""


def run(folder: Path) -> list[Row]:
    texts, pictures, foreign = prepared(folder)
    with chromium() as browser:
        return [
            *_session(browser, "ten million rows", texts),
            *_session(browser, "100,000 JPEGs", pictures),
            _foreign(browser, foreign, folder),
            *_fetched(browser, pictures),
        ]


def prepared(folder: Path) -> list[Path]:
    """The data is kept for the next run."""
    makers: dict[str, Callable[[Path], None]] = {"texts": _texts, "pictures": _pictures, "foreign": _tar}
    for name, make in makers.items():
        if not (folder / f"viewer-{name}").exists():
            shutil.rmtree(scratch := folder / "viewer-scratch", ignore_errors=True)
            scratch.mkdir(parents=True)
            make(scratch)
            scratch.rename(folder / f"viewer-{name}")
    return [folder / f"viewer-{name}" for name in makers]


def _small(random: Any, count: int) -> dict[str, Any]:
    return {"score": random.random(count), "lang": random.choice(LANGUAGES, count)}


def _texts(folder: Path) -> None:
    def table(count: int) -> pa.Table:
        letters = np.frombuffer(b"etaoinshrdlu    ", np.uint8)[random.integers(0, 16, count * 200, np.uint8)]
        ends = np.concatenate([[0], np.sort(random.integers(0, len(letters), count - 1)), [len(letters)]])
        text = pa.LargeStringArray.from_buffers(count, pa.py_buffer(ends), pa.py_buffer(letters))
        return pa.table({"text": text, **_small(random, count)})

    random, count, source = np.random.default_rng(0), scaled(10_000_000), folder.with_suffix(".parquet")
    with pq.ParquetWriter(source, table(2).schema, compression="none") as writer:
        for size in np.diff([*range(0, count, 250_000), count]).tolist():
            writer.write_table(table(size))
    atdata.convert(source, folder, progress=False)
    source.unlink()


def _jpegs() -> list[bytes]:
    random, files = np.random.default_rng(0), [io.BytesIO() for _ in range(64)]
    for file in files:
        smooth = PIL.Image.fromarray(random.integers(0, 230, (12, 16, 3), np.uint8)).resize((500, 375))
        grain = random.integers(0, 25, (375, 500, 3), np.uint8)
        PIL.Image.fromarray(np.minimum(np.asarray(smooth), 230) + grain).save(file, "JPEG", quality=85)
    return [file.getvalue() for file in files]


def _pictures(folder: Path) -> None:
    files, count = _jpegs(), scaled(100_000)
    small = zip(*(own.tolist() for own in _small(np.random.default_rng(0), count).values()), strict=True)
    rows = (
        {"image": files[n % len(files)] + b"%d" % n, "score": score, "lang": lang}
        for n, (score, lang) in enumerate(small)
    )
    atdata.write_dataset(rows, folder, progress=False)


def _tar(folder: Path) -> None:
    files = _jpegs()
    with tarfile.open(folder / "photos.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
        for n in range(scaled(100_000)):
            for name, data in ((f"{n}.jpg", files[n % len(files)]), (f"{n}.cls", b"%d" % (n % 10))):
                (member := tarfile.TarInfo(name)).size = len(data)
                tar.addfile(member, io.BytesIO(data))


def _page(browser: Any) -> Any:
    return browser.new_page(viewport={"width": 1440, "height": 900})


def _opened(page: Any, client: Client, start: float) -> float:
    page.goto(client.url, wait_until="commit")
    page.evaluate(_SHOWN)
    return time.perf_counter() - start


def _entered(page: Any, box: str, text: str) -> float:
    page.fill(box, text)
    start = time.perf_counter()
    page.keyboard.press("Enter")
    page.evaluate(_SHOWN)
    return time.perf_counter() - start


def _settled(page: Any) -> float:
    start = time.perf_counter()
    page.wait_for_selector("#statistics[data-state=ready]", timeout=120_000)
    return time.perf_counter() - start


def _slowest(what: str, times: list[float]) -> Row:
    detail = f"the slowest of {', '.join(f'{own:.2f}' for own in times)}"
    return Row(what, max(times), "s", at_most=0.5, detail=detail)


def _session(browser: Any, what: str, path: Path) -> Iterator[Row]:
    for small in (*path.glob("*.columns"), *path.glob("*.offsets")):
        small.read_bytes()
    page, start = _page(browser), time.perf_counter()
    with viewer(path) as client:
        yield Row(f"{what}: from the command to the first rows", _opened(page, client, start), "s", at_most=2)
        yield Row(f"{what}: the statistics, after the first rows", _settled(page), "s")
        last = int(page.get_attribute("#page", "max"))
        pages = [str(max(round(last * share), 2)) for share in (1, 0.5, 0.25, 0.75, 0.1)]
        times = [_entered(page, "#page", number) for number in pages]
        page.click("#shuffle")
        page.evaluate(_SHOWN)
        yield _slowest(
            f"{what}: a page, in order or shuffled", times + [_entered(page, "#page", n) for n in pages]
        )
        page.click("#shuffle")
        page.evaluate(_SHOWN)
        times = []
        for condition in ("score > 0.9 AND lang = 'en'", "lang = 'de'", "score < 0.001", "score > 0.5"):
            times.append(_entered(page, "#where", condition))
            _settled(page)
        yield _slowest(f"{what}: a filter", times)
        _entered(page, "#where", "")
        start = time.perf_counter()
        page.select_option("#sort", "score")
        page.evaluate(_SHOWN)
        yield Row(f"{what}: sorting all rows", time.perf_counter() - start, "s")
        status = Path(f"/proc/{client.process.pid}/status").read_text()
        peak = int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
        yield Row(f"{what}: the server's peak memory, over all that", peak, "MB", at_most=500)
    page.close()


def _foreign(browser: Any, path: Path, folder: Path) -> Row:
    shutil.rmtree(folder / "home" / "cache", ignore_errors=True)  # It would have the count of an earlier run.
    page, start = _page(browser), time.perf_counter()
    with viewer(path) as client:
        taken = _opened(page, client, start)
    page.close()
    return Row("a foreign tar of 100,000 JPEGs, not counted: the first rows", taken, "s", at_most=2)


def _fetched(browser: Any, path: Path) -> Iterator[Row]:
    page, shown = _page(browser), set()
    with FileServer(path) as server, viewer(f"{server.url}/") as client:
        _opened(page, client, 0)
        for box, text in (("#page", "9"), ("#where", "score > 0.9"), (None, None)):
            _settled(page)
            shown |= set(
                page.eval_on_selector_all("[data-row]", "(all) => all.map((one) => one.dataset.row)")
            )
            if box:
                _entered(page, box, text)
        samples = sum(request.sent for request in server.requests if request.path.endswith(".tar"))
        others = server.sent() - samples
    page.close()
    stored = sum(shard.stat().st_size for shard in path.glob("*.tar"))
    each = stored / scaled(100_000)
    detail = f"{len(shown)} samples in three pages, one of them filtered, with statistics"
    yield Row(
        "over HTTP: bytes of shards, against the samples shown",
        samples / (each * len(shown)),
        "x",
        at_most=1.05,
        detail=detail,
    )
    yield Row(
        "over HTTP: the manifest, offsets and column files, against the shards", 100 * others / stored, "%"
    )
