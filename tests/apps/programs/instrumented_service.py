"""A tool-using service on OpenAI's SDK, with a real instrumentation and default batching.

Its argument names the instrumentation. It prints its port once it listens.
"""

import json
import sys
from contextlib import nullcontext
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from openai import OpenAI
from opentelemetry import propagate, trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
if sys.argv[1] == "openinference":
    from openinference.instrumentation.openai import OpenAIInstrumentor
else:
    from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
OpenAIInstrumentor().instrument()
tracer, client = trace.get_tracer("orders"), OpenAI()
TOOLS = [{"type": "function", "function": {"name": "look_up", "parameters": {"type": "object"}}}]


def tool_span(call):
    """Neither instrumentation sees a tool run, so an app may or may not give that a span."""
    if "--tool-spans" not in sys.argv:
        return nullcontext()
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": call.function.name,
        "gen_ai.tool.call.id": call.id,
        "gen_ai.tool.call.arguments": call.function.arguments,
    }
    return tracer.start_as_current_span(f"execute_tool {call.function.name}", attributes=attributes)


def answer(question):
    messages = [{"role": "user", "content": question}]
    while True:
        reply = client.chat.completions.create(model="gpt-4o-mini", messages=messages, tools=TOOLS)
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls:
            with tool_span(call):
                messages.append({"role": "tool", "tool_call_id": call.id, "content": "shipped"})


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        sent = json.loads(self.rfile.read(int(self.headers["content-length"])))
        caller = propagate.extract({name.lower(): value for name, value in self.headers.items()})
        with tracer.start_as_current_span("POST /chat", caller, trace.SpanKind.SERVER):
            body = answer(sent["variables"]["question"]).encode()
        self.send_response(200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


class Service(ThreadingHTTPServer):
    request_queue_size = 128


with Service(("127.0.0.1", 0), Handler) as service:
    print(service.server_port, flush=True)
    service.serve_forever()
