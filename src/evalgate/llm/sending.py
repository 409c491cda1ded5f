"""Sends HTTP requests, to providers and to HTTP targets, over pooled connections."""

import asyncio
import ssl
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import cache, cached_property
from importlib import import_module
from typing import NamedTuple
from urllib.request import getproxies, proxy_bypass

import httpx

from evalgate.llm.connection import DirectTransport
from evalgate.llm.failures import Failure, no_answer
from evalgate.llm.meter import known_request, service_urls
from evalgate.llm.providers.endpoints import Endpoint
from evalgate.schema.version import __version__
from evalgate.tracing.scope import raise_if_stopped

_TIMEOUT = httpx.Timeout(600, connect=10).as_dict()
_HEADERS = {"content-type": "application/json", "user-agent": f"evalgate/{__version__}"}

_Idle = defaultdict[httpx.URL, list[httpx.AsyncBaseTransport]]


class Pool:
    """Keeps connections for reuse, and never sends a request twice.

    httpx's own pool scans every connection for every request, which takes more CPU than the calls
    do. So each request in flight has a transport with one connection, which later ones reuse.
    """

    def __init__(self, keepalive_seconds: float = 5) -> None:
        self._keepalive_seconds = keepalive_seconds
        self._proxies: dict[httpx.URL, httpx.Proxy | None] = {}
        # A connection works only on the loop that opened it.
        self._loops: dict[asyncio.AbstractEventLoop, tuple[_Idle, AsyncGenerator[None]]] = {}

    def prepare(self, address: str, *, is_model: bool = False) -> httpx.URL:
        """Parse an address. Raises ValueError if it, the proxy or the CA variables are unusable."""
        try:
            url = httpx.URL(address)
            self._proxies[url] = _proxy_for(url)
            self._new_transport(url)
        except (httpx.InvalidURL, OSError, ImportError) as error:
            raise ValueError(str(error)) from None
        if not is_model:
            service_urls.add(address)
        return url

    @asynccontextmanager
    async def send(self, request: httpx.Request) -> AsyncIterator[httpx.Response]:
        """Send a request to a prepared URL. Read the whole response inside the block."""
        raise_if_stopped()
        loop = asyncio.get_running_loop()
        if loop not in self._loops:
            closer = self._close_with(loop)
            self._loops[loop] = defaultdict(list), closer
            await anext(closer)
        idle = self._loops[loop][0][request.url]
        transport = idle.pop() if idle else self._new_transport(request.url)
        try:
            with known_request():
                response = await transport.handle_async_request(request)
            yield response
        except BaseException:
            await transport.aclose()
            raise
        idle.append(transport)

    async def close(self) -> None:
        """Close the running loop's idle connections."""
        if found := self._loops.get(asyncio.get_running_loop()):
            await found[1].aclose()

    async def _close_with(self, loop: asyncio.AbstractEventLoop) -> AsyncGenerator[None]:
        """Close a loop's connections when it shuts down, which finalizes its open generators."""
        try:
            yield
        finally:
            for transports in self._loops.pop(loop)[0].values():
                for transport in transports:
                    await transport.aclose()

    def _new_transport(self, url: httpx.URL) -> httpx.AsyncBaseTransport:
        if url not in self._proxies:  # Authenticating may add to a prepared URL.
            self._proxies[url] = _proxy_for(url)
        # Loading the certificates is slow, and a plain connection never uses them.
        tls = self._tls if url.scheme == "https" else None
        if (proxy := self._proxies[url]) is None:
            return DirectTransport(tls, self._keepalive_seconds)
        _load_backend()
        return httpx.AsyncHTTPTransport(
            verify=tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            proxy=proxy,
            limits=httpx.Limits(keepalive_expiry=self._keepalive_seconds),
        )

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        context = httpx.create_ssl_context()
        context.set_alpn_protocols(["http/1.1"])
        return context


@cache
def _load_backend() -> None:
    """Import what httpcore would at its first request, where it would count as a case's latency."""
    for module in ("sniffio", "anyio._backends._asyncio"):
        with suppress(ImportError):
            import_module(module)


def _proxy_for(url: httpx.URL) -> httpx.Proxy | None:
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(url.netloc.decode()):
        return None
    return httpx.Proxy(proxy if "://" in proxy else f"http://{proxy}")


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


class Sender:
    """Sends authenticated requests to one model's endpoint."""

    def __init__(self, pool: Pool, endpoint: Endpoint) -> None:
        self._pool = pool
        self._endpoint = endpoint
        self._url = pool.prepare(endpoint.url, is_model=True)
        self._headers = httpx.Headers(_HEADERS | endpoint.protocol.headers | dict(endpoint.headers))

    async def send(self, body: bytes) -> Response | Failure:
        request = httpx.Request(
            "POST", self._url, headers=self._headers, content=body, extensions={"timeout": _TIMEOUT}
        )
        if failure := await self._endpoint.authenticate(request):
            return failure
        try:
            async with self._pool.send(request) as response:
                return Response(response.status_code, response.headers, await _body(response))
        except (httpx.RequestError, OSError) as error:
            return no_answer(error, began=False)


async def _body(response: httpx.Response) -> bytes:
    """Read a whole reply. Most are not compressed, and need none of httpx's decoders."""
    stream = response.stream
    if "content-encoding" in response.headers or not isinstance(stream, httpx.AsyncByteStream):
        return await response.aread()
    body = b"".join([chunk async for chunk in stream])
    await stream.aclose()
    return body
