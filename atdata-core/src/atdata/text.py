"""Text for language models: near copies, test questions, tokens, and packed batches for a model."""

from typing import TYPE_CHECKING, Any

from atdata import _forwarded

__all__ = ["causal_inputs", "decontaminate", "deduplicate", "tokenize"]

if TYPE_CHECKING:
    from atdata_text.api import decontaminate, deduplicate, tokenize
    from atdata_torch.causal import causal_inputs
else:

    def __getattr__(name: str) -> Any:
        if name == "causal_inputs":
            _forwarded.module("torch", name)
            return _forwarded.module("causal", name).causal_inputs
        return _forwarded.getter("text", __all__)(name)
