"""Reads a posted form, within its limits."""

import asyncio
from urllib.parse import parse_qsl

from starlette.requests import Request

from evalgate.schema.limits import MIB
from evalgate.schema.refusals import Oversized
from evalgate.server.bodies import read_body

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
    return await asyncio.to_thread(_parse, body.decode(errors="replace"))


def _parse(body: str) -> dict[str, str]:
    try:
        fields = parse_qsl(body, keep_blank_values=True, max_num_fields=_MAX_FIELDS)
    except ValueError:
        raise Oversized(f"the form is past the limit of {_MAX_FIELDS:,} fields.") from None
    # A browser sends each line break as CRLF, whatever was typed.
    return {name: value.replace("\r\n", "\n") for name, value in fields}
