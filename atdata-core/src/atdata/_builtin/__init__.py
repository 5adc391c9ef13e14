"""The plugins that are always there. They answer the same hooks as any other."""

from atdata._builtin import codecs, gzip, importers, sources, splits

PLUGINS = {"codecs": codecs, "gzip": gzip, "importers": importers, "sources": sources, "splits": splits}
