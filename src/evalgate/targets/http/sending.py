"""POSTs to a service, exactly once: a repeated request could repeat its side effects.

As in llm/sending.py, each request in flight has a lane, a transport with one connection.
"""

import asyncio
import ssl
from collections.abc import AsyncIterator
from typing import NamedTuple

import httpx

from evalgate.llm.sending import proxy_for
from evalgate.schema.errors import Aborted, EvalgateError, Unavailable
from evalgate.schema.limits import MAX_OUTPUT_BYTES, MIB
from evalgate.schema.text import shorten
from evalgate.targets.base import current_runtime
from evalgate.targets.http.address import Address
from evalgate.tracing.trace import Trace

_CONNECT_SECONDS = 10
# Well under the 5 s after which common servers hang up, which could lose a request.
_LIMITS = httpx.Limits(keepalive_expiry=1)


class Reply(NamedTuple):
    status: int
    content_type: str
    location: str
    text: str


class Poster:
    def __init__(self, address: Address) -> None:
        """Raises ValueError if the address, the proxy or the CA variables cannot be used."""
        self._address = address
        # A connection works only on the loop that opened it.
        self._idle: dict[asyncio.AbstractEventLoop, list[httpx.AsyncHTTPTransport]] = {}
        self._closers: dict[asyncio.AbstractEventLoop, AsyncIterator[None]] = {}
        try:
            self._url = httpx.URL(address.url)
            self._proxy = proxy_for(self._url.scheme, self._url.netloc.decode())
            # Loading the certificates is slow, and a plain connection never uses them.
            self._tls = (
                httpx.create_ssl_context()
                if self._url.scheme == "https"
                else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            )
            self._new_lane()
        except (httpx.InvalidURL, OSError, ImportError) as error:
            raise ValueError(str(error)) from None

    async def post(self, content: bytes, trace: Trace) -> Reply:
        # Never connecting is an outage, so it must be noticed before the case times out.
        connect = min(_CONNECT_SECONDS, current_runtime().timeout / 2)
        request = httpx.Request(
            "POST",
            self._url,
            headers=self._address.headers,
            content=content,
            extensions={"timeout": {"connect": connect}},
        )
        idle = await self._idle_lanes()
        lane = idle.pop() if idle else self._new_lane()
        try:
            reply = await self._read(await lane.handle_async_request(request))
        except BaseException as error:
            await lane.aclose()
            if isinstance(error, httpx.RequestError | OSError):
                raise self._explain(error, trace) from None
            raise
        idle.append(lane)
        return reply

    async def _read(self, response: httpx.Response) -> Reply:
        headers = response.headers
        self._check_size(int(headers.get("content-length", 0)))
        content = bytearray()
        async for chunk in response.aiter_bytes():
            self._check_size(len(content) + len(chunk))
            content += chunk
        text = content.decode(response.encoding or "utf-8", errors="replace")
        content_type, location = headers.get("content-type", ""), headers.get("location", "")
        return Reply(response.status_code, content_type.lower(), location, text)

    def _check_size(self, size: int) -> None:
        if size > MAX_OUTPUT_BYTES:
            raise EvalgateError(
                f"the reply of {self._address.shown} is past the limit of "
                f"{MAX_OUTPUT_BYTES // MIB} MiB"
            )

    def _explain(self, error: Exception, trace: Trace) -> EvalgateError:
        shown, cause = self._address.shown, shorten(str(error)) or type(error).__name__
        if "CERTIFICATE_VERIFY_FAILED" in cause:
            remedy = "Point SSL_CERT_FILE at its authority."
            trace.abort(
                Aborted(f"{shown} has a certificate that is not trusted: {cause}. {remedy}")
            )
        if isinstance(error, httpx.DecodingError):
            return EvalgateError(f"the reply of {shown} does not fit its Content-Encoding: {cause}")
        if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
            return Unavailable(f"{shown} cannot be reached ({cause}); check that it is running")
        return Unavailable(f"{shown} gave no full answer: {cause}")

    def _new_lane(self) -> httpx.AsyncHTTPTransport:
        return httpx.AsyncHTTPTransport(verify=self._tls, proxy=self._proxy, limits=_LIMITS)

    async def _idle_lanes(self) -> list[httpx.AsyncHTTPTransport]:
        loop = asyncio.get_running_loop()
        if loop not in self._idle:
            self._idle[loop] = []
            self._closers[loop] = self._close_with(loop)
            await anext(self._closers[loop])
        return self._idle[loop]

    async def _close_with(self, loop: asyncio.AbstractEventLoop) -> AsyncIterator[None]:
        """A target outlives its loop, which finalizes the generators left open as it shuts down."""
        try:
            yield
        finally:
            del self._closers[loop]
            for lane in self._idle.pop(loop):
                await lane.aclose()
