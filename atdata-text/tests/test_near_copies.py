"""deduplicate and decontaminate, held to the sets of runs that define them."""

import gzip
import random
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import atdata
from atdata import text
from atdata.errors import ArgumentError, AtdataWarning, SchemaError
from atdata.kit.shards import kernel
from atdata_text import _near_copies, _reading, _runs, _words


def page(random, count):
    return [f"w{random.getrandbits(30):x}" for _ in range(count)]


def written(tmp_path, texts, name="texts", **options):
    rows = ({"text": own, "n": n} for n, own in enumerate(texts))
    return atdata.write_dataset(rows, tmp_path / name, **options)["train"]


def kept(view):
    return [row["n"] for row in view]


def likeness(a, b):
    a, b = ({tuple(own[n : n + 5]) for n in range(len(own) - 4)} for own in (a, b))
    return len(a & b) / len(a | b)


@pytest.mark.parametrize(("shared", "exact", "least", "most"), [(184, 0.9, 0.99, 1), (146, 0.597, 0, 0.001)])
def test_like_pairs_are_found_and_unlike_ones_are_not(shared, exact, least, most, tmp_path):
    source, pairs = random.Random(0), []
    for _ in range(2000):
        first = page(source, 194)
        pairs.append((first, first[:shared] + page(source, 194 - shared)))
    assert likeness(*pairs[0]) == pytest.approx(exact, abs=0.001)
    ds = written(tmp_path, [" ".join(pair[side]) for side in (0, 1) for pair in pairs])
    rest = kept(text.deduplicate(ds, "text"))
    assert rest[:2000] == list(range(2000))
    assert least <= (4000 - len(rest)) / 2000 <= most


@pytest.mark.parametrize(
    ("a", "b", "same"),
    [
        ("One two, three. Four five six", "ONE  two\nthree -- four (five) six!", True),
        ("Straße café ﬁn", "STRASSE cafe\u0301 fin", True),
        ("Привет мир", "ПРИВЕТ, МИР", True),
        ("今天天气很好我们出去玩", "今天 天气很好、我们出去玩。", True),
        ("co\xadoperate", "cooperate", True),
        ("", " ... ", True),
        ("one two", "two one", False),
        ("one two", "onetwo", False),
        ("café", "cafe", False),
        ("😀", "🎉", False),
        ("one two three", "one two three four", False),
    ],
)
def test_case_spacing_and_punctuation_do_not_count(a, b, same, tmp_path):
    assert kept(text.deduplicate(written(tmp_path, [a, b]), "text")) == [0, 1][: 2 - same]


def test_a_script_without_spaces_counts_by_characters(tmp_path):
    source = random.Random(1)
    first, other = ("".join(chr(0x4E00 + source.randrange(5000)) for _ in range(400)) for _ in range(2))
    ds = written(tmp_path, [first, first[:200] + "一" + first[201:], other])
    assert kept(text.deduplicate(ds, "text")) == [0, 2]


def corpus():
    source = random.Random(2)
    pages = [page(source, source.randrange(3, 80)) for _ in range(150)]
    return [" ".join(source.choice(pages) + page(source, source.randrange(12))) for _ in range(600)]


def test_the_result_is_the_same_however_it_is_reached(tmp_path, monkeypatch):
    ds = written(tmp_path, corpus(), max_shard_samples=170)
    expected = kept(text.deduplicate(ds, "text", num_workers=0))
    assert (len(expected), sum(expected)) == (355, 91533)
    monkeypatch.setattr(_reading, "_TASK_ROWS", 70)
    monkeypatch.setattr(_near_copies, "_ENTRIES", 500)
    monkeypatch.setattr(_near_copies, "_PAIRS", 7)
    for workers in (None, 2):
        assert kept(text.deduplicate(ds, "text", num_workers=workers)) == expected
    (tmp_path / "plain").mkdir()
    for shard in (tmp_path / "texts").glob("*.tar"):
        (tmp_path / "plain" / f"{shard.name}.gz").write_bytes(gzip.compress(shard.read_bytes()))
    assert kept(text.deduplicate(atdata.load_dataset(tmp_path / "plain", split="train"), "text")) == expected
    monkeypatch.setattr(kernel, "native", None)
    assert kept(text.deduplicate(ds, "text", num_workers=0)) == expected


