"""Training with transformers."""

from typing import TYPE_CHECKING

from atdata import _forwarded

__all__ = ["Trainer"]

if TYPE_CHECKING:
    from atdata_torch.transformers import Trainer
else:
    _forwarded.module("transformers", "atdata.transformers")
    __getattr__ = _forwarded.getter("transformers", __all__)
