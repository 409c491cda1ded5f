"""Requests in each encoding give the same spans, and bad ones a refusal that names the cause."""

import base64
import copy
import gzip
import json
import random
import sys

import pytest
from google.protobuf import json_format
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service
from support.project import shared_file

from evalgate.otel.otlp import (
    JSON,
    PROTOBUF,
    decode_request,
    encode_error,
    encode_response,
    spans_in_json,
)
from evalgate.otel.reading import run_of
from evalgate.otel.spans import BadSpans
from evalgate.schema.codec import decode, encode
from evalgate.schema.limits import MIB
from evalgate.schema.results import RunDetail, RunResult

TRACE, SPAN, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331", "00f067aa0ba902b7"
HOSTILE = "<script>{{7*7}}\x1b[2J =cmd() ::error:: é"


def wrapped(value):
    if isinstance(value, list):
        return {"arrayValue": {"values": [wrapped(item) for item in value]}}
    if isinstance(value, dict):
        return {"kvlistValue": {"values": pairs(value)}}
    key = {str: "string", bool: "bool", int: "int", float: "double"}[type(value)]
    return {f"{key}Value": str(value) if key == "int" else value}


def pairs(attributes):
    return [{"key": key, "value": wrapped(value)} for key, value in attributes.items()]


def span(**changes):
    return {"traceId": TRACE, "spanId": SPAN, "name": "chat"} | changes


def request(*spans):
    scoped = {"scope": {"name": "library"}, "spans": list(spans)}
    resource = {"attributes": pairs({"service.name": "shop"})}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [scoped]}]}


def in_base64(given):
    ids = {key: value for key, value in given.items() if key.endswith("Id")}
    return given | {k: base64.b64encode(bytes.fromhex(v)).decode() for k, v in ids.items()}


def in_protobuf(*spans):
    message = service.ExportTraceServiceRequest()
    return json_format.ParseDict(request(*map(in_base64, spans)), message).SerializeToString()


def in_json(*spans):
    return json.dumps(request(*spans)).encode()


VALUES = {"text": HOSTILE, "n": -3, "x": 0.5, "no": False, "list": [1, ["a"]], "map": {"k": ""}}
FULL = span(
    parentSpanId=PARENT,
    kind=3,
    flags=0x301,
    startTimeUnixNano="1700000000000000001",
    endTimeUnixNano="1700000000000000009",
    attributes=pairs(VALUES),
    droppedAttributesCount=2,
    events=[{"name": "exception", "attributes": pairs({"exception.type": "Oops"})}],
    status={"code": 2, "message": "it broke"},
)


def test_every_encoding_gives_the_same_span():
    (read,) = decode_request(in_json(FULL), JSON).spans
    assert (read.trace_id, read.span_id, read.parent_id) == (TRACE, SPAN, PARENT)
    assert (read.kind, read.error, read.end_ns - read.start_ns) == ("client", "it broke", 8)
    assert (read.attributes, read.resource) == (VALUES, {"service.name": "shop"})
    assert (read.scope, read.dropped, read.has_remote_parent) == ("library", 2, True)
    assert read.events == (("exception", {"exception.type": "Oops"}),)

    message = service.ExportTraceServiceRequest.FromString(in_protobuf(FULL))
    snake_case = json_format.MessageToJson(message, preserving_proto_field_name=True)
    for body, content_type, encoding in [
        (in_protobuf(FULL), PROTOBUF, ""),
        (gzip.compress(in_protobuf(FULL)), PROTOBUF, "GZIP"),
        (gzip.compress(in_json(FULL)), "Application/JSON; charset=utf-8", "gzip"),
        (b"\xef\xbb\xbf" + in_json(FULL | {"traceId": TRACE.upper()}), JSON, "identity"),
        (json_format.MessageToJson(message).encode(), JSON, ""),
        (snake_case.encode(), JSON, ""),
    ]:
        assert decode_request(body, content_type, encoding) == ([read], 0, "", {})


