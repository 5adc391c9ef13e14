import csv
import datetime as dt
import gzip
import io
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import atdata
from atdata.errors import AtdataWarning, FormatError
from support.converting import convert_file, types, values

CLEAN = 'name,price,day,ok\n"Smith, J",1.5,2024-12-25,true\nZoë,20,2024-01-02,false\n'
SAMPLES = [("Smith, J", 1.5, dt.date(2024, 12, 25), True), ("Zoë", 20.0, dt.date(2024, 1, 2), False)]


def respelled(first, second):
    return CLEAN.replace("2024-12-25", first).replace("2024-01-02", second)


SAVED = {
    "clean": CLEAN,
    "BOM": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "tabs": CLEAN.replace(",", "\t").replace("h\t J", "h, J"),
    "spaces": CLEAN.replace(",", ", ").replace(",  J", ", J"),
    "semicolons": "name;price;day;ok\nSmith, J;1,5;25.12.2024;TRUE\nZoë;20;02.01.2024;FALSE\n",
    "day first": respelled("25/12/2024", "02/01/2024"),
    "month first": respelled("12/25/2024", "1/2/2024"),
    "slashes": respelled("2024/12/25", "2024/01/02"),
    "names of months": respelled('"Dec 25, 2024"', '"January 2, 2024"'),
}


@pytest.mark.parametrize("way", SAVED)
def test_the_way_a_file_was_saved_makes_no_difference(tmp_path, way):
    assert repr(values(convert_file(tmp_path, "a.csv", SAVED[way]))) == repr(SAMPLES)
    assert list(types(tmp_path / "out")) == ["name", "price", "day", "ok"]


def test_a_compressed_file_is_read(tmp_path):
    assert values(convert_file(tmp_path, "a.tsv.gz", gzip.compress(SAVED["tabs"].encode()))) == SAMPLES


@pytest.mark.parametrize("title", ["Sales report\n", "Sales\n\n", "Sales,,,\nby day,,,\n,,,\n", "# a, b\n"])
def test_a_title_is_left_out_with_a_warning(tmp_path, title):
    with pytest.warns(AtdataWarning, match="left out the title"):
        assert values(convert_file(tmp_path, "a.csv", title + CLEAN)) == SAMPLES


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "007"], ["1", "007"]),
        (["1", "98765432109876543210"], ["1", "98765432109876543210"]),
        (["1", "12345678901234567890"], [1, 12345678901234567890]),
        (["0.5", "9007199254740993"], ["0.5", "9007199254740993"]),
        (["0.5", "0.12345678901234567890123"], ["0.5", "0.12345678901234567890123"]),
        (['"1\n2"', "3"], ["1\n2", "3"]),
        (["SE", "NA"], ["SE", "NA"]),
        (["null", "None"], ["null", "None"]),
        (["+4412345", "+155512"], ["+4412345", "+155512"]),
        (["1", "12e999"], ["1", "12e999"]),
        (["Nan", "Inf"], ["Nan", "Inf"]),
        (["1", "nan", "1.000000000000000056e-01"], [1.0, math.nan, 0.1]),
        (["1", "", " 2 "], [1, None, 2]),
        ([" a ", ""], [" a ", None]),
        (
            ["2024-01-02", "2024-01-02 03:04:05.5Z"],
            [dt.datetime(2024, 1, 2), dt.datetime(2024, 1, 2, 3, 4, 5, 500_000, dt.UTC)],
        ),
        (["1/13/2024 12:30 AM"], [dt.datetime(2024, 1, 13, 0, 30)]),
    ],
)
def test_a_column_gets_a_type_only_if_no_cell_changes(tmp_path, cells, expected):
    ds = convert_file(tmp_path, "a.csv", "k,x\n" + "".join(f"k,{cell}\n" for cell in cells))
    assert repr([sample.x for sample in ds]) == repr(expected)


@pytest.mark.parametrize(
    ("separator", "cells", "cause"),
    [
        (",", ["01/02/2024", "03/04/2024"], "the day or the month"),
        (",", ["01/02/24"], "no dates of one known spelling"),
        (";", ["1,234", "12"], "decimals or thousands"),
        ("\t", ["1,2", "3"], "no plain numbers"),
        (",", ["\uff11\uff0e\uff15"], "no plain numbers"),
        (",", ["about 5", "1", "2.5", "3", "4"], "'about 5' among numbers"),
        (",", ["$5", "$6.50"], "no plain numbers"),
    ],
)
def test_what_is_ambiguous_stays_text_with_a_warning(tmp_path, separator, cells, cause):
    content = "".join(f"k{separator}{cell}\n" for cell in ["x", *cells])
    with pytest.warns(AtdataWarning, match=f"'x' is read as text.*{cause}"):
        assert [sample.x for sample in convert_file(tmp_path, "a.csv", content)] == cells


