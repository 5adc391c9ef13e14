"""Writers to a bucket in processes of their own, which stop just before their Nth request that writes."""

import json
import os
import signal
import subprocess
import sys
import traceback
from contextlib import contextmanager
from pathlib import Path

import atdata
from support.typed_data import Row

_ENDS = {0: "returned", 1: "our error", 3: "another error", -9: "killed"}


class Writers:
    def __init__(self, process):
        self._process = process

    def start(self, step, url, numbers, **options):
        """Return whether the writer has stalled. If not, it made fewer requests, and has returned."""
        home = os.environ["ATDATA_HOME"]
        answer = self._ask(json.dumps([step, home, url, numbers, options]))
        assert answer in ("stalled", "returned")
        return answer == "stalled"

    def go_on(self):
        return self._ask("SIGCONT")

    def kill(self):
        assert self._ask("SIGKILL") == "killed"

    def _ask(self, line):
        print(line, file=self._process.stdin, flush=True)
        return self._process.stdout.readline().strip()


@contextmanager
def running_writers():
    command, pipe = [sys.executable, "-m", __name__], subprocess.PIPE
    with subprocess.Popen(
        command, cwd=Path(__file__).parents[1], stdin=pipe, stdout=pipe, text=True
    ) as process:
        yield Writers(process)


def _write(session, step, home, url, numbers, options):
    import aiohttp

    request, made = aiohttp.ClientSession._request, 0

    def stalling(self, method, *arguments, **more):
        nonlocal made
        if method not in ("GET", "HEAD") and (made := made + 1) == step:
            # To this thread. Another would stop it in mid-request, with the object locked by MinIO for 30 s.
            signal.raise_signal(signal.SIGSTOP)
        return request(self, method, *arguments, **more)

    aiohttp.ClientSession._request, os.environ["ATDATA_HOME"] = stalling, home
    if url.startswith("s3:"):
        options["storage_options"]["session"] = session
    try:
        atdata.write_dataset([Row(n) for n in numbers], url, **options)
    except atdata.AtdataError:
        traceback.print_exc()
        return 1
    except BaseException:
        traceback.print_exc()
        return 3
    return 0


def _warm_session():
    """Do once what would take each writer a second."""
    import asyncio

    import gcsfs.core  # noqa: F401
    import s3fs  # noqa: F401
    from aiobotocore.session import AioSession

    async def load(session):
        keys = {"aws_access_key_id": "none", "aws_secret_access_key": "none"}
        async with session.create_client("s3", endpoint_url="http://127.0.0.1:1", **keys) as client:
            client.get_paginator("list_objects_v2")

    asyncio.run(load(session := AioSession()))
    for overwrite in (False, True):
        atdata.write_dataset([Row(overwrite + 0)], "memory://warm", overwrite=overwrite)
    return session


def _serve():
    session = _warm_session()
    while line := sys.stdin.readline():
        if (child := os.fork()) == 0:
            os._exit(_write(session, *json.loads(line)))
        while os.WIFSTOPPED(status := os.waitpid(child, os.WUNTRACED)[1]):
            print("stalled", flush=True)
            os.kill(child, signal.SIGCONT if sys.stdin.readline() == "SIGCONT\n" else signal.SIGKILL)
        print(_ENDS[os.waitstatus_to_exitcode(status)], flush=True)


if __name__ == "__main__":
    _serve()
