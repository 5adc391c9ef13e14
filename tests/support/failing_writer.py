"""Run one write again and again, each time in a new process that fails one system call later.

Usage: python -m support.failing_writer FOLDER FAULT SPLIT MODE. Run N writes to a copy of FOLDER/start
named FOLDER/N, and prints how it ended. MODE is a key of `MODES`. With "named", FOLDER/N is first saved as
@local/N.
"""

import errno
import itertools
import os
import shutil
import signal
import subprocess
import sys
import traceback
from pathlib import Path

import atdata
from atdata.local import LocalIndex
from support.typed_data import Row, rows

NEW = range(100, 103)
MODES = {
    "False": {"overwrite": False},
    "True": {"overwrite": True},
    "named": {"overwrite": True},
    "append": {"overwrite": False, "append": True},
    "resume": {"overwrite": False, "append": True, "resume": True},
}
_CALLS = ("open", "write", "fsync", "mkdir", "link", "replace", "remove", "rmdir")
_NEED_SPACE = ("write", "mkdir", "link", "fsync")
_ENDS = {0: "returned", 1: "our error", 2: "interrupted", 3: "another error", 4: "unharmed", -9: "killed"}


def write(folder, split, overwrite, **options):
    samples = rows(NEW.start, NEW.stop)
    if options.get("resume"):  # Only a dataset can be told from another input.
        samples = atdata.load_dataset(Path(folder).parent / "warm", Row, split=split)
    return atdata.write_dataset(
        samples, folder, split=split, overwrite=overwrite, max_shard_samples=2, **options
    )


def _run(step, fault, *arguments, **settings):
    made = 0

    def failing(name, call):
        def wrapper(*given, **options):
            nonlocal made
            made += 1
            if made == step and fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            if made == step and fault == "interrupt":
                raise KeyboardInterrupt
            if (made == step and fault == "error") or (
                made >= step and fault == "full" and name in _NEED_SPACE
            ):
                code = errno.EIO if fault == "error" else errno.ENOSPC
                raise OSError(code, os.strerror(code))
            # Waiting for the disk matters to a power cut, not to a process that dies.
            return None if name == "fsync" else call(*given, **options)

        return wrapper

    for name in _CALLS:
        setattr(os, name, failing(name, getattr(os, name)))
    try:
        write(*arguments, **settings)
    except atdata.AtdataError:
        return 1
    except KeyboardInterrupt:
        return 2
    except BaseException:
        traceback.print_exc()
        return 3
    return 0 if made >= step else 4


def killed_at_each_step(folder, mode):
    """Return the folder of each run."""
    command = [sys.executable, "-m", __name__, folder, "kill", "train", mode]
    ends = subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True).splitlines()
    assert len(ends) > 50 and set(ends) == {"killed"}
    return [folder / str(step) for step in range(1, len(ends) + 1)]


def main(folder, fault, split, mode):
    write(Path(folder, "warm"), split, False)  # So that no child has anything left to import.
    for step in itertools.count(1):
        copy = shutil.copytree(Path(folder, "start"), Path(folder, str(step)))
        if mode == "named":
            LocalIndex().save(str(step), atdata.load_dataset(copy))
        if (child := os.fork()) == 0:
            os._exit(_run(step, fault, copy, split, **MODES[mode]))
        end = _ENDS[os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])]
        if end == "unharmed":
            return
        print(end, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
