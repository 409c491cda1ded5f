"""Reads a server's answer as a reply, or as the error that the service would have raised."""

from typing import NoReturn

import httpx

from evalgate.schema import refusals
from evalgate.schema.errors import ConfigError, Unavailable
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.text import shorten
from evalgate.service.operation import NEXT_CURSOR_HEADER, Operation

_REFUSALS = {kind.status: kind for kind in refusals.Refusal.__subclasses__()}
_CHECK_ADDRESS = "Check that --url or EVALGATE_URL is the address of `evalgate serve`."


class _Received(dict[str, Json]):
    """A reply that reports a missing field: any service may answer 200 with an object."""

    def __init__(self, fields: JsonObject, host: str) -> None:
        super().__init__(fields)
        self._host = host

    def __missing__(self, key: str) -> NoReturn:
        raise ConfigError(f"the reply from {self._host} has no {key!r}. {_CHECK_ADDRESS}")


def read_reply(response: httpx.Response, host: str, operation: Operation) -> Json:
    body = _json(response)
    rows = body if operation.array else [body]
    if not (response.is_success and isinstance(rows, list) and all(type(r) is dict for r in rows)):
        raise _error(response, body if isinstance(body, dict) else {}, host)
    received = [_Received(row, host) for row in rows]
    if operation.page_key:
        cursor = response.headers.get(NEXT_CURSOR_HEADER)
        return {operation.page_key: received, "nextCursor": cursor}
    return received if operation.array else received[0]


def is_transient(response: httpx.Response) -> bool:
    if response.status_code == 429:
        body = _json(response)
        return not (isinstance(body, dict) and "DAILY" in str(body.get("code")))
    return response.status_code == 408 or response.is_server_error


def _json(response: httpx.Response) -> Json:
    try:
        return response.json()
    except (ValueError, RecursionError):
        return None


def _error(response: httpx.Response, body: JsonObject, host: str) -> Exception:
    status = response.status_code
    said = body["error"] if isinstance(body.get("error"), str) else None
    answered = f"the server at {host} answered {status}"
    if said is not None:
        answered += f": {shorten(said, 2000)}"
    code, details = body.get("code"), body.get("details")
    if status == 401:
        return refusals.Unauthorized(
            f"the server at {host} refused the key. Set EVALGATE_API_KEY to one that "
            "`evalgate keys create` made on its database, and that is not revoked.",
            code,
        )
    if status == 403 and said is not None:
        return refusals.Forbidden(f"{host} refused EVALGATE_API_KEY: {shorten(said, 2000)}", code)
    if status in (408, 429) or response.is_server_error:
        if said is not None and status in _REFUSALS:
            return _REFUSALS[status](answered, code, details=details)
        return Unavailable(answered)
    if said is not None and status in _REFUSALS:
        return _REFUSALS[status](shorten(said, 10_000), code, details=details)
    if status == 413:
        return refusals.Oversized(f"{answered}: raise the size limit of the proxy in front of it.")
    if response.is_redirect:
        place = shorten(response.headers.get("location", "").partition("?")[0])
        return ConfigError(
            f"{answered}, a redirect to {place!r}, and the key is never sent on. {_CHECK_ADDRESS}"
        )
    return ConfigError(f"{answered}, which is not an evalgate reply. {_CHECK_ADDRESS}")
