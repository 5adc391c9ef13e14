"""Telling which training framework is calling. They have no hook for a loader, and none is imported here."""

from __future__ import annotations

import inspect
import re
import sys
from types import FrameType

from atdata.errors import UnsupportedError

FRAMEWORKS = r"(lightning|pytorch_lightning|lightning_fabric|accelerate)\..*"
FABRIC_LOADER = r"lightning[._]fabric\.wrappers"
LIGHTNING_DATA = r"lightning[._]fabric\.utilities\.data"
DISTRIBUTED_CHECKPOINT = r"torch\.distributed\.checkpoint\..*"
ACCELERATOR = r"accelerate\.accelerator"
LIGHTNING_FIT = r"(lightning\.pytorch|pytorch_lightning)\.loops\.fit_loop"
_LIGHTNING_FETCHER = r"(lightning\.pytorch|pytorch_lightning)\.loops\.fetchers"


def caller(module: str, depth: int = 16) -> FrameType | None:
    """Return the nearest frame whose module's name matches, among this many."""
    frame = inspect.currentframe()
    for _ in range(depth):
        if (frame := frame and frame.f_back) is None or re.fullmatch(
            module, frame.f_globals.get("__name__", "")
        ):
            return frame
    return None


def check_lightning() -> None:
    """Refuse if Lightning is training from this loader without the callback that makes it exact."""
    plugin = sys.modules.get("atdata_torch.lightning")
    if not (plugin and plugin.made) and caller(_LIGHTNING_FETCHER) and caller(LIGHTNING_FIT, 24):
        raise UnsupportedError(
            "This Lightning Trainer lacks atdata's callback, so resuming from its checkpoints may lose or "
            "repeat samples. Import atdata before making the Trainer."
        )
