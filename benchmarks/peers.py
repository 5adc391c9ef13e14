"""Other loaders, each on its own format: how to write a workload for it, and how to get endless batches.

A value is an array or a JPEG's bytes. All of them decode JPEGs with `decoded`, which is Pillow doing what
torchvision's `RandomResizedCrop` and `RandomHorizontalFlip` ask of it.
"""

from __future__ import annotations

import io
import math
import random
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.workloads import SHARDS, shards_in

# Mosaic's ready-made datasets are not used, and would need other releases of torch and transformers.
for _name in ("streaming.vision", "streaming.text", "streaming.multimodal"):
    sys.modules[_name] = types.ModuleType(_name)

BATCH = 256
SIDE = 224
Form = tuple[str, tuple[int, ...]] | None
"""The dtype and shape of the arrays, or None for JPEGs."""


def decoded(form: Form, data: Any) -> Any:
    if form:
        return np.frombuffer(data, form[0]).reshape(form[1])
    picture = Image.open(io.BytesIO(data)).convert("RGB")
    area, ratio = math.prod(picture.size) * random.uniform(0.08, 1), (4 / 3) ** random.uniform(-1, 1)
    width = min(round(math.sqrt(area * ratio)), picture.width)
    height = min(round(math.sqrt(area / ratio)), picture.height)
    left, top = random.randint(0, picture.width - width), random.randint(0, picture.height - height)
    picture = picture.crop((left, top, left + width, top + height)).resize((SIDE, SIDE), Image.BILINEAR)
    return np.asarray(picture.transpose(Image.FLIP_LEFT_RIGHT) if random.random() < 0.5 else picture)


def epochs(loader: Iterable[Any]) -> Iterator[Any]:
    while True:
        yield from loader


def _torch_loader(dataset: Any, workers: int, size: int | None = BATCH, **options: Any) -> Iterator[Any]:
    from torch.utils.data import DataLoader

    return epochs(DataLoader(dataset, size, num_workers=workers, persistent_workers=workers > 0, **options))


