"""What ten times the data costs, and what it costs to start."""

from __future__ import annotations

import itertools
import statistics
import tempfile
from pathlib import Path

import atdata
from benchmarks.harness import Row, in_new_process, peak_memory, scaled
from benchmarks.workloads import TEXT, Text

WAYS = {"ordered": "ordered(256)", "exact shuffle": "shuffled(256, seed=0)"}


def run(folder: Path) -> list[Row]:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        return [
            *_ten_times(folder, Path(scratch, "large")),
            *_many_shards(Path(scratch, "many")),
            *_importing(Path(scratch, "bytecode")),
        ]


def _ten_times(root: Path, large: Path) -> list[Row]:
    """On the text workload, whose small samples make any cost for each sample show most."""
    small, samples = TEXT.ours(root), list(TEXT.samples())
    atdata.write_dataset(itertools.chain(*[samples] * 10), large, max_shard_samples=-(-TEXT.count // 4))
    del samples
    rows = []
    for name, call in WAYS.items():

        def program(path: Path, call: str = call) -> str:
            return (
                f"import atdata, time; ds = atdata.load_dataset({str(path)!r}, split='train')\n"
                f"start = time.perf_counter(); count = sum(len(batch.text) for batch in ds.{call})\n"
                "print((time.perf_counter() - start) / count)"
            )

        times = [[float(in_new_process(program(path))) for path in (small, large)] for _ in range(9)]
        few, many = (statistics.median(column) * 1e6 for column in zip(*times, strict=True))
        detail = f"{many:.2f} against {few:.2f} µs"
        rows.append(
            Row(f"{name}: time a sample at ten times the data", many / few, "x", at_most=1.3, detail=detail)
        )
        less, more = peak_memory(program(small)), peak_memory(program(large))
        growth, detail = (more - less) / (9 * TEXT.count), f"{more / 1e6:.0f} against {less / 1e6:.0f} MB"
        rows.append(
            Row(f"{name}: more peak memory for each added sample", growth, "B", at_most=32, detail=detail)
        )
    return rows


def _many_shards(folder: Path) -> list[Row]:
    count = scaled(10_000)
    atdata.write_dataset((Text("x", n) for n in range(4 * count)), folder, max_shard_samples=4)
    program = f"""
import atdata, resource, sys, time
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
opened = []
sys.addaudithook(lambda event, args: event == "open" and "train-" in str(args[0]) and opened.append(1))
start = time.perf_counter()
ds = atdata.load_dataset({str(folder)!r}, split="train")
loaded, opened_by_loading = time.perf_counter(), len(opened)
assert sorted(n for batch in ds.shuffled(256, seed=0) for n in batch.label) == list(range({4 * count}))
print(opened_by_loading, loaded - start, time.perf_counter() - loaded)
"""
    opened, loading, shuffling = map(float, in_new_process(program).split())
    return [
        Row(f"shards opened by loading {count:,}", opened, "files", at_most=0, detail=f"in {loading:.2f} s"),
        Row("shuffling them, 4 samples each, under `ulimit -n 256`", shuffling, "s"),
    ]


def _importing(bytecode: Path) -> list[Row]:
    """With compiled bytecode at hand, as after `pip install`."""

    def cost(statement: str) -> float:
        prelude = f"import sys, time; sys.dont_write_bytecode = False; sys.pycache_prefix = {str(bytecode)!r}"
        timed = f"start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
        return float(in_new_process(f"{prelude}; {timed}"))

    targets = {"import numpy": None, "import atdata": 2, "from atdata import load_dataset": None}
    times = [[cost(statement) for statement in targets] for _ in range(11)]
    numpy, *ours = (statistics.median(column) * 1000 for column in zip(*times, strict=True))
    return [
        Row(
            f"`{statement}`, against `import numpy`",
            time / numpy,
            "x",
            at_most=target,
            detail=f"{time:.0f} against {numpy:.0f} ms",
        )
        for (statement, target), time in zip(list(targets.items())[1:], ours, strict=True)
    ]
