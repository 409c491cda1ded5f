"""A model provider on loopback whose replies a test scripts: the `provider` fixture.

It speaks OpenAI Chat Completions and Responses, Anthropic Messages and Gemini generateContent,
and streams a reply when the request asks for that. It serves OpenAI's and Gemini's embeddings too.

    provider.script(lambda call: verdict("pass") if call.is_judge else "Hello")
    provider.script([Fail(429), Say(calls=[("lookup", {"id": 1})]), "Done"])
    done = project.gate(env=provider.env("openai"))
    assert provider.calls[-1].tool_results == ["shipped"]

A script is a function of the `Call`, a list played in order, or one reply given every time.
A script that raises, or a list that runs out, fails the test. A reply is one of:

    "text"
    Say(text, calls=[(name, args)], stop=None, input_tokens=10, output_tokens=5, delay=0)
        `stop` is "length", "refusal" or the vendor's own word. For OpenAI, `text` may be None,
        and `args` given as a string is sent as it is.
        With `hold=fn`, a stream stops after its first piece of text or arguments until `fn()` is
        true, as in `hold=event.is_set` or `hold=path.exists`. Ten seconds of that fail the test.
        As at OpenAI, a Chat Completions stream has usage only under `include_usage`.
    verdict("pass", reasoning=..., evidence=[("tool_call", 0)])    a judge's reply, as text
    user_says("Hello", done=False)    a simulated user's reply, as text; see `call.is_simulator`
    Vectors(rows, input_tokens=10)    the embeddings of `call.inputs`
    Fail(status, message="", code=None, headers=None)    in the vendor's error shape
    Raw(body, status=200, headers=None)    bytes, text or a JSON value, sent as it is
    Drop()         closes the connection without a word; `reset=True` does so with a TCP reset
    Half(reply)    closes it halfway through the body or the stream
    Hang()         says nothing until the test ends

`provider.env(*protocols)` gives the key and base URL variables, for all three when none is named.
`provider.url` is the origin, `KEYS[protocol]` the key, and `MODELS[protocol]` a priced model.
"""

import json
import os
import re
import socket
import struct
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from support.vendors import APIS, VENDORS

PROTOCOLS = tuple(VENDORS)
KEYS = {protocol: f"scripted-{protocol}-key-7Qx2Lm9Zr4" for protocol in PROTOCOLS}
MODELS = {
    "openai": "openai:gpt-4o-mini",
    "anthropic": "anthropic:claude-haiku-4-5",
    "google": "google:gemini-2.5-flash",
}
_HOLD_SECONDS = 10
_CONTENT = re.compile(rb'"(content|text|delta|arguments|partial_json)": "[^"]|"functionCall"')


@dataclass
class Call:
    protocol: str
    model: str
    path: str
    headers: dict  # with names in lower case
    body: dict
    number: int
    api: object  # the wire format

    @property
    def streamed(self):
        return bool(self.body.get("stream")) or ":streamGenerateContent" in self.path

    @property
    def text(self):
        """The system prompt, the messages and the tool results."""
        return "\n".join(filter(None, self.api.texts(self.body)))

    @property
    def tool_results(self):
        """Every tool result in the conversation, as text."""
        return self.api.tool_results(self.body)

    @property
    def inputs(self):
        """The texts to embed."""
        return self.api.texts(self.body)

    @property
    def is_judge(self):
        return "insufficient_evidence" in json.dumps(self.body)

    @property
    def is_simulator(self):
        return self.text.startswith("You play a person")


@dataclass
class Say:
    text: str | None = ""
    calls: Sequence = ()
    stop: str | None = None
    input_tokens: int = 10
    output_tokens: int = 5
    delay: float = 0
    hold: Callable | None = None


@dataclass
class Vectors:
    rows: list
    input_tokens: int = 10


@dataclass
class _Stream:
    chunks: list
    hold: Callable | None
    content_type: str = "text/event-stream; charset=utf-8"


@dataclass
class Fail:
    status: int
    message: str = ""
    code: str | None = None
    headers: dict | None = None


@dataclass
class Raw:
    body: object
    status: int = 200
    headers: dict | None = None


@dataclass
class Half:
    reply: object = "This reply never arrives whole."


@dataclass(frozen=True)
class Drop:
    reset: bool = False


class Hang:
    pass


