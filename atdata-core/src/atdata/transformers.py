"""Training with transformers. The `Trainer` comes from the plugin atdata-frameworks."""

from atdata.errors import require as _require

for _module in ("torch", "accelerate", "transformers", "atdata_frameworks"):
    _require(_module, extra="transformers", purpose="atdata.transformers")

from atdata_frameworks.transformers import Trainer  # noqa: E402

__all__ = ["Trainer"]
