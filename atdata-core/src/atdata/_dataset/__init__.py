"""Datasets: views of shards, the orders to read them in, and the resumable iterator."""
