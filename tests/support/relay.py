"""A loopback relay in front of an S3 server, which notes, delays, changes or answers requests."""

import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    method: str
    target: str
    headers: dict
    body: bytes


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def relay(self):
        headers = {name.lower(): value for name, value in self.headers.items() if name.lower() != "expect"}
        request = Request(
            self.command, self.path, headers, self.rfile.read(int(headers.get("content-length", 0)))
        )
        self.server.requests.append(request)
        time.sleep(self.server.delay)
        answer = self.server.rule(request) or self.server.forward(request)
        status, headers, body = (answer, {"content-length": 0}, b"") if isinstance(answer, int) else answer
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay


class Relay(ThreadingHTTPServer):
    """`rule` takes a request, and returns a status to answer with, or None to pass it on."""

    request_queue_size = 256

    def __init__(self, endpoint, delay):
        super().__init__(("127.0.0.1", 0), _Handler)
        self._behind, self.delay = endpoint.removeprefix("http://"), delay
        self.url, self.requests, self.rule = f"http://127.0.0.1:{self.server_port}", [], lambda request: None

    def forward(self, request):
        connection = HTTPConnection(self._behind)
        try:
            connection.request(request.method, request.target, request.body, request.headers)
            answer = connection.getresponse()
            headers, body = {name.lower(): value for name, value in answer.getheaders()}, answer.read()
        finally:
            connection.close()
        if headers.pop("transfer-encoding", None):
            headers["content-length"] = len(body)
        return answer.status, headers, body

    def handle_error(self, *_):
        """A client that is killed leaves in the middle of a request."""


@contextmanager
def relayed(endpoint, delay=0.0):
    with Relay(endpoint, delay) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.01,), daemon=True).start()
        yield relay
        relay.shutdown()
