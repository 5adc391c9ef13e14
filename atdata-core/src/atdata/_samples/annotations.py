"""Resolving a class's annotations, which may be text, aliases, or wrapped in `Annotated`."""

from __future__ import annotations

import inspect
import re
import sys
from types import ModuleType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from atdata._samples.extensions import FieldType
from atdata._samples.markers import Member, Pad, Ragged
from atdata.errors import SchemaError

_NAMEABLE = (type, ModuleType, Member, Pad, Ragged, FieldType, int, float, str)


def keep_names(cls: type) -> None:
    """Keep with a class that is being defined what its annotations name.

    Those names are gone once a function returns, and are never there in a worker that got the class by value.
    """
    scope = _scope_of(cls)
    if sys.version_info >= (3, 14):
        import annotationlib

        written = annotationlib.get_annotations(cls, format=annotationlib.Format.STRING)
    else:
        written = inspect.get_annotations(cls)
    names = {
        word: scope[word]
        for word in re.findall(r"\w+", " ".join(map(str, written.values())))
        if word in scope
        and (isinstance(scope[word], _NAMEABLE) or type(scope[word]).__module__ in ("typing", "types"))
    }
    cls.__atdata_names__ = vars(cls).get("__atdata_names__", {}) | names  # type: ignore[attr-defined]


def _scope_of(cls: type) -> dict[str, Any]:
    """Return the names that the class statement saw. A metaclass's frames may lie in between."""
    frame = sys._getframe()
    # `exec` without a module's name gives its classes that of the builtins.
    while frame.f_back and frame.f_globals.get("__name__", "builtins") != cls.__module__:
        frame = frame.f_back
    return {**frame.f_globals, **frame.f_locals}


def hints_of(cls: type) -> dict[str, Any]:
    names: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        names |= {name: value for name, value in vars(base).items() if isinstance(value, type)}
        names |= vars(base).get("__atdata_names__", {}) | {base.__name__: base}
    try:
        return get_type_hints(cls, localns=names, include_extras=True)
    except (NameError, TypeError, AttributeError, SyntaxError) as error:
        raise SchemaError(
            f"The annotations of {cls.__name__} can't be resolved: {error}. "
            "Import or define that name before the class, outside `if TYPE_CHECKING`."
        ) from error


def behind_alias(annotation: Any) -> Any:
    """Return what a `NewType` or a `type` statement stands for, and anything else as it is."""
    if get_args(annotation):
        return annotation
    return getattr(annotation, "__supertype__", getattr(annotation, "__value__", annotation))


def marks_of(annotation: Any) -> list[Any]:
    """Return what stands beside the type in `Annotated`."""
    if (meant := behind_alias(annotation)) is not annotation:
        return marks_of(meant)
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return [*arguments[1:], *marks_of(arguments[0])]
    return [mark for option in arguments for mark in marks_of(option)] if origin in (Union, UnionType) else []
