"""Giving freed memory back. Each thread's heap would otherwise stay as large as its largest query."""

from __future__ import annotations

import ctypes
import gc
import platform

import pyarrow as pa

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_SETTINGS = {-8: 1, -3: 1 << 20, -1: 16 << 20}
"""M_ARENA_MAX, M_MMAP_THRESHOLD and M_TRIM_THRESHOLD: one heap, and large arrays outside it."""


def share_one_heap() -> None:
    pa.set_memory_pool(pa.system_memory_pool())
    if _GLIBC:
        for setting, value in _SETTINGS.items():
            _GLIBC.mallopt(setting, value)


def give_back() -> None:
    gc.collect()  # Views and finished queries lie in cycles, with their arrays.
    if _GLIBC:
        _GLIBC.malloc_trim(0)
