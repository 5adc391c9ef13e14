"""The PyTorch loader against webdataset's, resuming, what ranks fetch, and how well shuffles mix."""

from __future__ import annotations

import io
import os
import re
import sys
import tarfile
import tempfile
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated, Any
from unittest import mock

import msgpack
import numpy as np
import webdataset
from numpy.typing import NDArray
from PIL import Image

import atdata
from atdata.torch import DataLoader
from benchmarks import harness, workloads
from benchmarks.harness import Row
from benchmarks.workloads import IMAGE, TEXT, TOKENS, Workload, shards_in

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.http_server import FileServer, in_process

WORKERS = 2
CLASSES = 100


@atdata.packable
class Photo:
    image: Annotated[NDArray, atdata.Member("jpg")]
    label: Annotated[int, atdata.Member("cls")]


@atdata.packable
class Sorted:
    number: int
    label: int
    data: bytes


def _photos(count: int) -> Iterator[dict[str, Any]]:
    """Smooth colours with grain, 224 x 224: about 20 KB each, like a photograph of that size."""
    random = np.random.default_rng(0)
    for number in range(count):
        smooth = Image.fromarray(random.integers(0, 256, (14, 14, 3), np.uint8)).resize((224, 224))
        grainy = np.clip(np.asarray(smooth) + random.integers(-12, 13, (224, 224, 1)), 0, 255)
        Image.fromarray(grainy.astype(np.uint8)).save(out := io.BytesIO(), "JPEG", quality=90)
        yield {"__key__": f"{number:06d}", "jpg": out.getvalue(), "cls": number % 10}


