"""Taking locations apart. A location is a local path or a URL; only HTTP URLs have a query."""

from __future__ import annotations

import os
import re

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.\-]+)://")
_USER = re.compile(r"(?<=://)[^/]*@")
# What S3, GCS, CloudFront and Azure add to a URL when they sign it.
_SIGNING = re.compile(
    "(x-amz-[a-z-]+|x-goog-[a-z-]+|signature|expires|awsaccesskeyid|googleaccessid|key-pair-id|policy"
    "|sig|se|st|sp|spr|sv|sr|sk[eostv]|sk[ot]id)=",
    re.IGNORECASE,
)


def scheme(url: str) -> str:
    """Return the scheme in lower case, or "" for a local path."""
    match = _SCHEME.match(url)
    return match[1].lower() if match else ""


def is_http(url: str) -> bool:
    return scheme(url) in ("http", "https")


def split_query(url: str) -> tuple[str, str]:
    """Return the location and its query, with the "?". Outside HTTP, "?" is a wildcard."""
    if not is_http(url):
        return url, ""
    base, mark, query = url.partition("?")
    return base, mark + query


def redact(url: str) -> str:
    """Return the location without the parts that can hold a secret: user, password and query."""
    return _USER.sub("", split_query(url)[0], count=1) if scheme(url) else url


def host(url: str) -> str:
    """Return the scheme with the host or bucket, or "" for a local path. One source serves all of it."""
    return "/".join(url.split("/")[:3]) if scheme(url) else ""


def name(url: str) -> str:
    return split_query(url)[0].rstrip("/").rpartition("/")[2]


def parent(url: str) -> str:
    base, query = split_query(url)
    return base.rstrip("/").rpartition("/")[0] + query if scheme(url) else os.path.dirname(url)


def join(folder: str, relative: str) -> str:
    """Return the location of a file below a folder. The folder's query applies to it too."""
    base, query = split_query(folder)
    return f"{base}{'' if base.endswith('/') or not base else '/'}{relative}{query}"


def offsets_of(shard: str) -> str:
    """Return where a shard's offsets lie. HF datasets would take a name with ".tar." in it for a shard."""
    base, query = split_query(shard)
    return re.sub(r"\.tar(?=(\.[^./]*)?$)", "", base) + ".offsets" + query


def columns_of(shard: str) -> str:
    base, query = split_query(offsets_of(shard))
    return base.removesuffix(".offsets") + ".columns" + query


def beside(shard: str) -> tuple[str, str]:
    """Return the files that go wherever a shard goes. One that an earlier release wrote has no columns."""
    return offsets_of(shard), columns_of(shard)


def identity(url: str) -> str:
    """Return what names the file: all but the password, and the parts of a query that only sign it."""
    kept = [part for part in split_query(url)[1][1:].split("&") if part and not _SIGNING.match(part)]
    user = _USER.search(split_query(url)[0])
    return " ".join([redact(url).rstrip("/"), re.split("[:@]", user[0])[0] if user else "", *kept])
