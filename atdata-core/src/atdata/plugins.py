"""Finding plugins, and calling their hooks.

Precedence: run-time plugins (newest first), installed plugins (by name), built-ins. A plugin that is
broken is named in one warning, and the others go on working.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

import pluggy

from atdata import _builtin, hookspecs
from atdata._samples import extensions
from atdata._samples.extensions import Codec, Extensions, FieldType
from atdata._samples.kinds import describe
from atdata._shards.compression import Compression
from atdata._storage import urls
from atdata._storage.source import Source
from atdata.errors import ArgumentError, AtdataError, PluginError, _suggest, _warn

__all__ = ["register", "unregister", "using"]

T = TypeVar("T")
_HOOKS = [name for name in vars(hookspecs) if name.startswith("atdata_")]


@dataclass
class _Plugin:
    name: str
    origin: str
    """One of: run time, installed, built in."""
    value: Any = None
    hooks: dict[str, pluggy.HookImpl] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    def fail(self, problem: str) -> None:
        if problem not in self.failures:
            self.failures.append(problem)
            _warn(f"The plugin '{self.name}' {problem}. Upgrade or uninstall it; the others still work.")


_run_time: list[_Plugin] = []
_installed: list[_Plugin] | None = None
_lock = threading.RLock()


def register(plugin: object) -> None:
    """Add a plugin to this process: a module or an object with functions marked `@atdata.hookimpl`."""
    name = getattr(plugin, "__name__", type(plugin).__name__)
    try:
        hooks = _hooks_of(plugin)
    except PluginError as error:
        raise PluginError(f"The plugin '{name}' {error}.") from None
    unregister(plugin)
    _run_time.insert(0, _Plugin(name, "run time", plugin, hooks))
    _extensions.cache_clear()


def unregister(plugin: object) -> None:
    """Undo `register`. Datasets that are already loaded keep what the plugin gave them."""
    _run_time[:] = [known for known in _run_time if known.value is not plugin]
    _extensions.cache_clear()


@contextmanager
def using(plugin: T) -> Iterator[T]:
    """Register a plugin for the length of a `with` block."""
    there = any(known.value is plugin for known in _run_time)
    register(plugin)
    try:
        yield plugin
    finally:
        if not there:
            unregister(plugin)


def _hooks_of(plugin: object) -> dict[str, pluggy.HookImpl]:
    # A manager for each plugin, so that what pluggy finds wrong is known to be that plugin's.
    manager = pluggy.PluginManager("atdata")
    manager.add_hookspecs(hookspecs)
    try:
        manager.register(plugin)
    except pluggy.PluginValidationError as error:
        raise PluginError(f"has a hook with the wrong arguments: {' '.join(str(error).split())}") from None
    hooks = {}
    for caller in manager.get_hookcallers(plugin) or ():
        for implementation in caller.get_hookimpls():
            if caller.name not in _HOOKS and not implementation.optionalhook:
                raise PluginError(
                    f"has the unknown hook '{caller.name}'.{_suggest(caller.name, _HOOKS)}".rstrip(".?")
                )
            if implementation.wrapper or implementation.hookwrapper:
                raise PluginError(f"wraps '{caller.name}', but hooks can only be answered")
            hooks[caller.name] = implementation
    unmarked = [name for name in dir(plugin) if name in _HOOKS and name not in hooks]
    if unmarked:
        raise PluginError(f"defines '{unmarked[0]}' without @atdata.hookimpl")
    if isinstance(plugin, type) and any(
        "self" in i.function.__code__.co_varnames[:1] for i in hooks.values()
    ):
        raise PluginError("is a class, where an instance of it is needed")
    return hooks


def _all() -> list[_Plugin]:
    global _installed
    with _lock:
        if _installed is None:
            from importlib.metadata import entry_points  # Slow to import.

            # A workspace can list an entry point twice.
            points = {(point.name, point.value): point for point in entry_points(group="atdata")}
            installed = [_Plugin(name, "installed") for name, _ in sorted(points)]
            built_in = [_Plugin(name, "built in", p, _hooks_of(p)) for name, p in _builtin.PLUGINS.items()]
            # Set first, since importing a plugin may itself call hooks.
            _installed = installed + built_in
            failed = [
                (plugin, _load(plugin, points[key]))
                for plugin, key in zip(installed, sorted(points), strict=True)
            ]
            _extensions.cache_clear()
            for plugin, problem in failed:
                if problem:
                    plugin.fail(problem)
    return [*_run_time, *_installed]


def _load(plugin: _Plugin, point: Any) -> str | None:
    try:
        plugin.value = point.load()
        plugin.hooks = _hooks_of(plugin.value)
    except PluginError as error:
        return str(error)
    except (Exception, SystemExit) as error:
        return f"failed to import ({type(error).__name__}: {error})"
    return None


def _failures() -> str:
    """Sentences for a "nothing handles this" error: the plugin that would have may be a broken one."""
    return "".join(f" The plugin '{p.name}' {problem}." for p in _all() for problem in p.failures)


def _answers(hook: str, kind: type[T], many: bool, **arguments: Any) -> Iterator[tuple[_Plugin, T]]:
    for plugin in _all():
        if (implementation := plugin.hooks.get(hook)) is None:
            continue
        try:
            answer = implementation.function(*(arguments[name] for name in implementation.argnames))
            several = many and isinstance(answer, Iterable) and not isinstance(answer, str | Mapping)
            several = many and isinstance(answer, Iterable) and not isinstance(answer, str | Mapping)
            items = list(answer) if several else [] if answer is None else [answer]
        except AtdataError:
            raise
        except Exception as error:
            if plugin.origin == "built in":
                raise
            plugin.fail(f"failed in {hook} ({type(error).__name__}: {error})")
            continue
        for item in items:
            if not isinstance(item, kind) or item == "":
                plugin.fail(f"answered {hook} with {describe(item)}, which is no {kind.__name__}")
            elif many and not isinstance(getattr(item, "name", None), str):
                plugin.fail(f"answered {hook} with a {type(item).__name__} that has no name")
            else:
                yield plugin, item


def _first(hook: str, kind: type[T], **arguments: Any) -> tuple[_Plugin, T] | None:
    return next(_answers(hook, kind, False, **arguments), None)


def _every(hook: str, kind: type[T]) -> list[T]:
    return [item for _, item in _answers(hook, kind, True)]


def _source(url: str, options: dict[str, Any]) -> Source:
    found = _first("atdata_source", Source, url=url, options=options)
    if found is None:
        raise ArgumentError(
            f"Nothing reads {urls.redact(url)}: no plugin knows '{urls.scheme(url)}://'. Check the scheme, "
            f"or install a plugin for it.{_failures()}"
        )
    return found[1]


def _compressions() -> list[Compression]:
    return _every("atdata_compressions", Compression)


@cache
def _extensions() -> Extensions:
    claims: dict[str, list[tuple[_Plugin, Codec]]] = {}
    for plugin, codec in _answers("atdata_codecs", Codec, True):
        claims.setdefault(codec.name.lower(), []).append((plugin, codec))
    conflicts = {}
    for name, claimants in claims.items():
        # A plugin may take over a built-in codec. Between two plugins, a choice would be a guess.
        rivals = [f"'{plugin.name}'" for plugin, _ in claimants if plugin.origin != "built in"]
        if len(rivals) > 1:
            conflicts[name] = (
                f"The plugins {' and '.join(rivals)} both provide the codec '{name}'. Remove one."
            )
    codecs = {name: claimants[0][1] for name, claimants in claims.items()}
    field_types = tuple(_every("atdata_field_types", FieldType))
    return Extensions(codecs, field_types, conflicts, _failures())


extensions.current = _extensions
