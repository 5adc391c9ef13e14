"""fsspec's file systems as storage for atdata."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import atdata

__all__: list[str] = []

# Plain fsspec would serve these too, but without pinned versions or anonymous access.
_LEFT_TO_PLUGINS = ("s3", "s3a", "gs", "gcs")


@atdata.hookimpl
def atdata_source(url: str, options: Mapping[str, Any]) -> atdata.Source | None:
    if "://" not in url or url.lower().startswith(("http://", "https://")):
        return None
    import fsspec

    from atdata.kit.files import urls
    from atdata_fsspec.source import FsspecSource

    known = (scheme := urls.scheme(url)) in fsspec.registry or scheme in fsspec.available_protocols()
    return FsspecSource(url, options) if known and scheme not in _LEFT_TO_PLUGINS else None