@settings(max_examples=150)
@given(
    st.lists(st.text(st.characters() | st.sampled_from("ab A.,\u0301字\xad"), max_size=40), max_size=6),
    st.integers(1, 7),
)
def test_the_kernel_and_its_twins_agree(texts, width):
    def results():
        words = _words.words_of(texts)
        wanted = _runs.WantedRuns([own[len(own) // 3 :] for own in texts[::2]], width)
        return words.sums, words.ends, _runs.signatures(words), wanted.found_in(words)

    ours = results()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernel, "native", None)
        assert all(map(np.array_equal, ours, results()))


def test_many_copies_of_one_page_leave_the_first(tmp_path):
    ds = written(tmp_path, ["another page", *["the same page again and again"] * 30_000])
    assert kept(text.deduplicate(ds, "text")) == [0, 1]


def test_views_save_by_name_with_their_settings(tmp_path):
    ds = written(tmp_path, corpus()).filter(lambda row: row["n"] % 7).shuffle(seed=0)
    view = text.decontaminate(text.deduplicate(ds, "text", threshold=0.7), "text", corpus()[:20], words=8)
    atdata.local.LocalIndex().save("clean", view)
    assert kept(atdata.load_dataset("@local/clean", split="train")) == kept(view)
    line = atdata.local.LocalIndex().lineage("clean")
    assert f"threshold=0.7; dropped {len(ds) - len(text.deduplicate(ds, 'text', 0.7))} of 514 rows" in line
    assert "against 20 texts" in line and "words=8" in line


@pytest.mark.parametrize("words", [1, 3, 5, 13])
def test_decontaminate_drops_just_the_rows_that_share_a_run(words, tmp_path):
    source = random.Random(words)
    questions = [page(source, source.randrange(1, 30)) for _ in range(60)]
    rows = []
    for question in source.choices(questions, k=400):
        start = source.randrange(len(question)) * source.randrange(2)
        quoted = question[start : start + source.randrange(1, 25)]
        rows.append(page(source, source.randrange(3)) + quoted + page(source, source.randrange(3)))

    def has(row, question):
        width = min(words, len(question))
        runs = [question[n : n + width] for n in range(len(question) - width + 1)]
        return row == question or (
            width >= min(words, 5) and any(row[n : n + width] in runs for n in range(len(row)))
        )

    ds = written(tmp_path, [", ".join(row).upper() for row in rows])
    expected = [n for n, row in enumerate(rows) if not any(has(row, question) for question in questions)]
    assert kept(text.decontaminate(ds, "text", map(" ".join, questions), words)) == expected
    assert len(expected) < 400 and (expected or words == 1)


def test_text_inside_a_field_is_found(tmp_path):
    ds = atdata.write_dataset(({"n": n, "meta": {"body": f"page {n % 2}"}} for n in range(4)), tmp_path)[
        "train"
    ]
    assert kept(text.deduplicate(ds, "meta.body")) == [0, 1]
    assert len(text.deduplicate(ds[:0], "meta.body")) == 0


def test_a_row_without_text_is_named_or_left_out(tmp_path):
    ds = written(tmp_path, ["a", None, "b", "a"])
    with pytest.raises(SchemaError, match=r"'000001'.*not text.*on_error"):
        text.deduplicate(ds, "text")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", AtdataWarning)
        assert kept(text.deduplicate(ds, "text", on_error="warn")) == [0, 2]
        assert kept(text.decontaminate(ds, "text", ["b"], on_error="warn")) == [0, 3]
    assert ["'000001'" in str(warning.message) for warning in caught] == [True, True]


def test_bad_arguments_are_refused(tmp_path):
    ds = written(tmp_path, ["a"])
    for call, words in [
        (lambda: text.deduplicate(ds, "txet"), "Did you mean 'text'"),
        (lambda: text.deduplicate(ds, "text", 80), "threshold"),
        (lambda: text.deduplicate({"train": ds}, "text"), "one split"),
        (lambda: text.decontaminate(ds, "text", "a question"), "several texts"),
        (lambda: text.decontaminate(ds, "text", ds), "column"),
        (lambda: text.decontaminate(ds, "text", iter([])), "used up"),
        (lambda: text.decontaminate(ds, "text", ["a"], words=0), "words"),
    ]:
        with pytest.raises(ArgumentError, match=words):
            call()
