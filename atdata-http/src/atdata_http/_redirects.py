"""Going straight to where a URL was last redirected. A server may count each redirect against a limit."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any

_REFUSALS = (400, 401, 403, 404, 410)


class Targets:
    def __init__(self, known: dict[str, str] | None = None) -> None:
        self._known = dict(known or {})
        self._locks: dict[tuple[int, str], threading.Lock] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Targets, (dict(self._known),)

    def request(
        self, url: str, send: Callable[[str | None], tuple[Any, str]], release: Callable[[Any], None]
    ) -> Any:
        """`send` starts at a known target, if any, and returns the response with the URL that gave it."""
        while True:
            if (target := self._known.get(url)) is not None:
                try:
                    response, _ = send(target)
                except Exception:
                    self._known.pop(url, None)
                    raise
                if target == url or response.status not in _REFUSALS:
                    return response
                release(response)  # Its signature may have expired.
            # Of the threads that need a target at once, one asks. A lock held during a fork stays held.
            with self._locks.setdefault((os.getpid(), url), threading.Lock()):
                if self._known.get(url, target) == target:
                    self._known.pop(url, None)
                    response, reached = send(None)
                    if response.status < 400:
                        self._known[url] = reached
                    return response
