"""`POST /v1/traces` and `evalgate import traces`, against a real server."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp
from support.dashboard import signed_in
from support.production import refund_trace, request
from support.server import wait_until

from evalgate import not_contains

pytestmark = pytest.mark.slow

PROTOBUF = {"Content-Type": "application/x-protobuf"}
SCORER = """
    from evalgate import RUN_FINISHED, flow

    @flow("careful", triggers=[{"event": RUN_FINISHED, "if": "event.data.workflow == 'shop'"}])
    async def careful(ctx):
        run = ctx.event.data
        await ctx.score("careful", "refunded" not in run["output"], run_id=run["runId"])
"""
SUITE = """
    shop = http_target("support", {url!r}, body=lambda v, m: {{"text": v["question"]}})
    cases = [Case("greets", variables={{"question": "Hello"}})]
    suite = define_eval(name="support", target=shop, graders=[no_error()], cases=cases)
"""


class Shop(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["content-length"])))["text"]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"It is refunded." if "Refund" in asked else b"Hello.")

    def log_message(self, *args):
        pass


@pytest.fixture
def shop():
    with ThreadingHTTPServer(("127.0.0.1", 0), Shop) as service:
        threading.Thread(target=service.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{service.server_port}"
        service.shutdown()


def test_a_trace_is_scored_captured_and_turns_the_gate_red(project, serve, database_url, shop):
    project.write("scorers.py", SCORER)
    project.suite(SUITE.format(url=shop))
    server = serve(db=database_url, apps=["scorers"])
    project.env |= {"EVALGATE_URL": server.url, "EVALGATE_API_KEY": server.key}
    spans = refund_trace(1)
    with server.http() as http, server.http(server.make_key("other")) as other:
        for batch in (spans[2:], spans[1:], spans, spans):
            assert http.post("/v1/traces", json=request(*batch)).json() == {}
        assert project.gate(stored=True).code == 0
        [run] = http.get("/v1/runs?runType=trace").json()
        [score] = wait_until(lambda: http.get(f"/v1/runs/{run['id']}/scores").json())
        assert (score["scorer"], score["value"]) == ("careful", 0)

        assert other.get("/v1/runs").json() == []
        other.post("/v1/traces", json=request(*refund_trace(1, "Another account's")))
        [theirs] = other.get("/v1/runs?runType=trace").json()
        assert "Another account's" in json.dumps(theirs)
        assert "Another account's" not in http.get(f"/v1/runs/{run['id']}").text

    with signed_in(server) as site:
        assert run["id"] in site.get("/runs").text
        page = site.get(f"/runs/{run['id']}").text
        assert (run["traceId"] in page, "/capture" in page, "/fork" in page) == (True, True, False)
        assert site.get(f"/runs/{run['id']}/capture").status_code == 200
    shown = project.cli("runs", "show", run["id"]).stdout
    assert all(part in shown for part in ("Refund order 7", "refund", "careful", run["traceId"]))
    grader = json.dumps(not_contains("refunded").wire)
    saved = project.cli("suites", "capture", "support", run["id"], "--name=x", "--grader", grader)
    assert "its input and 0 mocks" in saved.stdout, saved.output
    red = project.gate(stored=True)
    assert (red.code, red.statuses) == (1, {"greets": "passed", "x": "failed"}), red.output


def test_the_route_answers_as_otlp_prescribes(serve):
    server = serve()
    sent = otlp.ExportTraceServiceRequest()
    spans = sent.resource_spans.add().scope_spans.add().spans
    spans.add(trace_id=b"t" * 16, span_id=b"s" * 8, name="good")
    spans.add(trace_id=b"u" * 16, span_id=b"short")
    packed = PROTOBUF | {"Content-Encoding": "gzip"}
    with server.http() as http, server.http(server.make_key(scopes=["EVALS:READ"])) as reader:
        reply = http.post(
            "/v1/traces", content=gzip.compress(sent.SerializeToString()), headers=packed
        )
        partial = otlp.ExportTraceServiceResponse.FromString(reply.content).partial_success
        assert (reply.status_code, partial.rejected_spans) == (200, 1)
        assert [run["workflowName"] for run in http.get("/v1/runs").json()] == ["good"]
        for client, body, headers, status, words in (
            (http, b"", PROTOBUF, 200, b""),
            (http, b"\xff", PROTOBUF, 400, b"not valid protobuf"),
            (http, b"plain", packed, 400, b"not valid gzip"),
            (http, gzip.compress(bytes(65 * 2**20), 1), packed, 413, b"64 MiB"),
            (http, b"", PROTOBUF | {"Authorization": "Bearer no"}, 401, b"keys create"),
            (reader, b"\xff", PROTOBUF, 403, b"EVALS:WRITE"),
            (http, b"{", {"Content-Type": "application/json"}, 400, b'"message"'),
        ):
            reply = client.post("/v1/traces", content=body, headers=headers)
            kind = reply.headers["content-type"]
            assert (reply.status_code, kind) == (status, headers["Content-Type"])
            assert words in reply.content
        assert http.post("/v1/traces", data={"a": "b"}).status_code == 415


@pytest.mark.parametrize("where", ["local", "server"])
def test_importing_scores_whole_traces_and_reports_the_others(project, serve, where):
    project.write("scorers.py", SCORER)
    flags = ["--app", "scorers"]
    if where == "server":
        server, flags = serve(apps=["scorers"]), []
        project.env |= {"EVALGATE_URL": server.url, "EVALGATE_API_KEY": server.key}
    root, chat, _ = refund_trace(3)
    lines = [refund_trace(1), refund_trace(2)[1:], [root, chat | {"spanId": "?"}]]
    project.write("traces.jsonl", "\n".join(json.dumps(request(*spans)) for spans in lines))
    done = project.cli("import", "traces", "traces.jsonl", *flags)
    assert (done.code, done.stdout.splitlines()[-1]) == (2, "Imported 2 traces."), done.output
    assert "traces.jsonl:3: span 2 was rejected" in done.stderr
    assert "1 trace had spans missing" in done.stderr

    def scored():
        return json.loads(project.cli("runs", "list", "--score", "careful", "--json").stdout)[
            "runs"
        ]

    assert [run["traceId"] for run in wait_until(scored)] == [f"{1:032x}"]
