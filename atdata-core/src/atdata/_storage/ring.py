"""Linux's io_uring, for one purpose: thousands of reads in one system call, which releases the GIL.

The numbers and layouts are those of the kernel's `linux/io_uring.h`.
"""

from __future__ import annotations

import ctypes
import errno
import fcntl
import mmap
import os
import sys
import weakref
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from atdata._switches import is_on

MOST_READS = 4096

_MOST_SLOTS = 1024
_MOST_RINGS = 8  # Each takes three descriptors, and memory that counts as locked.
_MACHINES = ("x86_64", "aarch64")
_SETUP, _ENTER, _REGISTER = 425, 426, 427
_ALL_SLOTS, _ONE_SLOT = 2, 6
_READ, _FILE_BY_SLOT, _WAIT = 22, 1, 1
_WITHOUT_WAITING = 8  # os.RWF_NOWAIT, which some builds of Python lack.
_WITHOUT_ACCESS_TIME = 0o1000000
_SINCE_LINUX_5_12 = 1 << 9
_REQUESTS_AT = 0x10000000

_LAYOUT = np.dtype(
    {
        "names": ["results", "features", "asked_at", "order_at", "taken_at", "done_at", "results_at"],
        "formats": ["u4"] * 7,
        "offsets": [4, 20, 44, 64, 80, 84, 100],
        "itemsize": 120,
    }
)
_REQUEST = np.dtype(
    {
        "names": ["operation", "flags", "slot", "start", "address", "length", "tag"],
        "formats": ["u1", "u1", "i4", "u8", "u8", "u4", "i8"],
        "offsets": [0, 1, 4, 8, 16, 24, 32],
        "itemsize": 64,
    }
)
_RESULT = np.dtype([("tag", "i8"), ("length", "i4"), ("flags", "u4")])
_COUNTING_TWICE = np.arange(MOST_READS, dtype=np.uint32).tobytes() * 2
_WRAP = 1 << 32

_PREFIX = np.dtype([("kind", "u1"), ("length", ">u4")])
_ARRAY, _BYTES = 0xDD, 0xC6
_SHORT = 4096  # Below this, a copy is cheaper than a view, which the garbage collector tracks.
_copies = msgspec.msgpack.Decoder(list[bytes]).decode
_views = msgspec.msgpack.Decoder(list[memoryview]).decode

_never_freed: list[Reads] = []
_open: weakref.WeakSet[Ring] = weakref.WeakSet()


class Reads:
    """Up to `MOST_READS` ranges of a ring's files, and the buffer that they are read into.

    The buffer is laid out as a msgpack array of byte strings, which one call then takes apart.
    """

    def __init__(self, slots: NDArray[Any], starts: NDArray[Any], lengths: NDArray[Any]) -> None:
        stops = np.cumsum(lengths + _PREFIX.itemsize) + _PREFIX.itemsize
        places = stops - lengths
        self.buffer = np.empty(stops[-1], np.uint8)
        before = np.ndarray(len(self.buffer) - _PREFIX.itemsize + 1, _PREFIX, self.buffer, strides=(1,))
        prefixes = np.empty(len(lengths), _PREFIX)
        prefixes["kind"], prefixes["length"] = _BYTES, lengths
        before[0] = _ARRAY, len(lengths)
        before.view("V5")[places - _PREFIX.itemsize] = prefixes.view("V5")
        self.requests = requests = np.zeros(len(slots), _REQUEST)
        requests["operation"], requests["flags"] = _READ, _FILE_BY_SLOT
        requests["slot"], requests["start"] = slots, starts
        requests["address"] = places + self.buffer.ctypes.data
        # Results come in any order, each with its request's tag.
        requests["length"] = requests["tag"] = lengths
        self.results = b""

    def pieces(self) -> list[Any] | None:
        """Return what was read, or None unless that is every byte."""
        results = np.frombuffer(self.results, _RESULT)
        if len(results) != len(self.requests) or (results["length"] != results["tag"]).any():
            return None
        short = len(self.buffer) < _SHORT * len(results)
        return (_copies if short else _views)(self.buffer.data.toreadonly())


