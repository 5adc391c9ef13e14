from __future__ import annotations

import datetime as dt
import enum
import pickle
import subprocess
import sys
from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING, Annotated, NewType

import numpy as np
import numpy.typing as npt
import pytest
from numpy.typing import NDArray

import atdata
from support.typed_data import assert_identical

if TYPE_CHECKING:
    from decimal import Decimal

UserId = NewType("UserId", int)


@atdata.packable
class Early:
    later: Later | None


@atdata.packable
class Later:
    bare: NDArray
    typed: npt.NDArray[np.float32]
    plain: np.ndarray
    user: UserId
    date: date = dt.date(2020, 1, 1)


def test_annotations_as_text_resolve_even_to_a_class_defined_later():
    sample = Early(Later(np.arange(2), np.ones(2, np.float32), np.zeros(1), UserId(7)))
    assert_identical(Early.from_bytes(sample.packed), sample)
    sample.later.typed = np.ones(2)
    with pytest.raises(atdata.SchemaError, match=r"'later\.typed' is an array of float64"):
        _ = sample.packed


def local_types():
    filler = -1

    class Mood(enum.Enum):
        GOOD = "good"

    @dataclass(slots=True)
    class Leaf(atdata.PackableSample):
        mood: Mood

    @atdata.packable
    class Tree:
        tokens: Annotated[NDArray, atdata.Pad(filler)]
        leaf: Leaf
        children: list[Tree]

    return Tree, Leaf(Mood.GOOD)


def test_classes_local_to_a_function_work_after_it_returns_and_in_another_process(tmp_path):
    Tree, leaf = local_types()
    trees = [Tree(np.arange(n), leaf, [Tree(np.arange(1), leaf, [])]) for n in (1, 2)]
    dataset = atdata.write_dataset(trees, tmp_path)["train"]
    assert_identical(list(dataset), trees)
    program = (
        "import pickle, sys; batch = next(pickle.load(sys.stdin.buffer).ordered(2));"
        "print(batch.tokens.tolist(), batch.children[0][0].leaf.mood.name)"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], input=pickle.dumps(dataset))
    assert printed == b"[[0, -1], [0, 1]] GOOD\n"


def test_a_class_sent_by_value_keeps_its_required_fields_and_its_own_constructor(tmp_path):
    @atdata.packable
    class Doubled:
        n: int

        def __init__(self, n):
            self.n = 2 * n

    program = """
import pickle, sys, atdata
dataset = pickle.load(sys.stdin.buffer)
print(dataset.sample_type.from_bytes(dataset[0].packed).n)
try:
    dataset.sample_type.from_bytes(b"\\x80")
except atdata.SchemaError as error:
    print(error)
"""
    sent = pickle.dumps(atdata.write_dataset([Doubled(1)], tmp_path)["train"])
    assert subprocess.check_output([sys.executable, "-c", program], input=sent).startswith(
        b"2\nfield 'n' is missing"
    )


@pytest.mark.parametrize("namespace", [{}, {"__name__": "cell"}])
def test_a_class_from_exec_resolves(namespace):
    namespace = dict(namespace)
    exec("import atdata, numpy\n@atdata.packable\nclass A:\n    x: numpy.ndarray", namespace)
    sample = namespace["A"](np.arange(2))
    assert sample.from_bytes(sample.packed) == sample


def test_a_name_that_only_type_checkers_know_is_explained():
    @atdata.packable
    class Price:
        amount: Decimal

    with pytest.raises(atdata.SchemaError, match=r"Price.*Decimal.*TYPE_CHECKING"):
        _ = Price(1).packed


@pytest.mark.skipif(sys.version_info < (3, 12), reason="The type statement came with Python 3.12.")
def test_type_statements_stand_for_their_value():
    scope = {"Annotated": Annotated, "NDArray": NDArray, "atdata": atdata}
    exec("type Tokens = Annotated[NDArray, atdata.Pad(0)]\ntype Nest = list[Nest]", scope)
    Tokens, Nest = scope["Tokens"], scope["Nest"]

    @atdata.packable
    class Line:
        tokens: Tokens

    @atdata.packable
    class Endless:
        nest: Nest

    assert atdata.SampleBatch([Line(np.ones(1)), Line(np.ones(2))]).tokens.tolist() == [[1, 0], [1, 1]]
    with pytest.raises(atdata.SchemaError, match="alias that holds itself"):
        _ = Endless([]).packed
