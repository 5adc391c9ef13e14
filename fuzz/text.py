"""Token files, arrays, and the kernel's words."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

import atdata
from atdata import _kernel
from atdata_text import _runs, _words
from fuzz.formats import _convert
from fuzz.kernel import _alike, _exact
from fuzz.targets import Target, _read_every_way


def _index_seeds(folder: Path) -> Iterable[bytes]:
    (folder / "corpus.bin").write_bytes(bytes(range(12)))
    return [b"MMIDIDX\0\0" + struct.pack("<QBQQ3i3q2q", 1, 8, 3, 2, 2, 0, 4, 0, 4, 4, 0, 3)]


def _index(folder: Path, data: bytes) -> None:
    (path := folder / "corpus.idx").write_bytes(data)
    _read_every_way(lambda: atdata.load_dataset(path, split="train"))
    _read_every_way(lambda: atdata.load_dataset(path, split="train").pack("input_ids", 3, split=True))


def _array_seeds(folder: Path) -> Iterable[bytes]:
    for array in (np.ones((2, 3), ">i2").T, np.array(["a", "bc"]), np.zeros(2, [("a", "M8[s]")])):
        for save in (np.save, np.savez, np.savez_compressed):
            save(out := io.BytesIO(), array)
            yield out.getvalue()


def _arrays(folder: Path, data: bytes) -> None:
    (path := folder / ("x.npz" if data.startswith(b"PK") else "x.npy")).write_bytes(data)
    _convert(path, folder)


def _kernel_words(folder: Path, data: bytes) -> None:
    def found() -> Any:
        words, wanted = _words.words_of(texts), _runs.WantedRuns(texts[::2], len(data) % 9 + 1)
        return words.sums, words.ends, _runs.signatures(words), wanted.found_in(words)

    texts = data.decode(errors="ignore").split("|")[:8]
    _alike(found)
    # Its callers pass only UTF-8, but other bytes must do no harm either.
    bounds = np.array([[0], [len(data) // 2], [len(data)]], np.uint64)
    sums = np.empty((len(data) + 1, 1), np.uint64)
    _kernel.native.words(_exact(data), bounds, _words._fold(), sums, np.empty_like(bounds))


TARGETS = {"megatron": Target(_index_seeds, _index), "array-files": Target(_array_seeds, _arrays)}
IN_C = {
    "kernel-words": Target(
        lambda folder: ["One two, 3 four 五六 ß\u0301|two 3 four|".encode()], _kernel_words
    )
}
