"""What datasets need from the layers above theirs. `atdata/__init__.py` fills these in."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

open_shards: Callable[..., Any]
open_name: Callable[..., Any]
as_html: Callable[[Any], str]
to_pandas: Callable[[Any], Any]
to_parquet: Callable[..., None]
