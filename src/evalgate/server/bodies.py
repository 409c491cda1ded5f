"""Reads a request's JSON object, within the stated limits."""

import asyncio

from fastapi import Request
from starlette.requests import ClientDisconnect

from evalgate.schema.jsonvalue import JsonObject, TooLarge
from evalgate.schema.limits import MAX_REQUEST_BYTES, MIB
from evalgate.schema.refusals import Invalid, Oversized
from evalgate.service.parsing import parse_json

_INLINE_BYTES = 64 * 1024


async def read_object(request: Request) -> JsonObject:
    """An empty body is an empty object."""
    _check_size(int(request.headers.get("content-length", 0)))
    body = bytearray()
    try:
        async for chunk in request.stream():
            _check_size(len(body) + len(chunk))
            body += chunk
    except ClientDisconnect:
        raise _invalid("the body was cut short") from None
    if not body:
        return {}
    return _parse(body) if len(body) < _INLINE_BYTES else await asyncio.to_thread(_parse, body)


def _check_size(size: int) -> None:
    if size > MAX_REQUEST_BYTES:
        raise Oversized(
            f"the request is past the limit of {MAX_REQUEST_BYTES // MIB} MiB. "
            "Split the suite, or send its cases in several requests.",
            "REQUEST_TOO_LARGE",
        )


def _parse(body: bytearray) -> JsonObject:
    try:
        value = parse_json(body)
    except TooLarge as error:
        raise _invalid(f"the body is {error}") from None
    except ValueError as error:
        raise _invalid(f"the body is not valid JSON: {str(error).partition(';')[0]}") from None
    if not isinstance(value, dict):
        raise _invalid("the body must be a JSON object")
    return value


def _invalid(message: str) -> Invalid:
    return Invalid(message, "INVALID_JSON", details=[{"path": "", "message": message}])