def test_the_last_row_of_a_long_file_widens_the_types(tmp_path):
    ds = convert_file(tmp_path, "a.csv", "a,b,c\n" + "1,1,1\n" * 40_000 + ",0.5,007\n")
    assert repr(values([ds[0], ds[-1]])) == repr([(1, 1.0, "1"), (None, 0.5, "007")])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('a,b\n"x\ny",2\n\n3\n4,5\n', "line 5 has 1 cell, but the header"),
        ("a,b\n1,2,3\n4,5,6\n", "line 2 has 3 cells"),
        ('a,b\n1,2\n3,"open\n4,5\n', "line 3: a quote is not closed"),
        (b"a,b\n" + b"1,2\n" * 900_00 + b"caf\xe9,3\n", "line 90,002 is not UTF-8"),
        ("a,b\n1,2\n".encode("utf-16"), "line 1 is not UTF-8"),
        ("a,a\n1,2\n", "names the column 'a' twice"),
        ("5.1,3.5,setosa\n4.9,3.0,setosa\n", "line 1 holds numbers.*header=False"),
        ("a,b\n1,2\na,b\n3,4\n", "line 3 repeats the header"),
        ("text\nhello, you\nso, me\n", "may be a title, or the name of the only column"),
        ("a,b\n", "no rows"),
        ("", "no rows"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_an_error_that_names_the_place(tmp_path, content, message):
    with pytest.raises(FormatError, match=rf"a\.csv.*{message}"):
        convert_file(tmp_path, "a.csv", content)
    assert not (tmp_path / "out").exists()


def test_a_tsv_without_quoting_keeps_its_quotes(tmp_path):
    with pytest.warns(AtdataWarning, match="line 3: a quote is unpaired"):
        ds = convert_file(tmp_path, "a.tsv", 'text\tn\n"Yes"\t1\n"No," she said\t2\n')
    assert values(ds) == [('"Yes"', 1), ('"No," she said', 2)]


@pytest.mark.parametrize("rows", [['1\t"In', "2\tso", '3\tout"'], ['"In\t1', 'out"\t2', "so\t3"]])
def test_two_bare_quotes_in_a_tsv_swallow_no_row(tmp_path, rows):
    with pytest.warns(AtdataWarning, match="line 2: a quote is unpaired"):
        ds = convert_file(tmp_path, "a.tsv", "\n".join(["a\tb", *rows]))
    assert ["\t".join(map(str, row)) for row in values(ds)] == rows


def test_a_mark_for_missing_is_none_in_an_optional_field_that_is_no_text(tmp_path):
    @atdata.packable
    class Row:
        weight: float | None
        country: str | None

    ds = convert_file(tmp_path, "a.csv", "weight;country\n1,5;NA\nn/a;\n", sample_type=Row)
    assert values(ds) == [(1.5, "NA"), (None, None)]


def test_odd_headers_give_fields(tmp_path):
    [sample] = convert_file(tmp_path, "a.csv", ",first name,2019,2020\n0,a,1,2\n")
    assert (sample.column_1, sample["first name"], sample["2020"]) == (0, "a", 2)


def test_one_column_keeps_other_separators_and_missing_values(tmp_path):
    ds = convert_file(tmp_path, "a.csv", 'text\na; b\n""\n"c, d"\ne|f\n')
    assert [sample.text for sample in ds] == ["a; b", None, "c, d", "e|f"]


def test_a_cell_may_be_long(tmp_path):
    assert values(convert_file(tmp_path, "a.csv", f"a,b\n{'x' * 500_000},1\n")) == [("x" * 500_000, 1)]


TEXT = st.text(',;\t|"\n\r é', max_size=5).map("x{}".format)


@settings(max_examples=60)
@given(st.lists(st.tuples(TEXT, TEXT, st.integers(-9, 9)), min_size=1, max_size=5), st.sampled_from(",;\t|"))
def test_what_the_csv_module_writes_comes_back(tmp_path, rows, separator):
    out = io.StringIO()
    csv.writer(out, delimiter=separator).writerows([("a", "b", "c"), *rows])
    assert values(convert_file(tmp_path, "a.csv", out.getvalue())) == rows
