"""From a path to a dataset, and from samples to a folder."""
