"""What size costs: a billion samples, the memory of a window, and the bytes fetched from a server.

The large datasets are hard links to one shard, so they take little disk, but each link is opened and its
offsets are verified as any shard's would be. The page cache holds them, so this times no disk. Memory is the
peak resident size of a new process. Bytes are counted by a loopback server, and the ranks are processes that
start together and share an empty cache folder.
"""

from __future__ import annotations

import gzip
import io
import os
import random
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.support.http_server import in_process
from tests.support.linked_data import linked

import atdata
from benchmarks.harness import Row, in_new_process, peak_memory, scaled

MB = 1_000_000


@atdata.packable
class Item:
    n: int
    data: bytes = b""


def run(folder: Path) -> list[Row]:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        root = Path(scratch)
        return [
            *_billion(root / "billion"),
            *_windows(root),
            _glance(root / "glance"),
            *_ranks(root / "ranks"),
        ]


def _billion(folder: Path) -> list[Row]:
    count = len(linked(folder, map(Item, range(scaled(200_000))), scaled(5000)))
    rows = []
    for name, view in {"": "ds", ", after `train_test_split`": "ds.train_test_split(0.1)['train']"}.items():
        program = f"""
import atdata, itertools, time
start = time.perf_counter()
ds = atdata.load_dataset({str(folder)!r}, split="train")
batches = {view}.shuffled(256, seed=0, window=None, rank=3, world_size=8)
next(batches)
first = time.perf_counter() - start
assert sum(map(len, itertools.islice(batches, {scaled(400) - 1}))) == 256 * {scaled(400) - 1}
peak = next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(first, time.perf_counter() - start, int(peak) * 1024)
"""
        first, total, peak = map(float, in_new_process(program).split())
        what, detail = f"{count:,} samples{name}", f"{scaled(400)} batches in {total:.1f} s"
        rows.append(Row(f"{what}: peak memory of one rank of eight", peak / MB, "MB", at_most=300))
        rows.append(Row(f"{what}: the first batch", first, "s", at_most=5, detail=detail))
    return rows


def _foreign(count: int, size: int) -> bytes:
    """Half of each sample is noise."""
    out, noise = io.BytesIO(), random.Random(0).randbytes
    with tarfile.open(fileobj=out, mode="w", format=tarfile.USTAR_FORMAT) as tar:
        for n in range(count):
            member, body = (
                tarfile.TarInfo(f"{n:06d}.msgpack"),
                Item(n, noise(size // 2) + bytes(size // 2)).packed,
            )
            member.size = len(body)
            tar.addfile(member, io.BytesIO(body))
    return out.getvalue()


def _copies(folder: Path, suffix: str, content: bytes, count: int) -> None:
    folder.mkdir()
    (folder / f"00.{suffix}").write_bytes(content)
    for number in range(1, count):
        os.link(folder / f"00.{suffix}", folder / f"{number:02d}.{suffix}")


def _windows(root: Path) -> list[Row]:
    """The uneven view is of 1 MB samples, in a dataset whose mean is 8 KB."""
    large = scaled(600)
    samples = (Item(n, bytes(MB if n < large else 0)) for n in range(150 * large))
    atdata.write_dataset(samples, root / "uneven", compression="gzip")
    _copies(root / "many", "tar.gz", gzip.compress(_foreign(scaled(1000), 20_000), 1), 32)
    rows = []
    for name, path, view in (
        ("uneven samples", "uneven", f"[:{large}]"),
        ("32 foreign gzip shards", "many", ""),
    ):
        load = f"import atdata; ds = atdata.load_dataset({str(root / path)!r}, split='train'){view}\n"
        plain = peak_memory(f"{load}for _ in ds.ordered(): pass")
        for window in (2, 20, 200):
            peak = peak_memory(f"{load}for _ in ds.shuffled(seed=0, window={window * MB}): pass")
            what = f"{name}: peak memory of a {window} MB window over a plain read"
            rows.append(Row(what, (peak - plain) / MB, "MB", at_most=3 * window + 32))
    return rows


def _glance(folder: Path) -> Row:
    count = len(linked(folder, map(Item, range(scaled(25_000))), 400))
    with in_process(folder) as server:
        assert len(atdata.load_dataset(f"{server.url}/", Item, split="train").shuffle(seed=0).head()) == 5
        fetched = server.take_counters()["bytes"]
    return Row(f"fetched for `shuffle().head()` of {count:,} remote samples", fetched / MB, "MB", at_most=10)


def _ranks(folder: Path) -> list[Row]:
    count, content = scaled(1000), _foreign(scaled(1000), 10_000)
    _copies(folder, "tar", content, 16)

    def fetched() -> float:
        with in_process(folder) as server, tempfile.TemporaryDirectory(dir=folder.parent) as home:
            program = (
                f"import atdata, sys; ds = atdata.Dataset({server.url + '/{00..15}.tar'!r})\n"
                "print(sum(map(len, ds.shuffled(32, seed=0, rank=int(sys.argv[1]), world_size=4))))"
            )
            commands = [[sys.executable, "-c", program, str(rank)] for rank in range(4)]
            variables = os.environ | {"ATDATA_HOME": home}
            ranks = [subprocess.Popen(command, stdout=subprocess.PIPE, env=variables) for command in commands]
            assert sum(int(rank.communicate()[0]) for rank in ranks) == 16 * count
            return server.take_counters()["bytes"] / (16 * len(content))

    bare = fetched()
    subprocess.run([sys.executable, "-m", "atdata", "offsets", str(folder)], check=True, capture_output=True)
    return [
        Row("bytes that 4 ranks fetch of foreign tars in the first epoch", bare, "x", at_most=2.1),
        Row("the same after `atdata offsets`", fetched(), "x", at_most=1.2),
    ]
