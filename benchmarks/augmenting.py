"""Crops, boxes, and parts of long recordings, against what people use for them.

All loaders shuffle, read from a warm disk, and give batches of tensors. They take turns, and the clock starts
after two batches. The peers for boxes and for video read single files, so they fetch only the bytes that they
decode. atdata reads and checks each whole sample from its shards.

- JPEGs are 500 x 375, of 100 KB. With boxes, each also has a PNG mask and seven boxes.
- The sound is ten minutes of FLAC, at 16 kHz.
- The video is a minute of H.264 at 640 x 360, with 30 frames a second and a key frame every two seconds.
"""

from __future__ import annotations

import gc
import io
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

import atdata
from atdata.media import Boxes, Frames, Picture, Sound
from benchmarks import augmenting_peers as peers
from benchmarks import harness, loaders
from benchmarks.augmenting_peers import FRAMES, SECONDS
from benchmarks.harness import Row, race, scaled
from benchmarks.media import scene
from benchmarks.peers import BATCH, SIDE, epochs

JPEGS = loaders.Case("JPEGs of 100 KB to a random crop", None, 1024, 2.5)
CROP: dict[str, Any] = {"size": (SIDE, SIDE), "crop": "random", "flip": True}
RATE, WORKERS = 16000, 2


@atdata.packable
class Scene:
    image: Annotated[NDArray, Picture(**CROP)]
    mask: Annotated[NDArray, Picture("index", **CROP)]
    boxes: Annotated[NDArray, Boxes(of="image"), atdata.Ragged]
    labels: Annotated[NDArray, atdata.Ragged]


@atdata.packable
class Recording:
    wave: Annotated[NDArray, Sound(RATE)]


@atdata.packable
class Excerpt:
    wave: Annotated[NDArray, Sound(RATE, seconds=5, at="random")]


@atdata.packable
class Clip:
    frames: Annotated[NDArray, Frames(FRAMES, (SIDE, SIDE), seconds=SECONDS, at="random")]


def run(folder: Path) -> list[Row]:
    return [*loaders.compared(folder, [JPEGS]), dali(folder), boxes(folder), sound(folder), *video(folder)]


def _ours(ds: Any, field: str, size: int, workers: int) -> Iterator[Any]:
    from atdata.torch import DataLoader

    return (batch[field] for batch in epochs(DataLoader(ds, size, True, seed=0, num_workers=workers)))


def _rates(makers: Mapping[Any, Callable[[], Iterator[Any]]], shape: tuple[int, ...]) -> dict[Any, float]:
    """Return each loader's median samples a second. Only one exists at a time, so none works ahead."""
    rates: dict[Any, list[float]] = {name: [] for name in makers}
    for _ in range(3):
        for name, make in makers.items():
            batches, sizes = make(), []
            next(batches), next(batches)
            start = time.perf_counter()
            while len(sizes) < 4 or len(sizes) % 2 or time.perf_counter() - start < 2 * min(harness.scale, 1):
                if (batch := next(batches)).shape[1:] != shape:
                    raise AssertionError(f"{name} gives rows of {batch.shape[1:]}, and not of {shape}")
                sizes.append(len(batch))
            rates[name].append(sum(sizes) / (time.perf_counter() - start))
            del batches, batch
            gc.collect()  # Ends the workers.
    return {name: statistics.median(found) for name, found in rates.items()}


def _row(what: str, rates: Mapping[Any, float], at_least: float) -> Row:
    """`rates` go by a loader's name and its workers."""
    best = {name: max(rate for (own, _), rate in rates.items() if own == name) for name, _ in rates}
    detail = ", ".join(f"{name} {rate:,.{0 if rate >= 100 else 1}f}/s" for name, rate in best.items())
    return Row(what, best.pop("atdata") / max(best.values()), "x", at_least, detail=detail)


def dali(folder: Path) -> Row:
    what = f"{JPEGS.name}, against DALI on the CPU"
    try:
        import nvidia.dali  # noqa: F401
    except ImportError:
        return Row(what, float("nan"), "x", 2.5, detail="DALI is missing")
    photos = map(loaders.Photo, JPEGS.values())
    written = atdata.write_dataset(
        photos, folder / "photos", codec="members", max_shard_samples=256, overwrite=True
    )
    ds = written["train"]
    makers = {
        ("atdata", WORKERS): partial(_ours, ds, "data", BATCH, WORKERS),
        ("DALI", WORKERS): partial(peers.dali, ds.shard_list, WORKERS),
    }
    return _row(what, _rates(makers, (SIDE, SIDE, 3)), 2.5)


