"""The core of atdata: samples, shards, datasets and the plugin hooks."""
