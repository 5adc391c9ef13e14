"""Giving freed memory back. With glibc, each thread's heap would stay as large as its largest query."""

from __future__ import annotations

import ctypes
import gc
import os
import platform

from atdata.kit.looking import OFFSETS_IN_MEMORY

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_REUSED = 16 << 20
"""Smaller arrays come from the heap. A pass that reuses them takes half as long as one that maps each."""


def _set(setting: int, value: int) -> None:
    if _GLIBC:
        _GLIBC.mallopt(setting, value)


def be_sparing() -> None:
    OFFSETS_IN_MEMORY.most = 8 << 20  # A page needs few offsets, which are as quickly read from disk.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    _set(_M_ARENA_MAX, 1)
    _set(_M_MMAP_THRESHOLD, _REUSED)
    _set(_M_TRIM_THRESHOLD, 4 * _REUSED)


def give_back() -> None:
    gc.collect()  # Views and finished queries lie in cycles, with their arrays.
    if _GLIBC:
        _GLIBC.malloc_trim(0)
