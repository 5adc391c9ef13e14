"""What people use for crops, boxes and clips. Each gives endless batches of tensors."""

from __future__ import annotations

import os
import random
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.peers import BATCH, SIDE, epochs

FRAMES, SECONDS = 8, 2


def dali(shards: list[str], threads: int) -> Iterator[Any]:
    """DALI's pipeline on the CPU, which decodes only the crop too."""
    import torch
    from nvidia.dali import fn, pipeline_def, types

    @pipeline_def(batch_size=BATCH, num_threads=threads, device_id=None)
    def pipeline() -> Any:
        files = fn.readers.webdataset(paths=shards, ext=["jpg"], random_shuffle=True)
        crops = fn.decoders.image_random_crop(files, device="cpu", random_area=[0.08, 1.0])
        resized = fn.resize(crops, size=[SIDE, SIDE], interp_type=types.INTERP_LINEAR, antialias=True)
        return fn.flip(resized, horizontal=fn.random.coin_flip())

    running = pipeline()
    while True:
        yield torch.from_numpy(running.run()[0].as_array())


class _Rows:
    def __init__(self, count: int, read: Callable[[int], Any]) -> None:
        self._count, self._read = count, read

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, number: int) -> Any:
        return self._read(number)


def _loader(rows: Any, size: int, workers: int, **options: Any) -> Iterator[Any]:
    from torch.utils.data import DataLoader

    options |= {"num_workers": workers, "persistent_workers": workers > 0}
    return epochs(DataLoader(rows, size, shuffle=True, **options))


def albumentations(folder: Path, boxes: list[Any], size: int, workers: int) -> Iterator[Any]:
    """It reads `N.jpg` and `N.png` with OpenCV, as its manual does. Its resizing is not antialiased."""
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations as a
    import cv2
    from torch.utils.data import default_collate

    cv2.setNumThreads(0)
    steps = [a.RandomResizedCrop((SIDE, SIDE)), a.HorizontalFlip()]
    transform = a.Compose(steps, bbox_params=a.BboxParams("pascal_voc", label_fields=["labels"]))

    def read(number: int) -> Any:
        image = cv2.imread(f"{folder}/{number}.jpg", cv2.IMREAD_COLOR_RGB)
        mask = cv2.imread(f"{folder}/{number}.png", cv2.IMREAD_GRAYSCALE)
        return transform(image=image, mask=mask, bboxes=boxes[number], labels=np.arange(len(boxes[number])))

    def collate(rows: list[Any]) -> Any:
        stacked = default_collate([(row["image"], row["mask"]) for row in rows])
        return *stacked, [(row["bboxes"], row["labels"]) for row in rows]

    return (batch[0] for batch in _loader(_Rows(len(boxes), read), size, workers, collate_fn=collate))


def _moments(duration: float) -> Any:
    return random.uniform(0, duration - SECONDS) + np.linspace(0, SECONDS - 1 / 30, FRAMES)


def _by_pyav(path: Path) -> Any:
    """Seek to the key frame before the stretch, and decode forward."""
    import av

    with av.open(path) as container:
        stream, found = container.streams.video[0], []
        moments = _moments(float(stream.duration * stream.time_base)) - 1 / 60
        container.seek(int(max(moments[0], 0) / stream.time_base), stream=stream)
        for frame in container.decode(stream):
            if frame.time >= moments[len(found)]:
                # With threads here, workers that are forked later can hang.
                found.append(frame.to_ndarray(width=SIDE, height=SIDE, format="rgb24", threads=1))
            if len(found) == FRAMES:
                break
    return np.stack(found)


def _by_torchcodec(path: Path) -> Any:
    from torchcodec.decoders import VideoDecoder
    from torchcodec.transforms import Resize

    decoder = VideoDecoder(
        path, seek_mode="approximate", dimension_order="NHWC", transforms=[Resize((SIDE, SIDE))]
    )
    return decoder.get_frames_played_at(_moments(decoder.metadata.duration_seconds).tolist()).data


def clip_readers(example: Path) -> dict[str, Callable[[Path], Any]]:
    """torchcodec is left out unless it runs, for which it needs FFmpeg's shared libraries."""
    try:
        _by_torchcodec(example)
    except (ImportError, OSError, RuntimeError):
        return {"PyAV": _by_pyav}
    return {"PyAV": _by_pyav, "torchcodec": _by_torchcodec}


def clips(read: Callable[[Path], Any], paths: list[Path], size: int, workers: int) -> Iterator[Any]:
    return _loader(_Rows(len(paths), partial(_at, read, paths)), size, workers)


def _at(read: Callable[[Path], Any], paths: list[Path], number: int) -> Any:
    return read(paths[number])
