"""The formats on disk: tar shards, their offsets, and the manifest."""
