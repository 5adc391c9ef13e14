"""Samples as CBOR (RFC 8949)."""

from __future__ import annotations

import io
from collections.abc import Callable
from functools import cache
from typing import Any, NoReturn

import atdata

_READ_TAGS = frozenset((0, 1, 2, 3, 100, 1004))  # Times, big integers and dates.
_SIGNATURE = b"\xd9\xd9\xf7"  # A tag that only says "this is CBOR".
_DEEPEST = 1000


class Cbor(atdata.Codec):
    name = "cbor"

    def encode(self, data: Any) -> bytes:
        return _library().dumps(data)

    def decode(self, payload: bytes) -> Any:
        payload = payload.removeprefix(_SIGNATURE)
        cbor2, stream = _library(), io.BytesIO(payload)
        try:
            data = cbor2.load(stream, semantic_decoders=_OTHER_TAGS, max_depth=_DEEPEST)
        except cbor2.CBORDecodeError as error:
            raise ValueError(str(error.__cause__ or error)) from error
        if stream.tell() != len(payload):
            raise ValueError(f"{len(payload) - stream.tell():,} bytes follow its CBOR value")
        return data


class _OtherTags(dict[int, Callable[..., Any]]):
    """Refuses every tag that is not plain data.

    Left to itself, cbor2 compiles regular expressions, parses mail, and follows references, by which a
    hundred bytes can stand for a list of billions.
    """

    def __missing__(self, tag: int) -> Callable[..., Any]:
        if tag in _READ_TAGS:
            raise KeyError(tag)

        def refuse(*_: Any) -> NoReturn:
            raise ValueError(f"it has the CBOR tag {tag}, which is no plain data; read it as a bytes field")

        return refuse


_OTHER_TAGS = _OtherTags()


@cache
def _library() -> Any:
    return atdata.errors.require("cbor2", extra="codecs", purpose="The codec 'cbor'")
