"""What all remote sources share: how they retry, and how they word a failure."""

from __future__ import annotations

import re
import secrets
import time

from atdata._storage import urls
from atdata.errors import ShardError, StorageError

RETRIES = 5
_FIRST_WAIT = 0.25
_LONGEST_WAIT = 60.0
_QUERY_OR_USER = re.compile(r"\?[^\s'\"]+|(?<=://)[^/\s]*@")


class Retries:
    """Counts failures in a row. A request that brought new bytes starts the count again."""

    def __init__(self, url: str, limit: int = RETRIES) -> None:
        self._url, self._limit, self._failures = url, limit, 0

    def progress(self) -> None:
        self._failures = 0

    def failure(self, cause: str, wait: float = 0) -> None:
        """Wait before the next attempt, for at least `wait` seconds, or give up."""
        self._failures += 1
        if self._failures > self._limit:
            raise StorageError(
                f"{urls.redact(self._url)}: {scrub(cause)}. Gave up after {self._failures} attempts. "
                "Check the server and the network, and try again."
            ) from None
        # Jitter keeps the connections of many workers from returning at the same moment.
        backoff = _FIRST_WAIT * 2 ** (self._failures - 1) * secrets.SystemRandom().uniform(0.5, 1)
        time.sleep(min(max(wait, backoff), _LONGEST_WAIT))


def replaced(url: str) -> ShardError:
    return ShardError(
        f"{urls.redact(url)} changed after it was opened: it was replaced or removed. Load the dataset again."
    )


def scrub(message: str) -> str:
    """Return a library's message without the queries and passwords of the URLs in it."""
    return _QUERY_OR_USER.sub("", message).strip().rstrip(".")
