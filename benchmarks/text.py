"""Near copies, test questions, tokenizing, and arrays in place. A peer that isn't installed is left out."""

from __future__ import annotations

import importlib.util
import json
import shutil
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import atdata
from atdata import text
from benchmarks import text_peers as peers
from benchmarks.harness import Row, peak_memory, race, scaled, seconds
from benchmarks.workloads import _made

PAGES, WORDS = 80_000, 1_000_000
"""A page has about 3 KB. Its words are drawn by Zipf's law, so new ones never stop coming."""


def _pages(count: int, seed: int = 0) -> Iterator[str]:
    """One page in twenty is the one before it, with another ending."""
    random, letters = np.random.default_rng(0), np.array(list("eeeettaaooiinnsshhrrdlcumwfgypbvk"))
    lengths = np.log2(np.arange(WORDS) + 4).astype(int) // 2 + random.integers(0, 3, WORDS)
    spelt = "".join(random.choice(letters, lengths.sum()))
    words = [
        spelt[stop - n : stop] for stop, n in zip(np.cumsum(lengths).tolist(), lengths.tolist(), strict=True)
    ]
    words[3], words[8], words[5000] = "so,", "end.\nThe", "café"
    random, page = np.random.default_rng(seed), ""
    for number in range(count):
        ranks = (WORDS ** random.random(random.integers(100, 900))).astype(int) - 1
        page = (
            f"{page} Share this." if number % 20 == 19 else " ".join(map(words.__getitem__, ranks.tolist()))
        )
        yield page


def _corpus(folder: Path, count: int) -> Path:
    write = partial(atdata.write_dataset, ({"text": page} for page in _pages(count)), max_shard_size="64MB")
    return _made(folder / f"pages-{count}", write)


def run(folder: Path) -> list[Row]:
    return [*near_copies(folder), *memory(folder), *tokenizing(folder), *arrays(folder)]


def near_copies(folder: Path) -> list[Row]:
    path, index = _corpus(folder, scaled(PAGES)), atdata.local.LocalIndex()
    pages = atdata.load_dataset(path, split="train").column("text")
    size, questions = sum(map(len, pages)) / 1e6, [page[:200] for page in _pages(10_000, 1)]

    def saved(function: Any, *arguments: Any) -> None:
        index.save("clean", function(atdata.load_dataset(path, split="train"), "text", *arguments))

    took = race(
        {"copies": partial(saved, text.deduplicate), "tests": partial(saved, text.decontaminate, questions)}
    )
    rate = size / took["copies"]
    rows = [
        Row("near copies, from shards to the saved view", rate, "MB/s", detail=f"{size:,.0f} MB"),
        Row("decontaminating against 10,000 questions, against that", took["copies"] / took["tests"], "x", 1),
    ]
    if importlib.util.find_spec("rensa"):
        theirs = size / seconds(partial(peers.with_rensa, pages))
        rows.append(Row("near copies, against rensa", rate / theirs, "x", 5, detail=f"{theirs:.1f} MB/s"))
    if importlib.util.find_spec("datatrove"):
        some = pages[: len(pages) // 50]
        with tempfile.TemporaryDirectory(dir=folder) as work:
            (source := Path(work, "in")).mkdir()
            for half in range(2):
                lines = (
                    json.dumps({"id": f"{half}-{n}", "text": own}) for n, own in enumerate(some[half::2])
                )
                (source / f"{half}.jsonl").write_text("\n".join(lines))
            theirs = sum(map(len, some)) / 1e6 / seconds(partial(peers.with_datatrove, source, Path(work)))
        rows.append(
            Row("near copies, against datatrove", rate / theirs, "x", 200, detail=f"{theirs:.2f} MB/s")
        )
    return rows


def memory(folder: Path) -> list[Row]:
    rows, paths = [], [_corpus(folder, scaled(PAGES) * times) for times in (1, 10)]
    for call in ("deduplicate(ds, 'text')", "decontaminate(ds, 'text', ds[:3000].column('text'))"):
        code = "import atdata; ds = atdata.load_dataset({!r}, split='train'); atdata.text.{}"
        small, large = (peak_memory(code.format(str(path), call)) for path in paths)
        what = f"peak memory of {call.partition('(')[0]}, at ten times the text"
        rows.append(Row(what, large / small, "x", at_most=1.5, detail=f"{large / 1e6:,.0f} MB"))
    return rows


def _tokenizer(path: Path) -> None:
    """Byte-level BPE with GPT-2's size and rules."""
    from tokenizers import ByteLevelBPETokenizer

    trained = ByteLevelBPETokenizer()
    trained.train_from_iterator(_pages(3000, 2), 50_257, special_tokens=["<end>"], show_progress=False)
    path.mkdir()
    trained.save(str(path / "tokenizer.json"))


def tokenizing(folder: Path) -> list[Row]:
    import datasets
    from transformers import PreTrainedTokenizerFast

    file = _made(folder / "tokenizer", _tokenizer) / "tokenizer.json"
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(file), eos_token="<end>")
    ds, out = atdata.load_dataset(_corpus(folder, scaled(PAGES)), split="train"), folder / "tokenized"
    size, part = sum(map(len, ds.column("text"))) / 1e6, ds[: len(ds) // 5]
    exported, share = part.to_hf(), sum(map(len, part.column("text"))) / 1e6
    features = datasets.Features({"input_ids": datasets.List(datasets.Value("uint16"))})

    def theirs(processes: int | None) -> None:
        exported.map(
            lambda batch: tokenizer(batch["text"], return_attention_mask=False, return_token_type_ids=False),
            batched=True, remove_columns="text", features=features, num_proc=processes,
            cache_file_name=str(out / "tokens.arrow"), new_fingerprint="tokens",
        )  # fmt: skip

    def afresh() -> None:
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir()

    jobs = {
        "processes": partial(theirs, 2),
        "threads": partial(theirs, None),
        "ours": lambda: atdata.write_dataset(text.tokenize(ds, tokenizer), out),
        "workers": lambda: atdata.write_dataset(text.tokenize(ds, tokenizer), out, num_workers=2),
    }
    took = race(jobs, before=afresh)
    shutil.rmtree(out)
    best = share / min(took["processes"], took["threads"])
    alone, shared = size / took["ours"], size / took["workers"]
    what = "tokenize and store, against HF datasets at its best"
    return [
        Row(f"{what}, with two workers", shared / best, "x", 10, detail=f"{shared:.0f} and {best:.1f} MB/s"),
        Row(f"{what}, without workers", alone / best, "x", detail=f"{alone:.0f} MB/s"),
    ]


def arrays(folder: Path) -> list[Row]:
    def write(path: Path) -> None:
        path.mkdir()
        np.save(
            path / "x.npy", np.random.default_rng(0).integers(0, 50_000, (scaled(100_000), 1024), np.int32)
        )

    x = np.load(_made(folder / "array", write) / "x.npy", mmap_mode="r")

    def by_hand() -> None:
        order = np.random.default_rng(0).permutation(len(x))
        for start in range(0, len(x), 256):
            x[order[start : start + 256]]

    def ours() -> None:
        for _ in atdata.from_arrays(x=x).shuffled(256, seed=0):
            pass

    took = race({"ours": ours, "numpy": by_hand}, rounds=5)
    detail = f"{len(x) / took['ours']:,.0f} rows a second"
    return [
        Row("shuffled rows of a memmap, against NumPy", took["numpy"] / took["ours"], "x", 0.7, detail=detail)
    ]
