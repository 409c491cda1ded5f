"""Builds the ASGI app: a route for each of `OPERATIONS`, and the dashboard."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable

from starlette.applications import Starlette
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import Response

from evalgate.schema.errors import Unavailable
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.refusals import Unauthorized
from evalgate.schema.version import __version__
from evalgate.server.dashboard.access import OneTimeLink
from evalgate.server.dashboard.routing import in_route_order
from evalgate.server.dashboard.site import Site
from evalgate.server.openapi import document
from evalgate.server.replies import error_reply, reply
from evalgate.server.requests import caller_of, read_object
from evalgate.service.context import Caller, Service
from evalgate.service.dispatch import perform, request_model
from evalgate.service.operation import NEXT_CURSOR_HEADER, Operation
from evalgate.service.operations import OPERATIONS
from evalgate.service.request import takes_key

_IDEMPOTENCY = "idempotencyKey"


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
            result = await perform(service, caller, name, await _fields(request, name))
            return _success(OPERATIONS[name], result)
        except asyncio.CancelledError:
            return error_reply(Unavailable("the server is stopping. Try again."), name)
        except Exception as error:
            return error_reply(error, name)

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
