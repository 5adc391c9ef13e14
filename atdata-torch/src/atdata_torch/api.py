"""What `atdata.torch` forwards."""

from atdata_torch._loader import DataLoader
from atdata_torch._tensors import TensorBatch, collate

__all__ = ["DataLoader", "TensorBatch", "collate"]
