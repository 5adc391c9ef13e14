"""Progress bars."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

Advance = Callable[[int], None]
_REDRAW = 0.1
_PATIENCE = 2.0
_alone = threading.Lock()
"""Several columns may be read at once, and a terminal has room for one bar."""
watcher: ContextVar[Callable[[], None] | None] = ContextVar("watcher", default=None)
"""Is called as a pass over columns or through a filter advances, and may stop it by raising."""


def unwatched(amount: int) -> None:
    """Take an `amount` of progress, and show nothing."""


def is_shown(progress: bool | None) -> bool:
    return bool(sys.stderr and sys.stderr.isatty()) if progress is None else progress


@contextmanager
def bar(what: str, total: int | None, shown: bool) -> Iterator[Advance]:
    if not shown:
        yield unwatched
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    # It has no thread of its own, whose locks a forked worker would inherit.
    with Progress(console=Console(stderr=True), redirect_stdout=False, auto_refresh=False) as progress:
        task = progress.add_task(escape(what), total=total or None)
        done, drawn = 0, 0.0

        def advance(amount: int) -> None:
            nonlocal done, drawn
            done += amount
            if time.monotonic() > drawn + _REDRAW:
                progress.update(task, completed=done, refresh=True)
                drawn = time.monotonic()

        yield advance
        progress.update(task, total=1, completed=1)


@contextmanager
def late_bar(what: str, total: int | None) -> Iterator[Advance]:
    """A bar on a terminal, which appears only once the work has proved long."""
    begun, done, draw = time.monotonic(), 0, None
    watch = watcher.get()
    with ExitStack() as stack:

        def advance(amount: int) -> None:
            nonlocal done, draw
            done += amount
            if watch:
                watch()
            if draw:
                draw(amount)
            elif time.monotonic() > begun + _PATIENCE and is_shown(None) and _alone.acquire(blocking=False):
                stack.callback(_alone.release)
                (draw := stack.enter_context(bar(what, total, True)))(done)

        yield advance
