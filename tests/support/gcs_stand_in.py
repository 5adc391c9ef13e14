"""A small GCS server for what the emulator lacks: paging, generations, refusals and cancelled uploads."""

import itertools
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle_any(self):
        self.body, url = self.rfile.read(int(self.headers.get("Content-Length", 0))), urlsplit(self.path)
        self.query = dict(parse_qsl(url.query))
        self.names = [unquote(name) for name in re.findall(r"/o/([^/]+)", url.path)]
        self.session = self.server.sessions.get(url.path)
        if self.query.get("alt") == "media" and self.server.stalls:
            self.server.stalls -= 1
            self.rfile.read(1)  # Until the client gives up.
            return
        with self.server.lock:
            status, body, headers = self.refused() or getattr(self, self.command.lower())()
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_DELETE = handle_any

    def refused(self):
        return self.server.refusal and (self.server.refusal, {"error": {"message": "No access."}}, {})

    def about(self, name):
        generation, content = self.server.objects[name]
        return {"name": name, "size": str(len(content)), "generation": str(generation)}

    def store(self, name, content):
        now = str(self.server.objects.get(name, [0])[0])
        if self.query.get("ifGenerationMatch", now) != now:
            return 412, b"", {}
        self.server.objects[name] = (next(self.server.generations), content)
        return 200, self.about(name), {}

    def get(self):
        objects, query = self.server.objects, self.query
        if not self.names:
            names = sorted(name for name in objects if name.startswith(query.get("prefix", "")))
            at = int(query.get("pageToken", 0))
            more = {"nextPageToken": str(at + 1000)} if at + 1000 < len(names) else {}
            return (
                200,
                {"kind": "storage#objects", "items": [*map(self.about, names[at : at + 1000])], **more},
                {},
            )
        generation, content = objects.get(self.names[0], (None, None))
        if content is None or int(query.get("generation", generation)) != generation:
            return 404, b"", {}
        if query.get("alt") != "media":
            return 200, self.about(self.names[0]), {}
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        return 206, content[first : last + 1], {"Content-Range": f"bytes {first}-{last}/{len(content)}"}

    def post(self):
        if self.session:
            number, name, pieces = self.session
            pieces.append(self.body)
            if self.headers["Content-Range"].endswith("*"):
                return 308, b"", {"Range": f"bytes=0-{sum(map(len, pieces)) - 1}"}
            self.server.uploads[number] = "complete"
            return self.store(name, b"".join(pieces))
        if self.query.get("uploadType") == "resumable":
            path = f"/session/{len(self.server.uploads)}"
            self.server.sessions[path] = (len(self.server.uploads), json.loads(self.body)["name"], [])
            self.server.uploads.append("open")
            return 200, b"", {"Location": self.server.url + path}
        if self.query.get("uploadType") == "media":
            return self.store(self.query["name"], self.body)
        source, target = self.names
        if source not in self.server.objects:
            return 404, b"", {}
        return 200, {"done": True, "resource": self.store(target, self.server.objects[source][1])[1]}, {}

    def delete(self):
        if self.session:
            self.server.uploads[self.session[0]] = "cancelled"
            return 499, b"", {}
        return 204 if self.server.objects.pop(self.names[0], None) else 404, b"", {}


@contextmanager
def running_stand_in():
    """`objects` maps a name, in any bucket, to its generation and content. The next `stalls` reads hang."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler, bind_and_activate=False) as server:
        server.request_queue_size = 64
        server.server_bind()
        server.server_activate()
        server.objects, server.sessions, server.uploads, server.refusal, server.stalls = {}, {}, [], None, 0
        server.lock, server.generations = threading.Lock(), itertools.count(100)
        server.handle_error = lambda *_: None  # A client that is killed leaves in the middle of a request.
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.options = {"endpoint_url": server.url}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
