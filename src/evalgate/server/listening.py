"""Opens the socket, and runs uvicorn on it."""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from evalgate.schema.errors import ConfigError
from evalgate.schema.text import quote
from evalgate.server.app import create_app
from evalgate.server.dashboard.access import OneTimeLink
from evalgate.service.context import Service

# How long requests under way get to finish, once the server is told to stop.
_DRAIN_SECONDS = 2
# Longer than clients and proxies keep an idle connection, so it is never closed as they send.
_KEEP_ALIVE_SECONDS = 75
# How far a client may fall behind in sending a request, and the slowest pace that keeps up.
_REQUEST_SECONDS = 20
_BYTES_A_SECOND = 1024


class _Connection(H11Protocol):
    """Closes when a request is late. Uvicorn itself times only the silence after a reply."""

    _late: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._allow(_REQUEST_SECONDS)

    def data_received(self, data: bytes) -> None:
        left = self._late.when() - self.loop.time() if self._late else _REQUEST_SECONDS
        super().data_received(data)
        if self._is_answering() and not self.cycle.more_body:
            self._stop_timing()
        else:
            # Never overdue at once: this loop may have been blocked while the data waited.
            self._allow(min(_REQUEST_SECONDS, max(left, 0) + len(data) / _BYTES_A_SECOND))

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timing()
        super().connection_lost(exc)

    def _is_answering(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _allow(self, seconds: float) -> None:
        self._stop_timing()
        self._late = self.loop.call_later(seconds, self._expire)

    def _stop_timing(self) -> None:
        if self._late:
            self._late.cancel()
            self._late = None

    def _expire(self) -> None:
        if self._is_answering() and (self.flow.read_paused or self.cycle.waiting_for_100_continue):
            # It is the server that has yet to ask for the body.
            self._allow(_REQUEST_SECONDS)
        else:
            self.transport.close()


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signals to the command, which stops the server by cancelling it."""
        yield


def listen(host: str, port: int) -> socket.socket:
    if not host.strip():
        # To a socket it means every address, which an unset variable should not choose.
        raise ConfigError("--host is empty. Give 127.0.0.1, or 0.0.0.0 for every address.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError, ValueError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise ConfigError(
            f"cannot listen on {quote(host)}, port {port}: {cause}. "
            f"Choose another with --port{'' if host == '127.0.0.1' else ' or --host'}."
        ) from None
    # Connections inherit it. Without it, each reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


async def serve_http(
    service: Service, listener: socket.socket, link: OneTimeLink | None = None
) -> None:
    """Serves until it is cancelled."""
    config = uvicorn.Config(
        create_app(service, link),
        lifespan="off",
        http=_Connection,
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_DRAIN_SECONDS,
    )
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    try:
        await asyncio.shield(serving)
    finally:
        server.should_exit = True
        await serving
