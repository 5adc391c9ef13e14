"""Loading the query engine. The page asks for that once its first rows are on the screen."""

from __future__ import annotations

import gc
import threading
from functools import cache

_lock = threading.Lock()


def warm() -> None:
    """Every query waits here, since libraries that two threads import at once may be seen half made."""
    with _lock:
        _warm_once()


@cache
def _warm_once() -> None:
    from atdata_query.api import warm_up

    warm_up()
    gc.freeze()  # Later collections then don't visit the libraries' objects.
