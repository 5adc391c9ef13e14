import bz2
import gzip
import json
import lzma
import math
from unittest import mock

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

import atdata
from atdata.errors import AtdataWarning, FormatError
from support.converting import convert_file, jsonl, types, values

ROWS = [{"text": f"línea {n}", "label": n} for n in range(5)]
CLEAN = jsonl(ROWS)
VALUE = st.sampled_from([None, True, 1, 2**60, 0.5, "a", [], [1], [0.5], [None], {"a": 1}])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", CLEAN),
        ("A.NDJSON", CLEAN.rstrip()),
        ("a.json", "\ufeff" + CLEAN),
        ("a.jsonl", CLEAN.replace("\n", "\r\n")),
        ("a.jsonl", "\n" + CLEAN.replace("\n", "\n \n")),
        ("a.jsonl.gz", gzip.compress(CLEAN[:50].encode()) + gzip.compress(CLEAN[50:].encode())),
        ("a.jsonl.zst", zstandard.compress(CLEAN[:50].encode()) + zstandard.compress(CLEAN[50:].encode())),
        ("a.jsonl.bz2", bz2.compress(CLEAN[:50].encode()) + bz2.compress(CLEAN[50:].encode())),
        ("a.json.xz", lzma.compress(CLEAN.encode())),
    ],
    ids=["clean", "no last newline", "BOM", "CRLF", "blank lines", "gzip", "zstd", "bzip2", "xz"],
)
def test_the_way_a_file_was_saved_makes_no_difference(tmp_path, name, content):
    assert values(convert_file(tmp_path, name, content)) == [(row["text"], row["label"]) for row in ROWS]


def test_the_last_row_of_a_long_file_widens_the_types(tmp_path):
    rows = [{"a": 1, "b": 1, "c": [1], "pad": "x" * 200}] * 10_000 + [
        {"a": None, "b": 0.5, "c": [None], "d": "new"}
    ]
    ds = convert_file(tmp_path, "a.jsonl", jsonl(rows))
    assert types(tmp_path / "out") == {
        "a": {"optional": "int"},
        "b": "float",
        "c": {"list": {"optional": "int"}},
        "pad": {"optional": "str"},
        "d": {"optional": "str"},
    }
    assert repr(values([ds[0], ds[-1]])) == repr(
        [(1, 1.0, [1], "x" * 200, None), (None, 0.5, [None], None, "new")]
    )
    assert len(next(ds.ordered(100)).d) == 100


@pytest.mark.parametrize(
    ("column", "described"),
    [
        ([2**53 + 1, 0.5], {"union": ["float", "int"]}),
        ([2**64 - 1, -(2**63)], "int"),
        ([True, 1, "1"], {"union": ["bool", "int", "str"]}),
        ([math.nan, math.inf, -0.0], "float"),
        (["007", "NA", "", "2024-01-02"], "str"),
        ([[1], "a", {"b": None}], "Any"),
        ([None, None], "Any"),
        ([[], []], {"list": "Any"}),
        ([{"n": 1, "p": 0.5}, {}], {"dict": ["str", {"union": ["float", "int"]}]}),
        ([{"__atdata__": ["tuple", [1]]}, 1], "Any"),
    ],
)
def test_values_come_back_as_they_were(tmp_path, column, described):
    ds = convert_file(tmp_path, "a.jsonl", jsonl({"x": value} for value in column))
    assert repr([sample.x for sample in ds]) == repr(next(ds.ordered(9)).x) == repr(column)
    assert types(tmp_path / "out") == {"x": described}


@settings(max_examples=60)
@given(st.lists(st.dictionaries(st.sampled_from("xy"), VALUE, min_size=1), min_size=1, max_size=5))
def test_lines_that_look_like_earlier_ones_still_count_for_the_type(tmp_path, rows):
    atdata.convert(rows, tmp_path / "listed", overwrite=True)
    with mock.patch("atdata_convert._formats.jsonl._STEP", 4096):
        convert_file(tmp_path, "a.jsonl", "".join(json.dumps(row).ljust(4095) + "\n" for row in rows))
    assert types(tmp_path / "out") == types(tmp_path / "listed")


def test_ids_of_over_64_bits_become_text_with_a_warning(tmp_path):
    rows = [{"id": 7, "meta": {"n": 3}}, {"id": 98765432109876543210, "meta": {"id": 2**70}}]
    with pytest.warns(AtdataWarning, match="integers of over 64 bits"):
        ds = convert_file(tmp_path, "a.jsonl", jsonl(rows))
    assert values(ds) == [("7", {"n": 3}), ("98765432109876543210", {"id": str(2**70)})]


def test_a_column_may_have_any_name(tmp_path):
    row = {"first name": "a", "class": 1, "": 2, 'say "hi"': 3, "__key__": "k", "msgpack": 4, "first_name": 5}
    [sample] = convert_file(tmp_path, "a.jsonl", jsonl([row]))
    assert {name: sample[name] for name in row} == row


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats(allow_nan=False)
    | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "b", "__atdata__"]), inner)
    ),
    max_leaves=6,
)


