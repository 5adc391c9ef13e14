"""A zip archive as a folder: its member `cat/1.jpg` is the file `pets.zip/cat/1.jpg`."""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from atdata import FileInfo, Source
from atdata.errors import AtdataError, FormatError, MissingFileError
from atdata.kit.files import File, urls
from atdata_convert._inputs import Input

_last: dict[tuple[int, FileInfo], zipfile.ZipFile] = {}
"""Each job gets its own copy of the source, and would read the table of contents again."""


class ZipSource(Source):
    def __init__(self, file: File) -> None:
        self._file = file

    @contextmanager
    def _archive(self) -> Iterator[zipfile.ZipFile]:
        try:
            if not self._file.ranged:
                raise NotImplementedError("its server doesn't serve ranges")
            key = os.getpid(), self._file.info
            if (archive := _last.get(key)) is None:
                _last.clear()
                archive = _last[key] = zipfile.ZipFile(Input(self._file, "", "").open(1 << 16))
            yield archive
        except AtdataError:
            raise
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
            raise FormatError(
                f"{self._file} can't be read as zip: {str(error).rstrip('.')}. Unzip it, or fetch it again."
            ) from error

    def _name(self, url: str) -> str:
        return urls.split_query(url)[0][len(urls.split_query(self._file.url)[0]) + 1 :]

    def stat(self, url: str) -> FileInfo:
        with self._archive() as archive:
            try:
                info = archive.getinfo(self._name(url))
            except KeyError:
                raise MissingFileError(f"{urls.redact(url)} does not exist. Check the path.") from None
        return FileInfo(url, info.file_size, str(info.CRC), ranged=False)

    def read(self, file: FileInfo, start: int, stop: int) -> bytes:
        with self._archive() as archive, archive.open(self._name(file.url)) as member:
            member.seek(start)
            return member.read(stop - start)

    def stream(self, file: FileInfo, start: int = 0) -> Iterator[bytes]:
        with self._archive() as archive, archive.open(self._name(file.url)) as member:
            member.seek(start)
            yield from iter(lambda: member.read(1 << 20), b"")

    def list(self, folder: str, *, depth: int | None = None) -> Iterable[str]:
        inside = self._name(folder).rstrip("/")
        prefix = f"{inside}/" if inside else ""
        with self._archive() as archive:
            names = [name for name in archive.namelist() if name.startswith(prefix) and name[-1:] != "/"]
        paths = [name.removeprefix(prefix) for name in names]
        return [path for path in paths if depth is None or path.count("/") < depth]
