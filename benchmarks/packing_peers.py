"""Packing with Grain and with Megatron Energon, in this process, as their manuals describe it."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any

import numpy as np


def pack_with_grain(documents: list[dict[str, Any]], length: int, batch_size: int) -> None:
    import grain

    source = grain.MapDataset.source(documents).shuffle(seed=0)
    rows = grain.experimental.FirstFitPackIterDataset(
        source.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)),
        length_struct={"ids": length},
        num_packing_bins=128,
    )
    sum(len(batch["ids"]) for batch in rows.batch(batch_size))


def write_for_energon(documents: list[Any], folder: Path) -> None:
    import webdataset
    from megatron.energon import BaseWebdatasetFactory

    folder.mkdir()
    with webdataset.TarWriter(str(folder / "train.tar")) as sink:
        for number, ids in enumerate(documents):
            np.save(buffer := io.BytesIO(), ids)
            sink.write({"__key__": f"{number:06d}", "ids.npy": buffer.getvalue()})
    BaseWebdatasetFactory.prepare_dataset(
        folder, ["train.tar"], split_parts_ratio=[("train", 1.0)], workers=1
    )
    (folder / ".nv-meta" / "dataset.yaml").write_text(
        "__module__: megatron.energon\n__class__: CrudeWebdataset\n"
    )


def pack_with_energon(folder: Path, length: int, batch_size: int, tokens: int) -> None:
    """Energon leaves the algorithm to its user. This is first fit, within 400 documents."""
    from megatron import energon

    @energon.stateless
    def cook(sample: dict[str, Any]) -> Any:
        return energon.TextSample(**energon.basic_sample_keys(sample), text=sample["ids.npy"])

    class Packer(energon.TaskEncoder):
        cookers = (energon.Cooker(cook),)

        def select_samples_to_pack(self, samples: list[Any]) -> list[list[Any]]:
            rows, room = [], np.full(len(samples), length)
            for sample in samples:
                row = int(np.argmax(room >= len(sample.text)))
                rows += [[]] * (row == len(rows))
                rows[row].append(sample)
                room[row] -= len(sample.text)
            return rows

        @energon.stateless
        def pack_selected_samples(self, samples: list[Any]) -> Any:
            ids = np.concatenate([sample.text for sample in samples])
            return energon.TextSample.derive_from(samples[0], text=np.pad(ids, (0, length - len(ids))))

        def batch(self, samples: list[Any]) -> Any:
            return {"ids": np.stack([sample.text for sample in samples])}

    ds = energon.get_train_dataset(
        folder,
        worker_config=energon.WorkerConfig(rank=0, world_size=1, num_workers=0),
        batch_size=batch_size,
        packing_buffer_size=400,
        shuffle_buffer_size=1000,
        max_samples_per_sequence=None,
        task_encoder=Packer(),
        repeat=False,
    )
    if sum(np.count_nonzero(batch["ids"]) for batch in energon.get_loader(ds)) != tokens:
        raise AssertionError("tokens are missing")
