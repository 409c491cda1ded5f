"""Reads requests within the size limits, and builds JSON replies and errors."""

import asyncio
import json
import logging
from collections.abc import Callable, Mapping
from typing import TypeVar
from urllib.parse import parse_qsl

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from evalgate.schema.errors import EvalgateError, ExitCode, Unavailable
from evalgate.schema.jsonvalue import Json, JsonObject, TooLarge, parse_json
from evalgate.schema.limits import MAX_DEPTH, MAX_REQUEST_BYTES, MIB
from evalgate.schema.refusals import Invalid, Oversized, Refusal, Unauthorized
from evalgate.schema.text import quote, shorten_middle
from evalgate.service.accounts.keys import authenticate
from evalgate.service.context import Caller
from evalgate.store.database import Store

_INLINE_BYTES = 64 * 1024
# A value at the limit sits some levels down in its request.
_MAX_LEVELS = MAX_DEPTH + 20
_MAX_FIELDS = 1000
# ASCII, since UTF-8 cannot hold the lone surrogate that a model's output may.
_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
_MAX_MESSAGE_CHARACTERS = 4000

_log = logging.getLogger(__name__)

_T = TypeVar("_T")


async def read_body(request: Request, limit: int) -> bytearray | None:
    """Read a body, or return None as soon as it is known to be past the limit."""
    if int(request.headers.get("content-length", 0)) > limit:
        return None
    body = bytearray()
    try:
        async for chunk in request.stream():
            if len(body) + len(chunk) > limit:
                return None
            body += chunk
    except ClientDisconnect:
        raise _invalid("the body was cut short") from None
    return body


async def read_object(request: Request) -> JsonObject:
    """Read a body as a JSON object. An empty body is an empty object."""
    body = await read_body(request, MAX_REQUEST_BYTES)
    if body is None:
        raise Oversized(
            f"the request is past the limit of {MAX_REQUEST_BYTES // MIB} MiB. "
            "Split the suite, or send its cases in several requests.",
            "REQUEST_TOO_LARGE",
        )
    if not body:
        return {}
    return _parse(body) if len(body) < _INLINE_BYTES else await asyncio.to_thread(_parse, body)


def _parse(body: bytearray) -> JsonObject:
    try:
        value = parse_json(body, _MAX_LEVELS)
    except TooLarge as error:
        raise _invalid(f"the body is {error}") from None
    except ValueError as error:
        raise _invalid(f"the body is not valid JSON: {str(error).partition(';')[0]}") from None
    if not isinstance(value, dict):
        raise _invalid("the body must be a JSON object")
    return value


def _invalid(message: str) -> Invalid:
    return Invalid(message, "INVALID_JSON", details=[{"path": "", "message": message}])


async def caller_of(store: Store, key: str) -> Caller:
    return await check_credential(authenticate, store, key)


async def check_credential(check: Callable[[Store, str], _T], store: Store, given: str) -> _T:
    try:
        return await asyncio.to_thread(check, store, given)
    except Unauthorized:
        raise
    except EvalgateError as error:
        # It says where the database is, which is not for a caller who is still unknown.
        _log.error("%s", error)
        raise Unavailable("the server cannot use its database; its log says why.") from None


async def read_form(request: Request, limit: int) -> dict[str, str]:
    body = await read_body(request, limit)
    if body is None:
        raise Oversized(
            f"the form is past the limit of {limit / MIB:.2g} MiB. "
            "Send larger values with the command line or the API."
        )
    return await asyncio.to_thread(_parse_form, body.decode(errors="replace"))


def _parse_form(body: str) -> dict[str, str]:
    try:
        fields = parse_qsl(body, keep_blank_values=True, max_num_fields=_MAX_FIELDS)
    except ValueError:
        raise Oversized(f"the form is past the limit of {_MAX_FIELDS:,} fields.") from None
    # A browser sends each line break as CRLF, whatever was typed.
    return {name: value.replace("\r\n", "\n") for name, value in fields}


def reply(body: Json, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    safe = {"X-Content-Type-Options": "nosniff", **(headers or {})}
    return Response(_encode(body), status, safe, "application/json")


def status_of(error: EvalgateError) -> int:
    if isinstance(error, Refusal):
        return error.status
    return 503 if error.exit_code == ExitCode.UNDECIDED else 400


def error_reply(error: Exception, operation: str) -> Response:
    if not isinstance(error, EvalgateError):
        _log.error("evalgate itself failed in %s; please report this.", operation, exc_info=error)
        return reply({"error": "the server failed; its log says why.", "code": "INTERNAL"}, 500)
    body: JsonObject = {"error": _shown(str(error))}
    if not isinstance(error, Refusal):
        return reply(body, status_of(error))
    if error.code:
        body["code"] = error.code
    if error.details:
        body["details"] = [
            {key: _shown(text) if isinstance(text, str) else text for key, text in detail.items()}
            for detail in error.details
        ]
    challenge = {"WWW-Authenticate": "Bearer"} if isinstance(error, Unauthorized) else None
    return reply(body, error.status, challenge)


def routing_error_reply(request: Request, error: HTTPException) -> Response:
    message = (
        f"{error.detail}: {request.method} {quote(request.scope['path'])}. "
        "/openapi.json lists the routes."
    )
    return reply({"error": message}, error.status_code, error.headers)


def _shown(text: str) -> str:
    return shorten_middle(text, _MAX_MESSAGE_CHARACTERS)
