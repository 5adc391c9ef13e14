"""A chat's ids by its tokenizer's template, and which of them the assistant wrote."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from atdata.errors import ArgumentError
from atdata.kit.samples import describe, fields_of, is_sample_type

_MARKED = re.compile(r"\{%-?\s*generation\s*-?%\}")
_PLACEHOLDER = "\ue000"
_UNCLEAR = (
    "has assistant turns that can't be told apart, since the template writes a turn differently once others "
    "follow it. Give the tokenizer a chat_template that puts {% generation %} and {% endgeneration %} "
    "round them"
)


class UnfitRow(Exception):
    """Says what is wrong with a row's value, as the rest of a sentence about it."""


def check_for_chats(tokenizer: Any, field: str) -> None:
    if not getattr(tokenizer, "chat_template", None) or not getattr(tokenizer, "is_fast", False):
        raise ArgumentError(
            f"{field!r} holds chats, which need a fast tokenizer of transformers that has a chat template. "
            "Name an instruction-tuned model, or set the tokenizer's chat_template."
        )


def encoded_chat(tokenizer: Any, messages: Any, tools: Any) -> tuple[list[int], NDArray[np.bool_]]:
    """Return the ids, and for each whether it lies in a turn of the assistant's."""
    messages = _plain(messages)
    if not (
        isinstance(messages, list) and messages and all(type(m) is dict and "role" in m for m in messages)
    ):
        raise UnfitRow(f"is {describe(messages)}, not a list of messages that each have a 'role'")
    try:
        tools = (json.loads(tools) if isinstance(tools, str) and tools else _plain(tools)) or None
        ids, learnt = _encoded(tokenizer, messages, tools)
    except UnfitRow:
        raise
    except Exception as error:  # A template may raise anything.
        raise UnfitRow(f"is refused by the chat template ({type(error).__name__}: {error})") from None
    if not learnt.any() and any(message["role"] == "assistant" for message in messages):
        raise UnfitRow("has assistant turns of which the chat template writes or marks nothing")
    return ids, learnt


def _encoded(tokenizer: Any, messages: list[Any], tools: Any) -> tuple[list[int], NDArray[np.bool_]]:
    def apply(some: list[Any], **options: Any) -> Any:
        return tokenizer.apply_chat_template(
            some, tools=tools, tokenizer_kwargs={"verbose": False}, **options
        )

    if _MARKED.search(tokenizer.get_chat_template(None, tools)):
        found = apply(messages, return_dict=True, return_assistant_tokens_mask=True)
        learnt = np.array(found["assistant_masks"], bool)
    else:
        whole = apply(messages, tokenize=False)
        found = tokenizer(whole, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        starts, stops = np.array(found["offset_mapping"], np.int64).reshape(-1, 2).T
        learnt = np.zeros(len(starts), bool)
        for turn in (n for n, message in enumerate(messages) if message["role"] == "assistant"):
            start, stop = _span(apply, messages[: turn + 1], whole, tokenizer.eos_token or "")
            learnt |= (starts < stop) & ((stops > start) | (starts >= start))
    if (
        getattr(tokenizer, "sanitize_control_tokens", False)
        and apply(messages)["input_ids"] != found["input_ids"]
    ):
        raise UnfitRow("spells out a control token, which this tokenizer can't both escape and label")
    return found["input_ids"], learnt


def _span(apply: Any, messages: list[Any], whole: str, end_token: str) -> tuple[int, int]:
    """Return where the last of these messages lies in the whole chat, without what prompts it."""
    *earlier, _ = messages
    before = apply(earlier, tokenize=False, add_generation_prompt=True) if earlier else ""
    if not (earlier and whole.startswith(before)) or before == apply(earlier, tokenize=False):
        stand_in = apply([*earlier, {"role": "assistant", "content": _PLACEHOLDER}], tokenize=False)
        before = stand_in[: stand_in.rfind(_PLACEHOLDER)]
    through = apply(messages, tokenize=False)
    if not whole.startswith(through):  # Some templates close the whole chat with an end token.
        through = through.rstrip().removesuffix(end_token)
    if not (whole.startswith(through) and through.startswith(before)):
        raise UnfitRow(_UNCLEAR)
    return len(before), len(through)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping) or is_sample_type(type(value)):
        return {name: _plain(item) for name, item in fields_of(value).items()}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value
