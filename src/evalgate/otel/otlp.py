"""Decodes OTLP's trace requests, in protobuf or JSON, and encodes the responses to them."""

import base64
import gzip
import io
import json
import math
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from evalgate.otel.spans import KINDS, BadSpans, Event, Span
from evalgate.schema.jsonvalue import Json, JsonObject, utf8_size
from evalgate.schema.limits import MAX_CASE_BYTES, MAX_DEPTH, MAX_REQUEST_BYTES, MIB
from evalgate.schema.text import quote

JSON = "application/json"
PROTOBUF = "application/x-protobuf"
SPANS_A_REQUEST = 100_000
# Each takes some 70 bytes of memory, and only three of a request.
BRACKETS_A_REQUEST = 4_000_000

_PAST = "the request is past the limit of {}. Lower OTEL_BSP_MAX_EXPORT_BATCH_SIZE."
_TOO_LARGE = _PAST.format(f"{MAX_REQUEST_BYTES // MIB} MiB")
_TOO_MANY = _PAST.format(f"{SPANS_A_REQUEST:,} spans")
_NOT_PROTOBUF = "the request is not valid protobuf"
# Of protobuf's wire types that have one.
_FIXED_SIZES = {1: 8, 5: 4}
_TRACE_BYTES, _SPAN_BYTES = 16, 8
_IS_REMOTE = 0x200
_STATUS_ERROR = 2
_RESOURCE_KEYS = ("resourceSpans", "resource_spans", "batches")
_SCOPE_KEYS = (
    "scopeSpans",
    "scope_spans",
    "instrumentationLibrarySpans",
    "instrumentation_library_spans",
)
_HEX = re.compile(r"[0-9a-fA-F]*")
_INTEGER = re.compile(r"-?[0-9]{1,20}")

# A span yet to be read: the function that reads it, its trace id as given, and its arguments.
_Unread = tuple[Callable[..., Span], object, tuple[object, ...]]


class Decoded(NamedTuple):
    """The spans that could be read, how many could not, and why the first of those could not."""

    spans: list[Span]
    rejected: int
    why: str
    # The traces that lost a span, each with the reason.
    rejected_traces: dict[str, str]


class MissingExtra(BadSpans):
    """Protobuf was sent, and the package that reads it is not installed."""


def response_type(content_type: str) -> str:
    """Give the content type in which a request is answered."""
    return PROTOBUF if _media_type(content_type) in (PROTOBUF, "application/protobuf") else JSON


def decode_request(body: bytes, content_type: str, content_encoding: str = "") -> Decoded:
    """Read an export request. A bad span is rejected, and a bad request raises BadSpans."""
    is_protobuf = response_type(content_type) == PROTOBUF
    if not is_protobuf and _media_type(content_type) != JSON:
        raise BadSpans(
            f"the content type is {quote(content_type)}; send {PROTOBUF} or {JSON}, as "
            "OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf does",
            415,
        )
    body = _unpacked(body, content_encoding.strip().lower())
    if is_protobuf:
        return _read_each(_protobuf_spans(body), SPANS_A_REQUEST)
    if body.count(b"{") + body.count(b"[") > BRACKETS_A_REQUEST:
        raise BadSpans(_PAST.format(f"{BRACKETS_A_REQUEST:,} opening brackets"), 413)
    try:
        value = json.loads(body)
    except RecursionError:
        raise BadSpans(f"the request is nested past the limit of {MAX_DEPTH} levels") from None
    except ValueError as error:
        raise BadSpans(f"the request is not valid JSON: {error}") from None
    return _read_each(_json_spans(value), SPANS_A_REQUEST)


def spans_in_json(value: Json) -> Decoded:
    """Read an export request, a Tempo export, or a list of either. Ids are hex or Base64."""
    return _read_each(_json_spans(value), math.inf)


def encode_response(content_type: str, rejected: int = 0, why: str = "") -> bytes:
    """Write an ExportTraceServiceResponse, with a partial success if spans were rejected."""
    if response_type(content_type) == JSON:
        partial = {"rejectedSpans": str(rejected), "errorMessage": why}
        return json.dumps({"partialSuccess": partial} if rejected else {}).encode()
    if not rejected:
        return b""
    return _field(1, b"\x08" + _varint(rejected) + _field(2, why.encode(errors="replace")))


