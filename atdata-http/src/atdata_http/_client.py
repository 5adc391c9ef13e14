"""Sending one HTTP request, through redirects and proxies. Importing this imports urllib3."""

from __future__ import annotations

import os
import string
from collections.abc import Mapping
from functools import cache
from typing import Any
from urllib.parse import quote, unquote, urljoin, urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection

from atdata.errors import StorageError
from atdata.kit.files import CONNECTIONS, urls

_REDIRECTS = 10
_QUERY = "atdata-query"


class _Connection(HTTPConnection):
    """Takes the query in a header, and puts it on the request line at the last moment.

    Given a query, urllib3 rewrites its escapes, which breaks a signature, and puts it in logs and errors.
    """

    _query = ""

    def request(self, method: str, url: str, body: Any = None, headers: Any = None, **options: Any) -> None:
        headers = dict(headers)
        self._query = headers.pop(_QUERY)
        super().request(method, url, body, headers, **options)

    def putrequest(self, method: str, url: str, *args: Any, **options: Any) -> None:
        super().putrequest(method, url + self._query, *args, **options)


class _SecureConnection(_Connection, HTTPSConnection):
    pass


class _Pool(urllib3.HTTPConnectionPool):
    ConnectionCls = _Connection


class _SecurePool(urllib3.HTTPSConnectionPool):
    ConnectionCls = _SecureConnection


def get(
    url: str,
    headers: Mapping[str, str],
    private: Mapping[str, str],
    timeout: float,
    start: str | None = None,
    *,
    for_any_range: bool = False,
) -> tuple[Any, str]:
    """Return the response, with its body unread, and the URL that gave it.

    `private` headers go to the URL's own server only. `start` is where it is known to redirect to. With
    `for_any_range`, that server is asked without the range, since it may tie its redirect to one.
    """
    first, url, bare = url, start or url, for_any_range and start is None and "Range" in headers
    private = {**_basic("Authorization", first), **private}
    for _ in range(_REDIRECTS + 1 + bare):
        own = _origin(url) == _origin(first)
        sent = {name: value for name, value in headers.items() if not (bare and own and name == "Range")}
        query = quote(urls.split_query(url)[1].partition("#")[0], safe=string.punctuation)
        response = _manager(os.getpid(), _proxy(*_origin(url))).urlopen(
            "GET",
            urls.redact(url),
            headers={**(private if own else {}), **sent, _QUERY: query},
            timeout=timeout,
            retries=False,
            redirect=False,
            preload_content=False,
            decode_content=False,
        )
        target = response.get_redirect_location()
        if not target and bare and own and response.status == 200:  # It serves the file itself.
            target, bare = url, False
        if not target:
            return response, url
        release(response)
        url = urljoin(url, target)
        if not urls.is_http(url):
            raise StorageError(f"{urls.redact(first)} redirects outside HTTP. Check the URL.")
    raise StorageError(f"{urls.redact(first)} redirects more than {_REDIRECTS} times. Check the URL.")


def release(response: Any) -> None:
    """Keep the connection for another request if little of the body is left, else hang up."""
    if response.length_remaining is not None and response.length_remaining <= 32 << 10:
        response.drain_conn()
    response.close()
    response.release_conn()


def _origin(url: str) -> tuple[str, str]:
    return urls.scheme(url), urlsplit(urls.redact(url)).netloc.lower()


def _proxy(scheme: str, host: str) -> str | None:
    # Reading the whole environment costs more than a request on a fast link, so test the names first.
    names = (f"{scheme}_proxy", "all_proxy")
    if not any(name in os.environ or name.upper() in os.environ for name in names) or proxy_bypass(host):
        return None
    proxies = getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and not urls.scheme(proxy) else proxy


def _basic(header: str, url: str) -> dict[str, str]:
    parts = urlsplit(url)
    if parts.username is None:
        return {}
    login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
    return {header: urllib3.make_headers(basic_auth=login)["authorization"]}


@cache
def _manager(process: int, proxy: str | None) -> urllib3.PoolManager:
    """A forked child gets its own connections, and never touches or collects those of its parent."""
    size = 2 * CONNECTIONS + 1
    manager = urllib3.PoolManager(maxsize=size)
    if proxy:
        login = _basic("Proxy-Authorization", proxy)
        manager = urllib3.ProxyManager(urls.redact(proxy), proxy_headers=login, maxsize=size)
    manager.pool_classes_by_scheme = {"http": _Pool, "https": _SecurePool}
    return manager
