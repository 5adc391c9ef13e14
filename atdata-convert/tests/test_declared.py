"""Converting to a type that the user gives."""

import datetime as dt
import enum
from typing import Annotated, Literal

import numpy as np
import pytest
from numpy.typing import NDArray

import atdata
from atdata.errors import AtdataWarning
from support.converting import convert_file, jsonl, values


class Mood(enum.Enum):
    GOOD = "good"


@atdata.packable
class Span:
    bounds: tuple[int, int]


@atdata.packable
class Doc:
    tokens: NDArray[np.uint8]
    weights: NDArray[np.float32]
    spans: list[Span]
    mood: Mood
    day: dt.date
    counts: dict[int, float]
    note: str = "none"


GOOD = {
    "tokens": [1, 255],
    "weights": [0.1, 2],
    "spans": [{"bounds": [0, 1]}],
    "mood": "good",
    "day": "2024-01-02",
    "counts": {"3": 1},
}


def test_json_fills_fields_that_it_has_no_spelling_for(tmp_path):
    convert_file(tmp_path, "a.jsonl", jsonl([GOOD]), sample_type=Doc)
    [doc] = atdata.load_dataset(tmp_path / "out", Doc, split="train")
    arrays = np.uint8([1, 255]), np.float32([0.1, 2])
    assert repr(doc) == repr(Doc(*arrays, [Span((0, 1))], Mood.GOOD, dt.date(2024, 1, 2), {3: 1.0}))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("tokens", [256]),
        ("tokens", [1.5]),
        ("tokens", [[1], [1, 2]]),
        ("tokens", [1, "2"]),
        ("weights", [1e300]),
        ("weights", [2**24 + 1]),
        ("spans", [{"bounds": [0]}]),
        ("mood", "bad"),
        ("day", None),
        ("note", 7),
    ],
)
def test_a_value_that_would_change_is_an_error_with_its_line(tmp_path, name, value):
    with pytest.raises(atdata.SchemaError, match=rf"a\.jsonl, line 2: field '{name}"):
        convert_file(tmp_path, "a.jsonl", jsonl([GOOD, GOOD | {name: value}]), sample_type=Doc)


@atdata.packable
class Order:
    code: str
    count: int
    size: Literal["1", "2"]
    paid: bool
    day: dt.date
    tags: list[str]
    price: float | None


HEADER = "code,count,size,paid,day,tags,price\n"


def test_cells_are_read_as_their_field_declares(tmp_path):
    content = HEADER + '12,007,1,1,25/12/2024,"[""a""]",3\n,2.0,2,0,01/02/2024,[],\n'
    assert repr(values(convert_file(tmp_path, "a.csv", content, sample_type=Order))) == repr(
        [
            ("12", 7, "1", True, dt.date(2024, 12, 25), ["a"], 3.0),
            ("", 2, "2", False, dt.date(2024, 2, 1), [], None),
        ]
    )


@pytest.mark.parametrize("count", ["NA", "1.5", ""])
def test_a_cell_that_does_not_fit_is_an_error_with_its_line(tmp_path, count):
    content = HEADER + f"a,1,1,1,2024-01-02,[],1\n\na,{count},1,1,2024-01-02,[],1\n"
    with pytest.raises(atdata.SchemaError, match=r"a\.csv, line 4: field 'count' is .*Order declares int"):
        convert_file(tmp_path, "a.csv", content, sample_type=Order)


def test_columns_without_a_field_are_named(tmp_path):
    with pytest.warns(AtdataWarning, match="Span has no field for: 'extra'"):
        ds = convert_file(tmp_path, "a.jsonl", jsonl([{"bounds": [1, 2], "extra": 1}]), sample_type=Span)
    assert values(ds) == [((1, 2),)]


def test_a_field_can_give_the_key(tmp_path):
    @atdata.packable
    class Named:
        id: Annotated[str, atdata.Member("__key__")]

    assert values(convert_file(tmp_path, "a.csv", "id\nx\ny\n", sample_type=Named)) == [("x",), ("y",)]
    with pytest.raises(atdata.SchemaError, match="line 3: the key 'x' comes twice"):
        convert_file(tmp_path, "a.csv", "id\nx\nx\n", sample_type=Named)
