"""Errors as the page shows them."""

from __future__ import annotations

from atdata.errors import AtdataError
from atdata.kit.files import scrub

_ADVICE_FOR_CODE = ", or skip such samples with on_error='warn'"


def in_words(problem: BaseException | str) -> str:
    """Every message goes through here, since another library's may hold a URL's password or signature."""
    text = str(problem) if isinstance(problem, AtdataError | str) else f"{type(problem).__name__}: {problem}"
    text = scrub(text.replace(_ADVICE_FOR_CODE, ""))[:2000]
    return text if text.endswith("?") else f"{text}."
