"""Writes spans as OTLP's JSON with their secrets masked, to store them or to send them on."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from operator import attrgetter

from evalgate.otel.spans import KINDS, Event, Span
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.secrets import MARKER, mask, mask_json

_IS_REMOTE = 0x300
_STATUS_ERROR = 2
# These hold the service's own secrets, which no variable of this process would reveal.
_CREDENTIAL = re.compile(
    r"\.headers?(\.|$)|(^|[._-])(authorization|cookie|api[_-]?key|password|secret)$", re.IGNORECASE
)
# Spans repeat a few short keys.
_search_remembered = lru_cache(maxsize=1024)(_CREDENTIAL.search)


def resource_spans(spans: Sequence[Span]) -> list[JsonObject]:
    """Mask spans, and write them as the `resourceSpans` of a request."""
    return write_masked([*map(masked, spans)])


def masked(span: Span) -> Span:
    """Mask a span's secrets. Of its resource, only the service is kept."""
    service = {key: value for key, value in span.resource.items() if key.startswith("service.")}
    return Span(
        span.trace_id,
        span.span_id,
        span.parent_id,
        mask(span.name),
        span.kind,
        span.start_ns,
        span.end_ns,
        _masked_attributes(span.attributes),
        tuple(Event(mask(name), _masked_attributes(given)) for name, given in span.events),
        span.error and mask(span.error),
        _masked_attributes(service),
        mask(span.scope),
        span.dropped,
        span.has_remote_parent,
    )


def _masked_attributes(given: JsonObject) -> JsonObject:
    return {
        mask(key): mask_json(f"{MARKER}{key}]" if _names_a_credential(key) else value)
        for key, value in given.items()
    }


def _names_a_credential(key: str) -> bool:
    return bool((_search_remembered if len(key) < 200 else _CREDENTIAL.search)(key))


def write_masked(spans: Sequence[Span]) -> list[JsonObject]:
    """Write the `resourceSpans` of spans that `masked` gave."""
    return [
        {
            "resource": {"attributes": _pairs(service)},
            "scopeSpans": [{"scope": {"name": scope}, "spans": [*map(_span, alike)]}],
        }
        for (service, scope), alike in groupby(spans, attrgetter("resource", "scope"))
    ]


def _span(span: Span) -> JsonObject:
    written: JsonObject = {
        "traceId": span.trace_id,
        "spanId": span.span_id,
        "parentSpanId": span.parent_id or "",
        "name": span.name,
        "kind": KINDS.index(span.kind),
        "startTimeUnixNano": str(span.start_ns),
        "endTimeUnixNano": str(span.end_ns),
        "attributes": _pairs(span.attributes),
    }
    if span.events:
        written["events"] = [
            {"name": event.name, "attributes": _pairs(event.attributes)} for event in span.events
        ]
    if span.error is not None:
        written["status"] = {"code": _STATUS_ERROR, "message": span.error}
    if span.dropped:
        written["droppedAttributesCount"] = span.dropped
    if span.has_remote_parent:
        written["flags"] = _IS_REMOTE
    return written


def _pairs(given: JsonObject) -> list[JsonObject]:
    return [{"key": key, "value": _value(value)} for key, value in given.items()]


def _value(given: Json) -> JsonObject:
    match given:
        case str():
            return {"stringValue": given}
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
