"""Reads a posted form, within its limits."""

import asyncio
from urllib.parse import parse_qsl

from fastapi import Request
from starlette.requests import ClientDisconnect

from evalgate.schema.limits import MIB
from evalgate.schema.refusals import Invalid, Oversized

MAX_FORM_BYTES = 8 * MIB
MAX_SIGN_IN_BYTES = MIB // 16
_MAX_FIELDS = 1000


async def read_form(request: Request, limit: int) -> dict[str, str]:
    _check_size(int(request.headers.get("content-length", 0)), limit)
    body = bytearray()
    try:
        async for chunk in request.stream():
            _check_size(len(body) + len(chunk), limit)
            body += chunk
    except ClientDisconnect:
        raise Invalid("the form was cut short. Send it again.") from None
    return await asyncio.to_thread(_parse, body.decode(errors="replace"))


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise Oversized(
            f"the form is past the limit of {limit / MIB:.2g} MiB. "
            "Send larger values with the command line or the API."
        )


def _parse(body: str) -> dict[str, str]:
    try:
        fields = parse_qsl(body, keep_blank_values=True, max_num_fields=_MAX_FIELDS)
    except ValueError:
        raise Oversized(f"the form is past the limit of {_MAX_FIELDS:,} fields.") from None
    # A browser sends each line break as CRLF, whatever was typed.
    return {name: value.replace("\r\n", "\n") for name, value in fields}
