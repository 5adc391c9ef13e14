"""From samples and batches to the dicts that transformers expects."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from transformers import default_data_collator

from atdata.torch import TensorBatch

_LABELS = ("label", "label_ids")


def as_dict(sample: Any) -> Any:
    """A tokenizer's output stays as it is, since some collators call its methods."""
    if isinstance(sample, Mapping) or not dataclasses.is_dataclass(sample):
        return sample
    return {field.name: getattr(sample, field.name) for field in dataclasses.fields(sample)}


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
            inputs.update(default_data_collator([{name: row} for row in rows]))
    return inputs
