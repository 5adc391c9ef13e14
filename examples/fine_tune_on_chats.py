"""Fine-tune a model on chats with tool calls. Only the assistant's turns are learnt.

    python examples/fine_tune_on_chats.py [MODEL]

MODEL is the name or the folder of a causal model whose tokenizer has a chat template. The default is
HuggingFaceTB/SmolLM2-135M-Instruct. It needs the extras text and transformers.
"""

import json
import sys
from pathlib import Path

import transformers

import atdata
from atdata import text
from atdata.transformers import Trainer


def chat(a: int, b: int) -> list[dict]:
    # A template that knows tool calls writes `tool_calls`. Any other writes the content alone.
    call = {"type": "function", "function": {"name": "add", "arguments": {"a": a, "b": b}}}
    return [
        {"role": "user", "content": f"What is {a} plus {b}?"},
        {"role": "assistant", "content": "Let me add them.", "tool_calls": [call]},
        {"role": "tool", "content": str(a + b)},
        {"role": "assistant", "content": f"It is {a + b}."},
    ]


def main(name: str = "HuggingFaceTB/SmolLM2-135M-Instruct") -> None:
    lines = (json.dumps({"messages": chat(a, b)}) + "\n" for a in range(12) for b in range(12))
    Path("chats.jsonl").write_text("".join(lines))
    chats = atdata.convert("chats.jsonl", "chats", overwrite=True)["train"]
    tokens = atdata.write_dataset(text.tokenize(chats, name, "messages"), "chat-tokens", overwrite=True)
    packed = tokens["train"].pack(["input_ids", "labels"], 256)

    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    arguments = transformers.TrainingArguments(
        "run",
        max_steps=8,
        per_device_train_batch_size=1,
        learning_rate=3e-4,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
    )
    trainer = Trainer(model, arguments, train_dataset=packed)
    trainer.train()
    losses = [line["loss"] for line in trainer.state.log_history if "loss" in line]
    print(f"The loss fell from {losses[0]:.3f} to {losses[-1]:.3f}.")


if __name__ == "__main__":
    main(*sys.argv[1:2])
