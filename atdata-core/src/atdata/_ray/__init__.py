"""Ray Data: reading a dataset in blocks, and writing shards in tasks."""
