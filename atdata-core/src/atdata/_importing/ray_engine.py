"""Running jobs as Ray tasks."""

from __future__ import annotations

import atexit
import logging
import os
import pickle
import shutil
import tempfile
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from atdata import plugins
from atdata._samples import rebuild
from atdata.errors import AtdataError, require

T = TypeVar("T")

_BOOTSTRAP = "ray_bootstrap_config.yaml"


class Shipped:
    """A value for a worker, with the plugins that were registered at run time."""

    def __init__(self, value: Any) -> None:
        self._plugins = rebuild.dumps([plugin.value for plugin in reversed(plugins._run_time)])
        self._value = rebuild.dumps(value)

    @contextmanager
    def opened(self) -> Iterator[Any]:
        with ExitStack() as stack:
            for plugin in pickle.loads(self._plugins):
                stack.enter_context(plugins.using(plugin))
            yield pickle.loads(self._value)


def run(jobs: Sequence[Callable[[], T]]) -> Generator[T]:
    """Yield the jobs' results in order. Ray runs a job again if its worker dies. None outlives this."""
    ray = _connected()
    task = ray.remote(_call)
    pending: deque[Any] = deque()
    submitted = 0
    try:
        while pending or submitted < len(jobs):
            # More than can run, so that a cluster grows; few enough to wait for after a failure.
            most = 4 * max(int(ray.cluster_resources().get("CPU", 0)), 1)
            while submitted < len(jobs) and len(pending) < most:
                pending.append(task.remote(Shipped(jobs[submitted])))
                submitted += 1
            result = pickle.loads(ray.get(pending[0]))
            pending.popleft()
            yield result
    except ray.exceptions.RayError as error:
        raise explained(error) from None
    finally:
        # They are not cancelled: if that meets a task as it finishes, Ray can abort this process.
        if pending:
            ray.wait(list(pending), num_returns=len(pending), fetch_local=False)


def _call(job: Shipped) -> bytes:
    with job.opened() as function:
        return rebuild.dumps(function())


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
