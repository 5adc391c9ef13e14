"""Where the Hub is and who asks, from `storage_options` or from Hugging Face's own settings."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import atdata

_OURS = ("endpoint", "retries", "timeout", "token")
_OF_FSSPEC = ("block_size", "expand_info", "skip_instance_cache", "use_listings_cache")
"""Programs pass these for huggingface_hub's file system. They only tune it."""


def endpoint_of(options: Mapping[str, Any]) -> str:
    return str(options.get("endpoint") or os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip(
        "/"
    )


def is_offline() -> bool:
    return _is_set("HF_HUB_OFFLINE") or _is_set("TRANSFORMERS_OFFLINE")


def _is_set(name: str) -> bool:
    return os.environ.get(name, "").lower() in ("1", "on", "true", "yes")


def http_options(options: Mapping[str, Any]) -> dict[str, Any]:
    for name in options.keys() - {*_OURS, *_OF_FSSPEC}:
        raise atdata.errors.ArgumentError(f"storage_options for hf:// are {', '.join(_OURS)}, not {name!r}.")
    token = _token(options.get("token")).strip()
    if not (token.isascii() and token.isprintable()):
        raise atdata.errors.ArgumentError("The Hub's token must be one line of ASCII text. Copy it again.")
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return {"headers": headers, **{name: options[name] for name in ("retries", "timeout") if name in options}}


def _token(given: Any) -> str:
    if given is False or isinstance(given, str):
        return given or ""
    if given is None and _is_set("HF_HUB_DISABLE_IMPLICIT_TOKEN"):
        return ""
    if token := os.environ.get("HF_TOKEN") or os.environ.get("HUGGING_FACE_HUB_TOKEN"):
        return token
    home = os.environ.get("HF_HOME") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    try:
        path = Path(os.environ.get("HF_TOKEN_PATH") or Path(home, "token")).expanduser()
        return path.read_text("utf-8-sig")
    except OSError:
        return ""
    except UnicodeDecodeError:
        raise atdata.errors.ArgumentError(f"{path} is not UTF-8. Copy the token there again.") from None
