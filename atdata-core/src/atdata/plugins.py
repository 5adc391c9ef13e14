"""Finding plugins, and calling their hooks.

Precedence: run-time plugins (newest first), installed plugins (by name), built-ins; `tryfirst` and
`trylast` overrule it. A plugin that is broken is named in one warning, and the others go on working.
"""

from __future__ import annotations

import importlib
import inspect
import re
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cache
from typing import Any, TypeVar

import cloudpickle
import pluggy

from atdata import _builtin, hookspecs
from atdata._samples import extensions
from atdata._samples.extensions import Codec, Extensions, FieldType
from atdata._samples.mismatch import describe
from atdata._shards.compression import Compression
from atdata._shards.format import ShardFormat
from atdata._storage import urls
from atdata._storage.remote import scrub
from atdata._storage.source import Source
from atdata.errors import ArgumentError, AtdataError, PluginError, _warn

__all__ = ["register", "unregister", "using"]

T = TypeVar("T")
_HOOKS = [name for name in vars(hookspecs) if name.startswith("atdata_")]
_GROUPS = {"atdata": "installed", "atdata.defaults": "built in"}
"""The groups of entry points. The second has our plugins that any other may overrule, such as HTTP."""


@dataclass(eq=False)
class _Plugin:
    name: str
    origin: str
    """One of: run time, installed, built in."""
    value: Any = None
    hooks: dict[str, pluggy.HookImpl] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    def fail(self, what: str, detail: str = "") -> None:
        # Once for each `what`: a broken split rule fails for every shard, each time in other words.
        if not any(failure.startswith(what) for failure in self.failures):
            self.failures.append(what + detail)
            remedy = "Fix or unregister it" if self.origin == "run time" else "Upgrade or uninstall it"
            _warn(f"The plugin '{self.name}' {what}{detail}. {remedy}; the others still work.")


_run_time: list[_Plugin] = []
_installed: list[_Plugin] | None = None
_unloaded: list[tuple[_Plugin, Any]] = []
"""Installed plugins that are still to be imported, with their entry points."""
_lock = threading.RLock()


def register(plugin: object) -> None:
    """Add a `plugin` to this process: a module or an object with functions marked `@atdata.hookimpl`."""
    name = getattr(plugin, "__name__", type(plugin).__name__)
    try:
        hooks = _hooks_of(plugin)
    except PluginError as error:
        raise PluginError(f"The plugin '{name}' {error}.") from None
    with _lock:
        unregister(plugin)
        _run_time.insert(0, _Plugin(name, "run time", plugin, hooks))
        _resolve.cache_clear()


def unregister(plugin: object) -> None:
    """Undo `register` for a `plugin`. Datasets that are already loaded keep what it gave them."""
    with _lock:
        _run_time[:] = [known for known in _run_time if known.value is not plugin]
        _resolve.cache_clear()


@contextmanager
def using(plugin: T) -> Iterator[T]:
    """Register a `plugin` for the length of a `with` block. Other threads see it too."""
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
                raise _unknown_hook(caller.name)
            if implementation.wrapper or implementation.hookwrapper:
                raise PluginError(f"wraps '{caller.name}', but hooks can only be answered")
            hooks[caller.name] = implementation
    for name in dir(plugin):
        function = inspect.getattr_static(plugin, name, None) if name.startswith("atdata_") else None
        if not inspect.isroutine(function):
            continue
        if not hasattr(getattr(plugin, name), "atdata_impl"):
            if name in _HOOKS:
                raise PluginError(f"defines '{name}' without @atdata.hookimpl")
            if get_close_matches(name, _HOOKS, cutoff=0.8):
                raise _unknown_hook(name)
        if isinstance(plugin, type) and "self" in inspect.signature(getattr(plugin, name)).parameters:
            raise PluginError("is a class, where an instance of it is needed")
    if not hooks:
        raise PluginError("has no function marked @atdata.hookimpl")
    return hooks


def _unknown_hook(name: str) -> PluginError:
    [nearest] = get_close_matches(name, _HOOKS, n=1, cutoff=0)
    return PluginError(f"has the unknown hook '{name}' (the nearest is '{nearest}')")


def _all() -> list[_Plugin]:
    global _installed
    with _lock:
        if _installed is None:
            from importlib.metadata import entry_points  # Slow to import.

            found, _unloaded[:] = entry_points(), []
            for group, origin in _GROUPS.items():
                # A workspace can list an entry point twice.
                points = {(point.name, point.value): point for point in found.select(group=group)}
                _unloaded.extend((_Plugin(key[0], origin), points[key]) for key in sorted(points))
            modules = {name: importlib.import_module(module) for name, module in _builtin.PLUGINS.items()}
            built_in = [_Plugin(name, "built in", p, _hooks_of(p)) for name, p in modules.items()]
            _installed = [plugin for plugin, _ in _unloaded] + built_in
        _load()
        # One plugin that is both installed and registered is not its own rival.
        return [*_run_time, *(p for p in _installed if all(p.value is not own.value for own in _run_time))]


