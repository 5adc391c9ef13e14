"""What the Trainer does so that packed documents stay apart."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch

from atdata.errors import UnsupportedError
from atdata_torch._collating import as_dict
from atdata_torch.causal import IGNORED, causal_inputs

_PACKED = ("input_ids", "labels", "position_ids", "segment_ids", "attention_mask")
_USUAL = ("transformers.", "trl.")


def is_packed(names: Iterable[str]) -> bool:
    return {"input_ids", "position_ids", "segment_ids"}.issubset(names)


def takes_segments(model: Any) -> bool:
    """A model of the user's that asks for `segment_ids` keeps the documents apart by itself."""
    return "segment_ids" in inspect.signature(model.forward).parameters


def collated_apart(collator: Callable[..., Any], with_fewer: Callable[..., Any], samples: list[Any]) -> Any:
    """The usual collators pad, add a mask and make labels, and none of that suits packed rows.

    `with_fewer` is the collator, given only the columns that the model takes.
    """
    rows = list(map(as_dict, samples))
    if not (rows and isinstance(rows[0], Mapping) and is_packed(rows[0])):
        return with_fewer(rows)
    columns: dict[str, Any] = {
        name: np.stack([row[name] for row in rows]) for name in _PACKED if name in rows[0]
    }
    if getattr(collator, "mlm", False):
        raise UnsupportedError(
            "The collator masks tokens, as for BERT, and such a model would see all the documents of a "
            "packed row. For a causal model pass mlm=False. Otherwise leave the dataset unpacked, and pass "
            "a budget."
        )
    if getattr(collator, "__module__", "").startswith(_USUAL):
        return causal_inputs(columns)
    own = with_fewer(rows)
    shape = columns["position_ids"].shape
    if not isinstance(own, Mapping) or any(tuple(own[n].shape) != shape for n in _PACKED[:2] if n in own):
        raise UnsupportedError(
            "The data_collator changes the shape of packed rows, so their documents can't be kept apart. "
            "Let it return a dict whose 'input_ids' and 'labels' have the shape of the rows."
        )
    if getattr(own.get("attention_mask"), "ndim", 0) == 4:  # It has its own way to keep them apart.
        return own
    others = {name: value for name, value in own.items() if name not in _PACKED}
    return others | causal_inputs(columns | {name: own[name] for name in _PACKED[:2] if name in own})


def taken_by(model: Any, inputs: dict[str, Any], *kept: str) -> dict[str, Any]:
    """Leave out what a plain model has no argument for, but for the names in `kept`."""
    parameters = inspect.signature(model.forward).parameters
    if any(own.kind is own.VAR_KEYWORD for own in parameters.values()):
        return inputs
    return {name: value for name, value in inputs.items() if name in parameters or name in kept}


def check_keeps_apart(model: Any, forward: Any, device: Any) -> None:
    """Try whether the outputs for a second document change with the first.

    Rounding may change them a little, so the measure is how much they change when both are one document.
    """
    problem, was_training = None, [(module, module.training) for module in model.modules()]

    def second(first: list[int], length: int) -> torch.Tensor:
        ids = torch.tensor([[*first, 1, 2, 3, 1]], device=device)
        positions = torch.arange(8, device=device)[None] % length
        inputs = causal_inputs({"input_ids": ids, "position_ids": positions, "segment_ids": ids * 0 + 1})
        inputs["labels"][:, :5] = IGNORED
        found = forward(**taken_by(model, inputs))
        parts = (
            found.values() if isinstance(found, Mapping) else found if isinstance(found, tuple) else [found]
        )
        tensors = [part.float() for part in parts if isinstance(part, torch.Tensor)]
        return next((own[0, 4:] for own in tensors if own.shape[:2] == ids.shape), tensors[0])

    model.eval()
    try:
        with torch.no_grad():
            apart, joined = ((second([1, 1, 1, 1], n) - second([3, 2, 0, 2], n)).abs().max() for n in (4, 8))
        if not apart <= 0.05 * joined:
            problem = "it lets a document see the one before it"
    except (TypeError, ValueError, IndexError) as error:
        problem = f"it doesn't take packed rows ({error})"
    finally:
        for module, training in was_training:
            module.training = training
    if problem:
        raise UnsupportedError(
            f"{type(model).__name__} can't be trained on a packed dataset: {problem}. Leave the dataset "
            "unpacked and pass a budget, or give the model's forward an argument `segment_ids`, and mask "
            "by that."
        )
