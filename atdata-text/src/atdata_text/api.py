"""What `atdata.text` forwards."""

from atdata_text._near_copies import deduplicate
from atdata_text._questions import decontaminate
from atdata_text._tokenizing import tokenize

__all__ = ["decontaminate", "deduplicate", "tokenize"]
