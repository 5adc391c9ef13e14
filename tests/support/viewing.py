"""A real `atdata view` process, and a real browser to look at it."""

import json
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

_QUIET = [
    "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync",
]  # fmt: skip


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    found = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert found, "The viewer's tests need Chromium on PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, args=_QUIET)


class Client:
    """Asks a viewer as its page does."""

    def __init__(self, url, process=None):
        self.url, self.process, self.address = url, process, urlsplit(url)

    def request(self, path, body=None, headers=()):
        """Return the status, the headers and the body. A path without a first slash follows the token."""
        connection = HTTPConnection(self.address.netloc, timeout=120)
        try:
            target = path if path.startswith("/") else self.address.path + path
            sent = None if body is None else json.dumps(body)
            connection.request("GET" if body is None else "POST", target, sent, dict(headers))
            answer = connection.getresponse()
            return answer.status, answer.headers, answer.read()
        finally:
            connection.close()

    def ask(self, question, /, **arguments):
        status, _, body = self.request(f"api/{question}", arguments)
        assert status == 200, body
        return json.loads(body)

    def refusal(self, question, /, **arguments):
        status, _, body = self.request(f"api/{question}", arguments)
        assert status == 400, (status, body)
        return json.loads(body)["error"]


@contextmanager
def viewer(*arguments, python=sys.executable, **options):
    command = [python, "-m", "atdata", "view", *map(str, arguments), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            url = process.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:"), url
            yield Client(url, process)
        finally:
            process.send_signal(signal.SIGINT)
            try:
                process.wait(20)
            finally:
                process.kill()