class Ring:
    """Raises OSError where io_uring is missing, forbidden, turned off, or past a limit."""

    def __init__(self, slots: int) -> None:
        if sys.platform != "linux" or os.uname().machine not in _MACHINES or sys.maxsize < _WRAP:
            raise OSError(errno.ENOSYS, "io_uring is used on 64-bit Linux only")
        if is_on("ATDATA_NO_IO_URING"):
            raise OSError(errno.EPERM, "io_uring is turned off")
        if slots > _MOST_SLOTS or len(_open) >= _MOST_RINGS:
            raise OSError(errno.EMFILE, "too many files or rings")
        self._syscall = ctypes.CDLL(None, use_errno=True).syscall
        self._syscall.restype = ctypes.c_long
        layout, empty = np.zeros(1, _LAYOUT), np.full(slots, -1, np.int32)
        self._descriptor = self._call(_SETUP, MOST_READS, layout.ctypes.data)
        weakref.finalize(self, os.close, self._descriptor).atexit = False
        results, features, asked_at, order_at, taken_at, done_at, results_at = layout.item()
        if not features & _SINCE_LINUX_5_12:
            raise OSError(errno.ENOSYS, "io_uring is used from Linux 5.12 on")
        self._call(_REGISTER, self._descriptor, _ALL_SLOTS, empty.ctypes.data, slots)
        order_end, results_end = order_at + 4 * MOST_READS, results_at + results * _RESULT.itemsize
        shared = memoryview(mmap.mmap(self._descriptor, max(order_end, results_end)))
        self._asked, self._taken, self._done = (
            shared[at : at + 4].cast("I") for at in (asked_at, taken_at, done_at)
        )
        self._order, self._results = shared[order_at:order_end], shared[results_at:results_end]
        self._requests = mmap.mmap(self._descriptor, MOST_READS * _REQUEST.itemsize, offset=_REQUESTS_AT)
        self._process, self._sound = os.getpid(), True
        self._held: set[int] = set()
        _open.add(self)

    @property
    def usable(self) -> bool:
        """False after a failure, and after a fork, which leaves the ring's memory shared with the parent."""
        return self._sound and self._process == os.getpid()

    def hold(self, slot: int, path: str) -> None:
        """Keep a file open in a slot, for good. That takes no descriptor."""
        if slot in self._held:
            return
        with open(path, "rb", buffering=0) as file:
            # A file system that refuses this, as tmpfs does, makes a ring slower than plain reads.
            with suppress(BlockingIOError):
                os.preadv(file.fileno(), [bytearray(1)], 0, _WITHOUT_WAITING)
            # That read marked the file as used. Looking at the clock again is a tenth of a short read.
            with suppress(PermissionError):  # Only its owner may.
                fcntl.fcntl(file, fcntl.F_SETFL, _WITHOUT_ACCESS_TIME)
            one = np.array([file.fileno()], np.int32)
            update = np.array([slot, one.ctypes.data], np.uint64)
            self._call(_REGISTER, self._descriptor, _ONE_SLOT, update.ctypes.data, 1)
        self._held.add(slot)

    def run(self, reads: Reads) -> None:
        """Fill the buffer, or leave `reads` incomplete. Only one thread at a time may call this.

        Nothing here but the system call releases the GIL, as NumPy would: beside a busy thread, each
        release costs a wait of milliseconds.
        """
        if not self.usable:
            return
        count = len(reads.requests)
        self._requests[: reads.requests.nbytes] = reads.requests.data
        turn = 4 * (-self._asked[0] % MOST_READS)  # So that the next place in the order names request 0.
        self._order[:] = _COUNTING_TWICE[turn : turn + len(self._order)]
        self._asked[0] = (self._asked[0] + count) % _WRAP
        started = 0
        try:
            started = self._call(_ENTER, self._descriptor, count, count, _WAIT, 0, 0)
            while (self._done[0] - self._taken[0]) % _WRAP < started:
                with suppress(InterruptedError):
                    self._call(_ENTER, self._descriptor, 0, started, _WAIT, 0, 0)
        except OSError:
            self._sound = False
            if started:  # The kernel may still write to the buffer.
                _never_freed.append(reads)
        else:
            reads.results, self._sound = self._take(started), started == count

    def _take(self, count: int) -> bytes:
        at, size = self._taken[0] * _RESULT.itemsize % len(self._results), count * _RESULT.itemsize
        results = bytes(self._results[at : at + size])
        results += self._results[: size - len(results)]
        self._taken[0] = (self._taken[0] + count) % _WRAP
        return results

    def _call(self, *arguments: int) -> int:
        result = self._syscall(*map(ctypes.c_long, arguments))
        if result < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return result
