"""Who may ask, and what a browser may do with the answers."""

from __future__ import annotations

import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Trusted types make the browser refuse any text as markup, should the page ever try.
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "media-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}
_REFUSED = "Refused. Open the URL that `atdata view` printed, with its token.\n"


class Guard:
    """The token is the path's first part. A cookie would go to every other server on this machine too."""

    def __init__(self, app: ASGIApp, token: str, port: int) -> None:
        self._app, self._token = app, token
        self._hosts = [f"{name}:{port}".removesuffix(":80") for name in ("127.0.0.1", "localhost")]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        token, slash, rest = scope["path"].removeprefix("/").partition("/")
        app = self._app
        if not self._allows(token, Headers(scope=scope)):
            app = PlainTextResponse(_REFUSED, 403)
        elif not slash:
            app = RedirectResponse(f"/{self._token}/")
        await app({**scope, "path": f"/{rest}"}, receive, guarded)

    def _allows(self, token: str, headers: Headers) -> bool:
        hosts = headers.getlist("host")
        return (
            secrets.compare_digest(token.encode(errors="replace"), self._token.encode())
            and len(hosts) == 1
            and hosts[0] in self._hosts
            and all(origin == f"http://{hosts[0]}" for origin in headers.getlist("origin"))
        )
