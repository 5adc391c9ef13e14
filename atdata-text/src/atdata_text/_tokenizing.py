"""`tokenize`: a map of batches from text or chats to ids."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from atdata import Dataset, SampleBatch, kit
from atdata.errors import ArgumentError, SchemaError, ShardError
from atdata.kit.columns import names_of, no_field
from atdata.kit.samples import KEY, Borrowed, derived, describe, fields_of, layout_of
from atdata_text._chats import UnfitRow, check_for_chats, encoded_chat
from atdata_text._encoding import Encoder

_IGNORED = -100
_BATCH_BYTES, _BATCH_ROWS, _CHATS = 2 << 20, 1024, 16


class UnfitSampleError(ShardError, SchemaError):
    """A sample can't be tokenized. As a `ShardError`, it is left out under `on_error="warn"`."""


def tokenize(dataset: Dataset[Any], tokenizer: Any, field: str = "text", eos: bool = True) -> Dataset[Any]:
    """Return a view of `dataset` that has `input_ids` in place of `field`. Write it, and then pack that.

    `tokenizer` is a model's name, a path, or a tokenizer of `tokenizers` or `transformers`. The ids are its
    own, in an array of the narrowest type. With `eos`, each text ends with the end token, if there is one.

    A field of chat messages goes through the chat template, with the sample's `tools` if it has any. It also
    gives `labels`, which are -100 outside the assistant's turns.
    """
    if not isinstance(dataset, Dataset):
        raise ArgumentError(
            f"tokenize takes a Dataset, such as one split, not this {type(dataset).__name__}."
        )
    plan = kit.plan_of(dataset)
    first = [fields_of(sample) for block in _first_block(plan) for sample in block.sound_samples()]
    names = list(dict.fromkeys(name for row in first for name in row)) or names_of(plan)
    if field not in names and names:
        raise no_field(field, names)
    values = [row.get(field) for row in first]
    chats = isinstance(next((v for v in values if isinstance(v, str | list | tuple)), ""), list | tuple)
    made = ["input_ids", "labels"] if chats else ["input_ids"]
    if taken := set(made).intersection(names) - {field}:
        raise ArgumentError(
            f"tokenize makes {min(taken)!r}, which is there already. Use rename_columns first."
        )
    encoder = Encoder(tokenizer)
    if chats:
        check_for_chats(encoder.wrapper, field)
    cls = None
    if plan.layout:
        others = [Borrowed(name, plan.layout.cls) for name in names if name != field]
        cls = derived("Tokenized", (*others, *(Borrowed(name, "ragged") for name in made)))
    characters = sum(len(value) for value in values if isinstance(value, str)) // max(len(values), 1)
    size = min(_BATCH_BYTES // (characters + 1) + 1, _BATCH_ROWS)
    # Arrays in other fields may differ in shape, and then make no batch.
    stacks = any(isinstance(value, np.ndarray) for row in first for value in row.values())
    function = _function(encoder, field, bool(eos), chats, cls)
    mapped = dataset.map(function, batch_size=1 if stacks else _CHATS if chats else size)
    words = f"tokenize({field!r}, {encoder.name} #{encoder.digest}{', eos=False' * (not eos)})"
    return kit.view(dataset, kit.plan_of(mapped), words)


def _first_block(plan: kit.Plan) -> list[Any]:
    blocks = kit.scan(plan, on_error="warn", seed=0)
    block = next(blocks, None)
    return [] if block is None else [block.cut(max(64, plan.mapped_together))[0]]


def _function(
    encoder: Encoder, field: str, eos: bool, chats: bool, cls: type | None
) -> Callable[[SampleBatch[Any]], list[Any]]:
    # A write that resumes knows a function by the plain values that it holds, such as this default.
    def tokens(batch: SampleBatch[Any], _digest: str = encoder.digest) -> list[Any]:
        rows = [dict(fields_of(sample)) for sample in batch]
        values = [row.pop(field, None) for row in rows]
        for number, (row, value) in enumerate(zip(rows, values, strict=True)):
            try:
                row.update(_of_chat(encoder, value, row.get("tools"))) if chats else _check_text(value)
            except UnfitRow as problem:
                raise UnfitSampleError(
                    f"The {field!r} of sample {batch[KEY][number]!r} {problem}. Mend it, or pass "
                    "on_error='warn' to leave it out."
                ) from None
        for row, ids in zip(rows, () if chats else encoder(values, eos), strict=False):
            row["input_ids"] = ids
        if cls is None:
            return rows
        layout = layout_of(cls)
        attributes = [own.attribute for own in layout.fields]
        return [layout.build(list(row.values()), attributes) for row in rows]

    tokens.__annotations__ = {"return": list[cls]} if cls else {}  # type: ignore[valid-type]
    return tokens


def _check_text(value: Any) -> None:
    if not isinstance(value, str):
        raise UnfitRow(f"is {describe(value)}, not text")
    try:
        value.isascii() or value.encode()
    except UnicodeEncodeError as error:
        raise UnfitRow(f"has half of a surrogate pair at character {error.start:,}") from None


def _of_chat(encoder: Encoder, messages: Any, tools: Any) -> dict[str, Any]:
    ids, learnt = encoded_chat(encoder.wrapper, messages, tools)
    labels = np.where(learnt, ids, _IGNORED).astype(np.min_scalar_type(-max(encoder.highest + 1, -_IGNORED)))
    return {"input_ids": np.array(ids, encoder.dtype), "labels": labels}
