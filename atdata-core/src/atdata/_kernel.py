"""The compiled kernel, where it was built and is wanted. Each of its functions has a twin in Python."""

from __future__ import annotations

import importlib
import os
from typing import Any

from atdata._switches import is_on


def _load() -> tuple[Any, str]:
    if is_on("ATDATA_NO_NATIVE"):
        return None, "Python (ATDATA_NO_NATIVE is set)"
    try:
        return importlib.import_module("atdata._native"), "compiled"
    except ImportError:
        return None, "Python (install atdata again with a C compiler to read faster)"


native, description = _load()


def free_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def has_spare_core() -> bool:
    return free_cores() > 1
