"""`atdata plugins`."""

from __future__ import annotations

import warnings
from typing import Any

from atdata.errors import AtdataWarning
from atdata.kit.hooks import all_plugins, answers, compressions, shard_formats
from atdata.kit.samples import extensions
from atdata_cli._commands import output

_LISTING_HOOKS = (
    "atdata_codecs",
    "atdata_field_types",
    "atdata_compressions",
    "atdata_importers",
    "atdata_shard_formats",
    "atdata_operations",
    "atdata_commands",
)


def list_plugins(as_json: output.Json = False) -> None:
    """List the plugins, what each provides, and any failure."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", AtdataWarning)  # The listing says the same.
        facts = _facts()
    if as_json:
        for plugin in facts:
            output.json_line(plugin)
        return
    rows = []
    for plugin in facts:
        lines = [
            hook.removeprefix("atdata_") + (f": {', '.join(names)}" if names else "")
            for hook, names in plugin["hooks"].items()
        ]
        lines += [f"BROKEN: it {failure}" for failure in plugin["failures"]]
        rows.append((plugin["name"], plugin["origin"], lines[0] if lines else "nothing"))
        rows += [("", "", line) for line in lines[1:]]
    output.table(["plugin", "origin", "provides"], rows)


def _facts() -> list[dict[str, Any]]:
    extensions.current()  # Asking with the expected types is what finds a wrong answer.
    compressions()
    shard_formats()
    provided: dict[tuple[int, str], list[str]] = {}
    for hook in _LISTING_HOOKS:
        for plugin, item in answers(hook, object, True):
            names = (getattr(item, name, None) for name in ("name", "operation", "__name__"))
            provided.setdefault((id(plugin), hook), []).append(next(filter(None, names), str(item)))
    return [
        {
            "name": plugin.name,
            "origin": plugin.origin,
            "hooks": {hook: provided.get((id(plugin), hook), []) for hook in plugin.hooks},
            "failures": plugin.failures,
        }
        for plugin in all_plugins()
    ]
