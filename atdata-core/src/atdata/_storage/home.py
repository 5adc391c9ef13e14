"""The folders that atdata keeps for itself."""

from __future__ import annotations

import os
from pathlib import Path

import platformdirs


def data_home() -> Path:
    """Return the folder for what must be kept: the index and its stored datasets."""
    home = os.environ.get("ATDATA_HOME")
    return Path(home).expanduser().absolute() if home else platformdirs.user_data_path("atdata")


def cache_home() -> Path:
    """Return the folder for what can be fetched or computed again."""
    return data_home() / "cache" if os.environ.get("ATDATA_HOME") else platformdirs.user_cache_path("atdata")
