"""The receiver, as an exporter sees it."""

import gzip
import json
import socket

import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp
from support.traced_service import JSON, export_body, free_port, post, span

from evalgate.otel.receiver import receiving
from evalgate.schema.limits import MAX_REQUEST_BYTES, MAX_STEPS

PARENT = "00f067aa0ba902b7"
PROTOBUF = {"content-type": "application/x-protobuf"}


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def inbox(port):
    with receiving(port) as receiver:
        yield receiver.inboxes.open()


def test_every_encoding_is_read_and_a_span_is_kept_once(port, inbox):
    bodies = [export_body([span(inbox.trace_id, PARENT, name)]) for name in "abc"]
    request = otlp.ExportTraceServiceRequest()
    request.resource_spans.add().scope_spans.add().spans.add(
        trace_id=bytes.fromhex(inbox.trace_id), span_id=b"12345678", name="d"
    )
    for _ in range(2):
        assert post(port, bodies[0], {"content-type": "application/json; charset=utf-8"})[0] == 200
        assert post(port, [bodies[1][:7], bodies[1][7:]])[0] == 200
        assert post(port, gzip.compress(bodies[2]), JSON | {"content-encoding": "gzip"})[0] == 200
        assert post(port, request.SerializeToString(), PROTOBUF) == (200, b"")
    assert [each.name for each in inbox.spans] == list("abcd")


def test_other_traces_are_accepted_and_ignored(port, inbox):
    status, reply = post(port, export_body([span("ab" * 16, PARENT, "other")]))
    assert (status, json.loads(reply).get("partialSuccess") or None) == (200, None)
    assert (inbox.spans, inbox.refusal) == ([], None)


def test_bad_requests_get_their_status_and_spoil_no_trace(port, inbox):
    for status, arguments in [
        (400, {"body": b"{"}),
        (400, {"body": b"\xff\xff", "headers": PROTOBUF}),
        (400, {"body": b"{}", "headers": JSON | {"content-encoding": "gzip"}}),
        (404, {"body": b"{}", "path": "/v1/metrics"}),
        (405, {"body": None, "method": "GET"}),
        (413, {"body": b"", "headers": JSON | {"content-length": str(MAX_REQUEST_BYTES + 1)}}),
        (415, {"body": b"{}", "headers": {"content-type": "text/plain"}}),
    ]:
        answered, reply = post(port, **arguments)
        assert (answered, bool(reply)) == (status, True), arguments
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(b"\x16\x03\x01 no HTTP\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 400"
    assert inbox.refusal is None


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_refused_request_spoils_the_traces_that_it_names(port, inbox, pack):
    cut = export_body([span(inbox.trace_id, PARENT, "cut")])[:-3]
    headers = JSON | ({} if pack is bytes else {"content-encoding": "gzip"})
    assert post(port, pack(cut), headers)[0] == 400
    assert inbox.refusal


def test_an_invalid_span_is_a_partial_success(port, inbox):
    sound, invalid = (span(inbox.trace_id, PARENT, name) for name in "ab")
    status, reply = post(port, export_body([sound, invalid | {"spanId": "no id"}]))
    assert (status, int(json.loads(reply)["partialSuccess"]["rejectedSpans"])) == (200, 1)
    assert [each.name for each in inbox.spans] == ["a"]
    assert inbox.refusal


def test_a_trace_holds_no_more_than_the_limit(port, inbox):
    for count in (MAX_STEPS, 2):
        spans = [span(inbox.trace_id, PARENT, "one") for _ in range(count)]
        status, reply = post(port, export_body(spans))
    partial = json.loads(reply)["partialSuccess"]
    assert (status, int(partial["rejectedSpans"]), len(inbox.spans)) == (200, 2, MAX_STEPS)
    assert "10,000 spans" in partial["errorMessage"]


@pytest.mark.parametrize(
    ("limit", "named"), [("MAX_TRACE_BYTES", "the trace is"), ("MAX_HELD_BYTES", "together")]
)
def test_spans_past_a_size_limit_spoil_their_trace(port, inbox, monkeypatch, limit, named):
    post(port, export_body([span(inbox.trace_id, PARENT, "one")]))
    monkeypatch.setattr(f"evalgate.otel.inbox.{limit}", inbox.size + 1)
    status, reply = post(port, export_body([span(inbox.trace_id, PARENT, "two")]))
    partial = json.loads(reply)["partialSuccess"]
    assert (status, int(partial["rejectedSpans"]), len(inbox.spans)) == (200, 1, 1)
    assert named in partial["errorMessage"]
    assert named in str(inbox.refusal)


def test_the_port_is_shared_in_a_process_and_freed_by_its_last_user(port):
    with receiving(port) as first:
        with receiving(port) as second:
            assert second is first
        idle = socket.create_connection(("127.0.0.1", port))
        assert post(port, b"{}")[0] == 200
    with idle:
        assert idle.recv(1) == b""
    socket.create_server(("127.0.0.1", port)).close()
