"""A service on loopback that exports the OpenTelemetry spans which a request asks for.

A request's variables, or its last message as JSON, may hold:

    tools       the names of the tools to call
    drop        the names of spans that are never sent: "request", "agent", "chat" or a tool's
    delay       by span name, the seconds after the reply at which it is sent
    asks        a tool that the model asks for
    status      the reply's status
"""

import gzip
import http.client
import json
import os
import socket
import threading
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

JSON = {"content-type": "application/json"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def span(trace_id, parent_id, name, **attributes):
    def value(given):
        return {"intValue": str(given)} if isinstance(given, int) else {"stringValue": given}

    now = time.time_ns()
    return {
        "traceId": trace_id,
        "spanId": os.urandom(8).hex(),
        "parentSpanId": parent_id,
        "name": name,
        "startTimeUnixNano": str(now),
        "endTimeUnixNano": str(now + 1000),
        "attributes": [{"key": key, "value": value(each)} for key, each in attributes.items()],
    }


def export_body(spans):
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).encode()


def post(port, body, headers=JSON, path="/v1/traces", method="POST"):
    """Send bytes, or a list of them in chunks. Returns the status and the reply."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        return response.status, response.read()


def spans_for(traceparent, asked):
    _, trace_id, parent_id, _ = traceparent.split("-")
    request = span(trace_id, parent_id, "request")
    agent = span(trace_id, request["spanId"], "agent", **{"gen_ai.operation.name": "invoke_agent"})
    parts = [{"type": "text", "content": "Done"}]
    if "asks" in asked:
        parts = [{"type": "tool_call", "id": "call_1", "name": asked["asks"], "arguments": {}}]
    chat = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": asked.get("model", "gpt-4o-mini"),
        "gen_ai.usage.input_tokens": asked.get("tokens", 10),
        "gen_ai.usage.output_tokens": 5,
        "gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": parts}]),
    }
    spans = [request, agent, span(trace_id, agent["spanId"], "chat", **chat)]
    for name in asked.get("tools", ()):
        tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
        spans.append(span(trace_id, agent["spanId"], name, **tool))
    return [each for each in spans if each["name"] not in asked.get("drop", ())]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        sent = json.loads(self.rfile.read(int(self.headers["content-length"])))
        asked = json.loads(sent["messages"][-1]["content"]) if sent["messages"] else {}
        asked |= sent["variables"]
        traceparent, delays = self.headers["traceparent"], asked.get("delay", {})
        self.server.traceparents.append(traceparent)
        spans = spans_for(traceparent, asked) if traceparent else []
        self.server.take([each for each in spans if each["name"] not in delays], traceparent)
        body = json.dumps(asked.get("reply", "Done")).encode()
        self.send_response(asked.get("status", 200))
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
        for each in (each for each in spans if each["name"] in delays):
            timer = threading.Timer(delays[each["name"]], self.server.export, [[each]])
            timer.daemon = True
            timer.start()

    def log_message(self, *args):
        pass


class TracedService(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/chat"
        self.otlp_port = free_port()
        self.traceparents = []
        self.env = {"SERVICE_URL": self.url, "EVALGATE_OTLP_PORT": str(self.otlp_port)}
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def take(self, spans, traceparent):
        """Export before the reply. A test may replace this."""
        self.export(spans)

    def export(self, spans):
        packed = gzip.compress(export_body(spans))
        with suppress(OSError):
            if spans:
                post(self.otlp_port, [packed[:9], packed[9:]], JSON | {"content-encoding": "gzip"})

    def __exit__(self, *error):
        self.shutdown()
        super().__exit__(*error)
