"""Do something else between any two system calls of a job, as another process might."""

import fcntl
import os

import pytest

_CALLS = ("stat", "mkdir", "scandir", "listdir", "open", "rmdir", "pread")


def _is_held(folder):
    try:
        descriptor = os.open(folder / ".atdata.flock", os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def crossed(folder, job, meanwhile):
    """Return the job's result, and the number of system calls that it made without the folder's lock.

    `meanwhile` is given the number of each such call before it is made.
    """
    made, inside = 0, False

    def preceded(call):
        def wrapper(*given, **named):
            nonlocal made, inside
            if not inside:
                inside = True
                try:
                    if not _is_held(folder):
                        made += 1
                        meanwhile(made)
                finally:
                    inside = False
            return call(*given, **named)

        return wrapper

    with pytest.MonkeyPatch.context() as patch:
        for name in _CALLS:
            patch.setattr(os, name, preceded(getattr(os, name)))
        return job(), made
