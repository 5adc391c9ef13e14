"""From raw JSON Lines to a falling loss: near copies, test questions, tokens, packing and training.

    python examples/pretrain_from_raw_text.py [TOKENIZER]

The text is the docstrings of Python's own library, with some copies put in. Without the name of a tokenizer,
such as openai-community/gpt2, a small one is trained. It needs the extras text and transformers.
"""

import importlib
import inspect
import json
import sys
from pathlib import Path

import tokenizers
import transformers

import atdata
from atdata import text
from atdata.transformers import Trainer

MODULES = "argparse asyncio collections decimal difflib inspect logging os pathlib statistics tarfile typing"


def write_raw(path: Path) -> list[str]:
    """Write the pages, and return a few that stand for the questions of a test."""
    members = (
        own for name in MODULES.split() for _, own in inspect.getmembers(importlib.import_module(name))
    )
    pages = list(dict.fromkeys(page for own in members if len(page := inspect.getdoc(own) or "") > 200))
    copies = [page.upper() for page in pages[:30]]
    path.write_text("".join(json.dumps({"text": page}) + "\n" for page in pages + copies))
    return pages[40:45]


def small_tokenizer(pages: list[str]) -> transformers.PreTrainedTokenizerFast:
    trained = tokenizers.ByteLevelBPETokenizer()
    trained.train_from_iterator(pages, 1000, special_tokens=["<end>"], show_progress=False)
    core = tokenizers.Tokenizer.from_str(trained.to_str())
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>")


def main() -> None:
    questions = write_raw(Path("pages.jsonl"))
    raw = atdata.convert("pages.jsonl", "pages", overwrite=True)["train"]
    clean = text.decontaminate(text.deduplicate(raw, "text"), "text", questions)
    print(f"Kept {len(clean)} of {len(raw)} pages.")

    named = sys.argv[1:] and transformers.AutoTokenizer.from_pretrained(sys.argv[1])
    tokenizer = named or small_tokenizer(clean.column("text"))
    tokens = atdata.write_dataset(text.tokenize(clean, tokenizer), "tokens", overwrite=True)["train"]
    packed = tokens.pack("input_ids", 128, overflow="chunk")
    print(packed)

    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
    transformers.set_seed(0)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=len(tokenizer), **sizes))
    arguments = transformers.TrainingArguments(
        "run", max_steps=40, learning_rate=5e-3, logging_steps=5, save_strategy="no", report_to="none"
    )
    trainer = Trainer(model, arguments, train_dataset=packed)
    trainer.train()
    losses = [line["loss"] for line in trainer.state.log_history if "loss" in line]
    print(f"The loss fell from {losses[0]:.2f} to {losses[-1]:.2f}.")


if __name__ == "__main__":
    main()
