"""Writes spans as OTLP's JSON with their secrets masked, to store them or to send them on."""

import re
from collections.abc import Sequence
from itertools import groupby

from evalgate.otel.spans import KINDS, Span
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.secrets import MARKER, mask

_IS_REMOTE = 0x300
_STATUS_ERROR = 2
# These hold the service's own secrets, which no variable of this process would reveal.
_CREDENTIAL = re.compile(
    r"\.headers?(\.|$)|(^|[._-])(authorization|cookie|api[_-]?key|password|secret)$", re.IGNORECASE
)


def resource_spans(spans: Sequence[Span]) -> list[JsonObject]:
    """Write the `resourceSpans` of a request. Of a resource, only its service is kept."""
    return [
        {
            "resource": {"attributes": _attributes(service)},
            "scopeSpans": [{"scope": {"name": mask(scope)}, "spans": [*map(_span, alike)]}],
        }
        for (service, scope), alike in groupby(spans, _source)
    ]


def _source(span: Span) -> tuple[JsonObject, str]:
    return {k: v for k, v in span.resource.items() if k.startswith("service.")}, span.scope


def _span(span: Span) -> JsonObject:
    written: JsonObject = {
        "traceId": span.trace_id,
        "spanId": span.span_id,
        "parentSpanId": span.parent_id or "",
        "name": mask(span.name),
        "kind": KINDS.index(span.kind),
        "startTimeUnixNano": str(span.start_ns),
        "endTimeUnixNano": str(span.end_ns),
        "attributes": _attributes(span.attributes),
    }
    if span.events:
        written["events"] = [
            {"name": mask(event.name), "attributes": _attributes(event.attributes)}
            for event in span.events
        ]
    if span.error is not None:
        written["status"] = {"code": _STATUS_ERROR, "message": mask(span.error)}
    if span.dropped:
        written["droppedAttributesCount"] = span.dropped
    if span.has_remote_parent:
        written["flags"] = _IS_REMOTE
    return written


def _attributes(given: JsonObject) -> list[JsonObject]:
    hidden = {key: f"{MARKER}{key}]" for key in given if _CREDENTIAL.search(key)}
    return _pairs(given | hidden)


def _pairs(given: JsonObject) -> list[JsonObject]:
    return [{"key": mask(key), "value": _value(value)} for key, value in given.items()]


def _value(given: Json) -> JsonObject:
    match given:
        case str():
            return {"stringValue": mask(given)}
        case bool():
            return {"boolValue": given}
        case int():
            return {"intValue": str(given)}
        case float():
            return {"doubleValue": given}
        case list():
            return {"arrayValue": {"values": [*map(_value, given)]}}
        case dict():
            return {"kvlistValue": {"values": _pairs(given)}}
    return {}
