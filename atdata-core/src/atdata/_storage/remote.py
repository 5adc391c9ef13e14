"""What all remote sources share: how they retry, and how they word a failure."""

from __future__ import annotations

import logging
import re
import secrets
import time

from atdata._storage import urls
from atdata.errors import ShardError, StorageError

RETRIES = 5
_FIRST_WAIT = 0.25
_LONGEST_WAIT = 60.0
_LONGEST_LIMIT = 600.0
_WORTH_TELLING = 5.0
_told_until = 0.0
_QUERY_OR_USER = re.compile(r"\?[^\s'\"]+|(?<=://)[^/\s]*@")


class Retries:
    """Counts failures in a row. A request that brought new bytes starts the count again."""

    def __init__(self, url: str, limit: int = RETRIES) -> None:
        self._url, self._limit, self._failures = url, limit, 0

    def progress(self) -> None:
        self._failures = 0

    def failure(self, cause: str, wait: float = 0, limited_for: float = 0) -> None:
        """Wait before the next attempt, for at least `wait` seconds, or give up.

        `limited_for` is how long a rate limit will last, which is worth a longer wait.
        """
        self._failures += 1
        if self._failures > self._limit:
            raise StorageError(
                f"{urls.redact(self._url)}: {scrub(cause)}. Gave up after {self._failures} attempts. "
                "Check the server and the network, and try again."
            ) from None
        # Jitter keeps the connections of many workers from returning at the same moment.
        backoff = _FIRST_WAIT * 2 ** (self._failures - 1) * secrets.SystemRandom().uniform(0.5, 1)
        time.sleep(max(min(max(wait, backoff), _LONGEST_WAIT), self._announced(limited_for)))

    def _announced(self, limited_for: float) -> float:
        global _told_until
        host = urls.host(urls.redact(self._url))
        if limited_for > _LONGEST_LIMIT:
            raise StorageError(
                f"{urls.redact(self._url)}: the rate limit of {host} lasts another {limited_for:,.0f} s. "
                "Try again then, or sign in for a higher limit."
            ) from None
        # Not a warning: where those are errors, it would end a read that only has to wait.
        if limited_for >= _WORTH_TELLING and time.monotonic() > _told_until:
            _told_until = time.monotonic() + limited_for
            logging.getLogger("atdata").warning("Waiting %.0f s for the rate limit of %s.", limited_for, host)
        return limited_for


def replaced(url: str) -> ShardError:
    return ShardError(
        f"{urls.redact(url)} changed after it was opened: it was replaced or removed. Load the dataset again."
    )


def scrub(message: str) -> str:
    """Return a library's message without the queries and passwords of the URLs in it."""
    return _QUERY_OR_USER.sub("", message).strip().rstrip(".")
