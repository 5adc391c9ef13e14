"""The life of a worker process."""

from __future__ import annotations

import gc
import os
import pickle
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

import numpy as np
from numpy.typing import NDArray

from atdata.errors import UnsupportedError
from atdata.kit.shards import keep_freed_memory
from atdata_workers._channel import Channel, Message, Received
from atdata_workers.pickling import portable

_YOUNG_OBJECTS = 10_000
"""Between collections. Python's default would search each batch's samples several times for cycles."""
_channel: Channel | None = None


def allocate(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Like `np.empty`. In a worker process, a result that holds this array goes back without a copy."""
    return np.empty(shape, dtype) if _channel is None else _channel.buffers.allocate(shape, dtype)


def serve(
    end: socket.socket, number: int, work: Callable[[Any], Any] | None, setup: Callable[[int], object] | None
) -> None:
    """Answer each task with `(result, error)`. Unless `work` was inherited, it is the first message."""
    global _channel
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which then stops us.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # A trainer's handler would save a checkpoint from here.
    channel = _channel = Channel(end)
    inbox: SimpleQueue[Received | None] = SimpleQueue()
    unanswered: list[None] = []
    threading.Thread(target=_listen, args=(channel, inbox, unanswered), daemon=True).start()
    keep_freed_memory()
    gc.freeze()  # Else each collection would visit, and so copy, all that a fork inherited.
    gc.set_threshold(_YOUNG_OBJECTS)
    failure: BaseException | None = None
    try:
        if work is None and (first := inbox.get()):
            unanswered.pop()
            work = pickle.loads(first.value())
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(1)  # Its pool of threads hangs after a fork.
        if setup:
            setup(number)
    except Exception as error:
        failure = portable(error)
    while work is not None or failure:
        if (task := inbox.get()) is None:
            return
        answer = channel.pack((None, failure)) if failure or work is None else _answer(channel, work, task)
        del task
        for stream in (sys.stdout, sys.stderr):  # We may be killed at any time.
            with suppress(AttributeError, OSError, ValueError):
                stream.flush()
        unanswered.pop()
        with suppress(ConnectionError):
            channel.send(answer)


def _answer(channel: Channel, work: Callable[[Any], Any], task: Received) -> Message:
    try:
        answer: tuple[Any, BaseException | None] = work(task.value()), None
    except Exception as error:
        answer = None, portable(error)
    try:
        return channel.pack(answer)
    except Exception as cause:  # Objects refuse to be pickled in many ways.
        problem = UnsupportedError(
            f"A worker can't send back what was made of these samples: {cause}. Return values that "
            "pickle from your functions, or pass num_workers=0."
        )
        return channel.pack((None, problem))


def _listen(channel: Channel, inbox: SimpleQueue[Received | None], unanswered: list[None]) -> None:
    """Take tasks as they come, so that the parent never waits to send while we wait to answer."""
    try:
        while True:
            task = channel.receive()
            unanswered.append(None)
            inbox.put(task)
            del task
    except (EOFError, ConnectionError):
        if unanswered:  # The parent has gone, and nobody wants the rest.
            os._exit(0)
        inbox.put(None)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
