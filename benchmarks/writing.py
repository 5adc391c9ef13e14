"""Writing what a function makes, and finding a name in a team's catalogue.

Tokenizing: both libraries call the same function on batches of 1,000 texts, with a byte-pair tokenizer that
is trained here, and store the result on disk. Each runs with no workers, where the tokenizer has its own
threads, and with two, where it has none; the better time of each counts. Memory is the sum of the peaks of
the writing process and of its largest worker, twice. The catalogue is in MinIO, with 30 ms added to each
request, and requests are counted up to the first for a shard's file or its offsets.
"""

from __future__ import annotations

import io
import os
import shutil
import tarfile
import time
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from tests.support.cloud import running_s3

import atdata
from atdata_index_folder import FolderIndex
from benchmarks.harness import Row, in_new_process, race, scaled
from benchmarks.workloads import TEXT

DELAY = 0.03


def run(folder: Path) -> list[Row]:
    texts, out = atdata.load_dataset(TEXT.ours(folder), TEXT.sample_type, split="train"), folder / "written"
    try:
        rows = [_python_bound(texts, out), _memory(folder, out), _tokenizing(texts, out), _relabelling(out)]
        return [*_catalogue(texts), *rows]
    finally:
        shutil.rmtree(out, ignore_errors=True)


def _relabelling(out: Path) -> Row:
    """Both sides wait for the disk, as a write of atdata always does."""
    from PIL import Image

    shutil.rmtree(out, ignore_errors=True)
    random = np.random.default_rng(0)
    for number in range(count := scaled(4000)):
        (folder := out / "photos" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (288, 288, 3), np.uint8)).save(folder / f"{number}.jpg")
    photos = atdata.convert(out / "photos", out / "shards", progress=False)["train"]

    def relabel(batch: Any) -> Any:
        return {**batch, "label": [1 - label for label in batch["label"]]}

    def copy() -> None:
        shutil.copytree(out / "shards", out / "copy")
        for path in (out / "copy").iterdir():
            with path.open("rb") as file:
                os.fsync(file.fileno())

    ours = partial(atdata.write_dataset, photos.map(relabel, batch_size=256), out / "copy", progress=False)
    times = race({"ours": ours, "copy": copy}, 5, lambda: shutil.rmtree(out / "copy", ignore_errors=True))
    size = sum(map(os.path.getsize, photos.shard_list))
    detail = f"{size / count / 1000:.0f} KB each; " + " against ".join(
        f"{size / seconds / 1e6:,.0f}" for seconds in times.values()
    )
    what = "a batched `map` that changes the label of JPEGs, against copying the shards"
    return Row(what, times["copy"] / times["ours"], "x", at_least=0.3, detail=f"{detail} MB/s")


def _tokenizing(texts: atdata.Dataset[Any], out: Path) -> Row:
    import datasets
    from tokenizers import ByteLevelBPETokenizer

    texts = texts[: scaled(80_000)]
    column = texts.column("text")
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(column[:10_000], vocab_size=8000, show_progress=False)

    def tokenize(batch: Any) -> dict[str, list[list[int]]]:
        return {"input_ids": [found.ids for found in tokenizer.encode_batch(batch["text"])]}

    arrow = out.with_name("written-arrow")
    datasets.Dataset.from_dict({"text": column}).save_to_disk(arrow)
    theirs = datasets.load_from_disk(arrow)

    def job(library: str, workers: int) -> None:
        with mock.patch.dict(os.environ, TOKENIZERS_PARALLELISM=str(not workers).lower()):
            if library == "atdata":
                done = atdata.write_dataset(texts.map(tokenize, batch_size=1000), out, num_workers=workers)[
                    "train"
                ]
            else:
                out.mkdir()
                done = theirs.map(
                    tokenize,
                    batched=True,
                    num_proc=workers or None,
                    remove_columns=["text"],
                    cache_file_name=str(out / "tokens.arrow"),
                )
        assert len(done) == len(column)

    jobs = {
        (library, workers): partial(job, library, workers)
        for library in ("atdata", "hf")
        for workers in (0, 2)
    }
    times = race(jobs, before=partial(shutil.rmtree, out, ignore_errors=True))
    shutil.rmtree(arrow)
    ours, best = (min(times[library, workers] for workers in (0, 2)) for library in ("atdata", "hf"))
    detail = ", ".join(
        f"{name} with {n}: {len(column) / taken / 1e3:,.1f} k/s" for (name, n), taken in times.items()
    )
    return Row(
        "tokenize and store, against HF datasets' best `num_proc`", best / ours, "x", 1.0, detail=detail
    )


