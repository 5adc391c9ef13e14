"""Training with PyTorch: a loader that is exact and resumable, and batches of tensors."""

from typing import TYPE_CHECKING

from atdata import _forwarded

__all__ = ["DataLoader", "TensorBatch", "collate"]

if TYPE_CHECKING:
    from atdata_torch.api import DataLoader, TensorBatch, collate
else:
    _forwarded.module("torch", "atdata.torch")
    __getattr__ = _forwarded.getter("torch", __all__)
