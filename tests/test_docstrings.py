"""Each public name has a docstring that explains every argument. The API reference is drawn from them."""

import ast
import dataclasses
import importlib
import inspect
import itertools
import re
import textwrap

import pytest

import atdata
from atdata._reading.iterator import DatasetIterator
from atdata_names import Entry

MODULES = [
    "atdata",
    *(
        f"atdata.{name}"
        for name in [
            "errors",
            "kit",
            "local",
            "media",
            "plugins",
            "ray",
            "testing",
            "text",
            "torch",
            "transformers",
        ]
    ),
]


HANDLES = {"atdata.kit.Destination", "atdata.kit.Plan"}
"""A plugin gets these from the kit and passes them back, so their methods are not in the reference."""


def is_ours(value):
    return str(getattr(value, "__module__", "")).startswith("atdata")


def public_names(module):
    names = {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}
    if module is atdata:  # Users get instances of the last two, and have no need to import them.
        names |= {"atdata.S3Source": atdata.S3Source, "DatasetIterator": DatasetIterator, "Entry": Entry}
    return names.items()


def members(cls):
    """The public methods and properties that atdata gives a class, each with its docstring.

    An override without one means what the method of its base class means.
    """
    for name in dir(cls):
        if name.startswith(("_", "test_")):
            continue
        versions = [function_of(vars(base)[name]) for base in cls.__mro__ if name in vars(base)]
        if not versions or not inspect.isfunction(versions[0]) or not is_ours(versions[0]):
            continue
        documented = next((each for each in versions if each.__doc__), versions[0])
        if is_ours(documented):
            yield name, documented


def function_of(member):
    for attribute in ("fget", "func", "__func__"):
        member = getattr(member, attribute, member)
    return member


def docstring(value):
    """What was written, and not the signature that a dataclass or a named tuple gives a class without one."""
    text = value.__doc__ or ""
    return "" if inspect.isclass(value) and text.startswith(f"{value.__name__}(") else text


def arguments(value):
    if inspect.isclass(value):
        made_by_us = (
            is_ours(value.__init__) or dataclasses.is_dataclass(value) or hasattr(value, "__match_args__")
        )
        if not made_by_us or getattr(value, "_is_protocol", False):
            return []
    parameters = inspect.signature(value).parameters.values()
    return [each.name for each in parameters if each.name not in ("self", "cls") and each.name[0] != "_"]


def described_fields(cls):
    """The fields that have a docstring on the line below."""
    body = ast.parse(textwrap.dedent(inspect.getsource(cls))).body[0].body
    return [
        field.target.id
        for field, below in itertools.pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(getattr(below, "value", None), ast.Constant)
        if isinstance(below, ast.Expr)
    ]


def explained(value):
    """The words that stand in backticks, or before a colon at the start of a line, as under `Args:`."""
    text = docstring(value)
    words = re.findall(r"`\**(\w+)[^`]*`", text) + re.findall(r"^\s+\**(\w+):", text, re.MULTILINE)
    if inspect.isclass(value):
        words += described_fields(value)
        if "__init__" not in vars(value):
            words += [word for base in filter(is_ours, value.__bases__) for word in explained(base)]
    return words


def faults(name, value):
    if not docstring(value):
        yield f"{name} has no docstring"
    elif name not in HANDLES:
        if missing := [each for each in arguments(value) if each not in explained(value)]:
            yield f"{name} doesn't explain {', '.join(missing)}"
        for member, function in members(value) if inspect.isclass(value) else ():
            yield from faults(f"{name}.{member}", function)


@pytest.mark.slow
@pytest.mark.parametrize("module", MODULES)
def test_each_public_name_explains_its_arguments(module):
    names = public_names(importlib.import_module(module))
    checked = [(name, value) for name, value in names if inspect.isclass(value) or inspect.isfunction(value)]
    assert checked
    assert [fault for name, value in checked for fault in faults(name, value)] == []


def test_a_missing_docstring_or_argument_is_found():
    def terse(path, seed, *, epoch):
        """Read `path` in some epoch.

        Args:
            seed: Fixes the order.
        """

    assert list(faults("terse", terse)) == ["terse doesn't explain epoch"]
    assert list(faults("bare", lambda: None)) == ["bare has no docstring"]
