"""Writers that race for one folder in a bucket, and what an append costs.

Eight processes each add a split to one folder on MinIO, through a relay that adds 30 ms to each request. They
start together, once all have imported atdata and connected. A split counts if its writer succeeded and it
reads back whole.

An append adds 1,000 short texts to a local split of a thousand, or of a million. Each round starts from hard
links to the same files, and the time includes opening the result.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from tests.support.cloud import running_s3
from tests.support.relay import relayed

import atdata
from benchmarks.harness import Row, race, scaled

WRITERS, SAMPLES, DELAY = 8, 1_000, 0.03


@atdata.packable
class Line:
    number: int
    text: str


def lines(start: int, count: int) -> Iterator[Line]:
    return (Line(number, f"line {number} of the corpus") for number in range(start, start + count))


def run(folder: Path) -> list[Row]:
    return [*_racing(), _appending(folder)]


def _write_when_told(url: str, options: str, number: str) -> None:
    settings = {"storage_options": json.loads(options), "max_shard_samples": SAMPLES // 4}
    writer = atdata.DatasetWriter(url, split=f"part{number}", **settings)
    print(flush=True)
    sys.stdin.read()
    with writer:
        for line in lines(int(number) * SAMPLES, SAMPLES):
            writer.write(line)


def _racing() -> list[Row]:
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    with running_s3() as server, relayed(server.endpoint, DELAY) as relay, ExitStack() as stack:
        bucket, pipe = server.bucket(), subprocess.PIPE
        url, options = f"{bucket.url}/set", json.dumps({**bucket.options, "endpoint_url": relay.url})
        commands = ([sys.executable, "-m", __name__, url, options, str(n)] for n in range(WRITERS))
        root = Path(__file__).parent.parent
        writers = [
            stack.enter_context(subprocess.Popen(c, cwd=root, stdin=pipe, stdout=pipe)) for c in commands
        ]
        for writer in writers:
            writer.stdout.readline()
        start = time.perf_counter()
        for writer in writers:
            writer.stdin.close()
        succeeded = [number for number, writer in enumerate(writers) if writer.wait() == 0]
        taken = time.perf_counter() - start
        found = atdata.load_dataset(url, Line, storage_options=bucket.options)
        whole = sum(list(found.get(f"part{n}", ())) == list(lines(n * SAMPLES, SAMPLES)) for n in succeeded)
    detail = f"{taken:.1f} s and {len(relay.requests):,} requests in all"
    return [
        Row("eight processes each add a split to one bucket folder", whole, "whole", WRITERS, detail=detail)
    ]


def _appending(folder: Path) -> Row:
    counts = {"few": SAMPLES, "many": scaled(1_000_000)}
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        root = Path(scratch)
        for name, count in counts.items():
            atdata.write_dataset(lines(0, count), root / "start" / name)
        added = list(lines(0, SAMPLES))

        def reset() -> None:
            shutil.rmtree(root / "now", ignore_errors=True)
            shutil.copytree(root / "start", root / "now", copy_function=os.link)

        def append(name: str) -> None:
            result = atdata.write_dataset(added, root / "now" / name, append=True)
            assert len(result["train"]) == counts[name] + SAMPLES

        times = race({"few": lambda: append("few"), "many": lambda: append("many")}, rounds=15, before=reset)
    detail = f"{times['many'] * 1e3:.1f} ms against {times['few'] * 1e3:.1f} ms"
    what = "appending 1,000 samples to a million, against to a thousand"
    return Row(what, times["many"] / times["few"], "x", at_most=2, detail=detail)


if __name__ == "__main__":
    _write_when_told(*sys.argv[1:])
