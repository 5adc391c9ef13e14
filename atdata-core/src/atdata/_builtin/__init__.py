"""The plugins that are always there. They answer the same hooks as any other."""
