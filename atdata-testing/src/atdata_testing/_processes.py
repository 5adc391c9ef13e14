"""Running a check where workers run: in threads, in a forked process, and in a new one."""

from __future__ import annotations

import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import cloudpickle
import pytest

__all__ = ["THREADS", "at_once", "in_new_process"]

T = TypeVar("T")

THREADS = 8
_SECONDS = 120
_CHILD = """
import pickle, sys
sys.path[:] = pickle.load(sys.stdin.buffer)
out, sys.stdout = sys.stdout.buffer, sys.stderr
pickle.dump(pickle.load(sys.stdin.buffer)(), out)
"""


def at_once(job: Callable[[int], T]) -> list[T]:
    """Call `job(0)`, `job(1)` and so on, each in a thread, all from the same moment."""
    start = threading.Barrier(THREADS)

    def run(number: int) -> T:
        start.wait()
        return job(number)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)  # Otherwise a short job ends before any other thread has a turn.
    try:
        with ThreadPoolExecutor(THREADS) as pool:
            return list(pool.map(run, range(THREADS)))
    finally:
        sys.setswitchinterval(interval)


def in_new_process(job: Callable[[], T]) -> T:
    """Call `job` in a new interpreter, which has registered no plugin."""
    sent = pickle.dumps(sys.path) + cloudpickle.dumps(job)
    done = subprocess.run([sys.executable, "-c", _CHILD], input=sent, capture_output=True, timeout=_SECONDS)
    assert done.returncode == 0, f"It failed in a new process:\n{done.stderr.decode(errors='replace')}"
    return pickle.loads(done.stdout)


def in_fork(job: Callable[[], Any]) -> Any:
    """Call `job` in a forked process, which inherits whatever is open."""
    if not hasattr(os, "fork"):
        pytest.skip("This system has no fork.")
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=lambda: sender.send(job()), daemon=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # About threads; a DataLoader forks anyway.
        process.start()
    sender.close()
    try:
        assert receiver.poll(_SECONDS), "It hangs in a forked process: open connections anew in each."
        return receiver.recv()
    except EOFError:
        raise AssertionError("It failed in a forked process; see the captured stderr.") from None
    finally:
        receiver.close()
        process.kill()
        process.join()