def _write_tars(values: list[Any], folder: Path) -> None:
    import webdataset

    pattern = str(folder / "train-%06d.tar")
    with webdataset.ShardWriter(pattern, maxcount=-(-len(values) // SHARDS), verbose=0) as sink:
        sink.kw["format"] = 0  # USTAR, without the extra header that a fractional time costs.
        for number, value in enumerate(values):
            sink.write({"__key__": f"{number:06d}", "bin": bytes(value)})


def _webdataset(folder: Path, form: Form, workers: int) -> Iterator[Any]:
    import webdataset

    source = webdataset.WebDataset(shards_in(folder), shardshuffle=SHARDS).shuffle(BATCH)
    batches = source.map(lambda sample: (decoded(form, sample["bin"]),)).batched(BATCH)
    return (batch[0] for batch in _torch_loader(batches, workers, None))


def _write_arrow(values: list[Any], folder: Path) -> None:
    import datasets

    datasets.Dataset.from_dict({"data": list(map(bytes, values))}).save_to_disk(folder, num_shards=1)


def _datasets(folder: Path, form: Form, workers: int) -> Iterator[Any]:
    import datasets

    rows = datasets.load_from_disk(folder)
    rows.set_transform(lambda batch: {"data": [decoded(form, data) for data in batch["data"]]})
    return (batch["data"] for batch in _torch_loader(rows, workers, shuffle=True))


def _write_litdata(values: list[Any], folder: Path) -> None:
    from litdata.streaming.cache import Cache

    cache = Cache(str(folder), chunk_bytes="32MB")
    for number, value in enumerate(values):
        cache[number] = bytes(value)
    cache.done()
    cache.merge()


def _litdata(folder: Path, form: Form, workers: int) -> Iterator[Any]:
    import litdata

    dataset = litdata.StreamingDataset(str(folder), shuffle=True, transform=partial(decoded, form))
    return epochs(litdata.StreamingDataLoader(dataset, batch_size=BATCH, num_workers=workers))


def _write_records(values: list[Any], folder: Path) -> None:
    from array_record.python.array_record_module import ArrayRecordWriter

    writer = ArrayRecordWriter(str(folder / "train.array_record"), "group_size:1,uncompressed")
    for value in values:
        writer.write(bytes(value))
    writer.close()


def _grain(folder: Path, form: Form, workers: int) -> Iterator[Any]:
    import grain
    import torch
    from absl import flags

    flags.FLAGS.mark_as_parsed()
    source = grain.sources.ArrayRecordDataSource(str(folder / "train.array_record"))
    samples = grain.MapDataset.source(source).shuffle(seed=0).repeat().map(partial(decoded, form))
    batches = samples.batch(BATCH).to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    if workers:
        batches = batches.mp_prefetch(grain.MultiprocessingOptions(num_workers=workers))
    iterator = iter(batches)
    try:
        yield from map(torch.from_numpy, iterator)
    finally:
        iterator.close()


def _write_energon(values: list[Any], folder: Path) -> None:
    from megatron.energon.epathlib import EPath
    from megatron.energon.flavors import BaseWebdatasetFactory

    _write_tars(values, folder)
    names = [Path(shard).name for shard in shards_in(folder)]
    BaseWebdatasetFactory.prepare_dataset(EPath(folder), names, split_parts_ratio=[("train", 1.0)], workers=2)
    (folder / ".nv-meta" / "dataset.yaml").write_text(
        "__module__: megatron.energon\n__class__: CrudeWebdataset\n"
    )


def _energon(folder: Path, form: Form, workers: int) -> Iterator[Any]:
    import torch
    from megatron import energon

    @energon.edataclass
    class Cooked(energon.Sample):
        data: Any

    @energon.stateless
    def cook(sample: dict[str, Any]) -> Cooked:
        return Cooked(**energon.basic_sample_keys(sample), data=decoded(form, sample["bin"]))

    class Encoder(energon.TaskEncoder):
        cookers, decoder = (energon.Cooker(cook),), None

        def batch(self, samples: list[Cooked]) -> Any:
            return {"data": torch.from_numpy(np.stack([sample.data for sample in samples]))}

    dataset = energon.get_train_dataset(
        folder,
        batch_size=BATCH,
        shuffle_buffer_size=BATCH,
        max_samples_per_sequence=None,
        task_encoder=Encoder(),
        worker_config=energon.WorkerConfig.default_worker_config(workers),
    )
    return (batch["data"] for batch in energon.get_loader(dataset))


def _write_mds(values: list[Any], folder: Path) -> None:
    import streaming

    with streaming.MDSWriter(out=str(folder), columns={"data": "bytes"}) as sink:
        for value in values:
            sink.write({"data": bytes(value)})


def _mosaic(folder: Path, form: Form, workers: int) -> Iterator[Any]:
    import streaming

    class Decoding(streaming.StreamingDataset):
        def __getitem__(self, number: int) -> Any:
            return decoded(form, super().__getitem__(number)["data"])

    streaming.base.util.clean_stale_shared_memory()
    return _torch_loader(Decoding(local=str(folder), shuffle=True, batch_size=BATCH), workers)


@dataclass(frozen=True)
class Peer:
    module: str
    write: Callable[[list[Any], Path], None]
    batches: Callable[[Path, Form, int], Iterator[Any]]


PEERS = {
    "webdataset": Peer("webdataset", _write_tars, _webdataset),
    "HF datasets": Peer("datasets", _write_arrow, _datasets),
    "litdata": Peer("litdata", _write_litdata, _litdata),
    "Grain": Peer("grain", _write_records, _grain),
    "Energon": Peer("megatron.energon", _write_energon, _energon),
    "Mosaic streaming": Peer("streaming", _write_mds, _mosaic),
}
