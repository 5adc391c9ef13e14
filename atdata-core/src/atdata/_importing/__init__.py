"""Other formats into shards."""