def _load() -> None:
    """Import the installed plugins. Importing one may itself call hooks, and so come back here."""
    problems = []
    for entry in list(_unloaded):
        plugin, point = entry
        # Its hooks may lie further down in a module that is being imported right now.
        importing = getattr(getattr(sys.modules.get(point.module), "__spec__", None), "_initializing", False)
        if importing or entry not in _unloaded:
            continue
        try:
            plugin.value = point.load()
            plugin.hooks = _hooks_of(plugin.value)
        except PluginError as error:
            problems.append((plugin, str(error)))
        except (Exception, SystemExit) as error:
            problems.append((plugin, f"failed to import{_cause(error)}"))
        _unloaded[:] = [other for other in _unloaded if other is not entry]
        _resolve.cache_clear()
    for plugin, problem in problems:
        plugin.fail(problem)


def _cause(error: BaseException) -> str:
    return f" ({type(error).__name__}: {scrub(str(error))})"


def _failures() -> str:
    """Sentences for a "nothing handles this" error: the plugin that would have may be a broken one."""
    return "".join(f" The plugin '{p.name}' {problem}." for p in _all() for problem in p.failures)


def _answers(hook: str, kind: type[T], many: bool, **arguments: Any) -> Iterator[tuple[_Plugin, T]]:
    asked = [(plugin, plugin.hooks[hook]) for plugin in _all() if hook in plugin.hooks]
    for plugin, implementation in sorted(asked, key=lambda pair: pair[1].trylast - pair[1].tryfirst):
        # pluggy leaves out parameters that have a default, which would silently never be passed.
        named = {name: arguments[name] for name in implementation.kwargnames if name in arguments}
        try:
            answer: Any = implementation.function(
                *(arguments[name] for name in implementation.argnames), **named
            )
            several = many and isinstance(answer, Iterable) and not isinstance(answer, str | Mapping)
            items = list(answer) if several else [] if answer is None else [answer]
        except Exception as error:
            # One of our errors about a given URL or name is the plugin's answer, not its failure.
            if plugin.origin == "built in" or (isinstance(error, AtdataError) and not many):
                raise
            plugin.fail(f"failed in {hook}", _cause(error))
            continue
        for item in items:
            if not isinstance(item, kind) or item == "":
                plugin.fail(f"answered {hook} with", f" {_described(item)}, which is no {kind.__name__}")
            elif many and plugin.origin != "built in" and (flaw := _flaw(item, hook)):
                plugin.fail(f"answered {hook} with a {type(item).__name__} that {flaw}")
            else:
                yield plugin, item


def _described(item: Any) -> str:
    return f"the class {item.__name__} itself" if isinstance(item, type) else scrub(describe(item))


def _flaw(item: Any, hook: str) -> str | None:
    """Find now what would later break datasets that make no use of this item."""
    name = getattr(
        item, {"atdata_operations": "operation", "atdata_commands": "__name__"}.get(hook, "name"), None
    )
    if not isinstance(name, str) or not name:
        return "has no name"
    if isinstance(item, Codec) and not re.fullmatch("[a-z0-9_-]+", name):
        return f"is named {name!r}, where a member's extension in lower case is needed, without the dot"
    if hook in ("atdata_compressions", "atdata_importers", "atdata_shard_formats"):
        suffixes = getattr(item, "suffixes", None)
        listed = suffixes if isinstance(suffixes, tuple | list) else ()
        if not listed or not all(re.fullmatch(r"[a-z0-9_.-]+", str(suffix)) for suffix in listed):
            return f"has the suffixes {suffixes!r}, where a tuple of endings in lower case is needed"
    if isinstance(item, FieldType):
        try:
            if item.for_annotation(type("Unheard", (), {})) or item.for_name(""):
                return "claims every type"
        except Exception as error:
            return f"can't tell its annotation{_cause(error)}"
    if isinstance(item, Codec | FieldType | Compression | ShardFormat):
        try:
            cloudpickle.dumps(item)
        except Exception as error:
            return f"can't be pickled for workers{_cause(error)}"
    return None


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


def _formats() -> list[ShardFormat]:
    return _every("atdata_shard_formats", ShardFormat)


def _extensions() -> Extensions:
    if _unloaded:
        _all()
    return _resolve()


@cache
def _resolve() -> Extensions:
    claims: dict[str, list[tuple[_Plugin, Codec]]] = {}
    for plugin, codec in _answers("atdata_codecs", Codec, True):
        claims.setdefault(codec.name.lower(), []).append((plugin, codec))
    conflicts = {}
    for name, claimants in claims.items():
        # A plugin may take over a codec that is built in or `trylast`. Any other clash is an error.
        strong = (
            p for p in dict(claimants) if p.origin != "built in" and not p.hooks["atdata_codecs"].trylast
        )
        rivals = [f"'{plugin.name}'" for plugin in strong]
        if len(rivals) > 1:
            conflicts[name] = (
                f"The plugins {' and '.join(rivals)} both provide the codec '{name}'. Remove one."
            )
    codecs = {name: claimants[0][1] for name, claimants in claims.items()}
    field_types = tuple(_every("atdata_field_types", FieldType))
    return Extensions(codecs, field_types, conflicts, _failures())


def _html(value: Any) -> str | None:
    found = _first("atdata_html", str, value=value)
    return found and found[1]


extensions.current, extensions.html = _extensions, _html
