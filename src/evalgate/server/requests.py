"""Reads a request: its caller, and its JSON or form body, within the size limit."""

import asyncio
import logging
from urllib.parse import parse_qsl

from starlette.requests import ClientDisconnect, Request

from evalgate.schema.errors import EvalgateError, Unavailable
from evalgate.schema.jsonvalue import JsonObject, TooLarge, parse_json
from evalgate.schema.limits import MAX_DEPTH, MAX_REQUEST_BYTES, MIB
from evalgate.schema.refusals import Invalid, Oversized, Unauthorized
from evalgate.service.accounts.keys import authenticate
from evalgate.service.context import Caller
from evalgate.store.database import Store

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


_log = logging.getLogger(__name__)


async def caller_of(store: Store, key: str) -> Caller:
    try:
        return await asyncio.to_thread(authenticate, store, key)
    except Unauthorized:
        raise
    except EvalgateError as error:
        # It says where the database is, which is not for a caller who is still unknown.
        _log.error("%s", error)
        raise Unavailable("the server cannot use its database; its log says why.") from None


MAX_FORM_BYTES = 8 * MIB
MAX_SIGN_IN_BYTES = MIB // 16
_MAX_FIELDS = 1000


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
