"""Sound and video against webdataset's loader around the same libraries, and copies of pictures.

Both loaders read the same shards of ordinary members, shuffled, with 0 and with 2 workers, and give stacked
batches. webdataset's pipeline does what a user would write:

- Sound: soundfile reads 44.1 kHz stereo, the channels are averaged, soxr resamples to 16 kHz, and the batch
  is padded. The clips last 2 to 4 seconds.
- Video: PyAV gives 8 evenly spaced frames of 224 x 224 from 4 seconds of H.264 at 640 x 360, with a key frame
  each second. It is tried both by seeking to each frame and by decoding straight through, and the quicker
  way counts.
"""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

import atdata
from atdata.media import Frames, Sound
from benchmarks.harness import Row, race, scaled

RATE, FRAMES, SIDE, DISTINCT = 16000, 8, 224, 4


@atdata.packable
class Speech:
    wave: Annotated[NDArray, Sound(rate=RATE), atdata.Pad(0), atdata.Member("flac", "wav", "mp3")]
    label: Annotated[int, atdata.Member("cls")]


@atdata.packable
class Clip:
    frames: Annotated[NDArray, Frames(FRAMES, size=(SIDE, SIDE)), atdata.Member("mp4")]
    label: Annotated[int, atdata.Member("cls")]


def run(folder: Path) -> list[Row]:
    rows: list[Row] = []
    for kind in ("wav", "flac", "mp3"):
        shards = _written(folder / f"sound-{kind}", Speech, partial(_sound, kind), scaled(256))
        rows += _compared(f"sound, {kind}", shards, kind, 32, [_read_sound], _padded)
    shards = _written(folder / "video", Clip, _video, scaled(32))
    return [
        *rows,
        *_compared("video, H.264", shards, "mp4", 8, [_seeking, _straight], np.stack),
        _copied(folder),
    ]


def _written(folder: Path, cls: type, make: Callable[[int], bytes], count: int) -> Path:
    files = [make(number) for number in range(DISTINCT)]
    samples = (cls(files[number % DISTINCT], number) for number in range(count))
    atdata.write_dataset(samples, folder, codec="members", max_shard_samples=count // 4, overwrite=True)
    return folder


def _compared(
    what: str, folder: Path, member: str, size: int, decoders: list[Any], stack: Any
) -> Iterator[Row]:
    import webdataset as wds

    ds = atdata.load_dataset(folder, split="train")

    def epoch(batches: Callable[[], Iterable[Any]]) -> None:
        assert sum(map(len, batches())) == len(ds)

    def peer(decode: Any, workers: int) -> Callable[[], Iterable[Any]]:
        samples = wds.WebDataset(ds.shard_list, shardshuffle=4).shuffle(100).to_tuple(member, "cls")
        pairs = samples.map_tuple(decode, int).batched(size, collation_fn=None)
        batches = pairs.map(lambda batch: stack([array for array, _ in batch]))
        if workers:
            # They start now: once PyAV has resized a frame on threads here, a forked worker can hang.
            batches = wds.WebLoader(
                batches, batch_size=None, num_workers=workers, persistent_workers=True, timeout=60
            )
            epoch(lambda: batches)
        return lambda: batches

    loops = {(decode, workers): peer(decode, workers) for decode in decoders for workers in (0, 2)}
    loops |= {
        ("ours", workers): partial(ds.shuffled, size, seed=0, num_workers=workers) for workers in (0, 2)
    }
    times = race({name: partial(epoch, loop) for name, loop in loops.items()})
    for way, counts in {"at their best": (0, 2), "without workers": (0,)}.items():
        own, *others = (
            len(ds) / min(times[read, workers] for workers in counts) for read in ("ours", *decoders)
        )
        detail = f"{own:,.0f} against {max(others):,.0f} a second"
        yield Row(f"{what}: against webdataset, {way}", own / max(others), "x", at_least=1, detail=detail)


def _sound(kind: str, seed: int) -> bytes:
    import soundfile

    random, file = np.random.default_rng(seed), io.BytesIO()
    times = np.arange(int(44100 * (2 + 2 * seed / (DISTINCT - 1))))[:, None] / 44100
    tones = sum(np.sin(2 * np.pi * times * random.uniform(100, 2000, 2)) for _ in range(4)) / 8
    soundfile.write(file, tones + random.normal(0, 0.01, tones.shape), 44100, format=kind)
    return file.getvalue()


def _read_sound(data: bytes) -> NDArray[Any]:
    import soundfile
    import soxr

    samples, rate = soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)
    return soxr.resample(samples.mean(axis=1), rate, RATE)


def _padded(waves: list[NDArray[Any]]) -> NDArray[Any]:
    batch = np.zeros((len(waves), max(map(len, waves))), np.float32)
    for row, wave in zip(batch, waves, strict=True):
        row[: len(wave)] = wave
    return batch


def scene(seed: int, width: int, height: int) -> Any:
    from PIL import Image

    coarse = np.random.default_rng(seed).integers(0, 256, (height // 8, width // 8, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.BICUBIC)


def _video(seed: int) -> bytes:
    import av

    pixels, file = np.asarray(scene(seed, 900, 500)), io.BytesIO()
    with av.open(file, "w", "mp4") as container:
        stream = container.add_stream("libx264", 30, options={"g": "30", "preset": "veryfast"})
        stream.width, stream.height = 640, 360
        for n in range(120):
            view = np.ascontiguousarray(pixels[n : n + 360, 2 * n : 2 * n + 640])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(view)))
        container.mux(stream.encode())
    return file.getvalue()


def _stacked(frames: Iterable[Any]) -> NDArray[Any]:
    return np.stack([frame.to_ndarray(width=SIDE, height=SIDE, format="rgb24") for frame in frames])


def _straight(data: bytes) -> NDArray[Any]:
    import av

    with av.open(io.BytesIO(data)) as container:
        wanted = set(np.linspace(0, container.streams.video[0].frames - 1, FRAMES).round().tolist())
        return _stacked(frame for number, frame in enumerate(container.decode(video=0)) if number in wanted)


def _seeking(data: bytes) -> NDArray[Any]:
    import av

    def at(time: int) -> Any:
        container.seek(time, stream=stream)
        return next(frame for frame in container.decode(stream) if frame.pts >= time)

    with av.open(io.BytesIO(data)) as container:
        stream = container.streams.video[0]
        last = stream.duration - stream.duration // stream.frames
        return _stacked(map(at, np.linspace(0, last, FRAMES).astype(int).tolist()))


def _copied(folder: Path) -> Row:
    files = []
    for seed in range(DISTINCT):
        scene(seed, 500, 375).save(file := io.BytesIO(), "JPEG", quality=90)
        files.append(file.getvalue())
    samples = ({"jpg": files[number % DISTINCT], "cls": number} for number in range(scaled(128)))
    source = atdata.write_dataset(samples, folder / "jpegs", codec="members", overwrite=True)["train"]
    atdata.write_dataset(source.filter(lambda sample: True), folder / "copy", overwrite=True)
    before, after = (
        sum(p.stat().st_size for p in (folder / name).glob("*.tar")) for name in ("jpegs", "copy")
    )
    return Row("JPEGs: size of a copy, against its source", after / before, "x", at_most=1)
