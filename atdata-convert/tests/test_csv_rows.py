"""Which rows of a CSV file are data, and what its numbers mean."""

import datetime as dt

import pytest

import atdata
from atdata.errors import ArgumentError, AtdataWarning, FormatError
from support.converting import convert_file

BODY = "a,1\nb,2\nc,3\nd,4\n"


def column(tmp_path, content, name="n", **options):
    return [sample[name] for sample in convert_file(tmp_path, "a.csv", content, **options)]


@pytest.mark.parametrize("gap", ["NA", "n/a", "null", "#DIV/0!", "#VALUE!"])
def test_a_word_for_a_gap_is_none_among_typed_cells_and_text_among_text(tmp_path, gap):
    ds = convert_file(tmp_path, "a.csv", f"n,day,name\n1.5,2024-01-02,x\n{gap},{gap},{gap}\n")
    assert [tuple(sample.values()) for sample in ds] == [(1.5, dt.date(2024, 1, 2), "x"), (None, None, gap)]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("price;n\n2,50;1.234\n3,75;12.500\n1,20;999\n", [1234, 12500, 999]),
        ("price;n\n2,50;1.250,75\n3,75;12,5\n", [1250.75, 12.5]),
        ("price;n\n2,50;1,234\n3,75;12\n", [1.234, 12.0]),
        ("k;n\nx;1.234.567\ny;1.234\n", [1234567, 1234]),
        ("k;n\nx;1.234\ny;2.500\n", [1.234, 2.5]),
        ('price,n\n2.5,"1,250.75"\n3.75,12.5\n', [1250.75, 12.5]),
        ('price,n\n2.5,"1,250"\n3.75,12\n', [1250, 12]),
        ('k,n\nx,"1,250,000"\ny,12\n', [1250000, 12]),
    ],
)
def test_thousands_are_read_where_another_cell_settles_the_notation(tmp_path, content, expected):
    assert repr(column(tmp_path, content)) == repr(expected)


@pytest.mark.parametrize("label", ["Total", "GRAND TOTAL:"])
def test_a_last_row_of_totals_is_left_out(tmp_path, label):
    with pytest.warns(AtdataWarning, match="row of totals on line 6"):
        assert column(tmp_path, f"item,n\n{BODY}{label},10\n") == [1, 2, 3, 4]
    assert column(tmp_path, f"item,n\n{BODY}{label},10\n", header=True) == [1, 2, 3, 4, 10]


@pytest.mark.parametrize(
    ("content", "remedy", "options"),
    [
        (f"item,n\n,kg\n{BODY}", r"skip_rows=\[2\]", {"skip_rows": [2]}),
        (f"Details,Values\nitem,n\n{BODY}", r"skip_rows=\[1\]", {"skip_rows": 1}),
        (f"item,n\n{BODY}Mean,unknown\n", r"skip_rows=\[6\]", {"skip_rows": [6]}),
        (BODY, "header=False", {"header": ["item", "n"]}),
    ],
)
def test_a_row_that_may_be_no_data_is_refused_with_the_option_that_settles_it(
    tmp_path, content, remedy, options
):
    with pytest.raises(FormatError, match=remedy):
        column(tmp_path, content)
    assert column(tmp_path, content, **options) == [1, 2, 3, 4]


@pytest.mark.parametrize(
    "content", ["ham,hi\nspam,win\nham,so\n", "x,2024-01-02\ny,2024-01-03\nz,2024-01-04\n"]
)
def test_a_header_that_is_like_the_rows_is_refused(tmp_path, content):
    with pytest.raises(FormatError, match=r"line 1 has .* like the values"):
        convert_file(tmp_path, "a.csv", content)
    assert len(column(tmp_path, content, "column_1", header=False)) == 3
    assert len(convert_file(tmp_path, "a.csv", content, header=True)) == 2


def test_one_column_with_commas_is_not_taken_for_a_table_below_a_title(tmp_path):
    with pytest.raises(FormatError, match="in quotes"):
        convert_file(tmp_path, "a.csv", "Review text\nnice\ngood, very good\nbad, so bad\nwell, fine\n")


@pytest.mark.parametrize(
    "options", [{"header": "yes"}, {"header": []}, {"skip_rows": -1}, {"skip_rows": [0]}]
)
def test_a_wrong_option_is_refused(tmp_path, options):
    with pytest.raises(ArgumentError, match=next(iter(options))):
        atdata.convert([{"n": 1}], tmp_path / "out", **options)
