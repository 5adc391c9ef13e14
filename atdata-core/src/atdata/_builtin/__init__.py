"""The plugins that are always there. They answer the same hooks as any other."""

from atdata._builtin import codecs, gzip, sources, splits

PLUGINS = {"codecs": codecs, "gzip": gzip, "sources": sources, "splits": splits}
