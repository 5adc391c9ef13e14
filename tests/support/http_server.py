"""A loopback file server that can be slow, limited or faulty.

In a test, use `with FileServer(folder) as server`. A benchmark uses `in_process(folder, ...)`, so that
the server doesn't share an interpreter with what is measured.
"""

import json
import os
import re
import socket
import struct
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from email.utils import formatdate
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

_STEP = 256 << 10


@dataclass
class Fault:
    """What happens to the next `times` requests whose path ends with `path`.

    `status` answers with an error or a redirect. `drop`, `reset` and `stall` act after that many bytes of
    the body, and pass over responses that are too short for it.
    """

    path: str = ""
    times: float = 1
    status: int | None = None
    headers: dict = field(default_factory=dict)
    drop: int | None = None
    reset: int | None = None
    stall: int | None = None

    @property
    def after(self):
        return next((count for count in (self.drop, self.reset, self.stall) if count is not None), None)


@dataclass
class Request:
    method: str
    target: str
    headers: dict
    sent: int = 0

    @property
    def path(self):
        return unquote(urlsplit(self.target).path)


class FileServer(ThreadingHTTPServer):
    """Serves `folder` at `url`. Every setting is an attribute, and may be changed while it runs.

    delay: seconds added to each request. rate: bytes a second on each connection.
    ranges, head, conditions: whether Range, HEAD and If-Match are honoured.
    framing: how a body's end is told: "length", "chunked" or "close".
    validator: "etag", "weak", "date" or None. query: a query that each request must carry exactly.
    """

    request_queue_size = 256

    def __init__(
        self,
        folder,
        *,
        delay=0.0,
        rate=None,
        ranges=True,
        head=True,
        conditions=True,
        framing="length",
        validator="etag",
        query=None,
        tls=None,
    ):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.delay, self.rate = Path(folder), delay, rate
        self.ranges, self.head, self.conditions = ranges, head, conditions
        self.framing, self.validator, self.query = framing, validator, query
        self.requests, self.faults = [], []
        self.stopped, self._lock, self._connections = threading.Event(), threading.Lock(), set()
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        """Refuse new connections, and cut the open ones."""
        if not self.stopped.is_set():
            self.stopped.set()
            self.shutdown()
            self.server_close()
            for connection in list(self._connections):
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

    def fail(self, path="", **fault):
        self.faults.append(Fault(path, **fault))
        return self.faults[-1]

    def sent(self, path=""):
        """Bytes of body sent so far, for the paths that end with `path`."""
        return sum(request.sent for request in self.asked(path))

    def asked(self, path=""):
        return [request for request in self.requests if request.path.endswith(path)]

    def reset(self):
        self.requests = []

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):  # Clients may hang up.
            super().handle_error(request, client_address)

    def _take_fault(self, path, applies):
        with self._lock:
            for fault in self.faults:
                if fault.times > 0 and path.endswith(fault.path) and applies(fault):
                    fault.times -= 1
                    return fault
        return None


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        self.server._connections.add(self.connection)
        try:
            super().handle()
        finally:
            self.server._connections.discard(self.connection)

    def do_POST(self):
        """Report the counters to another process, and start them again."""
        counters = {"requests": len(self.server.requests), "bytes": self.server.sent()}
        self.server.reset()
        self._answer(200, {"Counters": json.dumps(counters)})

    def do_GET(self):
        server, request = self.server, Request(self.command, self.path, dict(self.headers))
        server.requests.append(request)
        time.sleep(server.delay)
        path = server.folder / request.path.lstrip("/")
        if fault := server._take_fault(request.path, lambda fault: fault.status):
            self._answer(fault.status, fault.headers)
        elif self.command == "HEAD" and not server.head:
            self._answer(405)
        elif server.query is not None and self.path.partition("?")[2] != server.query:
            self._answer(403)
        elif ".." in path.parts or not path.is_file():
            self._answer(404)
        else:
            with path.open("rb") as file:
                self._serve(request, file)

    do_HEAD = do_GET

    def _answer(self, status, headers=None, framing=("Content-Length", 0)):
        self.send_response(status)
        for name, value in [*(headers or {}).items(), framing]:
            self.send_header(name, str(value))
        self.end_headers()

    def _serve(self, request, file):
        server, about = self.server, os.fstat(file.fileno())
        size, tag = about.st_size, f'"{about.st_ino:x}-{about.st_mtime_ns:x}-{about.st_size:x}"'
        headers = {
            "etag": {"ETag": tag},
            "weak": {"ETag": f"W/{tag}"},
            "date": {"Last-Modified": formatdate(about.st_mtime, usegmt=True)},
            None: {},
        }[server.validator]
        expected = self.headers["If-Match"]
        if server.conditions and expected and (expected != tag or server.validator != "etag"):
            return self._answer(412)
        status, start, stop = 200, 0, size
        if server.ranges:
            headers["Accept-Ranges"] = "bytes"
            if match := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or ""):
                status, start, stop = 206, int(match[1]), min(int(match[2] or size) + 1, size)
                if start >= size:
                    return self._answer(416, {"Content-Range": f"bytes */{size}"})
                headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
        framings = {
            "length": ("Content-Length", stop - start),
            "chunked": ("Transfer-Encoding", "chunked"),
            "close": ("Connection", "close"),
        }
        self._answer(status, headers, framings[server.framing])
        if self.command == "GET":
            self._send(request, file, start, stop)

    def _send(self, request, file, start, stop):
        server, began, chunked = self.server, time.monotonic(), self.server.framing == "chunked"
        fault = server._take_fault(
            request.path, lambda fault: fault.after is not None and fault.after < stop - start
        )
        stop = start + fault.after if fault else stop
        for at in range(start, stop, _STEP):
            count = min(_STEP, stop - at)
            if server.rate:
                time.sleep(max(0, began + (at + count - start) / server.rate - time.monotonic()))
            request.sent += count
            if chunked:
                self.wfile.write(b"%x\r\n%b\r\n" % (count, os.pread(file.fileno(), count, at)))
            else:
                self.connection.sendfile(file, at, count)
        if fault:
            self.close_connection = True
            if fault.stall is not None:
                server.stopped.wait()
            if fault.reset is not None:
                self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                self.connection.close()
        elif chunked:
            self.wfile.write(b"0\r\n\r\n")


@dataclass(frozen=True)
class ServerProcess:
    url: str

    def take_counters(self):
        """Return `{"requests": ..., "bytes": ...}` since the last call."""
        connection = HTTPConnection(urlsplit(self.url).netloc)
        try:
            connection.request("POST", "/")
            return json.loads(connection.getresponse().headers["Counters"])
        finally:
            connection.close()


@contextmanager
def in_process(folder, **settings):
    """Run a `FileServer` in a process of its own."""
    command = [sys.executable, __file__, str(folder), json.dumps(settings)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield ServerProcess(process.stdout.readline().strip())
        finally:
            process.kill()


if __name__ == "__main__":
    with FileServer(sys.argv[1], **json.loads(sys.argv[2])) as running:
        print(running.url, flush=True)
        sys.stdin.read()  # Ends when the parent does, however that happens.