class _Photos(Workload):
    """Ordinary WebDataset shards, which both loaders read."""

    def write_ours(self, samples: Iterable[Any], folder: Path, **options: Any) -> None:
        _write_foreign(samples, folder, -(-self.count // workloads.SHARDS))

    def decode_for_webdataset(self, sample: dict[str, Any]) -> tuple[Any, Any]:
        return np.asarray(Image.open(io.BytesIO(sample["jpg"]))), int(sample["cls"])


JPEG = _Photos("jpeg", Photo, "image", 4_000, 32, _photos)


def _write_foreign(samples: Iterable[dict[str, Any]], folder: Path, per_shard: int) -> None:
    folder.mkdir()
    with webdataset.ShardWriter(str(folder / "train-%06d.tar"), maxcount=per_shard, verbose=0) as sink:
        for sample in samples:
            sink.write(sample)


def _sorted(root: Path, shards: int, *, foreign: bool = False) -> Path:
    """Return a folder of 4 KB samples, stored class after class."""
    count = harness.scaled(40_000)
    samples = (Sorted(n, n * CLASSES // count, bytes(3500)) for n in range(count))

    def make(folder: Path) -> None:
        if foreign:
            members = ({"__key__": f"{s.number:06d}", "msgpack": s.packed} for s in samples)
            _write_foreign(members, folder, -(-count // shards))
        else:
            atdata.write_dataset(samples, folder, max_shard_samples=-(-count // shards))

    return workloads._made(root / f"sorted-{shards}{'-foreign' * foreign}", make)


def _size(folder: Path) -> int:
    return sum(map(os.path.getsize, shards_in(folder)))


def _load(where: Any, sample_type: type = Sorted) -> atdata.Dataset[Any]:
    return atdata.load_dataset(where, sample_type, split="train")


def _speed(root: Path, workload: Workload, at_least: float) -> Row:
    """A whole epoch, the start of the workers included. Ours shuffles; the peer is spared that."""
    folder = workload.ours(root)

    def ours() -> None:
        ds = _load(folder, workload.sample_type)
        workload.consume(DataLoader(ds, workload.batch_size, shuffle=True, seed=0, num_workers=WORKERS))

    def theirs() -> None:
        pipeline = workload.webdataset(shards_in(folder))
        workload.consume(webdataset.WebLoader(pipeline, batch_size=None, num_workers=WORKERS))

    times = harness.race({"atdata": ours, "webdataset": theirs}, rounds=5)
    rates = ", ".join(f"{name} {workload.count / time:,.0f}/s" for name, time in times.items())
    what = f"{workload.name}, {WORKERS} workers, against webdataset's loader"
    return Row(what, times["webdataset"] / times["atdata"], "x", at_least=at_least, detail=rates)


def _resuming(what: str, where: Any, **options: Any) -> Row:
    def loader() -> DataLoader[Any]:
        return DataLoader(_load(where), 32, shuffle=True, seed=0, num_workers=WORKERS, **options)

    first = loader()
    for _ in islice(first, len(first) * 9 // 10):
        pass
    saved, loops = first.state_dict(), []

    def first_batch(state: dict[str, Any] | None) -> None:
        new = loader()
        if state:
            new.load_state_dict(state)
        loops.append(iter(new))
        next(loops[-1])

    times: dict[str, list[float]] = {"resumed": [], "fresh": []}
    for _ in range(7):
        for name, state in (("resumed", saved), ("fresh", None)):
            times[name].append(harness.seconds(partial(first_batch, state)))
            loops.clear()  # Stopping the workers is no part of the time.
    resumed, fresh = (float(np.median(values)) for values in times.values())
    detail = f"{resumed * 1000:.0f} ms against {fresh * 1000:.0f} ms"
    return Row(f"first batch at 90% against a fresh start, {what}", resumed / fresh, "x", None, 2, detail)


def _refetched(folder: Path, window: int) -> Row:
    """Compare the ranges that a resumed run asks for with where the samples lie in the tars."""
    with FileServer(folder) as server:
        first = _load(f"{server.url}/").shuffled(seed=0, window=window)
        count = len(_load(folder))
        done = [sample.number for sample in islice(first, count * 9 // 10)]
        state, rest = first.state_dict(), len(list(first))
        server.reset()
        second = _load(f"{server.url}/").shuffled(seed=0, window=window)
        second.load_state_dict(state)
        assert len(list(second)) == rest
        fetched: list[bool] = []
        for shard in shards_in(folder):
            with tarfile.open(shard) as tar:
                places = np.array([member.offset_data for member in tar])
            hit = np.zeros(len(places), bool)
            for request in server.asked(Path(shard).name):
                if request.method == "GET":
                    start, last = map(int, re.findall(r"\d+", request.headers["Range"]))
                    hit |= (start <= places) & (places <= last)
            fetched += hit.tolist()
    assert sum(fetched) >= rest
    finished = done[: max(len(done) - window * count // _size(folder), 0)]  # At least a window ago.
    detail = f"{sum(fetched):,} samples fetched for the {rest:,} that were left"
    again = sum(fetched[number] for number in finished)
    return Row("samples of finished windows that resuming fetches", again, "samples", None, 0, detail)


def _fetched_by_ranks(folder: Path, *, foreign: bool) -> Iterator[Row]:
    """Each rank has a cache folder of its own, as on four machines."""
    with in_process(folder) as server, tempfile.TemporaryDirectory() as homes:
        urls = [f"{server.url}/{Path(shard).name}" for shard in shards_in(folder)]
        for epoch in range(1 + foreign):
            numbers = []
            for rank in range(4):
                with mock.patch.dict(os.environ, ATDATA_HOME=f"{homes}/{rank}"):
                    ds = _load(f"{server.url}/") if not foreign else atdata.Dataset[Sorted](urls)
                    loader = DataLoader(ds, 32, True, seed=0, rank=rank, world_size=4, num_workers=WORKERS)
                    loader.set_epoch(epoch)
                    numbers += [number for batch in loader for number in batch.number.tolist()]
            assert sorted(numbers) == list(range(harness.scaled(40_000)))
            counters = server.take_counters()
            scans = foreign and not epoch
            kind = (
                "foreign tars, first epoch" if scans else "foreign tars, later" if foreign else "our shards"
            )
            detail = f"{counters['requests']:,} requests" + "; as on four machines, each rank counts" * scans
            what = f"bytes that 4 ranks with {WORKERS} workers fetch, {kind}"
            yield Row(what, counters["bytes"] / _size(folder), "x", None, None if scans else 1.2, detail)


def _classes_in_a_batch(epochs: Iterable[Iterable[int]]) -> float:
    batches = [np.reshape(labels[: len(labels) // 64 * 64], (-1, 64)) for labels in map(list, epochs)]
    return float(np.mean([len(set(batch)) for batch in np.concatenate(batches).tolist()]))


def _mixing(root: Path) -> Iterator[Row]:
    """The window is 1/40 of the data. We hold the next one too, so the peer's buffer is twice that."""
    buffer = 2 * harness.scaled(40_000) // 40

    def ours(folder: Path, exact: bool = False) -> float:
        window = None if exact else _size(folder) // 40
        readers = (_load(folder).shuffled(seed=seed, window=window) for seed in range(3))
        return _classes_in_a_batch((sample.label for sample in reader) for reader in readers)

    def theirs(folder: Path) -> float:
        readers = (
            webdataset.WebDataset(shards_in(folder), shardshuffle=1000, seed=seed)
            .map(lambda sample: msgpack.unpackb(sample["msgpack"])["label"])
            .shuffle(buffer, initial=buffer, seed=seed)
            for seed in range(3)
        )
        return _classes_in_a_batch(readers)

    what = f"classes (of {CLASSES}) in a batch of 64"
    peer, alone = theirs(_sorted(root, 16)), theirs(_sorted(root, 1))
    yield Row(f"{what}: webdataset's buffer", peer, "classes", detail=f"16 shards; {buffer:,} samples")
    yield Row(f"{what}: exact shuffle", ours(_sorted(root, 16), exact=True), "classes", round(peer, 2))
    yield Row(f"{what}: windowed", ours(_sorted(root, 16)), "classes", round(peer, 2))
    yield Row(
        f"{what}: windowed, foreign tars", ours(_sorted(root, 16, foreign=True)), "classes", round(peer, 2)
    )
    yield Row(f"{what}: windowed, one shard", ours(_sorted(root, 1)), "classes", round(alone, 2))
    detail = f"read from front to back; webdataset has {alone:.3g}"
    lone = ours(_sorted(root, 1, foreign=True))
    yield Row(f"{what}: windowed, one foreign tar", lone, "classes", detail=detail)


def run(folder: Path) -> list[Row]:
    rows = [_speed(folder, *target) for target in ((JPEG, 1), (TEXT, 5), (TOKENS, 5), (IMAGE, 1.5))]
    ours = _sorted(folder, 16)
    window = _size(ours) // 16
    rows.append(_resuming("local", ours))
    with in_process(ours, delay=0.03) as server:
        rows.append(_resuming("30 ms away", f"{server.url}/", window=window))
    rows.append(_refetched(ours, window))
    rows += _fetched_by_ranks(ours, foreign=False)
    rows += _fetched_by_ranks(_sorted(folder, 16, foreign=True), foreign=True)
    return [*rows, *_mixing(folder)]
