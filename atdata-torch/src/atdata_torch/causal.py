"""Packed rows as the arguments of a causal language model of transformers."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from atdata.errors import ArgumentError

IGNORED = -100
_NEEDED = ("input_ids", "position_ids", "segment_ids")


def causal_inputs(batch: Any) -> dict[str, Any]:
    """Return the arguments with which a model gives the loss of a packed batch's documents one by one.

    `batch` is a batch of a packed dataset, of arrays or tensors. Call it as `model(**causal_inputs(batch))`.
    The labels are the batch's `labels`, or else its `input_ids`, without the padding and each document's
    first token. The result also has the lengths of the documents, as flash attention takes them.
    """
    if missing := [name for name in _NEEDED if name not in batch]:
        raise ArgumentError(
            f"causal_inputs takes a batch of packed rows, and this one has no {missing[0]!r}. Name the "
            "field of tokens 'input_ids', and pack it, as in ds.pack('input_ids', 2048)."
        )
    ids, positions, segments = (_as_long(batch[name]) for name in _NEEDED)
    labels = _as_long(batch["labels"]) if "labels" in batch else ids
    # The padding of a row counts up like a document, or each of its tokens would be one.
    padding = segments == 0
    positions = torch.where(padding, padding.cumsum(1) - 1, positions)
    unlearnt = padding | (positions == 0)
    if "attention_mask" in batch and (~padding & (_as_long(batch["attention_mask"]) == 0)).any():
        raise ArgumentError(
            "The packed 'attention_mask' has zeros inside a document, so the documents were padded before "
            "they were packed. Tokenize them without padding."
        )
    starts = torch.nonzero(positions.flatten() == 0).flatten()
    bounds = torch.cat([starts, starts.new_tensor([positions.numel()])]).to(torch.int32)
    longest = int(bounds.diff().max()) if len(starts) else 0
    # A model finds the documents by their positions, but only if it has neither a mask nor a cache.
    return {
        "input_ids": ids,
        "position_ids": positions,
        "labels": labels.masked_fill(unlearnt, IGNORED),
        "use_cache": False,
        "cu_seq_lens_q": bounds,
        "cu_seq_lens_k": bounds,
        "max_length_q": longest,
        "max_length_k": longest,
    }


def _as_long(column: Any) -> torch.Tensor:
    if not isinstance(column, torch.Tensor):
        column = torch.from_numpy(np.asarray(column).astype(np.int64))
    return torch.atleast_2d(column.long())
