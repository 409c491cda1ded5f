"""Builds the HTTP app, a route for each operation and the dashboard, and serves it."""

import asyncio
import socket
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import uvicorn
from starlette.applications import Starlette
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import Response
from uvicorn.protocols.http.h11_impl import H11Protocol

from evalgate.schema.errors import ConfigError, Unavailable
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.refusals import Unauthorized
from evalgate.schema.text import quote
from evalgate.schema.version import __version__
from evalgate.server import traces
from evalgate.server.dashboard.access import OneTimeLink
from evalgate.server.dashboard.routing import in_route_order
from evalgate.server.dashboard.site import Site
from evalgate.server.messages import caller_of, error_reply, read_object, reply
from evalgate.server.openapi import document
from evalgate.service.context import Caller, Service
from evalgate.service.dispatch import perform, request_model
from evalgate.service.operation import NEXT_CURSOR_HEADER, Operation
from evalgate.service.operations import OPERATIONS
from evalgate.service.request import takes_key
from evalgate.service.traces import EXPORT

_IDEMPOTENCY = "idempotencyKey"
# How long requests under way get to finish, once the server is told to stop.
_DRAIN_SECONDS = 2
# Longer than clients and proxies keep an idle connection, so it is never closed as they send.
_KEEP_ALIVE_SECONDS = 75
# How far a client may fall behind in sending a request, and the slowest pace that keeps up.
_REQUEST_SECONDS = 20
_BYTES_A_SECOND = 1024


def create_app(service: Service, link: OneTimeLink | None = None) -> Starlette:
    """Build the app. With a `link`, it is for this machine alone."""
    app = Starlette()
    app.router.redirect_slashes = False
    if link:
        # Another site can point its own name at loopback, but cannot choose the Host header.
        app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    app.add_route("/health", _health)
    app.add_route("/openapi.json", _openapi)
    by_path: dict[str, dict[str, str]] = defaultdict(dict)
    for name, operation in OPERATIONS.items():
        by_path[operation.path][operation.method] = name
    for path in in_route_order(by_path):
        # A flow's name may hold a slash, which is unquoted before routing.
        pattern = path.replace("{name}", "{name:path}")
        app.add_route(pattern, _endpoint(service, by_path[path]), list(by_path[path]))
    Site(service, link).add_to(app)
    return app


async def _health(request: Request) -> Response:
    return reply({"status": "ok", "version": __version__})


def _openapi(request: Request) -> Response:
    return reply(document())


def _endpoint(service: Service, names: dict[str, str]) -> Callable[[Request], Awaitable[Response]]:
    async def answer(request: Request) -> Response:
        name = names["GET" if request.method == "HEAD" else request.method]
        try:
            caller = await _caller(service, request)
            if name == EXPORT:
                return await traces.export(service, caller, request)
            result = await perform(service, caller, name, await _fields(request, name))
            return _success(OPERATIONS[name], result)
        except asyncio.CancelledError:
            fault: Exception = Unavailable("the server is stopping. Try again.")
        except Exception as error:
            fault = error
        return traces.failure(request, fault) if name == EXPORT else error_reply(fault, name)

    return answer


def _success(operation: Operation, result: Json) -> Response:
    if operation.page_key:
        cursor = result["nextCursor"]
        headers = {NEXT_CURSOR_HEADER: cursor} if cursor else None
        return reply(result[operation.page_key], operation.status, headers)
    queued = operation.method == "POST" and not operation.array and result.get("mode") == "batch"
    return reply(result, 202 if queued else operation.status)


async def _caller(service: Service, request: Request) -> Caller:
    scheme, _, key = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not key.strip():
        raise Unauthorized(
            "send an API key, as `Authorization: Bearer <key>`. "
            "Make one with `evalgate keys create`.",
            "MISSING_API_KEY",
        )
    return await caller_of(service.store, key.strip())


async def _fields(request: Request, name: str) -> JsonObject:
    fields: JsonObject = dict(request.query_params)
    if request.method not in ("GET", "HEAD"):
        fields |= await read_object(request)
    key = request.headers.get("idempotency-key")
    if key and fields.get(_IDEMPOTENCY) is None and takes_key(request_model(name), _IDEMPOTENCY):
        fields[_IDEMPOTENCY] = key
    return fields | request.path_params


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
