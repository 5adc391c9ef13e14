"""Where bytes come from and go to: sources, files, read-ahead and the cache."""