@settings(max_examples=60)
@given(st.lists(st.dictionaries(st.sampled_from("xyz"), JSON, min_size=1), min_size=1, max_size=5))
def test_any_json_comes_back_equal(tmp_path, rows):
    names = {name for row in rows for name in row}
    ds = convert_file(tmp_path, "a.jsonl", jsonl(rows))
    assert [{n: s[n] for n in names} for s in ds] == [{n: row.get(n) for n in names} for row in rows]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"a": 1', "no valid JSON"),
        (b'{"a": 1}{"a": 2}', "Extra data"),
        (b'"text"', "no JSON object"),
        (b'{"a": "caf\xe9"}', "not UTF-8"),
        (b'{"a": "\\ud83d"}', "surrogate"),
        (b'{"a": 1e999}', "too large"),
        (b'{"a": %b}' % (b"[" * 150 + b"]" * 150), "nested too deeply"),
        (b'{"a": %b}' % (b"[" * 99_999 + b"]" * 99_999), "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_named_and_nothing_is_published(tmp_path, line, cause):
    good = (json.dumps({"a": "x" * 500}) + "\n\n").encode() * 3000
    with pytest.raises(atdata.AtdataError, match=rf"a\.jsonl, line 6,001.*{cause}"):
        convert_file(tmp_path, "a.jsonl", good + line + b"\n" + good, max_shard_samples=1000)
    assert not [path for path in (tmp_path / "out").rglob("*") if path.is_file()]


PANDAS = {name: {str(n): row[name] for n, row in enumerate(ROWS)} for name in ROWS[0]}
DOCUMENTS = {
    "array": ROWS,
    "under a key": {"data": ROWS},
    "pandas": PANDAS,
    "pandas' split": {"columns": list(ROWS[0]), "index": [*range(5)], "data": [[*r.values()] for r in ROWS]},
}


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("form", DOCUMENTS)
def test_a_json_file_that_is_one_table_gives_its_rows(tmp_path, form, indent):
    content = "\ufeff\n" + json.dumps(DOCUMENTS[form], indent=indent) + "\n"
    assert values(convert_file(tmp_path, "a.json", content)) == [tuple(row.values()) for row in ROWS]


@pytest.mark.parametrize("step", [1, 2, 7, 50])
def test_an_array_is_read_in_pieces_that_end_anywhere(tmp_path, monkeypatch, step):
    monkeypatch.setattr("atdata_convert._formats.documents._STEP", step + 3)
    rows = [{"a": 'é"]' * n, "b": [-1.5e-7, -math.inf][n % 2], "c": n == 3} for n in range(9)]
    ds = convert_file(tmp_path, "a.json", json.dumps(rows, indent=1))
    assert values(ds) == [tuple(row.values()) for row in rows]


def test_what_a_json_object_leaves_open_is_said(tmp_path):
    with pytest.warns(AtdataWarning, match="rows under 'data', without 'version'"):
        assert len(convert_file(tmp_path, "a.json", json.dumps({"version": 1, "data": ROWS}))) == 5
    with pytest.raises(FormatError, match=r"a\.json may be one sample.*jq"):
        convert_file(tmp_path, "a.json", json.dumps({"images": ROWS, "boxes": ROWS}))
    assert values(convert_file(tmp_path, "a.jsonl", json.dumps({"data": ROWS}))) == [(ROWS,)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[{"a": 1},\n{"a": 2}', "line 2 is no valid JSON"),
        ('[{"a": 1},\n\n{"a" 2}]', "line 3 is no valid JSON"),
        ('[{"a": 1}]\n[{"a": 2}]', "line 2 is no valid JSON: Extra data"),
        ('[{"a": 1}, 2]', "row 2 is no JSON object"),
        ('{\n"a": 1,\n', "line 3 is no valid JSON"),
        ("[]", "no rows"),
    ],
)
def test_a_bad_json_file_is_an_error_that_names_the_place(tmp_path, content, message):
    with pytest.raises(FormatError, match=rf"a\.json.*{message}"):
        convert_file(tmp_path, "a.json", content)


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [("gz", gzip.compress), ("zst", zstandard.compress), ("bz2", bz2.compress), ("xz", lzma.compress)],
)
def test_a_compressed_file_that_is_cut_short_is_an_error(tmp_path, suffix, compress):
    with pytest.raises(FormatError, match="cut short"):
        convert_file(tmp_path, f"a.jsonl.{suffix}", compress(CLEAN.encode())[:-4])


def test_an_empty_file_is_an_error(tmp_path):
    with pytest.raises(FormatError, match=r"a\.jsonl: there are no rows"):
        convert_file(tmp_path, "a.jsonl", "\n")


def test_a_line_past_the_limit_for_a_sample_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("atdata_convert._formats.jsonl.LARGEST", 1 << 20)
    with pytest.raises(FormatError, match=r"line 2 is over .* the limit for one sample"):
        convert_file(tmp_path, "a.jsonl", jsonl([{"a": ""}, {"a": "x" * (3 << 20)}]))


def test_lines_longer_than_a_read_are_whole(tmp_path):
    texts = ["a", "b" * (5 << 20), "c"]
    assert [s.t for s in convert_file(tmp_path, "a.jsonl", jsonl({"t": t} for t in texts))] == texts


@pytest.mark.parametrize(
    ("whole", "expected"),
    [
        ({"text": ["a", "b"], "label": [0, 1]}, [("a", 0), ("b", 1)]),
        ({"reviews": [{"text": "a"}, {"text": "b"}]}, [("a",), ("b",)]),
        ({"q7": {"text": "a"}, "q9": {"text": "b"}}, [("q7", "a"), ("q9", "b")]),
        ({"17": {"text": "a"}, "19": {"text": "b"}}, [("17", "a"), ("19", "b")]),
    ],
)
def test_an_object_that_is_a_table_gives_its_rows_with_their_ids(tmp_path, whole, expected):
    assert values(convert_file(tmp_path, "a.json", json.dumps(whole))) == expected