def encode_error(content_type: str, message: str) -> bytes:
    """Write a google.rpc.Status. It needs no extra, since it may have to say that one is absent."""
    if response_type(content_type) == JSON:
        return json.dumps({"message": message}).encode()
    return _field(2, message.encode(errors="replace"))


def _field(number: int, data: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def _unpacked(body: bytes, encoding: str) -> bytes:
    if encoding in ("gzip", "x-gzip"):
        try:
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(MAX_REQUEST_BYTES + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise BadSpans(f"the request is not valid gzip: {error}") from None
    elif encoding not in ("", "identity", "none"):
        raise BadSpans(f"the content encoding is {quote(encoding)}; send gzip or none", 415)
    if len(body) > MAX_REQUEST_BYTES:
        raise BadSpans(_TOO_LARGE, 413)
    return body


def _read_each(unread: Iterable[_Unread], limit: float) -> Decoded:
    spans, rejected, why, traces = [], 0, "", dict[str, str]()
    for number, (read, trace_id, arguments) in enumerate(unread, 1):
        if number > limit:
            raise BadSpans(_TOO_MANY, 413)
        try:
            spans.append(read(*arguments))
        except BadSpans as error:
            rejected, reason = rejected + 1, f"span {number:,} was rejected: {error}"
            why = why or reason
            with suppress(BadSpans):
                traces.setdefault(_id(trace_id, _TRACE_BYTES, "traceId"), reason)
    return Decoded(spans, rejected, why, traces)


def _id(given: object, size: int, key: str) -> str:
    if (found := _optional_id(given, size, key)) is None:
        raise BadSpans(f"its {key} is missing, or all zeros")
    return found


def _optional_id(given: object, size: int, key: str) -> str | None:
    if given is None or given in ("", b""):
        return None
    raw = given
    if isinstance(given, str) and len(given) == 2 * size and _HEX.fullmatch(given):
        raw = bytes.fromhex(given)
    elif isinstance(given, str) and len(given.rstrip("=")) == math.ceil(size * 4 / 3):
        with suppress(ValueError):
            raw = base64.b64decode(given.rstrip("=") + "=" * (-size % 3), b"-_", validate=True)
    if not isinstance(raw, bytes) or len(raw) != size:
        raise BadSpans(f"its {key} is not {size} bytes, in hex or Base64")
    return raw.hex() if any(raw) else None


def _ids(trace: object, span: object, parent: object) -> tuple[str, str, str | None]:
    trace_id, span_id = _id(trace, _TRACE_BYTES, "traceId"), _id(span, _SPAN_BYTES, "spanId")
    if (parent_id := _optional_id(parent, _SPAN_BYTES, "parentSpanId")) == span_id:
        raise BadSpans("it is its own parent, which is a cycle")
    return trace_id, span_id, parent_id


class _Values:
    """Reads one span's attributes as JSON values, within the limits on size and nesting."""

    def __init__(self) -> None:
        self._room = MAX_CASE_BYTES

    def count(self, size: int, depth: int = 0) -> None:
        self._room -= size
        if self._room < 0:
            raise BadSpans(
                f"it is past the limit of {MAX_CASE_BYTES // MIB} MiB. "
                "Set OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT."
            )
        if depth >= MAX_DEPTH:
            raise BadSpans(f"an attribute is nested past the limit of {MAX_DEPTH} levels")

    def text(self, given: object, what: str) -> str:
        if given is not None and not isinstance(given, str):
            raise BadSpans(f"{what} is not text")
        self.count(utf8_size(given or "") + 2)
        return given or ""

    def json_pairs(self, holder: JsonObject, key: str = "attributes", depth: int = 0) -> JsonObject:
        return {
            self.text(pair.get("key"), "an attribute's key"): self._json(pair.get("value"), depth)
            for pair in _objects(holder, key)
        }

    def _json(self, given: Json, depth: int) -> Json:
        self.count(2, depth)
        if given is not None and not isinstance(given, dict):
            raise BadSpans('an attribute\'s value is not an object, such as {"stringValue": "a"}')
        for key, value in (given or {}).items():
            kind = key.removesuffix("Value").removesuffix("_value")
            if value is None:
                continue
            if kind in ("string", "bytes"):
                return self.text(value, f"a {key}")
            if kind == "int":
                return _integer(value, f"an {key}")
            if kind == "bool" and isinstance(value, bool):
                return value
            if kind == "double":
                with suppress(TypeError, ValueError, OverflowError):
                    return _finite(float(value))
            if kind == "array" and isinstance(value, dict):
                return [self._json(item, depth + 1) for item in _objects(value, "values")]
            if kind == "kvlist" and isinstance(value, dict):
                return self.json_pairs(value, "values", depth + 1)
            if kind in ("bool", "double", "array", "kvlist"):
                raise BadSpans(f"an attribute's {key} has the wrong type")
        return None

    def protobuf_pairs(self, pairs: Any, depth: int = 0) -> JsonObject:
        return {self.text(pair.key, "a key"): self._protobuf(pair.value, depth) for pair in pairs}

    def _protobuf(self, given: Any, depth: int) -> Json:
        self.count(2, depth)
        match given.WhichOneof("value"):
            case "string_value":
                return self.text(given.string_value, "a value")
            case "int_value" | "bool_value" as kind:
                return getattr(given, kind)
            case "double_value":
                return _finite(given.double_value)
            case "bytes_value":
                return self.text(base64.b64encode(given.bytes_value).decode(), "a value")
            case "array_value":
                return [self._protobuf(item, depth + 1) for item in given.array_value.values]
            case "kvlist_value":
                return self.protobuf_pairs(given.kvlist_value.values, depth + 1)
        return None


def _finite(number: float) -> float | str:
    return number if math.isfinite(number) else str(number)


def _integer(given: object, what: str) -> int:
    if isinstance(given, float) and given.is_integer():
        given = int(given)
    if isinstance(given, str) and _INTEGER.fullmatch(given):
        given = int(given)
    if type(given) is not int or not -(2**63) <= given < 2**64:
        raise BadSpans(f"{what} is not an integer of 64 bits")
    return given


def _times(start: int, end: int) -> tuple[int, int]:
    if not 0 <= start < 2**63 or not 0 <= end < 2**63:
        raise BadSpans("its times are not nanoseconds since 1970")
    # A clock may have been set back meanwhile.
    return start or end, max(start, end)


def _first(holder: JsonObject, *keys: str) -> Json:
    for key in keys:
        if (found := holder.get(key)) is not None:
            return found
    return None


def _object(holder: JsonObject, *keys: str) -> JsonObject:
    if not isinstance(found := _first(holder, *keys), dict | None):
        raise BadSpans(f"{keys[0]} is not an object")
    return found or {}


def _objects(holder: JsonObject, *keys: str) -> list[JsonObject]:
    if (found := _first(holder, *keys)) is None:
        return []
    if not isinstance(found, list) or not all(isinstance(item, dict) for item in found):
        raise BadSpans(f"{keys[0]} is not a list of objects")
    return found


def _json_spans(value: Json) -> Iterator[_Unread]:
    for request in value if isinstance(value, list) else [value]:
        if isinstance(request, dict) and isinstance(request.get("trace"), dict):
            request = request["trace"]  # As Tempo's second API wraps it.
        if not isinstance(request, dict) or (request and request.keys().isdisjoint(_RESOURCE_KEYS)):
            raise BadSpans('these are not OTLP traces: expected an object with "resourceSpans"')
        for group in _objects(request, *_RESOURCE_KEYS):
            resource = _Values().json_pairs(_object(group, "resource"))
            for scoped in _objects(group, *_SCOPE_KEYS):
                library = _object(scoped, "scope", "instrumentationLibrary")
                scope = _Values().text(library.get("name"), "a scope's name")
                for span in _objects(scoped, "spans"):
                    yield _json_span, _first(span, "traceId", "trace_id"), (span, resource, scope)


def _json_span(given: JsonObject, resource: JsonObject, scope: str) -> Span:
    def number(*keys: str) -> int:
        return _integer(_first(given, *keys) or 0, f"its {keys[0]}")

    values, status, kind = _Values(), _object(given, "status"), given.get("kind")
    if isinstance(kind, str):
        kind = kind.lower().removeprefix("span_kind_")
    failed = status.get("code") in (_STATUS_ERROR, "2", "STATUS_CODE_ERROR", "ERROR")
    return Span(
        *_ids(
            _first(given, "traceId", "trace_id"),
            _first(given, "spanId", "span_id"),
            _first(given, "parentSpanId", "parent_span_id"),
        ),
        values.text(given.get("name"), "its name"),
        _kind(kind),
        *_times(
            number("startTimeUnixNano", "start_time_unix_nano"),
            number("endTimeUnixNano", "end_time_unix_nano"),
        ),
        values.json_pairs(given),
        tuple(
            Event(values.text(event.get("name"), "an event's name"), values.json_pairs(event))
            for event in _objects(given, "events")
        ),
        values.text(status.get("message"), "its status") or "failed" if failed else None,
        resource,
        scope,
        number("droppedAttributesCount", "dropped_attributes_count")
        + number("droppedEventsCount", "dropped_events_count"),
        bool(number("flags") & _IS_REMOTE),
    )


def _kind(given: object) -> str:
    return next((name for number, name in enumerate(KINDS) if given in (number, name)), KINDS[0])


def _protobuf_spans(body: bytes) -> Iterator[_Unread]:
    """Cut a request into its spans. Parsed whole, one may take a hundred times its size."""
    try:
        from google.protobuf.message import DecodeError
        from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope
        from opentelemetry.proto.resource.v1.resource_pb2 import Resource
        from opentelemetry.proto.trace.v1 import trace_pb2
    except ImportError:
        raise MissingExtra(
            "reading spans in protobuf needs an extra. Install it from your clone of evalgate: "
            "pip install 'path/to/evalgate[otel]'. "
            "Or set OTEL_EXPORTER_OTLP_PROTOCOL=http/json in the service.",
            415,
        ) from None

    def parse(kind: Any, data: bytes) -> Any:
        _Values().count(len(data))
        try:
            return kind.FromString(data)
        except DecodeError as error:
            raise BadSpans(f"it is not valid protobuf, or is nested too deep: {error}") from None

    def read(data: bytes, resource: JsonObject, scope: str) -> Span:
        return _protobuf_span(parse(trace_pb2.Span, data), resource, scope)

    wire = _Wire()
    for group in wire.fields(body)[1]:
        parts = wire.fields(group)
        resource = _Values().protobuf_pairs(parse(Resource, b"".join(parts[1])).attributes)
        for scoped in map(wire.fields, parts[2]):
            scope = parse(InstrumentationScope, b"".join(scoped[1])).name
            for span in scoped[2]:
                # Writers put the trace id first.
                trace_id = span[2 : 2 + _TRACE_BYTES] if span[:2] == b"\x0a\x10" else None
                yield read, trace_id, (span, resource, scope)


class _Wire:
    """Splits the messages around a request's spans into their fields, up to a limit."""

    def __init__(self) -> None:
        # A span may have a resource and a scope of its own, each with a few fields.
        self._room = 8 * SPANS_A_REQUEST

    def fields(self, data: bytes) -> defaultdict[int, list[bytes]]:
        found, at = defaultdict[int, list[bytes]](list), 0
        while at < len(data):
            self._room -= 1
            if self._room < 0:
                raise BadSpans(_TOO_MANY, 413)
            tag, at = self._varint(data, at)
            if tag & 7 == 0:
                _, at = self._varint(data, at)
            elif tag & 7 == 2:
                size, at = self._varint(data, at)
                found[tag >> 3].append(data[at : at + size])
                at += size
            else:
                at += _FIXED_SIZES.get(tag & 7, len(data))
            if at > len(data) or tag < 8:
                raise BadSpans(_NOT_PROTOBUF)
        return found

    @staticmethod
    def _varint(data: bytes, at: int) -> tuple[int, int]:
        number = 0
        for index, byte in enumerate(data[at : at + 10]):
            number |= (byte & 127) << 7 * index
            if byte < 128:
                return number, at + index + 1
        raise BadSpans(_NOT_PROTOBUF)


def _protobuf_span(given: Any, resource: JsonObject, scope: str) -> Span:
    values, failed = _Values(), given.status.code == _STATUS_ERROR
    return Span(
        *_ids(given.trace_id, given.span_id, given.parent_span_id),
        values.text(given.name, "its name"),
        _kind(given.kind),
        *_times(given.start_time_unix_nano, given.end_time_unix_nano),
        values.protobuf_pairs(given.attributes),
        tuple(
            Event(values.text(event.name, "a name"), values.protobuf_pairs(event.attributes))
            for event in given.events
        ),
        values.text(given.status.message, "its status") or "failed" if failed else None,
        resource,
        scope,
        given.dropped_attributes_count + given.dropped_events_count,
        bool(given.flags & _IS_REMOTE),
    )
