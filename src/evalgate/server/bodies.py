"""Reads a request's body, within the stated limits."""

import asyncio

from starlette.requests import ClientDisconnect, Request

from evalgate.schema.jsonvalue import JsonObject, TooLarge, parse_json
from evalgate.schema.limits import MAX_DEPTH, MAX_REQUEST_BYTES, MIB
from evalgate.schema.refusals import Invalid, Oversized

_INLINE_BYTES = 64 * 1024
# A value at the limit sits some levels down in its request.
_MAX_LEVELS = MAX_DEPTH + 20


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
