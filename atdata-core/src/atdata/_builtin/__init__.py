"""The plugins that are always there. They answer the same hooks as any other."""

PLUGINS = {
    "codecs": "atdata._builtin.codecs",
    "gzip": "atdata._builtin.gzip",
    "sources": "atdata._builtin.sources",
    "splits": "atdata._builtin.splits",
}
"""Their modules, which are loaded by name as entry points are."""
