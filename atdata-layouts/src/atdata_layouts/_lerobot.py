"""LeRobot, whose tables below `meta/` describe the episodes and are none of their frames."""

from __future__ import annotations

import re

from atdata.kit import Layout, Listing


def layout_of(listing: Listing) -> Layout | None:
    frames = [path for path in listing.files if re.fullmatch(r"data/chunk-\d+/[^/]+\.parquet", path)]
    described = [path for path in listing.files if path.startswith("meta/")]
    if not (frames and any(re.match(r"meta/(info\.json|tasks\.|episodes[./])", path) for path in described)):
        return None
    return Layout({"train": sorted(frames)}, "LeRobot's layout", records=set(described))
