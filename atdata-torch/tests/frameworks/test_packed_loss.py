"""Packed rows give the loss of their documents one by one."""

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from transformers import DataCollatorForLanguageModeling, DataCollatorForSeq2Seq, DataCollatorWithFlattening

import atdata
from atdata.errors import ArgumentError, UnsupportedError
from atdata.text import causal_inputs
from atdata.torch import DataLoader
from atdata.transformers import Trainer

pytestmark = pytest.mark.slow
DOCUMENTS = [
    [(7 * d + 3 * t * t) % 31 for t in range(size)] for d, size in enumerate([5, 1, 9, 21, 3, 12, 2])
]
PACKS = {
    "whole": {"length": 24},
    "split": {"length": 10, "split": True},
    "chunked": {"length": 8, "overflow": "chunk"},
}


def model_of(kind, attention="sdpa"):
    torch.manual_seed(0)
    common = {"vocab_size": 32, "initializer_range": 0.5, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = {
        "gpt2": lambda: transformers.GPT2Config(
            hidden_size=16,
            resid_pdrop=0,
            embd_pdrop=0,
            attn_pdrop=0,
            bos_token_id=0,
            eos_token_id=0,
            **common,
        ),
        "llama": lambda: transformers.LlamaConfig(hidden_size=16, intermediate_size=16, **common),
    }[kind]()
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)


def stored(tmp_path, dtype=np.uint16, labels=None):
    rows = [{"input_ids": np.array(ids, dtype)} for ids in DOCUMENTS]
    rows = [row | {"labels": labels(row["input_ids"])} for row in rows] if labels else rows
    return atdata.write_dataset(rows, tmp_path / "tokens")["train"]


def loss_apart(model, ds, packed):
    total = count = 0
    for key, start, stop in (piece for row in range(len(packed)) for piece in packed.pieces(row)):
        row = ds.by_key(key)
        ids, labels = (
            torch.tensor(row.get(name, row["input_ids"])[start:stop].tolist())
            for name in ("input_ids", "labels")
        )
        logits = model(ids[None]).logits[0, :-1].detach()
        total += float(torch.nn.functional.cross_entropy(logits, labels[1:], reduction="sum"))
        count += int((labels[1:] != -100).sum())
    return total / count


def trainer_of(model, packed, tmp_path, **options):
    arguments = transformers.TrainingArguments(
        tmp_path / "run", max_steps=1, learning_rate=0.0, use_cpu=True, report_to="none", save_strategy="no",
        disable_tqdm=True, per_device_train_batch_size=16, per_device_eval_batch_size=16,
    )  # fmt: skip
    return Trainer(model, arguments, train_dataset=packed, eval_dataset=packed, **options)


def tokenizer():
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(n): n for n in range(32)}, "0"))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="0", mask_token="1")


@pytest.mark.parametrize("pack", PACKS)
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_causal_inputs_and_the_trainer_give_the_loss_of_the_documents(kind, attention, pack, tmp_path):
    model, ds = model_of(kind, attention), stored(tmp_path)
    packed = ds.pack("input_ids", **PACKS[pack])
    expected = pytest.approx(loss_apart(model, ds, packed), abs=1e-4)
    for batches in (packed.ordered(16), DataLoader(packed, 16)):
        assert model(**causal_inputs(next(iter(batches)))).loss.item() == expected
    trainer = trainer_of(model, packed, tmp_path)
    assert trainer.train().training_loss == expected
    assert trainer.evaluate()["eval_loss"] == expected


def own_collator(rows):
    batch = transformers.default_data_collator(rows)
    return batch | {"attention_mask": torch.ones_like(batch["input_ids"])}


