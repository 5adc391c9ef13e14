"""Carrying values between two processes: small ones through a socket, and large ones in shared memory.

An array from the sender's `buffers` isn't copied at all. The receiver borrows its memory, and says so when
its last view has gone.
"""

from __future__ import annotations

import array
import os
import pickle
import socket
import weakref
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from atdata.kit.reading import SMALLEST, watched
from atdata_workers import pickling
from atdata_workers._shared import SharedBuffers, mapped

_THROUGH_SOCKET = 16 << 10
_MOST_DESCRIPTORS = 253
_QUIETLY = getattr(socket, "MSG_NOSIGNAL", 0)

_open: weakref.WeakSet[socket.socket] = weakref.WeakSet()
_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


def _close_inherited() -> None:
    """The other end could not tell that a process has died, if its children still held its socket."""
    for inherited in list(_open):
        inherited.close()


os.register_at_fork(before=_count_fork, after_in_child=_close_inherited)

Loan = tuple[int, int, int]


@dataclass
class Message:
    """A value that is ready to be sent."""

    parts: list[Loan | int]
    """The pickle and its buffers: each a loan, or the size of a stretch of `rest`."""
    rest: Loan | bytes


@dataclass
class Received:
    pickled: Any
    buffers: list[Any]

    def value(self) -> Any:
        return pickle.loads(self.pickled, buffers=self.buffers)


class Channel:
    """One thread may send while another receives."""

    def __init__(self, end: socket.socket) -> None:
        self.socket, self.buffers = end, SharedBuffers()
        self._theirs: dict[int, NDArray[np.uint8]] = {}
        self._returns: deque[tuple[int, bool]] = deque()
        end.setblocking(True)
        end.set_inheritable(False)
        _open.add(end)

    def pack(self, value: Any) -> Message:
        pickled, outside = pickling.dumps(value, _THROUGH_SOCKET)
        parts: list[Loan | int] = [len(pickled)]
        rest = [pickled]
        for buffer in outside:
            loan = self._loan(np.frombuffer(buffer, np.uint8)) if len(buffer) >= SMALLEST else None
            parts.append(loan or len(buffer))
            rest += [] if loan else [buffer]
        size = sum(map(len, rest))
        if size < _THROUGH_SOCKET:
            return Message(parts, b"".join(rest))
        block: Any = self.buffers.take(max(size, SMALLEST), most=float("inf"))
        np.concatenate([np.frombuffer(part, np.uint8) for part in rest], out=block[:size])
        return Message(parts, self.buffers.lend(block) or b"")

    def _loan(self, data: NDArray[np.uint8]) -> Loan | None:
        if loan := self.buffers.lend(data):
            return loan
        if (copy := self.buffers.take(len(data))) is None:
            return None
        copy[:] = data
        return self.buffers.lend(copy)

    def send(self, packed: Message) -> None:
        files, dropped = self.buffers.news()
        returns = [self._returns.popleft() for _ in range(len(self._returns))]
        message = pickle.dumps((packed.parts, packed.rest, list(files), dropped, returns))
        descriptors = array.array("i", [file.fileno() for file in files.values()])
        try:
            rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, descriptors)] if files else []
            data = len(message).to_bytes(8) + message
            if (sent := self.socket.sendmsg([data], rights, _QUIETLY)) < len(data):
                self.socket.sendall(data[sent:], _QUIETLY)
        finally:
            for file in files.values():
                file.close()

    def receive(self) -> Received:
        """Raises `EOFError` or `ConnectionError` if the other end has gone."""
        start, descriptors, _, _ = socket.recv_fds(self.socket, 8, _MOST_DESCRIPTORS)
        try:
            size = int.from_bytes(start + self._read(8 - len(start)))
            parts, rest, new, dropped, returns = pickle.loads(self._read(size))
            if len(descriptors) < len(new):
                raise OSError("Too many files are open to take a worker's memory. Raise `ulimit -n`.")
            for number, descriptor in zip(new, descriptors, strict=True):
                self._theirs[number] = mapped(descriptor, os.fstat(descriptor).st_size)
        finally:
            for descriptor in descriptors:
                os.close(descriptor)
        for number, reusable in returns:
            self.buffers.take_back(number, reusable)
        data = np.frombuffer(rest, np.uint8) if isinstance(rest, bytes) else self._borrowed(*rest)
        buffers, at = [data[: parts[0]]], parts[0]
        for part in parts[1:]:
            if isinstance(part, int):  # A copy, so that keeping one doesn't keep them all.
                buffers.append(data[at : at + part].copy())
                at += part
            else:
                buffers.append(self._borrowed(*part))
        for number in dropped:
            del self._theirs[number]
        return Received(buffers[0], buffers[1:])

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := self.socket.recv(size - len(data))):
                raise EOFError
            data += more
        return data

    def _borrowed(self, number: int, offset: int, size: int) -> NDArray[np.uint8]:
        return watched(
            self._theirs[number][offset : offset + size], _give_back, self._returns, number, _forks
        )

    def close(self) -> None:
        self.socket.close()
        for file in self.buffers.news()[0].values():
            file.close()
        self._theirs, self.buffers = {}, SharedBuffers()


def _give_back(returns: deque[tuple[int, bool]], number: int, forks: int) -> None:
    # A process that was forked meanwhile may still look at it.
    returns.append((number, forks == _forks))
