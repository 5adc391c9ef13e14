"""What the layouts of pictures with boxes share."""

from __future__ import annotations

import posixpath
import re

from atdata.errors import FormatError
from atdata.kit import Listing
from atdata.kit.samples import PICTURES

_PICTURES = tuple(f".{extension}" for extension in (*PICTURES, "jfif", "jpe"))
_HIDDEN = re.compile(r"(^|/)(\.|__MACOSX/)")
_MOST_NAMED = 100


def visible(listing: Listing, endings: tuple[str, ...]) -> list[str]:
    return [path for path in listing.files if path.lower().endswith(endings) and not _HIDDEN.search(path)]


def pictures_in(listing: Listing) -> list[str]:
    """Return none where there are shards or Parquet files, since those are then the data."""
    return [] if visible(listing, (".tar", ".parquet")) else visible(listing, _PICTURES)


def stem(path: str) -> str:
    return posixpath.splitext(path)[0]


def refuse(problems: list[str]) -> None:
    """Raise one error that names the annotations which can't be read, if there are any."""
    if problems:
        more = [f"There are {len(problems) - _MOST_NAMED:,} more."] * (len(problems) > _MOST_NAMED)
        raise FormatError("\n".join([*problems[:_MOST_NAMED], *more, "Correct or remove them."]))
