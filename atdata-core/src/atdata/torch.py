"""Training with PyTorch: a loader that is exact and resumable, and batches of tensors."""

from atdata.errors import require as _require

_require("torch", extra="torch", purpose="atdata.torch")

from atdata._torch.loader import DataLoader  # noqa: E402
from atdata._torch.tensors import TensorBatch, collate  # noqa: E402

__all__ = ["DataLoader", "TensorBatch", "collate"]
