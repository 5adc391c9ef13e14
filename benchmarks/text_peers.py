"""Near copies with rensa and with datatrove."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

import xxhash

_WORD = re.compile(r"\w+")


def with_rensa(texts: Iterable[str]) -> int:
    """Hash each text's runs of five words, and look it up among those before it."""
    from rensa import RMinHash, RMinHashLSH

    known, copies = RMinHashLSH(threshold=0.8, num_perm=128, num_bands=16), 0
    for number, text in enumerate(texts):
        words, signature = _WORD.findall(text.lower()), RMinHash(num_perm=128, seed=0)
        signature.update(list(map(" ".join, zip(*(words[n:] for n in range(5)), strict=False))))
        if known.query(signature):
            copies += 1
        else:
            known.insert(number, signature)
    return copies


def with_datatrove(source: Path, work: Path) -> None:
    """Its four stages, with its defaults, on two workers."""
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline import dedup
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.writers import JsonlWriter
    from datatrove.utils.hashes import xxhash as hashes

    # It passes text to xxhash, which since release 4 takes only bytes.
    hashes.xxhash64 = lambda text: xxhash.xxh64_intdigest(text.encode())
    signatures, buckets, dropped, kept = (str(work / name) for name in ("sig", "buckets", "dropped", "kept"))
    stages = [
        ([JsonlReader(str(source)), dedup.MinhashDedupSignature(signatures)], 2),
        ([dedup.MinhashDedupBuckets(signatures, buckets)], dedup.MinhashConfig().num_buckets),
        ([dedup.MinhashDedupCluster(buckets, dropped)], 1),
        (
            [
                JsonlReader(str(source)),
                dedup.MinhashDedupFilter(dropped),
                JsonlWriter(kept, compression=None),
            ],
            2,
        ),
    ]
    for number, (steps, tasks) in enumerate(stages):
        logs = str(work / f"logs-{number}")
        LocalPipelineExecutor(steps, tasks, workers=2, logging_dir=logs, start_method="fork").run()
