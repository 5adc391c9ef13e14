"""Run one resumable write again and again, killed one write later each time, and then resume it.

Usage: python -m support.killed_job FOLDER PLACE MODE OPTIONS. Run N writes to PLACE/N, and prints a line of
JSON: what was there after the kill, what the second call did, and what was there in the end.
"""

import itertools
import json
import os
import signal
import sys
from contextlib import suppress

import atdata
from atdata._finding.sources import open_source
from atdata.errors import DatasetExistsError, MissingFileError
from support.typed_data import Row, numbers
from support.written import source

OLD = [50, 51]
NEW = [1, 2, 2, 4]


def die_at(step, in_bucket):
    made = itertools.count(1)

    def counted(call, counts=lambda *given: True):
        def wrapper(*given, **options):
            if counts(*given) and next(made) == step:
                os.kill(os.getpid(), signal.SIGKILL)
            return call(*given, **options)

        return wrapper

    if in_bucket:
        from fsspec.asyn import sync_wrapper
        from s3fs import S3FileSystem

        def writes(fs, method, *others):
            return not getattr(method, "__name__", method).startswith(("get", "head", "list"))

        call = counted(S3FileSystem._call_s3, writes)

        async def call_s3(*given, **options):
            return await call(*given, **options)

        S3FileSystem._call_s3, S3FileSystem.call_s3 = call_s3, sync_wrapper(call_s3)
    else:
        for name in ("write", "link", "replace", "remove", "unlink", "rmdir"):
            setattr(os, name, counted(getattr(os, name)))


def main(folder, place, mode, options):
    options, calls = json.loads(options), []
    os.fsync = lambda descriptor: None  # It matters to a power cut, not to a process that dies.
    ds = source(folder, 5).flat_map(lambda row: calls.append(row.n) or [row] * (row.n % 3))
    settings = {"storage_options": options, "max_shard_samples": 2}
    job = {"resume": True, **settings} | ({} if mode == "fresh" else {mode: True})

    def found(url):
        try:
            return numbers(atdata.load_dataset(url, split="train", storage_options=options))
        except MissingFileError:
            return None

    atdata.write_dataset(ds, f"{place}/warm", **job)  # So that no child has anything left to import.
    for step in itertools.count(1):
        url = f"{place}/{step}"
        if mode != "fresh":
            atdata.write_dataset(map(Row, OLD), url, **settings)
        if (child := os.fork()) == 0:
            die_at(step, bool(options))
            atdata.write_dataset(ds, url, **job)
            os._exit(0)
        if (code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
            sys.exit(code)
        store, between = open_source(url, options), found(url)
        store.delete(f"{url}/.atdata.lock")  # Its lease would take a while to run out.
        left = list(store.list(f"{url}/.atdata-staging"))
        calls.clear()
        # With nothing staged after the new data appeared, the job had ended, and a second call is a new one.
        if left or between in (None, OLD):
            with suppress(DatasetExistsError):
                atdata.write_dataset(ds, url, **job)
        keys = atdata.load_dataset(url, split="train", storage_options=options).column("__key__")
        left = list(store.list(f"{url}/.atdata-staging"))
        print(json.dumps({"between": between, "calls": calls, "end": found(url), "keys": keys, "left": left}))
        sys.stdout.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
