"""Listening on loopback, until Ctrl-C."""

from __future__ import annotations

import os
import secrets
import socket
import sys
import threading
import webbrowser
from contextlib import suppress

import uvicorn

from atdata.errors import ArgumentError
from atdata_viewer._app import application
from atdata_viewer._catalog import Catalog
from atdata_viewer._guard import Guard


def serve(catalog: Catalog, port: int, *, open_browser: bool) -> None:
    try:
        listener = socket.create_server(("127.0.0.1", port), backlog=256)
    except OSError as error:
        raise ArgumentError(
            f"Can't listen on port {port}: {os.strerror(error.errno or 0)}. Leave --port out, for a free one."
        ) from None
    # Connections inherit this. Without it, each answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    port, token = listener.getsockname()[1], secrets.token_urlsafe(24)
    url = f"http://127.0.0.1:{port}/{token}/"
    settings = uvicorn.Config(
        Guard(application(catalog), token, port),
        http="h11",
        ws="none",
        loop="asyncio",
        lifespan="off",
        log_level="critical",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=1,
    )
    with listener, suppress(KeyboardInterrupt):
        print(url, flush=True)
        print("Open that in a browser. Ctrl-C stops the viewer.", file=sys.stderr)
        if open_browser:  # Some browsers don't return until they are closed.
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
        uvicorn.Server(settings).run([listener])
