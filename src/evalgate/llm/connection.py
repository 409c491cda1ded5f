"""An httpx transport with one direct connection, on h11 and asyncio.

httpx's own goes through httpcore and anyio, whose locks and cancel scopes take more processor time
than all the rest of a case.
"""

import asyncio
import select
import ssl
import sys
import time
from collections.abc import AsyncIterator

import h11
import httpx

# How long an address has before the host's next is tried beside it, as RFC 8305 advises.
_HEAD_START_SECONDS = 0.25
_LONGEST_HEAD_BYTES = 100 * 1024
_END = h11.EndOfMessage()


class DirectTransport(httpx.AsyncBaseTransport):
    """Sends one request at a time to one host, and connects again if the connection has ended."""

    def __init__(self, tls: ssl.SSLContext | None, keepalive_seconds: float) -> None:
        self._tls = tls
        self._keepalive_seconds = keepalive_seconds
        self._connection: _Connection | None = None

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        timeouts = request.extensions.get("timeout", {})
        if not (self._connection and self._connection.is_reusable(self._keepalive_seconds)):
            await self.aclose()
            self._connection = await self._connect(request.url, timeouts.get("connect"))
        return await self._connection.exchange(request, timeouts.get("read"))

    async def aclose(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.hang_up()

    async def _connect(self, url: httpx.URL, timeout: float | None) -> "_Connection":
        host, port = url.raw_host.decode("ascii"), url.port or (443 if self._tls else 80)
        is_name = ":" not in host and not host.replace(".", "").isdigit()
        head_start = _HEAD_START_SECONDS if is_name else None
        try:
            async with asyncio.timeout(timeout):
                _, connection = await asyncio.get_running_loop().create_connection(
                    _Connection, host, port, ssl=self._tls, happy_eyeballs_delay=head_start
                )
        except TimeoutError as error:
            raise httpx.ConnectTimeout(str(error)) from None
        except (OSError, UnicodeError) as error:
            raise httpx.ConnectError(str(error)) from None
        return connection


class _Connection(asyncio.Protocol, httpx.AsyncByteStream):
    """Passes bytes between a socket and h11. It is also the body of its current response."""

    def __init__(self) -> None:
        self._http = h11.Connection(h11.CLIENT, _LONGEST_HEAD_BYTES)
        self._arrived = asyncio.Event()
        self._failure: Exception | None = None
        self._has_ended = False
        self._idle_since: float | None = None
        self._timeout: float | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport: asyncio.Transport = transport  # type: ignore[assignment]

    def data_received(self, data: bytes) -> None:
        if self._idle_since is None:
            self._http.receive_data(data)
            self._arrived.set()
        else:  # It would be taken for the answer to the next request.
            self._transport.abort()

    def eof_received(self) -> None:
        self.connection_lost(None)

    def connection_lost(self, exc: Exception | None) -> None:
        if not self._has_ended:
            self._has_ended, self._failure = True, exc
            # A body that runs to the connection's end is whole only if that end was clean.
            if exc is None:
                self._http.receive_data(b"")
            self._arrived.set()

    def is_reusable(self, keepalive_seconds: float) -> bool:
        return (
            self._idle_since is not None
            and time.monotonic() - self._idle_since < keepalive_seconds
            and not (self._has_ended or self._transport.is_closing())
            # The loop may have been too busy to notice that the server hung up.
            and not _is_readable(self._transport.get_extra_info("socket").fileno())
        )

    async def exchange(self, request: httpx.Request, timeout: float | None) -> httpx.Response:
        self._idle_since, self._timeout = None, timeout
        send, target, headers = self._http.send, request.url.raw_path, request.headers.raw
        try:
            head = send(h11.Request(method=request.method, target=target, headers=headers))
            body = send(h11.Data(data=request.content))
            self._transport.write(head + body + send(_END))
        except h11.LocalProtocolError as error:
            raise httpx.LocalProtocolError(str(error)) from None
        while not isinstance(event := await self._next_event(), h11.Response):
            pass  # An interim response, such as 100 Continue.
        return httpx.Response(event.status_code, headers=event.headers.raw_items(), stream=self)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while isinstance(event := await self._next_event(), h11.Data):
            yield bytes(event.data)
        http = self._http
        is_done = http.our_state is h11.DONE and http.their_state is h11.DONE
        # A server may answer before it has read the whole request.
        is_done = is_done and not self._has_ended and not self._transport.get_write_buffer_size()
        if is_done and not http.trailing_data[0]:
            http.start_next_cycle()
            self._idle_since = time.monotonic()

    async def aclose(self) -> None:
        """End the response, and with it the connection unless that can carry another."""
        if self._idle_since is None:
            await self.hang_up()

    async def hang_up(self) -> None:
        if not self._transport.is_closing():
            self._transport.abort()
        await asyncio.sleep(0)  # The loop closes the socket in its next turn.

    async def _next_event(self) -> object:
        while True:
            awaits_head = self._http.their_state is h11.SEND_RESPONSE
            try:
                event = self._http.next_event()
            except h11.RemoteProtocolError as error:
                is_silent = awaits_head and self._http.trailing_data == (b"", True)
                why = "the server hung up without a response" if is_silent else str(error)
                raise httpx.RemoteProtocolError(why) from None
            if event is h11.PAUSED:
                raise httpx.RemoteProtocolError("the server switched to another protocol")
            if event is not h11.NEED_DATA:
                return event
            if self._has_ended:
                raise httpx.ReadError(str(self._failure))
            self._arrived.clear()
            try:
                async with asyncio.timeout(self._timeout):
                    await self._arrived.wait()
            except TimeoutError:
                raise httpx.ReadTimeout("") from None


def _is_readable(descriptor: int) -> bool:
    if sys.platform == "win32":
        return bool(select.select([descriptor], [], [], 0)[0])
    poll = select.poll()  # `select` takes no descriptor above 1023 here.
    poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(0))
