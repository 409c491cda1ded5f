"""Reads a request's JSON object, within the stated limits."""

import asyncio
import json
import math

from fastapi import Request
from starlette.requests import ClientDisconnect

from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.limits import MAX_DEPTH, MAX_REQUEST_BYTES, MIB
from evalgate.schema.refusals import Invalid, Oversized

# A value at the limit sits some levels down in its request.
_MAX_REQUEST_DEPTH = MAX_DEPTH + 20
_INLINE_BYTES = 64 * 1024
_TOO_DEEP = f"the body is nested past the limit of {MAX_DEPTH} levels"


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
        value = json.loads(body, parse_float=_finite, parse_constant=_finite)
    except RecursionError:
        raise _invalid(_TOO_DEEP) from None
    except ValueError as error:
        raise _invalid(f"the body is not valid JSON: {str(error).partition(';')[0]}") from None
    if not isinstance(value, dict):
        raise _invalid("the body must be a JSON object")
    _check_depth(value)
    return value


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:20]} is not a finite number")
    return number


def _check_depth(value: JsonObject) -> None:
    level: list[Json] = [value]
    for _ in range(_MAX_REQUEST_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return
    raise _invalid(_TOO_DEEP)


def _invalid(message: str) -> Invalid:
    return Invalid(message, "INVALID_JSON", details=[{"path": "", "message": message}])
