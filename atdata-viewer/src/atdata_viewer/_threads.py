"""Threads for work that blocks. Unlike those of an executor, they don't keep the process from ending."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class Threads:
    def __init__(self, count: int) -> None:
        self._waiting: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()
        for _ in range(count):
            threading.Thread(target=self._serve, daemon=True).start()

    def start(self, work: Callable[[], T]) -> asyncio.Future[T]:
        future: Future[T] = Future()
        self._waiting.put((work, future))
        return asyncio.wrap_future(future)

    def _serve(self) -> None:
        while True:
            self._do(*self._waiting.get())

    @staticmethod
    def _do(work: Callable[[], Any], future: Future[Any]) -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)
