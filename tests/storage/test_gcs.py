"""What the emulator can't show: paging, generations, refusals and a cancelled upload."""

import json
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest

import atdata
from atdata_gcs._source import GcsStore
from support.remote_data import bare_tar, load, rows

TEN = rows(10)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def about(self, name):
        generation, content = self.server.objects[name]
        return {"name": name, "size": str(len(content)), "generation": str(generation)}

    def do_GET(self):
        url, objects = urlsplit(self.path), self.server.objects
        query, name = dict(parse_qsl(url.query)), unquote(url.path.partition("/o/")[2])
        if self.server.refusal:
            self.answer(self.server.refusal, {"error": {"message": "Anonymous caller has no access."}})
        elif not name:
            names = sorted(name for name in objects if name.startswith(query.get("prefix", "")))
            at = int(query.get("pageToken", 0))
            more = {"nextPageToken": str(at + 1000)} if at + 1000 < len(names) else {}
            items = [self.about(name) for name in names[at : at + 1000]]
            self.answer(200, {"kind": "storage#objects", "items": items, **more})
        elif name not in objects or int(query.get("generation", objects[name][0])) != objects[name][0]:
            self.answer(404)
        elif query.get("alt") == "media":
            first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
            content = objects[name][1]
            self.answer(206, content[first : last + 1], Content_Range=f"bytes {first}-{last}/{len(content)}")
        else:
            self.answer(200, self.about(name))

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        if "uploadType=resumable" in self.path:
            self.server.uploads.append("open")
            self.answer(200, Location=f"{self.server.url}/session")
        else:
            self.answer(308, Range=f"bytes=0-{re.findall(r'[0-9]+', self.headers['Content-Range'])[1]}")

    def do_DELETE(self):
        if self.path == "/session":
            self.server.uploads[-1] = "cancelled"
        self.answer(499 if self.path == "/session" else 404)


@pytest.fixture
def gcs():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.objects, server.uploads, server.refusal = {}, [], None
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.options = {"endpoint_url": server.url}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_public_bucket_needs_no_search_for_credentials(gcs, monkeypatch):
    connections, connect = [], GcsStore.connect
    monkeypatch.setattr(
        GcsStore, "connect", lambda *call: connections.append(connect(*call)) or connections[-1]
    )
    gcs.objects["s.tar"] = (1, bare_tar(TEN))
    assert list(load("gs://bucket/s.tar", storage_options=gcs.options)) == TEN
    assert [(type(fs).__module__, fs.credentials.token) for fs in connections] == [("gcsfs.core", "anon")]


@pytest.mark.parametrize("path", ["d/", "d/*.tar"])
def test_a_listing_of_several_pages_is_complete(gcs, path):
    gcs.objects.update({f"d/{number}.tar": (1, b"x") for number in range(2_100)})
    ds = load(f"gs://bucket/{path}", storage_options=gcs.options)
    assert ds.shard_list == [f"gs://bucket/d/{number}.tar" for number in range(2_100)]


def test_a_new_generation_of_the_same_size_is_an_error(gcs):
    gcs.objects["s.tar"] = (1, bare_tar(TEN))
    ds = load("gs://bucket/s.tar", storage_options=gcs.options)
    assert ds[0] == TEN[0]
    gcs.objects["s.tar"] = (2, bare_tar(rows(10, start=10)))
    with pytest.raises(atdata.ShardError, match=r"s\.tar changed"):
        ds[5]


@pytest.mark.parametrize("status", [401, 403])
def test_a_refusal_is_a_permission_error_and_prints_nothing(gcs, status):
    gcs.refusal = status
    program = f"""
import atdata
try:
    list(atdata.load_dataset("gs://bucket/s.tar", split="train", storage_options={gcs.options}))
except PermissionError as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert re.match(r"gs://bucket/s\.tar: access was refused.*No credentials were found", done.stdout)
    assert done.stderr == ""


def test_an_exception_cancels_the_upload(gcs):
    def failing():
        for sample in rows(60, size=1_000_000):
            yield sample
            if gcs.uploads:
                raise RuntimeError("no more")

    with pytest.raises(RuntimeError, match="no more"):
        atdata.write_dataset(failing(), "gs://bucket/set", storage_options={**gcs.options, "token": "anon"})
    assert gcs.uploads == ["cancelled"]
