"""Files behind HTTP and HTTPS URLs."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from atdata import FileInfo, Source
from atdata.errors import AccessError, ArgumentError, MissingFileError, StorageError
from atdata.kit.files import RETRIES, Retries, replaced, scrub, urls
from atdata.kit.hooks import suggest
from atdata_http._redirects import Targets

_DEFAULTS: dict[str, Any] = {"headers": {}, "timeout": 20.0, "retries": RETRIES}
_PASSING = {408, 425, 429, 500, 502, 503, 504}
_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+|\*)")
_HEADER_TEXT = re.compile(r"[\t\x20-\x7e]*")
_PIECE = 1 << 20
_LARGEST_ANSWER = 64 << 20
_RATE_LIMIT = re.compile(r";\s*r=0\s*;\s*t=([0-9]{1,9})")
_STEP = 512 << 10


class HttpSource(Source):
    """Reads with GET alone, since a presigned URL is signed for one method.

    `options` are `headers`, `timeout` and `retries`. The headers never follow a redirect to another server.
    With `immutable`, what a URL names is known never to change: a redirect's target is then used again
    until it is refused, and a `FileInfo` needs only the URL and the size.
    """

    def __init__(self, options: Mapping[str, Any] | None = None, *, immutable: bool = False) -> None:
        self._headers, self._timeout, self._retries = _checked({**_DEFAULTS, **(options or {})})
        self._targets = Targets() if immutable else None

    def fetch(self, url: str) -> tuple[bytes, Mapping[str, str]]:
        """Return the body, of up to 64 MiB, and the headers of `url` in one request. It suits an API."""
        retries = Retries(url, self._retries)
        while True:
            with _retrying(url, retries), self._get(url, {}) as response:
                body = bytearray()
                while piece := response.read(_PIECE):
                    body += piece
                    if len(body) > _LARGEST_ANSWER:
                        raise StorageError(f"{urls.redact(url)} answers with over 64 MiB. Check the URL.")
                return bytes(body), response.headers

    def stat(self, url: str) -> FileInfo:
        retries = Retries(url, self._retries)
        while True:
            with _retrying(url, retries), self._get(url, {"Range": "bytes=0-0"}) as response:
                if response.status == 416:  # An empty file has no first byte.
                    return FileInfo(url, 0, _version(response))
                size = _extent(url, response)[1]
                return FileInfo(url, size, _version(response), response.status == 206 and size is not None)

    def read(self, file: FileInfo, start: int, stop: int) -> bytes:
        # Filled in place and handed over without a copy. Joining pieces would hold each range twice.
        out = io.BytesIO(bytes(stop - start))
        out.writelines(self._pieces(file, start, stop))
        return out.getvalue()

    def stream(self, file: FileInfo, start: int = 0) -> Iterator[bytes]:
        # The socket gives a few packets at a time, and a reader pays for each piece.
        pieces, held = [], 0
        for piece in self._pieces(file, start, file.size):
            pieces.append(piece)
            held += len(piece)
            if held >= _PIECE:
                yield b"".join(pieces)
                pieces, held = [], 0
        if pieces:
            yield b"".join(pieces)

    def _pieces(self, file: FileInfo, at: int, stop: int | None) -> Iterator[bytes]:
        """Yield each byte from `at` to `stop` once, however many requests that takes."""
        retries, doubted_end = Retries(file.url, self._retries), None
        while stop is None or at < stop:
            process = os.getpid()
            headers = {"Range": f"bytes={at}-{'' if stop is None else stop - 1}"}
            if (file.version or "").startswith('"'):  # If-Match never accepts a weak ETag or a date.
                headers["If-Match"] = str(file.version)
            with _retrying(file.url, retries), self._get(file.url, headers, pinned=True) as response:
                if response.status == 416 and stop is None:
                    return
                began = at
                for piece in _body(file, response, at, stop, self._targets is None):
                    at += len(piece)
                    retries.progress()
                    yield piece
                    if os.getpid() != process:  # The socket belongs to the parent.
                        response.close()
                        break
                else:
                    if stop is None:
                        # Where only a closed connection ends the body, a cut looks the same. Ask again.
                        if response.chunked or response.length_remaining == 0 or at == doubted_end:
                            return
                        doubted_end = at
                    elif at == began:
                        retries.failure(f"the connection closed at byte {at:,}")

    @contextmanager
    def _get(self, url: str, headers: dict[str, str], *, pinned: bool = False) -> Iterator[Any]:
        from atdata_http import _client

        headers = {"Accept-Encoding": "identity", "User-Agent": "atdata", **headers}
        send = partial(
            _client.get, url, headers, self._headers, self._timeout, for_any_range=bool(self._targets)
        )
        response = self._targets.request(url, send, _client.release) if self._targets else send()[0]
        try:
            if pinned and response.status in (404, 410, 412):
                raise replaced(url)
            if response.status not in (200, 206, 416):
                raise _refusal(url, response)
            yield response
        finally:
            _client.release(response)


class _Busy(Exception):
    """The server asks to be tried again. The arguments are those of `Retries.failure`."""


@contextmanager
def _retrying(url: str, retries: Retries) -> Iterator[None]:
    """Swallow a failure that may pass, after a wait, so that the loop around this goes again."""
    import ssl

    from urllib3 import exceptions

    try:
        yield
    except _Busy as busy:
        retries.failure(*busy.args)
    except ValueError:
        raise ArgumentError(f"{urls.redact(url)} is not a valid URL. Check its host and port.") from None
    except exceptions.HTTPError as error:
        cause = next((part for part in error.args if isinstance(part, Exception)), error)
        if isinstance(cause, ssl.SSLCertVerificationError):
            raise StorageError(
                f"{urls.redact(url)}: the server's certificate is not trusted ({scrub(str(cause))}). "
                "If it comes from an authority of your own, set SSL_CERT_FILE."
            ) from None
        retries.failure(f"{type(cause).__name__}: {cause}")


def _body(
    file: FileInfo, response: Any, at: int, stop: int | None, mutable: bool
) -> Generator[bytes, None, None]:
    """Yield what the response holds of the bytes `at` to `stop`. It may start earlier, and end early."""
    position, size = _extent(file.url, response)
    changed_size = None not in (size, file.size) and size != file.size
    if response.status == 416 or changed_size or (mutable and _version(response) not in (file.version, None)):
        raise replaced(file.url)
    if position > at:
        raise StorageError(
            f"{urls.redact(file.url)}: asked for byte {at:,}, and the server began at {position:,}. "
            "Check the server, or a proxy before it."
        )
    # read1 hands over whatever has arrived, so a failure loses nothing that came before it.
    while (stop is None or position < stop) and (
        piece := response.read1(_STEP if stop is None else min(_STEP, stop - position))
    ):
        skip, position = max(at - position, 0), position + len(piece)
        if skip < len(piece):
            yield piece[skip:]
    if response.chunked:
        response.read1(1)  # Takes the last chunk, which frees the connection.


def _extent(url: str, response: Any) -> tuple[int, int | None]:
    """Return where the body starts in the file, and the size of the whole file."""
    if response.status != 206:
        return 0, response.length_remaining
    match = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", "").strip())
    if not match:
        raise StorageError(
            f"{urls.redact(url)}: the server sent part of the file, without saying which. Check the server."
        )
    return int(match[1]), None if match[2] == "*" else int(match[2])


def _version(response: Any) -> str | None:
    return response.headers.get("ETag") or response.headers.get("Last-Modified")


def _refusal(url: str, response: Any) -> Exception:
    status, shown = f"HTTP {response.status} {scrub(response.reason or '')}".strip(), urls.redact(url)
    if response.status in _PASSING:
        wait = response.headers.get("Retry-After", "")
        limits = _RATE_LIMIT.findall(response.headers.get("RateLimit", "")) if response.status == 429 else []
        # `t` is rounded down to whole seconds.
        return _Busy(status, float(wait) if wait.isdecimal() else 0, max([0, *(int(t) + 1 for t in limits)]))
    if response.status in (404, 410):
        return MissingFileError(f"{shown} does not exist ({status}). Check the URL.")
    if response.status in (401, 403, 407):
        return AccessError(
            f"{shown}: access was refused ({status}). If the URL is signed, it may have expired; "
            "a token goes in storage_options={'headers': {'Authorization': ...}}."
        )
    return StorageError(f"{shown}: the server answered {status}. Check the URL.")


def _checked(options: dict[str, Any]) -> tuple[dict[str, str], float, int]:
    for name in options.keys() - _DEFAULTS.keys():
        raise ArgumentError(
            f"storage_options for HTTP are headers, timeout and retries, not {name!r}."
            + suggest(str(name), _DEFAULTS)
        )
    headers, timeout, retries = options["headers"], options["timeout"], options["retries"]
    if not isinstance(headers, Mapping) or not all(
        isinstance(text, str) and _HEADER_TEXT.fullmatch(text) for pair in headers.items() for text in pair
    ):
        raise ArgumentError(
            "storage_options['headers'] must map names to values, each one line of ASCII text. "
            "A token that was read from a file may end in a newline."
        )
    if not (isinstance(timeout, int | float) and timeout > 0 and isinstance(retries, int) and retries >= 0):
        raise ArgumentError(
            "storage_options needs a timeout above 0 seconds and a whole number of retries, "
            f"not {timeout!r} and {retries!r}."
        )
    return dict(headers), timeout, retries