@pytest.mark.parametrize(
    "options",
    [
        lambda: {"processing_class": tokenizer()},
        lambda: {"data_collator": DataCollatorForLanguageModeling(tokenizer(), mlm=False)},
        lambda: {"data_collator": DataCollatorForSeq2Seq(tokenizer())},
        lambda: {"data_collator": DataCollatorWithFlattening()},
        lambda: {"data_collator": own_collator},
    ],
)
@pytest.mark.parametrize(
    ("dtype", "labels"),
    [(np.uint8, np.copy), (np.int16, lambda ids: np.where(ids % 3 == 1, -100, ids)), (np.uint32, None)],
)
def test_any_collator_and_integer_type_gives_it(options, dtype, labels, tmp_path):
    model, ds = model_of("llama"), stored(tmp_path, dtype, labels)
    packed = ds.pack(ds.column_names, 24)
    loss = trainer_of(model, packed, tmp_path, **options()).train().training_loss
    assert loss == pytest.approx(loss_apart(model, ds, packed), abs=1e-4)


def test_a_mapped_copy_of_packed_rows_gives_it_too(tmp_path):
    model, ds = model_of("gpt2"), stored(tmp_path)
    packed = ds.pack("input_ids", 24)
    copy = atdata.write_dataset(packed, tmp_path / "copy")["train"].map(lambda row: {**row, "more": 1})
    loss = trainer_of(model, copy, tmp_path, processing_class=tokenizer()).train().training_loss
    assert loss == pytest.approx(loss_apart(model, ds, packed), abs=1e-4)


def test_narrow_tokens_train_unpacked(tmp_path):
    rows = [{"input_ids": np.arange(n, n + 6, dtype=np.uint16)} for n in range(4)]
    rows = [row | {"labels": row["input_ids"].astype(np.int16)} for row in rows]
    model, ds = model_of("llama"), atdata.write_dataset(rows, tmp_path / "tokens")["train"]
    ids = torch.tensor(np.stack(ds.column("input_ids")).tolist())
    trainer = trainer_of(model, ds, tmp_path)
    expected = pytest.approx(model(ids, labels=ids).loss.item(), abs=1e-4)
    assert (trainer.train().training_loss, trainer.evaluate()["eval_loss"]) == (expected, expected)


class Recurrent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.cell = torch.nn.Embedding(32, 32), torch.nn.GRU(32, 32, batch_first=True)

    def forward(self, input_ids, labels):
        logits = self.cell(self.embed(input_ids))[0]
        return {"loss": torch.nn.functional.cross_entropy(logits[:, :-1].transpose(1, 2), labels[:, 1:])}


class BySegment(Recurrent):
    def forward(self, input_ids, segment_ids):
        return {"loss": self.embed(input_ids).sum() * 0 + segment_ids.max()}


def test_what_would_mix_the_documents_is_refused(tmp_path):
    packed = stored(tmp_path).pack("input_ids", 24)
    mamba = transformers.MambaForCausalLM(
        transformers.MambaConfig(vocab_size=32, hidden_size=8, num_hidden_layers=1)
    )
    for model in (Recurrent(), mamba):
        with pytest.raises(UnsupportedError, match="lets a document see the one before"):
            trainer_of(model, packed, tmp_path).train()
    masking = DataCollatorForLanguageModeling(tokenizer())
    with pytest.raises(UnsupportedError, match="mlm=False"):
        trainer_of(model_of("llama"), packed, tmp_path, data_collator=masking).train()
    most = max(row.segment_ids.max() for row in packed)
    assert trainer_of(BySegment(), packed, tmp_path).train().training_loss == most


def test_the_lengths_are_those_of_the_documents_and_of_each_row_s_padding(tmp_path):
    packed = stored(tmp_path)[:3].pack("input_ids", 9)
    inputs = causal_inputs(next(packed.ordered(2)))
    assert inputs["cu_seq_lens_q"].tolist() == inputs["cu_seq_lens_k"].tolist() == [0, 5, 6, 9, 18]
    assert (inputs["cu_seq_lens_q"].dtype, inputs["max_length_q"]) == (torch.int32, 9)
    with pytest.raises(ArgumentError, match="no 'position_ids'"):
        causal_inputs({"input_ids": [[1]]})
