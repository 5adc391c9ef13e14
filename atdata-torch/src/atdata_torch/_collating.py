"""From samples and batches to the dicts that transformers expects."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Mapping, MutableMapping
from typing import Any

import numpy as np
import torch
from transformers import default_data_collator

from atdata.errors import SchemaError
from atdata.torch import TensorBatch

_LABELS = ("label", "label_ids")
_TOKENS = ("input_ids", "labels")
"""They are stored in narrow types, which no embedding or loss takes."""


def as_dict(sample: Any) -> Any:
    """A tokenizer's output keeps its class, since some collators call its methods."""
    if not isinstance(sample, Mapping) and dataclasses.is_dataclass(sample):
        sample = {field.name: getattr(sample, field.name) for field in dataclasses.fields(sample)}
    for name in _TOKENS if isinstance(sample, MutableMapping) else ():
        if isinstance(tokens := sample.get(name), np.ndarray) and tokens.dtype.kind in "iu":
            sample[name] = tokens.astype(np.int64, copy=False)
    return sample


def collated(collator: Callable[[list[Any]], Any], samples: list[Any]) -> Any:
    return collator(list(map(as_dict, samples)))


def from_columns(wanted: Collection[str] | None, batch: TensorBatch[Any]) -> dict[str, Any]:
    """Return what `default_data_collator` makes of the batch's samples, without making those."""
    inputs = {}
    for name, column in batch.items():
        if wanted is not None and name not in wanted:
            continue
        if isinstance(column, torch.Tensor) and name == "label" and column.ndim == 1:
            inputs["labels"] = column.to(torch.float if column.is_floating_point() else torch.long)
        elif isinstance(column, torch.Tensor) and name not in _LABELS:
            numbers = column.ndim == 1 and column.dtype == torch.float64
            inputs[name] = column.to(torch.get_default_dtype()) if numbers else column
        elif len(column):
            rows = column.tolist() if isinstance(column, torch.Tensor) else column
            if len({row.shape for row in rows if isinstance(row, torch.Tensor)}) > 1:
                raise SchemaError(
                    f"The field {name!r} has arrays of several shapes, which the default collator can't "
                    "stack. Declare it with atdata.Pad, or give the Trainer a data_collator."
                )
            inputs.update(default_data_collator([{name: row} for row in rows]))
    for name in inputs.keys() & _TOKENS:
        inputs[name] = inputs[name] if inputs[name].is_floating_point() else inputs[name].long()
    return inputs
