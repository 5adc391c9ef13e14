"""to_hf holds no data in memory, streams lazily, and serves TRL."""

import json
from typing import Any

import numpy as np
import pyarrow as pa
import pytest
import torch
import transformers
import trl
from datasets.distributed import split_dataset_by_node
from PIL import Image

import atdata
from atdata.errors import SchemaError
from atdata_arrow import _to_hf
from support.small_tokenizers import CHAT, CHATS, TOOLS, said, trained

pytestmark = pytest.mark.slow


def numbers(tmp_path, count=192, **options):
    rows = ({"n": n, "text": "x" * 10_000} for n in range(count))
    return atdata.write_dataset(rows, tmp_path / "numbers", max_shard_samples=50, **options)["train"]


def converted(tmp_path, rows):
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return atdata.convert(tmp_path / "rows.jsonl", tmp_path / "rows")["train"]


def test_the_samples_lie_in_a_file(tmp_path):
    ds, before = numbers(tmp_path), pa.total_allocated_bytes()
    exported = ds.to_hf()
    assert pa.total_allocated_bytes() - before < 100_000 and exported.cache_files
    assert list(exported.map(lambda row: {"m": row["n"] + 1}, num_proc=2)["m"]) == list(range(1, 193))


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_stream_is_shared_among_ranks_and_workers(compression, tmp_path):
    stream = numbers(tmp_path, compression=compression).to_hf(streaming=True)
    assert list(stream.features) == ["n", "text"] and [row["n"] for row in stream] == list(range(192))
    ranks = [split_dataset_by_node(stream.shuffle(0, buffer_size=5), rank, 2) for rank in range(2)]
    taken = [[row["n"] for row in torch.utils.data.DataLoader(own, None, num_workers=2)] for own in ranks]
    assert sorted(taken[0] + taken[1]) == list(range(192)) and (compression or len(taken[0]) == 96)


def test_a_stream_reads_only_what_is_needed_also_after_resuming(tmp_path, monkeypatch):
    log = tmp_path / "read"

    def noted(row):
        with log.open("a") as file:
            print(row["n"], file=file)
        return row

    monkeypatch.setattr(_to_hf, "_STREAMED_GROUP", 20_000)
    ds = numbers(tmp_path).map(noted)
    stream = ds.to_hf(streaming=True)
    assert len(log.read_text().split()) < 20
    for row in stream:
        if row["n"] == 149:
            break
    state, again = json.loads(json.dumps(stream.state_dict())), ds.to_hf(streaming=True)
    log.unlink()
    again.load_state_dict(state)
    assert [row["n"] for row in again] == list(range(150, 192))
    assert min(map(int, log.read_text().split())) > 140


def test_pictures_arrays_labels_and_late_values_stream_as_they_export(tmp_path, monkeypatch):
    monkeypatch.setattr(_to_hf, "_STREAMED_GROUP", 1)

    @atdata.packable
    class Row:
        image: Image.Image
        grid: np.ndarray
        note: Any

    notes = [None] * 5 + ["late"]
    rows = [Row(Image.new("L", (2, 2), n), np.full((n + 1, 2), n, np.int8), notes[n]) for n in range(6)]
    ds = atdata.write_dataset(rows, tmp_path)["train"]

    def plain(exported):
        return [
            (np.asarray(r["image"]).tolist(), np.asarray(r["grid"]).tolist(), r["note"]) for r in exported
        ]

    assert plain(ds.to_hf(streaming=True)) == plain(ds.to_hf()) == plain(map(vars, rows))
    assert len(list(ds[:5].filter(lambda row: len(row.grid) != 2).to_hf(streaming=True))) == 4


def test_a_stream_never_rounds_a_late_value(tmp_path, monkeypatch):
    monkeypatch.setattr(_to_hf, "_STREAMED_GROUP", 1)
    ds = numbers(tmp_path, 20).map(lambda row: {"n": row["n"] + 0.5 if row["n"] > 15 else row["n"]})
    with pytest.raises(SchemaError, match="'n' changes its type"):
        list(ds.to_hf(streaming=True))


def model_and_tokenizer():
    tokenizer = trained("bytes")
    tokenizer.chat_template = CHAT
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    return transformers.LlamaForCausalLM(
        transformers.LlamaConfig(vocab_size=len(tokenizer), **sizes)
    ), tokenizer


def arguments(kind, tmp_path):
    return kind(
        tmp_path / "run", max_steps=6, learning_rate=0.02, per_device_train_batch_size=4, use_cpu=True,
        bf16=False, report_to="none", save_strategy="no", logging_steps=1, disable_tqdm=True,
        gradient_checkpointing=False,
    )  # fmt: skip


def losses(trainer):
    trainer.train()
    return [line["loss"] for line in trainer.state.log_history if "loss" in line]


@pytest.mark.parametrize("streaming", [False, True])
def test_sft_trains_on_chats_with_their_tool_calls_unchanged(streaming, tmp_path):
    model, tokenizer = model_and_tokenizer()
    rows = [{"messages": messages, "tools": TOOLS} for messages in CHATS] * 6
    exported = converted(tmp_path, rows).to_hf(streaming=streaming)
    assert json.dumps([row["messages"] for row in exported]) == json.dumps(CHATS * 6)
    trainer = trl.SFTTrainer(
        model, arguments(trl.SFTConfig, tmp_path), train_dataset=exported, processing_class=tokenizer
    )
    expected = tokenizer.apply_chat_template(CHATS * 6, tools=TOOLS)["input_ids"]
    assert [row["input_ids"] for row in trainer.train_dataset] == expected
    assert (found := losses(trainer))[-1] < found[0] - 0.3


@pytest.mark.parametrize("streaming", [False, True])
def test_dpo_trains_on_preferences(streaming, tmp_path):
    (model, tokenizer), (reference, _) = model_and_tokenizer(), model_and_tokenizer()
    rows = [
        {"prompt": chat[:1], "chosen": chat[1:2], "rejected": [said("assistant", "No.")]}
        for chat in CHATS[:3]
    ] * 8
    exported = converted(tmp_path, rows).to_hf(streaming=streaming)
    assert json.dumps(list(exported)) == json.dumps(rows)
    trainer = trl.DPOTrainer(
        model,
        reference,
        args=arguments(trl.DPOConfig, tmp_path),
        train_dataset=exported,
        processing_class=tokenizer,
    )
    assert (found := losses(trainer))[-1] < found[0] - 0.1
