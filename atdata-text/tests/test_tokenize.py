"""tokenize gives the tokenizer's own ids, and labels just what the assistant wrote."""

import json
import random

import numpy as np
import pytest

import atdata
from atdata import text
from atdata.errors import ArgumentError, AtdataError, AtdataWarning, SchemaError
from atdata_text import _encoding
from support.small_tokenizers import CHAT, CHATS, TEXTS, TOOLS, trained

pytestmark = pytest.mark.slow


def written(tmp_path, rows, name="raw", **options):
    return atdata.write_dataset(rows, tmp_path / name, **options)["train"]


def odd_texts():
    source = random.Random(0)
    codes = [code for code in range(0x1FAFF) if not 0xD800 <= code < 0xE000]
    return [
        *TEXTS,
        "",
        "<end> x",
        *("".join(map(chr, source.choices(codes, k=9))) + " it's" for _ in range(200)),
    ]


@pytest.mark.parametrize("kind", ["bytes", "framed", "wordpiece", "unigram"])
def test_the_ids_are_the_tokenizer_s_own(kind, tmp_path):
    tokenizer, texts = trained(kind), odd_texts()
    ds = written(tmp_path, ({"n": n, "text": own} for n, own in enumerate(texts)))
    assert (_encoding.Encoder(tokenizer)._quick is not None) == (kind in ("bytes", "framed"))
    tokens = written(tmp_path, text.tokenize(ds, tokenizer), "tokens", num_workers=2)
    own = tokenizer(texts)["input_ids"]
    end = [tokenizer.eos_token_id] * (kind == "bytes")
    assert [row["input_ids"].tolist() for row in tokens] == [ids + end for ids in own]
    assert [row["input_ids"].tolist() for row in text.tokenize(ds, tokenizer, eos=False)] == own
    assert tokens.column_names == ["n", "input_ids"] and tokens.column("__key__") == ds.column("__key__")
    assert tokens[0]["input_ids"].dtype == (np.uint16 if len(tokenizer) > 256 else np.uint8)


def test_a_folder_a_file_and_a_bare_tokenizer_serve_and_nothing_is_cut_short(tmp_path):
    tokenizer, ds = trained("bytes"), written(tmp_path, ({"text": own} for own in TEXTS))
    expected = tokenizer(TEXTS)["input_ids"]
    tokenizer.backend_tokenizer.enable_truncation(3)
    tokenizer.save_pretrained(tmp_path / "saved")
    for given in (tmp_path / "saved", str(tmp_path / "saved/tokenizer.json"), tokenizer.backend_tokenizer):
        assert [row["input_ids"].tolist() for row in text.tokenize(ds, given, eos=False)] == expected


def test_a_class_s_other_fields_keep_their_types_and_the_result_makes_batches(tmp_path):
    @atdata.packable
    class Page:
        body: str
        score: float
        vector: np.ndarray

    ds = written(tmp_path, [Page(own, n / 2, np.arange(n + 1)) for n, own in enumerate(TEXTS)])
    tokens = written(tmp_path, text.tokenize(ds, trained("bytes"), "body"), "tokens")
    assert [tokens.schema[name].type for name in ("score", "vector")] == [
        ds.schema[n].type for n in ("score", "vector")
    ]
    assert tokens[3].vector.tolist() == [0, 1, 2, 3]
    batch = next(tokens.remove_columns("vector").ordered(3))
    assert [ids.tolist()[:-1] for ids in batch.input_ids] == trained("bytes")(TEXTS[:3])["input_ids"]


def test_a_difference_from_the_reference_is_never_written(tmp_path, monkeypatch):
    encoded = _encoding._Quick._encoded

    def wrong(self, texts, end):
        return [
            ids[1:] if "Ж" in own or "zebra" in own else ids
            for own, ids in zip(texts, encoded(self, texts, end), strict=True)
        ]

    monkeypatch.setattr(_encoding._Quick, "_encoded", wrong)
    tokenizer = trained("bytes")
    [row] = text.tokenize(written(tmp_path, [{"text": "Жук"}]), tokenizer, eos=False)
    assert row["input_ids"].tolist() == tokenizer("Жук")["input_ids"]
    with pytest.raises(AtdataError, match="different ids"):
        written(tmp_path, text.tokenize(written(tmp_path, [{"text": "a zebra"}], "zoo"), tokenizer), "tokens")
    assert not list(tmp_path.glob("tokens/*.tar"))


