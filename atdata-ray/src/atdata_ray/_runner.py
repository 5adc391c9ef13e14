"""Running work as Ray tasks."""

from __future__ import annotations

import atexit
import errno
import logging
import math
import os
import pickle
import shutil
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from atdata import plugins
from atdata.errors import AtdataError, StorageError, require
from atdata.kit.hooks import run_time_plugins
from atdata.kit.samples import pickled
from atdata_workers import pickling, until_failure

T = TypeVar("T")
U = TypeVar("U")

_BOOTSTRAP = "ray_bootstrap_config.yaml"
_WAITS = (0.5, 2.0, 8.0)
_LASTING = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG, errno.ENAMETOOLONG)


class Shipped:
    """A value for a worker, with the plugins that were registered at run time."""

    def __init__(self, value: Any) -> None:
        self._plugins = pickled([plugin.value for plugin in reversed(run_time_plugins)])
        self._value = pickled(value)

    @contextmanager
    def opened(self) -> Iterator[Any]:
        with ExitStack() as stack:
            for plugin in pickle.loads(self._plugins):
                stack.enter_context(plugins.using(plugin))
            yield pickle.loads(self._value)


class RayTasks:
    """A runner whose tasks must be safe to do twice: Ray does one again if its worker dies."""

    def run(self, work: Callable[[T], U], tasks: Iterable[T]) -> Generator[U]:
        ray = _connected()
        call, shipped = ray.remote(_call), ray.put(Shipped(work))
        failed: list[Exception] = []
        submitted = (call.remote(shipped, pickled(task)) for task in until_failure(tasks, failed))
        pending: deque[Any] = deque()
        most, checked = 0, -math.inf
        try:
            while True:
                if time.monotonic() > checked + 1:
                    # More than can run, so that a cluster grows; few enough to wait for after a failure.
                    most = 4 * max(int(ray.cluster_resources().get("CPU", 0)), 1)
                    checked = time.monotonic()
                pending.extend(islice(submitted, max(most - len(pending), 0)))
                if not pending:
                    break
                result = pickle.loads(ray.get(pending[0]))
                pending.popleft()
                yield result
        except ray.exceptions.RayError as error:
            raise explained(error) from None
        finally:
            # They are not cancelled: if that meets a task as it finishes, Ray can abort this process.
            if pending:
                ray.wait(list(pending), num_returns=len(pending), fetch_local=False)
        if failed:
            raise failed.pop()


def _call(work: Shipped, task: bytes) -> bytes:
    with work.opened() as function:
        return bytes(pickling.dumps(retried(lambda: function(pickle.loads(task))), sys.maxsize)[0])


def retried(attempt: Callable[[], T]) -> T:
    """Call it again after an error that may pass. Ray itself would end the whole job."""
    for wait in _WAITS:
        try:
            return attempt()
        except StorageError as error:
            # Its subclasses are refusals and missing files.
            if type(error) is not StorageError or error.errno in _LASTING:
                raise
        time.sleep(wait)
    return attempt()


def explained(error: Exception) -> BaseException:
    """Return a task's own error, where that is one of ours. A user's error keeps Ray's traceback."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, AtdataError) and not hasattr(cause, "cause"):
            return cause
        cause = getattr(cause, "cause", None) or cause.__cause__
    if hasattr(error, "cause"):
        return error
    reason = " ".join(str(error).split())[:300]
    return AtdataError(
        f"Ray gave up on a task ({type(error).__name__}: {reason}). Nothing was published. "
        "Check the workers' memory and logs, and run it again."
    )


def _connected() -> Any:
    """Use the Ray that this process has joined, else the one in RAY_ADDRESS, else start one."""
    ray = require("ray", extra="ray", purpose="The engine 'ray'")
    if ray.is_initialized():
        return ray
    if os.environ.get("RAY_ADDRESS", "") in ("", "local"):
        _start_on_loopback(ray)
        return ray
    try:
        ray.init(logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise AtdataError(
            f"Can't join the Ray cluster in RAY_ADDRESS: {error} Unset it to run on this machine."
        ) from error
    return ray


def _start_on_loopback(ray: Any) -> None:
    """By default Ray listens on all interfaces, probes an outside address, and asks metadata servers."""
    # Ray's sockets lie deep in this folder, and their paths may have only about 100 bytes.
    folder = Path(tempfile.mkdtemp(prefix="ray", dir=None if len(tempfile.gettempdir()) < 20 else "/tmp"))
    # Only this file in the home folder stops the asking. Links keep the rest of the home in reach.
    home = folder / "home"
    home.mkdir()
    (home / _BOOTSTRAP).write_text("{}")
    with suppress(OSError):
        for entry in Path.home().iterdir():
            if entry.name != _BOOTSTRAP:
                (home / entry.name).symlink_to(entry)
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    atexit.register(ray.shutdown)
    ray._private.ray_constants.ENABLE_RAY_CLUSTER = False  # It read the variable when it was imported.
    settings = {"HOME": str(home), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with _environment(settings):
        ray.init(
            address="local",
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
            _node_ip_address="127.0.0.1",
            _temp_dir=str(folder),
        )


@contextmanager
def _environment(settings: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            del os.environ[name]
        os.environ.update(before)
