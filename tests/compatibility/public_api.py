"""Lists the public API, a line for each name, hook and flag. Run it to rewrite the snapshot."""

import importlib
import inspect
from pathlib import Path

import typer

import atdata
from atdata._reading.iterator import DatasetIterator
from atdata_cli._commands import app
from atdata_names import Entry

SNAPSHOT = Path(__file__).with_suffix(".txt")
MODULES = [
    "",
    ".errors",
    ".hookspecs",
    ".local",
    ".media",
    ".plugins",
    ".ray",
    ".testing",
    ".text",
    ".torch",
    ".transformers",
]
PRIVATE_BASES = ("ABC", "Generic", "Loop")
PROTOCOLS = {"__init__", "__len__", "__iter__", "__next__", "__getitem__", "__bool__", "__enter__"}


def signature(function):
    found = inspect.signature(function)
    bare = [parameter.replace(annotation=parameter.empty) for parameter in found.parameters.values()]
    return str(found.replace(parameters=bare, return_annotation=found.empty))


def class_lines(name, cls):
    bases = [base.__name__ for base in cls.__mro__[1:-1] if base.__name__[0] != "_"]
    yield f"{name}: {', '.join(base for base in bases if base not in PRIVATE_BASES) or 'object'}"
    members = {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("atdata"):
            members |= dict.fromkeys(inspect.get_annotations(base)) | dict(vars(base))
    for member, value in members.items():
        if (member[0] != "_" or member in PROTOCOLS) and not member.startswith("test_"):
            function = getattr(value, "__func__", value)
            abstract = " (abstract)" * getattr(value, "__isabstractmethod__", False)
            yield f"{name}.{member}{signature(function) if inspect.isfunction(function) else ''}{abstract}"


def command_lines(name, command):
    yield name
    for parameter in command.params:
        yield f"{name} {' '.join(parameter.opts + parameter.secondary_opts)}"
    for word, below in getattr(command, "commands", {}).items():
        yield from command_lines(f"{name} {word}", below)


def public_names():
    names = {"atdata.S3Source": atdata.S3Source}
    for module in (importlib.import_module(f"atdata{suffix}") for suffix in MODULES):
        hooks = [name for name in vars(module) if name.startswith("atdata_")]
        names |= {f"{module.__name__}.{name}": getattr(module, name) for name in [*module.__all__, *hooks]}
    return names


def current():
    # Users get instances of these two, and have no need to import them.
    returned = {"DatasetIterator": DatasetIterator, "Entry": Entry}
    lines = list(command_lines("$ atdata", typer.main.get_command(app)))
    for name, value in (public_names() | returned).items():
        if inspect.isclass(value):
            lines += [
                line for line in class_lines(name, value) if name not in returned or "__init__" not in line
            ]
        else:
            lines.append(name + (signature(value) if inspect.isfunction(value) else ""))
    return sorted(set(lines))


if __name__ == "__main__":
    SNAPSHOT.write_text("\n".join(current()) + "\n")
