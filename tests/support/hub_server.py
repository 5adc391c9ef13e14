"""A loopback stand-in for the Hugging Face Hub: its three routes, and a second server that has the bytes."""

import hashlib
import json
import shutil
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, quote, unquote, urlsplit

from .http_server import FileServer, Request

NAME = "org/name"
URL = f"hf://datasets/{NAME}"


class Hub(ThreadingHTTPServer):
    """Holds the one repository `NAME`. Every setting is an attribute.

    token: what each request must carry. page: entries in a page of the listing. links: where its links point.
    limited: seconds for which the next request, and all until they have passed, get a 429.
    """

    request_queue_size = 256

    def __init__(self, store):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.store, self.url = store, f"http://127.0.0.1:{self.server_port}"
        self.revisions, self.requests = {}, []
        self.token, self.page, self.links, self.limited, self.limited_until = None, 1000, self.url, 0, 0
        store.query = "Signature=first%2B"

    def commit(self, folder, revision="main"):
        """Make a folder's files the head of a revision, and return the commit."""
        commit = hashlib.sha1(f"{len(list(self.store.folder.iterdir()))}".encode()).hexdigest()
        shutil.copytree(folder, self.store.folder / commit)
        self.revisions |= {revision: commit, commit: commit}
        return commit

    def asked(self, part):
        return [request for request in self.requests if part in request.path]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        hub, target = self.server, urlsplit(self.path)
        hub.requests.append(Request("GET", self.path, dict(self.headers)))
        if hub.limited:
            hub.limited, hub.limited_until = 0, time.monotonic() + hub.limited
        if (left := hub.limited_until - time.monotonic()) > 0:
            return self._answer(429, RateLimit=f'"resolvers";r=0;t={int(left)}')
        if f"/datasets/{NAME}/" not in target.path or (
            hub.token and self.headers["Authorization"] != f"Bearer {hub.token}"
        ):
            return self._answer(401)
        route, revision, *path = map(unquote, target.path.partition(f"/{NAME}/")[2].split("/"))
        if (commit := hub.revisions.get(revision)) is None:
            return self._answer(404)
        if route == "revision" and not path:
            return self._answer(200, {"id": NAME, "sha": commit})
        if route == "tree":
            return self._list(commit, "/".join(path), int(parse_qs(target.query).get("cursor", [0])[0]))
        if "moved" not in target.query:  # The Hub redirects within itself too, and relatively.
            return self._answer(307, Location=f"{target.path}?moved")
        return self._answer(
            302, Location=f"{hub.store.url}/{commit}/{quote('/'.join(path))}?{hub.store.query}"
        )

    def _list(self, commit, folder, start):
        hub = self.server
        root, stop = hub.store.folder / commit, start + hub.page
        if not (root / folder).is_dir():
            return self._answer(404)
        paths, place = sorted((root / folder).rglob("*")), f"{commit}/{quote(folder)}".rstrip("/")
        entries = [
            {
                "type": "file" if path.is_file() else "directory",
                "path": path.relative_to(root).as_posix(),
                "size": path.stat().st_size if path.is_file() else 0,
                "oid": hashlib.sha1(path.read_bytes() if path.is_file() else b"").hexdigest(),
            }
            for path in paths[start:stop]
        ]
        link = f'<{hub.links}/api/datasets/{NAME}/tree/{place}?recursive=true&cursor={stop}>; rel="next"'
        self._answer(200, entries, **({"Link": link} if stop < len(paths) else {}))

    def _answer(self, status, content=None, **headers):
        body = b"" if content is None else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)


@contextmanager
def running_hub(folder):
    """`folder` is where it keeps its commits."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    with FileServer(folder) as store, Hub(store) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
