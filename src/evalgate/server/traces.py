"""Answers `POST /v1/traces` as OTLP over HTTP prescribes: in the encoding of the request."""

import asyncio
import json

from starlette.requests import Request
from starlette.responses import Response

from evalgate.otel.otlp import (
    JSON,
    PROTOBUF,
    decode_request,
    encode_error,
    encode_response,
    response_type,
)
from evalgate.otel.spans import BadSpans
from evalgate.schema.limits import MAX_REQUEST_BYTES, MIB
from evalgate.schema.refusals import Oversized
from evalgate.schema.secrets import mask
from evalgate.server.messages import error_reply, read_body, reply
from evalgate.service.context import Caller, Service
from evalgate.service.dispatch import perform, require_scope
from evalgate.service.traces import EXPORT
from evalgate.service.traces.ingesting import TraceExport

_RETRYABLE = (429, 503)
_RETRY_SECONDS = 5


async def export(service: Service, caller: Caller, request: Request) -> Response:
    require_scope(caller, EXPORT)
    body = await read_body(request, MAX_REQUEST_BYTES)
    if body is None:
        raise Oversized(
            f"the request is past the limit of {MAX_REQUEST_BYTES // MIB} MiB. "
            "Lower OTEL_BSP_MAX_EXPORT_BATCH_SIZE."
        )
    kind, packing = (
        request.headers.get("content-type", JSON),
        request.headers.get("content-encoding", ""),
    )
    decoded = await asyncio.to_thread(decode_request, bytes(body), kind, packing)
    result = await perform(service, caller, EXPORT, TraceExport(decoded=decoded))
    partial = result.get("partialSuccess", {})
    rejected, why = int(partial.get("rejectedSpans", 0)), partial.get("errorMessage", "")
    return Response(encode_response(kind, rejected, why), media_type=response_type(kind))


def failure(request: Request, error: Exception) -> Response:
    """Build the `Status` message. In JSON it also has the `error` that every route gives."""
    if isinstance(error, BadSpans):
        usual = reply({"error": mask(str(error))}, error.status)
    else:
        usual = error_reply(error, EXPORT)
    message, status = json.loads(bytes(usual.body))["error"], usual.status_code
    headers = {k: v for k, v in usual.headers.items() if not k.startswith("content-")}
    if status in _RETRYABLE:
        headers["Retry-After"] = str(_RETRY_SECONDS)
    if response_type(request.headers.get("content-type", JSON)) == PROTOBUF:
        return Response(encode_error(PROTOBUF, message), status, headers, PROTOBUF)
    return reply({"message": message, "error": message}, status, headers)
