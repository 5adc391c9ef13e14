"""`FolderIndex`: each record is a file, `records/NAME/VERSION.json`."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice

import atdata
from atdata.errors import (
    ArgumentError,
    DatasetExistsError,
    MissingFileError,
    ShardError,
    StorageError,
    UnsupportedError,
)

_NAME = re.compile(r"\w[\w.-]*")
_PLAIN = re.compile(r"[a-z0-9_.-]*[a-z0-9_-]")
_RECORD = re.compile(r"([1-9][0-9]{0,17})\.json")
_AT_ONCE = 16


class FolderIndex(atdata.Index):
    """An index in a folder or a bucket, which any number of people can use at once. It needs no server.

    `FolderIndex("team", "s3://bucket/catalog", storage_options=...)` is what `ATDATA_INDEXES` gives, with
    options of its own. Nothing is created until the first save.
    """

    shared = True

    def add_record(self, name: str, version: int, text: str) -> bool:
        try:
            self.source.create_new(self._record(name, version), text.encode())
        except DatasetExistsError:
            return False
        return True

    def read_record(self, name: str, version: int) -> str | None:
        url = self._record(name, version)
        try:
            with suppress(ShardError):  # It was removed just now, and perhaps its number is taken again.
                return self._text(url)
            return self._text(url)
        except MissingFileError:
            return None

    def delete_record(self, name: str, version: int) -> None:
        self.source.delete(self._record(name, version))

    def record_versions(self, name: str) -> list[int]:
        found = map(_RECORD.fullmatch, self._files(f"records/{_folder_of(name)}"))
        return [int(match[1]) for match in found if match]

    def record_names(self) -> list[str]:
        return list(self._all_versions())

    def records(self, *, latest: bool) -> Iterator[tuple[str, int, str]]:
        def read(name: str, versions: list[int]) -> list[tuple[str, int, str]]:
            texts = ((version, self.read_record(name, version)) for version in sorted(versions, reverse=True))
            found = ((name, version, text) for version, text in texts if text is not None)
            return list(islice(found, 1 if latest else None))

        names = iter(self._all_versions().items())
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            while some := list(islice(names, 8 * _AT_ONCE)):
                for records in pool.map(lambda item: read(*item), some):
                    yield from records

    def _all_versions(self) -> dict[str, list[int]]:
        versions: dict[str, list[int]] = {}
        for path in self._files("records"):
            folder, _, file = path.partition("/")
            name, match = folder.partition("@")[0], _RECORD.fullmatch(file)
            if match and _NAME.fullmatch(name) and _folder_of(name) == folder:
                versions.setdefault(name, []).append(int(match[1]))
        return versions

    def _files(self, folder: str) -> Iterable[str]:
        try:
            return list(self.source.list(self._at(folder)))
        except UnsupportedError:
            raise UnsupportedError(
                f"The store of @{self.prefix} can't be listed, so its versions are unknown. Name one, as in "
                f"@{self.prefix}/name@1, or give the index as a folder or a bucket's URL."
            ) from None

    def _text(self, url: str) -> str:
        data = self._bytes(url)
        try:
            return data.decode()
        except UnicodeDecodeError:
            # No JSON starts so: the record counts as damaged, and `remove` can still search it for copies.
            return "\ufffd" + data.decode(errors="replace")

    def _bytes(self, url: str) -> bytes:
        if isinstance(self.source, atdata.FsspecSource):
            # A record never changes, so one request is enough. Given a range, s3fs doesn't ask for the size.
            with suppress(StorageError):  # An empty file has no range. Any other error comes again below.
                return bytes(self.source.call(url, lambda fs, path: fs.cat_file(path, start=0)))
        return b"".join(self.source.stream(self.source.stat(url)))

    def _record(self, name: str, version: int) -> str:
        return self._at(f"records/{_folder_of(name)}/{version:d}.json")

    def _at(self, path: str) -> str:
        web = self.store.lower().startswith(("http://", "https://"))
        base, mark, query = self.store.partition("?") if web else (self.store, "", "")
        return f"{base.rstrip('/')}/{path}{mark}{query}"


def _folder_of(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise ArgumentError(f"{name!r} is no dataset's name. Use letters, digits, '_', '-' and '.'.")
    # Some disks take names for one that differ in case, in the form of an accent, or in a final dot.
    return name if _PLAIN.fullmatch(name) else f"{name}@{hashlib.sha256(name.encode()).hexdigest()[:8]}"
