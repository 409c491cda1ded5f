"""Builds JSON responses, and the one shape that every error takes."""

import json
import logging
from collections.abc import Mapping

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from evalgate.schema.errors import EvalgateError, ExitCode
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.refusals import Refusal, Unauthorized
from evalgate.schema.text import quote, shorten_middle

# ASCII, since UTF-8 cannot hold the lone surrogate that a model's output may.
_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
_MAX_MESSAGE_CHARACTERS = 4000

_log = logging.getLogger(__name__)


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
