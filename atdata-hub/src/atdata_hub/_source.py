"""The files of the Hub's dataset repositories."""

from __future__ import annotations

import json
import os
import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any
from urllib.parse import quote, urljoin, urlsplit

import atdata
from atdata.errors import AccessError, MissingFileError, StorageError
from atdata_hub import _settings
from atdata_hub._address import COMMIT, HEAD, Address

_NEXT_PAGE = re.compile(r'<([^>]*)>\s*;\s*rel="?next\b')
_locks: dict[int, threading.Lock] = {}
"""By process, since a lock that was held during a fork stays held."""

Files = dict[str, tuple[int, str]]
"""Each path's size and version."""


class HubSource(atdata.Source):
    """Asks once for a revision's commit and once for a folder's files, and takes both along into workers."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options, self._endpoint = dict(options), _settings.endpoint_of(options)
        http = _settings.http_options(options)
        self._api, self._files = atdata.HttpSource(http), atdata.HttpSource(http, immutable=True)
        self._signed_in = bool(http["headers"])
        self._commits: dict[tuple[str, str], str] = {}
        self._trees: dict[tuple[str, str, str], Files] = {}
        self._writer: atdata.Source | None = None
        self.offline = _settings.is_offline()

    @property
    def endpoint(self) -> str:
        return self._endpoint

    def stat(self, url: str) -> atdata.FileInfo:
        address = _address(url)
        if address.path == HEAD:
            return atdata.FileInfo(url, 0, self._commit(address))
        if self._writer and not address.pinned:
            return self._writer.stat(url)
        if (found := self._tree(address, address.path.rpartition("/")[0]).get(address.path)) is None:
            raise MissingFileError(f"{url} does not exist. Check the path and the revision.")
        return atdata.FileInfo(url, *found)

    def list(self, folder: str, *, depth: int | None = None) -> Iterable[str]:
        address = _address(folder)
        if self._writer and not address.pinned:
            return self._writer.list(folder, depth=depth)
        prefix = f"{address.path.rstrip('/')}/".lstrip("/")
        below = (
            path.removeprefix(prefix) for path in self._tree(address, prefix[:-1]) if path.startswith(prefix)
        )
        return [path for path in below if depth is None or path.count("/") < depth]

    def read(self, file: atdata.FileInfo, start: int, stop: int) -> bytes:
        address = _address(file.url)
        if self._writer and not address.pinned:
            return self._writer.read(file, start, stop)
        place = f"{address.repository}/resolve/{self._commit(address)}/{quote(address.path)}"
        with self._explained(address):
            return self._files.read(
                atdata.FileInfo(f"{self._endpoint}/datasets/{place}", file.size), start, stop
            )

    def create(self, url: str, *, size_hint: int = 0) -> AbstractContextManager[Any]:
        return self._writing(url).create(url, size_hint=size_hint)

    def delete(self, url: str) -> None:
        self._writing(url).delete(url)

    def _writing(self, url: str) -> atdata.Source:
        """Writing is left to huggingface_hub, through fsspec. From then on, a branch is read as it is now."""
        self._commits.clear()
        self._writer = self._writer or atdata.FsspecSource(url, self._options)
        return self._writer

    def _commit(self, address: Address) -> str:
        if address.pinned:
            return address.revision
        with _locks.setdefault(os.getpid(), threading.Lock()):
            if (key := (address.repository, address.revision)) not in self._commits:
                url = f"{self._route(address)}/revision/{quote(address.revision, safe='')}"
                with self._explained(address):
                    commit = json.loads(self._api.fetch(url)[0])["sha"]
                    if not COMMIT.fullmatch(commit):
                        raise ValueError("no commit")
                self._commits[key] = commit
            return self._commits[key]

    def _tree(self, address: Address, folder: str) -> Files:
        """Return at least the files below a folder. A listing of a folder above it serves too."""
        repository, commit, names = address.repository, self._commit(address), folder.split("/")
        keys = [(repository, commit, "/".join(names[:depth])) for depth in range(len(names) + 1)]
        with _locks.setdefault(os.getpid(), threading.Lock()), self._explained(address):
            if (key := next(filter(self._trees.__contains__, keys), None)) is None:
                route = f"{self._route(address)}/tree/{commit}/{quote(folder)}".rstrip("/")
                found: Files = {}
                with suppress(MissingFileError) if folder else nullcontext():
                    found = {
                        str(entry["path"]): (int(entry["size"]), str(entry.get("oid") or commit))
                        for entry in self._pages(f"{route}?recursive=true")
                        if entry["type"] == "file"
                    }
                self._trees[key := keys[-1]] = found
        return self._trees[key]

    def _pages(self, url: str) -> Iterator[Any]:
        asked = set()
        while True:
            asked.add(url)
            body, headers = self._api.fetch(url)
            yield from json.loads(body)
            if not (link := _NEXT_PAGE.search(headers.get("Link", ""))):
                return
            # A mirror passes on the Hub's own links, and the token is for the endpoint alone.
            following = urlsplit(urljoin(url, link[1]))
            own = urlsplit(url)
            url = (following if following[:2] == own[:2] else own._replace(query=following.query)).geturl()
            if url in asked:
                raise ValueError("its pages go round in a circle")

    def _route(self, address: Address) -> str:
        return f"{self._endpoint}/api/datasets/{address.repository}"

    @contextmanager
    def _explained(self, address: Address) -> Iterator[None]:
        name = f"hf://datasets/{address.repository}"
        try:
            yield
        except AccessError:
            remedy = (
                "Check its name, that the token may read it, and that you have accepted its terms"
                if self._signed_in
                else "Check its name, and set HF_TOKEN or pass storage_options={'token': ...}"
            )
            raise AccessError(f"{name} is private, gated or absent. {remedy}.") from None
        except MissingFileError:
            # No MissingFileError, which would pass for the mere lack of a manifest.
            raise _NoRepository(
                f"{name} does not exist, or has no revision {address.revision!r}. Check both."
            ) from None
        except atdata.AtdataError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise StorageError(
                f"{name}: the answer is not one of the Hub's ({error!r}). Check HF_ENDPOINT and any proxy."
            ) from None


class _NoRepository(StorageError, FileNotFoundError):
    pass


def _address(url: str) -> Address:
    if (address := Address.of(url)) is None:
        raise atdata.errors.ArgumentError(f"{url} is no dataset of the Hub. Write hf://datasets/org/name.")
    return address