def _score(sample: Any) -> dict[str, int]:
    score = 0
    for letter in sample.text * 40:
        score = (score * 31 + ord(letter)) % 1_000_003
    return {"score": score}


def _python_bound(texts: atdata.Dataset[Any], out: Path) -> Row:
    scored = texts[: scaled(5000)].map(_score)
    jobs = {workers: partial(atdata.write_dataset, scored, out, num_workers=workers) for workers in (0, 2)}
    times = race(jobs, before=partial(shutil.rmtree, out, ignore_errors=True))
    detail = f"{times[0]:.2f} s and {times[2]:.2f} s"
    return Row(
        "a `map` that is bound by Python, 2 workers against none",
        times[0] / times[2],
        "x",
        1.7,
        detail=detail,
    )


def _memory(folder: Path, out: Path) -> Row:
    def peak(passes: int) -> int:
        shutil.rmtree(out, ignore_errors=True)
        code = f"""
import atdata, resource
texts = atdata.load_dataset({str(TEXT.ours(folder))!r}, split="train")[:{scaled(50_000)}]
shouted = atdata.concatenate([texts] * {passes}).map(lambda sample: {{"text": sample.text.upper()}})
atdata.write_dataset(shouted, {str(out)!r}, num_workers=2)
own = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(own + 2 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
        return int(in_new_process(code)) * 1024

    small, large = peak(1), peak(10)
    detail = f"{small / 1e6:,.0f} MB and {large / 1e6:,.0f} MB"
    return Row(
        "peak memory of a parallel write at ten times the data",
        large / small,
        "x",
        at_most=1.2,
        detail=detail,
    )


def _catalogue(texts: atdata.Dataset[Any]) -> list[Row]:
    with running_s3() as server:
        bucket = server.bucket()
        bucket.server.require_minio()
        index = FolderIndex("team", f"{bucket.url}/catalog", storage_options=bucket.options)
        index.save("texts", texts[:100], copy=True)
        record, rows, made = (index.read_record("texts", 1) or "").encode(), [], 1
        for names in (10, max(scaled(10_000), 11)):
            packed = io.BytesIO()
            with tarfile.open(fileobj=packed, mode="w") as archive:
                for number in range(made, names):
                    info = tarfile.TarInfo(f"catalog/records/texts{number}/1.json")
                    info.size = len(record)
                    archive.addfile(info, io.BytesIO(record))
            # MinIO unpacks this, which is far quicker than a request for each.
            unpack = {"snowball-auto-extract": "true"}
            server.client.put_object(
                Bucket=bucket.name, Key="names.tar", Body=packed.getvalue(), Metadata=unpack
            )
            made = len(index.record_names())
            assert made == names
            rows.append(_requests(index, names))
        return rows


def _requests(index: FolderIndex, names: int) -> Row:
    import asyncio

    from aiobotocore.client import AioBaseClient

    keys, call = [], AioBaseClient._make_api_call

    async def delayed(client: Any, operation: str, arguments: dict[str, Any]) -> Any:
        keys.append(arguments.get("Key", ""))
        await asyncio.sleep(DELAY)
        return await call(client, operation, arguments)

    with mock.patch.object(AioBaseClient, "_make_api_call", delayed):
        start = time.perf_counter()
        atdata.load_dataset("@team/texts", index=index, split="train").head(1)
        taken = time.perf_counter() - start
    before = next(number for number, key in enumerate(keys) if key.endswith((".tar", ".offsets")))
    detail = f"{len(keys)} requests and {taken * 1e3:,.0f} ms to the first sample"
    return Row(
        f"requests before the first shard of `@team/name`, among {names:,} names",
        before,
        "",
        at_most=4,
        detail=detail,
    )
