"""A mypy plugin that shows what `@atdata.packable` adds to a class, such as `row["label"]` and `packed`.

A decorator can't declare that by itself. Set `plugins = atdata.kit.mypy` in mypy's configuration.
"""

from __future__ import annotations

from collections.abc import Callable

from mypy.nodes import TypeInfo
from mypy.plugin import ClassDefContext, Plugin
from mypy.plugins.dataclasses import dataclass_tag_callback
from mypy.types import Instance

from atdata._samples.sample import PackableSample, packable

__all__ = ["plugin"]


class _Packables(Plugin):
    def get_class_decorator_hook(self, fullname: str) -> Callable[[ClassDefContext], None] | None:
        return _add_base if fullname == f"{packable.__module__}.{packable.__name__}" else None


def _add_base(context: ClassDefContext) -> None:
    dataclass_tag_callback(context)  # This hook takes the place of mypy's own for a dataclass.
    info, name = context.cls.info, f"{PackableSample.__module__}.{PackableSample.__name__}"
    found = context.api.lookup_fully_qualified_or_none(name)
    if found and isinstance(base := found.node, TypeInfo) and base not in info.mro:
        info.bases = [*(own for own in info.bases if own.type is not info.mro[-1]), Instance(base, [])]
        info.mro.insert(-1, base)


def plugin(version: str) -> type[Plugin]:
    """Return the plugin's class. mypy calls this with its own `version`."""
    return _Packables
