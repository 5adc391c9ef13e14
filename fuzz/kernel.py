"""Fuzz the kernel's parsers under AddressSanitizer and UBSan, holding each to its twin. It needs clang."""

from __future__ import annotations

import importlib.util
import os
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any
from unittest import mock

import atheris
import numpy as np
import xxhash
from numpy.typing import NDArray

import atdata
from atdata import _kernel
from atdata._samples.decoder import Decoder
from atdata._samples.fused import FusedDecoder
from atdata._samples.sample import same
from atdata._samples.spans import Spans
from atdata._shards import headers
from atdata._shards.grouping import group
from atdata._shards.opening import open_records
from atdata._shards.records import Records
from atdata.media import resize
from atdata_batching._documents import _first_fit
from fuzz.targets import Target, _tar, _with_checksums

LIBRARY = Path(".fuzz", "_native.abi3.so").absolute()
_FLAGS = "-g -O1 -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all"


def sanitized() -> dict[str, str]:
    """Build the kernel with the sanitizers, and return the environment of a process that can load it."""
    LIBRARY.parent.mkdir(exist_ok=True)
    build = [sys.executable, "atdata-core/hatch_build.py", LIBRARY]
    subprocess.run(build, env={**os.environ, "CC": "clang", "CFLAGS": _FLAGS}, check=True)
    runtime = Path(atheris.path(), "asan_with_fuzzer.so")
    # Python's own allocator would hide the ends of small buffers, and it frees little at exit.
    options = {"PYTHONMALLOC": "malloc", "ASAN_OPTIONS": "detect_leaks=0:quarantine_size_mb=64"}
    return {**os.environ, **options, "LD_PRELOAD": str(runtime)}


def load() -> None:
    specification: Any = importlib.util.spec_from_file_location("atdata._native", LIBRARY)
    _kernel.native = importlib.util.module_from_spec(specification)


def _alike(function: Callable[[], Any]) -> Any:
    with mock.patch.object(_kernel, "native", None):
        twin = function()
    if not same(ours := function(), twin):
        raise AssertionError(f"the kernel gives {ours}, and its twin {twin}")
    return ours


def _exact(data: bytes) -> Any:
    """A `bytes` has a NUL after its end, which would hide a read of one byte too many."""
    return np.frombuffer(data, np.uint8).copy().data


def _header_seeds(folder: Path) -> Iterable[bytes]:
    members = [("a.x", b"1"), ("b/c.x", b""), ("d.x", bytes(513))]
    return [_tar(some, form) for form in range(3) for some in (members, [("a.y", b""), *members])]


def _headers(folder: Path, data: bytes) -> None:
    def found() -> Any:
        walk = headers.walk(tar)
        return walk.spans, walk.stop, repr(walk.why), vars(group(walk))

    tar = _exact(_with_checksums(data))
    _alike(found)


@atdata.packable
class Every:
    text: str
    array: NDArray
    number: int | None
    real: float
    flag: bool
    raw: bytes
    more: Any


_SOUND = Every("é", np.arange(3), -200, 0.5, True, b"x", {"a": [1, None]}).packed  # type: ignore[attr-defined]


def _columns(folder: Path, data: bytes) -> None:
    decoder, records = Decoder.of(Every), Spans.of([_SOUND, _exact(data)])
    _alike(lambda: decoder.samples(records, []))
    batch = _alike(lambda: list(decoder.batch(records, []) or ()))
    # The same two, from a file straight into a batch.
    path = folder / "records"
    path.write_bytes(bytes(512) + _SOUND + bytes(512) + data)
    table = np.array([[0, 512 + len(_SOUND), 0, 0, 0], [512 + len(_SOUND), 512 + len(data), 0, 0, 1]])
    direct: Any = FusedDecoder.like(Spans.of([bytes(512) + _SOUND]), 512, decoder, 2, np.empty)
    recipe, stacks = direct.begin(2)
    call = _kernel.native.Gather(((os.fsencode(path), path.stat().st_size, -1, False, 2),), table, recipe)
    call.wait()
    found = (columns := call.result(0)) and direct.finish(stacks, 0, columns)
    if found and not same(list(found), batch):
        raise AssertionError("decoding while reading gives another batch")


@atdata.packable
class Keyed:
    key: Annotated[str, atdata.Member("__key__")]


def _member_seeds(folder: Path) -> Iterable[bytes]:
    return [
        _tar([("./d/a.x", b"1"), ("d/a.Y.z", bytes(512))], form).rstrip(b"\0") + bytes(700)
        for form in range(3)
    ]


def _members(folder: Path, data: bytes) -> None:
    def found() -> Any:
        opened = open_records(Records(spans.buffers, spans.table, None), Decoder.of(Keyed))
        members = opened and {name: list(map(bytes, part.views())) for name, part in opened.members.items()}
        return opened and (list(opened.keys), members)

    record = _with_checksums(data)
    ends = headers.walk(record).spans[:, 2].tolist()
    for length in (len(record), *ends[-1:]):
        spans = Spans.of([_exact(record[:length])] * 2)
        _alike(found)


def _resize(folder: Path, data: bytes) -> None:
    def resized() -> Any:
        out = np.empty((*sides[2:], channels), np.uint8)
        resize(pixels, out, box=box, flip=bool(data[8] & 2))
        return out

    data = data.ljust(10, b"\0")
    sides, channels = [byte + 1 for byte in data[:4]], 1 + 2 * (data[8] & 1)
    pixels = np.resize(np.frombuffer(data[9:], np.uint8), (*sides[:2], channels)).copy()
    left, top, right, bottom = (byte / 512 for byte in data[4:8])
    box = left * sides[1], top * sides[0], (1 - right) * sides[1], (1 - bottom) * sides[0]
    _alike(resized)


def _spans(folder: Path, data: bytes) -> None:
    """The small functions that a write and a pack use."""
    native, spans = _kernel.native, Spans.of([_exact(data), _exact(data[: len(data) // 2])])
    pieces = list(map(bytes, spans.views()))
    if sums := native.checksums(spans.buffers, spans.table):
        assert np.frombuffer(sums, np.uint64).tolist() == list(map(xxhash.xxh3_64_intdigest, pieces))
    counts = np.frombuffer(native.characters(spans.buffers, spans.table), np.int64).tolist()
    assert counts == [sum(byte >> 6 != 2 for byte in piece) for piece in pieces]
    native.columns(spans.buffers, spans.table[:1], 0, ("text", "more"), "tr")
    if data:
        sizes = np.frombuffer(data[:300], np.uint8).astype(np.int64) + 1
        _alike(lambda: _first_fit(sizes, 256 + data[0], _kernel.native))


TARGETS = {
    "kernel-headers": Target(_header_seeds, _headers),
    "kernel-columns": Target(lambda folder: [_SOUND], _columns),
    "kernel-members": Target(_member_seeds, _members),
    "kernel-spans": Target(lambda folder: [_SOUND], _spans),
    "kernel-resize": Target(lambda folder: [bytes(range(40)), bytes(range(255, 200, -1))], _resize),
}
