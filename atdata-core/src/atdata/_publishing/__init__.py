"""All-or-nothing changes to a dataset's folder."""
