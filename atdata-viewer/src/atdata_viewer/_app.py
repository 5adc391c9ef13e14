"""The routes. Each question runs in a thread, and is cancelled when the page stops waiting for it."""

from __future__ import annotations

import asyncio
import json
from importlib.resources import files
from pathlib import PurePath
from typing import Any

import msgspec
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from atdata.errors import ArgumentError, AtdataError
from atdata_query.cancelling import Cancellation
from atdata_viewer import _media as media
from atdata_viewer._catalog import Catalog
from atdata_viewer._problems import in_words
from atdata_viewer._questions import POSTED, Media, Question, Session
from atdata_viewer._threads import in_thread
from atdata_viewer._views import BadFilter

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_LARGEST_REQUEST = 64 << 20


def application(catalog: Catalog) -> Starlette:
    session = Session(catalog)
    page = {
        file.name: file
        for file in (files(__package__) / "page").iterdir()
        if PurePath(file.name).suffix in _TYPES
    }

    async def answered(request: Request, question: Question) -> Any:
        cancellation = Cancellation()
        work = in_thread(lambda: cancellation.run(lambda: question.answer(session)))
        left = asyncio.ensure_future(_disconnect(request))
        try:
            await asyncio.wait([work, left], return_when=asyncio.FIRST_COMPLETED)
            while not work.done():
                cancellation.cancel()
                await asyncio.wait([work], timeout=0.05)
            return work.result()
        finally:
            cancellation.cancel()
            left.cancel()

    async def posted(request: Request) -> Response:
        if (cls := POSTED.get(request.path_params["question"])) is None:
            return Response(None, 404)
        try:
            return _json(await answered(request, msgspec.json.decode(await _body(request), type=cls)))
        except Exception as error:
            return _failure(error)

    async def file(request: Request) -> Response:
        try:
            question = msgspec.convert(dict(request.query_params), Media, strict=False)
            found = await answered(request, question)
            return media.response(found, request.headers.get("range"), download=question.form == "file")
        except Exception as error:
            return _failure(error)

    async def static(request: Request) -> Response:
        if (name := request.path_params.get("name", "index.html")) not in page:
            return Response(None, 404)
        return Response(page[name].read_bytes(), media_type=_TYPES[PurePath(name).suffix])

    routes = [Route("/api/{question}", posted, methods=["POST"]), Route("/media", file)]
    app = Starlette(routes=[*routes, Route("/", static), Route("/{name}", static)])
    app.router.redirect_slashes = False
    return app


async def _body(request: Request) -> bytearray:
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > _LARGEST_REQUEST:
            raise ArgumentError("The request is over 64 MiB. Make so many edits in Python, with update.")
    return body


async def _disconnect(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


def _json(value: Any, status: int = 200) -> Response:
    """Only ASCII is written, so that a text with half a surrogate pair is no error."""
    return Response(
        json.dumps(value, allow_nan=False, separators=(",", ":")), status, media_type="application/json"
    )


def _failure(error: Exception) -> Response:
    cause = error.__cause__ if isinstance(error, BadFilter) and error.__cause__ else error
    expected = isinstance(error, AtdataError | BadFilter | msgspec.MsgspecError)
    return _json({"error": in_words(cause), "filter": cause is not error}, 400 if expected else 500)