def _annotations(random: np.random.Generator) -> tuple[bytes, NDArray[Any]]:
    corners = random.uniform(0, 1, (7, 2)) * (350, 250)
    found = np.hstack([corners, corners + random.uniform(20, 120, (7, 2))]).astype(np.float32)
    mask = Image.new("L", (500, 375))
    for number, box in enumerate(found.tolist(), 1):
        ImageDraw.Draw(mask).ellipse(box, number)
    mask.save(file := io.BytesIO(), "PNG")
    return file.getvalue(), found


def boxes(folder: Path) -> Row:
    random, size = np.random.default_rng(0), 64
    scenes = [Scene(photo, *_annotations(random), np.arange(7)) for photo in JPEGS.values()]
    ds = atdata.write_dataset(scenes, folder / "scenes", max_shard_samples=256, overwrite=True)["train"]
    (files := folder / "scene-files").mkdir(exist_ok=True)
    for number, own in enumerate(scenes):
        (files / f"{number}.jpg").write_bytes(own.image)
        (files / f"{number}.png").write_bytes(own.mask)
    theirs = partial(peers.albumentations, files, [own.boxes for own in scenes])
    makers = {
        (name, workers): partial(make, size, workers)
        for name, make in (("atdata", partial(_ours, ds, "image")), ("albumentations", theirs))
        for workers in (0, WORKERS)
    }
    return _row("the same with boxes and a mask, against albumentations", _rates(makers, (SIDE, SIDE, 3)), 2)


def sound(folder: Path) -> Row:
    import soundfile

    random, times = np.random.default_rng(0), np.arange(600 * RATE) / RATE
    wave = np.sin(2 * np.pi * 220 * times + 40 * np.sin(times)) / 4 + random.normal(0, 0.01, len(times))
    soundfile.write(file := io.BytesIO(), wave, RATE, format="FLAC")
    recordings = [Recording(file.getvalue())] * scaled(16)
    ds = atdata.write_dataset(recordings, folder / "recordings", codec="members", overwrite=True)["train"]

    def epoch(cls: type, seconds: int) -> None:
        assert {batch.wave.shape for batch in ds.as_type(cls).shuffled(4, seed=0)} == {(4, seconds * RATE)}

    taken = race({"part": partial(epoch, Excerpt, 5), "whole": partial(epoch, Recording, 600)})
    detail = " against ".join(f"{1000 * seconds / len(ds):,.1f} ms" for seconds in taken.values())
    what = "5 s of a 10-minute FLAC, against decoding all of it"
    return Row(what, taken["whole"] / taken["part"], "x", 15, detail=detail)


def _minute(path: Path) -> None:
    import av

    pixels = np.asarray(scene(0, 1100, 700))
    with av.open(path.with_suffix(".part"), "w", "mp4") as container:
        stream = container.add_stream("libx264", 30, options={"g": "60", "preset": "veryfast"})
        stream.width, stream.height = 640, 360
        for n in range(1800):
            x, y = round(230 + 220 * np.sin(n / 110)), round(170 + 160 * np.sin(n / 170))
            view = np.ascontiguousarray(pixels[y : y + 360, x : x + 640])
            container.mux(
                stream.encode(av.VideoFrame.from_ndarray(view).reformat(format="yuv420p", threads=1))
            )
        container.mux(stream.encode())
    path.with_suffix(".part").rename(path)


def video(folder: Path) -> list[Row]:
    if not (path := folder / "minute.mp4").exists():
        _minute(path)
    clips, size = [Clip(path.read_bytes())] * scaled(64), 4
    ds = atdata.write_dataset(clips, folder / "minutes", codec="members", overwrite=True)["train"]
    ways = {"atdata": partial(_ours, ds, "frames")}
    for name, read in peers.clip_readers(path).items():
        ways[name] = partial(peers.clips, read, [path] * len(ds))
    rows = []
    for workers, way in ((WORKERS, f"{WORKERS} workers"), (0, "without workers")):
        makers = {(name, workers): partial(make, size, workers) for name, make in ways.items()}
        what = f"{FRAMES} frames from {SECONDS} s of a one-minute video, {way}, against the best peer"
        rows.append(_row(what, _rates(makers, (FRAMES, SIDE, SIDE, 3)), 1.1))
    return rows
