"""The codecs and field types of the core: msgpack, the ordinary WebDataset members, and arrays.

There is none for pickles, on purpose. A member that has no codec is read as bytes.
"""

from __future__ import annotations

import io
import json
from collections.abc import Callable
from typing import Any

import msgpack

from atdata._samples import npy
from atdata._samples.arrays import ArrayType
from atdata._samples.extensions import Codec, FieldType
from atdata.hookspecs import hookimpl

_LARGEST_NPZ = 2_000_000_000


class Msgpack(Codec):
    name = "msgpack"

    def encode(self, data: Any) -> bytes:
        return msgpack.Packer(buf_size=1024).pack(data)

    def decode(self, payload: bytes) -> Any:
        return _unpack(payload)


class MemberCodec(Codec):
    holds_samples = False

    def __init__(self, name: str, read: Callable[[bytes], Any]) -> None:
        self.name, self._read = name, read

    def decode(self, payload: bytes) -> Any:
        return self._read(payload)


def _unpack(payload: bytes) -> Any:
    try:
        return msgpack.unpackb(payload, strict_map_key=False, timestamp=3)
    except msgpack.StackError:
        raise RecursionError from None


def _npz(payload: bytes) -> Any:
    import zipfile

    with zipfile.ZipFile(io.BytesIO(payload)) as archive:
        if sum(info.file_size for info in archive.infolist()) > _LARGEST_NPZ:
            raise ValueError(f"it holds over {_LARGEST_NPZ:,} bytes")
        return {name.removesuffix(".npy"): npy.load(archive.read(name)) for name in archive.namelist()}


_MEMBERS: dict[tuple[str, ...], Callable[[bytes], Any]] = {
    ("txt", "text", "transcript"): bytes.decode,
    ("cls", "cls2", "class", "count", "index", "inx", "id"): int,
    ("json", "jsn"): json.loads,
    ("mp", "msg"): _unpack,
    ("npy",): npy.load,
    ("npz",): _npz,
}


@hookimpl
def atdata_codecs() -> list[Codec]:
    return [Msgpack(), *(MemberCodec(name, read) for names, read in _MEMBERS.items() for name in names)]


@hookimpl
def atdata_field_types() -> list[FieldType]:
    return [ArrayType()]
