"""The entry points by which each Lightning `Trainer` gets atdata's callback."""

from __future__ import annotations

import importlib
import sys
from functools import cache
from typing import Any

made = False
"""Whether a `Trainer` of this process has the callback. The loader refuses if none has."""


def callbacks(package: str = "lightning.pytorch") -> list[Any]:
    """A program that hasn't imported atdata gets none, and doesn't pay for importing it."""
    return [callback(package)] if "atdata" in sys.modules else []


def standalone_callbacks() -> list[Any]:
    return callbacks("pytorch_lightning")


def callback(package: str) -> Any:
    global made
    made = True
    return _class_in(package)()


@cache
def _class_in(package: str) -> type:
    """Lightning is published twice, and each wants a subclass of its own `Callback`."""
    from atdata_torch._lightning_hooks import Hooks

    base = importlib.import_module(package).Callback
    return type("Atdata", (Hooks, base), {"__reduce__": lambda _: (callback, (package,))})
