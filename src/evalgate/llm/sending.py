"""Sends one HTTP request to a provider.

httpx's pool scans every connection for every request, which takes more CPU than the calls do.
So each call in flight has a lane, a transport with one connection, that later calls reuse.
"""

import asyncio
import ssl
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple
from urllib.request import getproxies, proxy_bypass

import httpx

from evalgate.llm.endpoints import Endpoint
from evalgate.llm.failures import Failure, no_answer
from evalgate.schema.version import __version__

_TIMEOUT = httpx.Timeout(600, connect=10).as_dict()
_HEADERS = {"content-type": "application/json", "user-agent": f"evalgate/{__version__}"}


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


class Sender:
    def __init__(self) -> None:
        # A connection works only on the loop that opened it.
        self._idle: defaultdict[
            tuple[asyncio.AbstractEventLoop, str], list[httpx.AsyncHTTPTransport]
        ] = defaultdict(list)
        self._routes: dict[str, tuple[httpx.URL, httpx.Proxy | None, ssl.SSLContext]] = {}

    @cached_property
    def _trusted(self) -> ssl.SSLContext:
        return httpx.create_ssl_context()

    def prepare(self, endpoint: Endpoint) -> None:
        """Raises ValueError if the address, the proxy or the CA variables cannot be used."""
        if endpoint.url in self._routes:
            return
        try:
            url = httpx.URL(endpoint.url)
            # Loading the certificates is slow, and a plain connection never uses them.
            tls = (
                self._trusted if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            )
            proxy = proxy_for(url.scheme, endpoint.host)
            httpx.AsyncHTTPTransport(verify=tls, proxy=proxy)
        except (httpx.InvalidURL, OSError, ImportError) as error:
            raise ValueError(str(error)) from None
        self._routes[endpoint.url] = url, proxy, tls

    async def send(self, endpoint: Endpoint, body: bytes) -> Response | Failure:
        url, proxy, tls = self._routes[endpoint.url]
        request = httpx.Request(
            "POST",
            url,
            headers=_HEADERS | endpoint.headers,
            content=body,
            extensions={"timeout": _TIMEOUT},
        )
        idle = self._idle[asyncio.get_running_loop(), endpoint.url]
        lane = idle.pop() if idle else httpx.AsyncHTTPTransport(verify=tls, proxy=proxy)
        try:
            response = await lane.handle_async_request(request)
            await response.aread()
        except (httpx.RequestError, OSError) as error:
            await lane.aclose()
            return no_answer(error, began=False)
        except asyncio.CancelledError:
            await lane.aclose()
            raise
        idle.append(lane)
        return Response(response.status_code, response.headers, response.content)

    async def close(self) -> None:
        idle, self._idle = self._idle, defaultdict(list)
        for (loop, _), lanes in idle.items():
            if loop is asyncio.get_running_loop():
                for lane in lanes:
                    await lane.aclose()


def proxy_for(scheme: str, host: str) -> httpx.Proxy | None:
    proxies = getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    if not proxy or proxy_bypass(host):
        return None
    return httpx.Proxy(proxy if "://" in proxy else f"http://{proxy}")