def nested(levels):
    value = {"stringValue": "x"}
    for _ in range(levels):
        value = {"arrayValue": {"values": [value]}}
    return [{"key": "deep", "value": value}]


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"spanId": "xyz"}, "spanId is not 8 bytes"),
        ({"spanId": "0" * 16}, "all zeros"),
        ({"parentSpanId": SPAN}, "cycle"),
        ({"name": 3}, "name is not text"),
        ({"startTimeUnixNano": "soon"}, "startTimeUnixNano is not an integer"),
        ({"endTimeUnixNano": -1}, "nanoseconds"),
        ({"attributes": {"a": 1}}, "attributes is not a list"),
        ({"attributes": [{"key": "a", "value": "b"}]}, "stringValue"),
        ({"attributes": nested(150)}, "100 levels"),
        ({"attributes": pairs({"a": "x" * 6 * MIB, "b": "x" * 6 * MIB})}, "10 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_span_is_rejected_alone(changes, why):
    decoded = decode_request(in_json(span(**changes), span(spanId=PARENT)), JSON)

    assert [each.span_id for each in decoded.spans] == [PARENT]
    assert decoded.rejected == 1
    assert why in decoded.why
    assert decoded.rejected_traces == {TRACE: decoded.why}


@pytest.mark.parametrize(
    ("why", "status", "body", "content_type", "encoding"),
    [
        ("not valid JSON", 400, lambda: b"{", JSON, ""),
        ("not valid JSON", 400, lambda: b'"\xff"', JSON, ""),
        ("100 levels", 400, lambda: b"[" * 100_000, JSON, ""),
        ("resourceSpans", 400, lambda: b'{"resourceLogs": []}', JSON, ""),
        ("not valid protobuf", 400, lambda: b"\x0a\xff", PROTOBUF, ""),
        ("not valid gzip", 400, lambda: gzip.compress(b"{}")[:-4], JSON, "gzip"),
        ("64 MiB", 413, lambda: gzip.compress(bytes(MIB)) * 1000, JSON, "gzip"),
        ("100,000 spans", 413, lambda: in_json(*[{}] * 100_001), JSON, ""),
        ("100,000 spans", 413, lambda: b"\x0a\x00" * 2 * MIB, PROTOBUF, ""),
        ("4,000,000 opening", 413, lambda: b"[" + b"{}," * 5_000_000, JSON, ""),
        ("text/plain", 415, lambda: b"{}", "text/plain", ""),
        ("zstd", 415, lambda: b"{}", JSON, "zstd"),
    ],
)
def test_a_bad_request_is_refused(why, status, body, content_type, encoding):
    with pytest.raises(BadSpans, match=why) as refusal:
        decode_request(body(), content_type, encoding)
    assert refusal.value.status == status


def test_an_oversized_span_in_protobuf_is_rejected_alone():
    body = in_protobuf(span(name="x" * 11 * MIB), span(spanId=PARENT))
    decoded = decode_request(body, PROTOBUF)
    assert [each.span_id for each in decoded.spans] == [PARENT]
    assert "10 MiB" in decoded.rejected_traces[TRACE]


def test_protobuf_without_the_extra_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry.proto.trace.v1", None)
    with pytest.raises(BadSpans, match=r"evalgate\[otel\]"):
        decode_request(b"", PROTOBUF)
    assert decode_request(b"{}", JSON).spans == []


def test_responses_are_read_by_the_protocols_own_classes():
    why = "é" * 200
    expected = service.ExportTraceServiceResponse(
        partial_success={"rejected_spans": 300, "error_message": why}
    )
    assert encode_response(PROTOBUF, 300, why) == expected.SerializeToString()
    assert json_format.Parse(encode_response(JSON, 300, why), type(expected)()) == expected
    assert (encode_response(PROTOBUF), encode_response(JSON)) == (b"", b"{}")
    assert encode_error(PROTOBUF, "no") == b"\x12\x02no"
    assert json.loads(encode_error("text/plain", "no")) == {"message": "no"}


@pytest.mark.parametrize("content_type", [JSON, PROTOBUF])
def test_damaged_bytes_are_read_or_refused(content_type):
    whole = (in_json if content_type == JSON else in_protobuf)(FULL, span(spanId=PARENT))
    chance, ends = random.Random(1), set()
    for _ in range(1500):
        body = bytearray(whole)
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(body))
            body[at : at + chance.choice([0, 1, 1, 1, 9])] = chance.randbytes(chance.randint(0, 1))
        try:
            ends.add(bool(decode_request(bytes(body), content_type).rejected))
        except BadSpans:
            ends.add("refused")
    assert ends == {True, False, "refused"}


JUNK = [None, True, -1, 1e300, "", "x", "[{}]", '{"messages": [1]}', [], [[]], [{}], {}, {"a": 1}]


def slots(value):
    for key in range(len(value)) if isinstance(value, list) else value:
        yield value, key
        if isinstance(value[key], list | dict):
            yield from slots(value[key])


@pytest.mark.parametrize("name", ["otel-genai-tempo.json", "otel-openinference-rag.json"])
def test_a_damaged_trace_is_refused_or_gives_a_valid_record(name):
    whole = json.loads(shared_file(f"data/{name}").read_text(encoding="utf-8"))
    places, chance, read = list(slots(whole)), random.Random(2), 0
    for _ in range(25):
        changed = [(holder, key, holder[key]) for holder, key in chance.sample(places, 25)]
        for holder, key, _ in changed:
            holder[key] = copy.deepcopy(chance.choice(JUNK))
        try:
            run = run_of(spans_in_json(whole).spans)
        except BadSpans:
            pass
        else:
            result = RunResult.of(run, [])
            result.detail = RunDetail.of(run)
            record = json.dumps(encode(result), allow_nan=False)
            read += bool(decode(RunResult, json.loads(record), request=False).detail.steps)
        for holder, key, value in changed:
            holder[key] = value
    assert read