def learnt(tokenizer, row):
    assert np.array_equal(row["labels"][row["labels"] != -100], row["input_ids"][row["labels"] != -100])
    return tokenizer.decode(row["labels"][row["labels"] != -100].tolist())


@pytest.mark.parametrize("form", ["plain", "marked", "closed"])
def test_a_chat_is_labelled_in_the_assistant_s_turns(form, tmp_path):
    tokenizer = trained("bytes")
    opened, closed = ("{% generation %}", "{% endgeneration %}") if form == "marked" else ("", "")
    tokenizer.chat_template = CHAT.replace("{# turn #}", opened).replace("{# end #}", closed)
    tokenizer.chat_template += "{% if not add_generation_prompt %}<end>{% endif %}" * (form == "closed")
    (tmp_path / "chats.jsonl").write_text(
        "".join(json.dumps({"messages": m, "tools": TOOLS}) + "\n" for m in CHATS)
    )
    ds = atdata.convert(tmp_path / "chats.jsonl", tmp_path / "raw")["train"]
    tokens = written(tmp_path, text.tokenize(ds, tokenizer, "messages"), "tokens")
    assert [row["input_ids"].tolist() for row in tokens] == tokenizer.apply_chat_template(CHATS, tools=TOOLS)[
        "input_ids"
    ]
    assert [learnt(tokenizer, row).removesuffix("<end>") for row in tokens] == [
        "Hello there.<end>\nGoodbye.<end>\n",
        'weather{"city": "Oslo", "days": 3}<end>\nIt rains.<end>\n',
        'search{"query": "cats", "days": 2.5}<end>\n',
        "How can I help?<end>\n",
    ]
    assert (tokens.pack(["input_ids", "labels"], 512)[0].labels[-1], tokens[0]["labels"].dtype) == (
        -100,
        np.int16,
    )


LAST_TURN_THINKS = CHAT.replace("{# turn #}", "{% if loop.last %}[thinking]{% endif %}")
NO_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}" + CHAT


@pytest.mark.parametrize(
    ("template", "good", "bad", "cause"),
    [
        (CHAT, "text", None, "is None, not text"),
        (CHAT, CHATS[2], [{"from": "human"}], "'role'"),
        (NO_SYSTEM, CHATS[2], [{"role": "system", "content": "x"}], "No system role"),
        (LAST_TURN_THINKS, CHATS[2], CHATS[0], "can't be told apart"),
    ],
)
def test_a_bad_row_is_named_or_left_out(template, good, bad, cause, tmp_path):
    tokenizer = trained("bytes")
    tokenizer.chat_template = template
    view = text.tokenize(written(tmp_path, [{"text": value} for value in (good, bad, good)]), tokenizer)
    with pytest.raises(SchemaError, match=f"'000001'.*{cause}"):
        written(tmp_path, view, "tokens")
    with pytest.warns(AtdataWarning) as caught:
        assert written(tmp_path, view, "tokens", on_error="warn").column("__key__") == ["000000", "000002"]
    assert cause in str(caught[0].message)


def test_bad_arguments_are_refused(tmp_path):
    ds, tokenizer = written(tmp_path, [{"text": "a", "chat": CHATS[0]}]), trained("bytes")
    for call, words in [
        (lambda: text.tokenize(ds, tokenizer, "txet"), "Did you mean 'text'"),
        (lambda: text.tokenize(ds, tokenizer, "chat"), "chat template"),
        (lambda: text.tokenize(ds, len), "tokenizer must be"),
        (lambda: text.tokenize(ds, tmp_path / "absent"), "No tokenizer could be loaded"),
        (lambda: text.tokenize(ds.with_column("input_ids", [1]), tokenizer), "there already"),
    ]:
        with pytest.raises(ArgumentError, match=words):
            call()
