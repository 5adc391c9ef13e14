"""The examples run as a user would run them."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import atdata
from support.launching import torchrun

EXAMPLES = Path(__file__).parent.parent / "examples"
pytestmark = pytest.mark.slow


def test_a_messy_folder_becomes_a_named_version_that_trains(tmp_path):
    command = [sys.executable, EXAMPLES / "clean_pictures.py"]
    output = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert float(re.search(r"Accuracy: ([\d.]+)", output)[1]) > 0.95
    clean = atdata.concatenate(atdata.load_dataset("@local/clean-digits").values())
    assert len(clean) == 537 - 9 and set(clean.column("image.width")) == {32}
    assert all(row["path"].split("/")[1].startswith(row["class_name"]) for row in clean)


def test_two_ranks_score_a_dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with torchrun(EXAMPLES / "score_digits.py") as launcher:
        assert "of 1797 digits have a loss over 1" in launcher.stdout.read()
        assert launcher.wait() == 0
    scored = atdata.load_dataset("@local/scored-digits", split="train")
    pixels, labels = scored.column("pixels"), scored.column("label")
    means = np.stack([pixels[labels == label].mean(0) for label in range(10)])
    logits = -((pixels[:, None] - means) ** 2).sum(2)
    expected = np.log(np.exp(logits).sum(1)) - logits[np.arange(len(labels)), labels]
    assert np.allclose(scored.column("loss"), expected, atol=1e-3)


def output_of(example, *arguments, cwd):
    command = [sys.executable, EXAMPLES / example, *arguments]
    return subprocess.run(command, cwd=cwd, stdout=subprocess.PIPE, text=True, check=True).stdout


def fall_in(output):
    first, last = map(float, re.search(r"fell from (\d+\.\d+) to (\d+\.\d+)", output).groups())
    return first - last


def test_raw_text_becomes_a_falling_loss(tmp_path):
    output = output_of("pretrain_from_raw_text.py", cwd=tmp_path)
    kept, raw = map(int, re.search(r"Kept (\d+) of (\d+)", output).groups())
    assert 35 <= raw - kept < 60 and fall_in(output) > 0.5


def test_a_model_is_fine_tuned_on_chats(tmp_path):
    import transformers

    from support.small_tokenizers import CHAT, trained

    tokenizer, sizes = trained("bytes"), {"hidden_size": 128, "intermediate_size": 64, "num_hidden_layers": 1}
    tokenizer.chat_template = CHAT
    transformers.set_seed(0)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=len(tokenizer), **sizes))
    tokenizer.save_pretrained(tmp_path / "model"), model.save_pretrained(tmp_path / "model")
    assert fall_in(output_of("fine_tune_on_chats.py", "model", cwd=tmp_path)) > 0.1