def verdict(value="pass", *, reasoning="As scripted.", evidence=()):
    """Each piece of evidence is a (kind, index) pair, or a dict that is sent as it is."""
    cited = [e if isinstance(e, dict) else {"kind": e[0], "index": e[1]} for e in evidence]
    return json.dumps({"reasoning": reasoning, "verdict": value, "evidence": cited})


def user_says(message, *, done=False):
    return json.dumps({"message": message, "done": done})


class Provider:
    def __init__(self):
        self.calls = []
        self.faults = []
        self.closing = threading.Event()
        self._lock = threading.Lock()
        self.script([])
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def script(self, script):
        if isinstance(script, list):
            remaining = script.copy()
            self._script = lambda call: remaining.pop(0)
        else:
            self._script = script if callable(script) else lambda call: script

    def env(self, *protocols):
        variables = {}
        for vendor in (VENDORS[protocol] for protocol in protocols or PROTOCOLS):
            variables[f"{vendor.variables}_API_KEY"] = KEYS[vendor.name]
            variables[f"{vendor.variables}_BASE_URL"] = self.url + vendor.base_path
        return variables

    def close(self):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def answer(self, path, headers, payload):
        """The call and the scripted reply to it."""
        route = urlsplit(path).path
        vendor = next((v for v in APIS if v.route.fullmatch(route)), None)
        if vendor is None:
            return None, Raw(f"No provider serves {route}", 404)
        try:
            body = json.loads(payload)
            with self._lock:
                model = vendor.model(route, body)
                call = Call(vendor.name, model, path, headers, body, len(self.calls), vendor)
                self.calls.append(call)
            return call, self._script(call)
        except Exception as error:
            self.faults.append(f"The script had no reply to {payload[:300]!r}: {error!r}")
            return None, Raw(self.faults[-1], 400)

    def render(self, reply, call):
        """The reply as a `Raw` whose body is bytes, or as a stream."""
        match reply:
            case str():
                return self.render(Say(reply), call)
            case Say():
                self.closing.wait(reply.delay)
                if call.streamed:
                    return _Stream([c.encode() for c in call.api.stream(reply, call)], reply.hold)
                return self.render(Raw(call.api.reply(reply, call)), call)
            case Vectors():
                return self.render(Raw(call.api.reply(reply, call)), call)
            case Fail():
                body = call.api.error(reply)
                return self.render(Raw(body, reply.status, reply.headers), call)
            case Raw(body=bytes()):
                return reply
            case Raw(body=body):
                text = body if isinstance(body, str) else json.dumps(body)
                return replace(reply, body=text.encode())
        self.faults.append(f"{reply!r} is not a reply")
        return self.render(Raw(self.faults[-1], 400), call)

    def wait_for(self, released):
        deadline = time.monotonic() + _HOLD_SECONDS
        while not released() and not self.closing.wait(0.01):
            if time.monotonic() > deadline:
                self.faults.append("A held stream was never released")
                return


class _Server(ThreadingHTTPServer):
    request_queue_size = socket.SOMAXCONN


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        # Clients give up on slow replies, and exit with connections open.
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        provider = self.server.provider
        length = int(self.headers["Content-Length"])
        payload = self.rfile.read(length)
        if len(payload) < length:
            raise ConnectionResetError
        headers = {name.lower(): value for name, value in self.headers.items()}
        call, reply = provider.answer(self.path, headers, payload)
        if isinstance(reply, Drop | Hang | Half):
            self.close_connection = True
        if isinstance(reply, Hang):
            provider.closing.wait()
        elif reply == Drop(reset=True):
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            os.close(self.connection.detach())
        elif not isinstance(reply, Drop):
            half = isinstance(reply, Half)
            rendered = provider.render(reply.reply if half else reply, call)
            (self._stream if isinstance(rendered, _Stream) else self._send)(rendered, half)

    def _stream(self, stream, half):
        self.send_response(200)
        self.send_header("content-type", stream.content_type)
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        hold = stream.hold
        # The empty chunk is how HTTP ends a body.
        for chunk in stream.chunks[: len(stream.chunks) // 2] if half else [*stream.chunks, b""]:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
            if hold and _CONTENT.search(chunk):
                self.server.provider.wait_for(hold)
                hold = None

    def _send(self, raw, half):
        self.send_response(raw.status)
        headers = {"content-type": "application/json", "content-length": len(raw.body)}
        headers |= {name.lower(): value for name, value in (raw.headers or {}).items()}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(raw.body[: len(raw.body) // 2] if half else raw.body)

    def log_message(self, *args):
        pass
