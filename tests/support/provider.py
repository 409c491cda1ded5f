"""A model provider on loopback whose replies a test scripts: the `provider` fixture.

It speaks OpenAI Chat Completions, Anthropic Messages and Gemini generateContent.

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
    verdict("pass", reasoning=..., evidence=[("tool_call", 0)])    a judge's reply, as text
    Fail(status, message="", code=None, headers=None)    in the vendor's error shape
    Raw(body, status=200, headers=None)    bytes, text or a JSON value, sent as it is
    Drop()         closes the connection without a word
    Half(reply)    closes it halfway through the body
    Hang()         says nothing until the test ends

`provider.env(*protocols)` gives the key and base URL variables, for all three when none is named.
`provider.url` is the origin, `KEYS[protocol]` the key, and `MODELS[protocol]` a priced model.
"""

import json
import socket
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from support.vendors import VENDORS

PROTOCOLS = tuple(VENDORS)
KEYS = {protocol: f"scripted-{protocol}-key-7Qx2Lm9Zr4" for protocol in PROTOCOLS}
MODELS = {
    "openai": "openai:gpt-4o-mini",
    "anthropic": "anthropic:claude-haiku-4-5",
    "google": "google:gemini-2.5-flash",
}


@dataclass
class Call:
    protocol: str
    model: str
    path: str
    headers: dict  # with names in lower case
    body: dict
    number: int

    @property
    def text(self):
        """The system prompt, the messages and the tool results."""
        return "\n".join(filter(None, VENDORS[self.protocol].texts(self.body)))

    @property
    def tool_results(self):
        """Every tool result in the conversation, as text."""
        return VENDORS[self.protocol].tool_results(self.body)

    @property
    def is_judge(self):
        return "insufficient_evidence" in json.dumps(self.body)


@dataclass
class Say:
    text: str | None = ""
    calls: Sequence = ()
    stop: str | None = None
    input_tokens: int = 10
    output_tokens: int = 5
    delay: float = 0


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


class Drop:
    pass


class Hang:
    pass


def verdict(value="pass", *, reasoning="As scripted.", evidence=()):
    """Each piece of evidence is a (kind, index) pair, or a dict that is sent as it is."""
    cited = [e if isinstance(e, dict) else {"kind": e[0], "index": e[1]} for e in evidence]
    return json.dumps({"reasoning": reasoning, "verdict": value, "evidence": cited})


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
        vendor = next((v for v in VENDORS.values() if v.route.fullmatch(route)), None)
        if vendor is None:
            return None, Raw(f"No provider serves {route}", 404)
        try:
            body = json.loads(payload)
            with self._lock:
                model = vendor.model(route, body)
                call = Call(vendor.name, model, path, headers, body, len(self.calls))
                self.calls.append(call)
            return call, self._script(call)
        except Exception as error:
            self.faults.append(f"The script had no reply to {payload[:300]!r}: {error!r}")
            return None, Raw(self.faults[-1], 400)

    def render(self, reply, call):
        """The reply as a `Raw` whose body is bytes."""
        match reply:
            case str():
                return self.render(Say(reply), call)
            case Say():
                self.closing.wait(reply.delay)
                return self.render(Raw(VENDORS[call.protocol].reply(reply, call)), call)
            case Fail():
                body = VENDORS[call.protocol].error(reply)
                return self.render(Raw(body, reply.status, reply.headers), call)
            case Raw(body=bytes()):
                return reply
            case Raw(body=body):
                text = body if isinstance(body, str) else json.dumps(body)
                return replace(reply, body=text.encode())
        self.faults.append(f"{reply!r} is not a reply")
        return self.render(Raw(self.faults[-1], 400), call)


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
        elif isinstance(reply, Half):
            raw = provider.render(reply.reply, call)
            self._send(raw, raw.body[: len(raw.body) // 2])
        elif not isinstance(reply, Drop):
            raw = provider.render(reply, call)
            self._send(raw, raw.body)

    def _send(self, raw, body):
        self.send_response(raw.status)
        headers = {"content-type": "application/json", "content-length": len(raw.body)}
        headers |= {name.lower(): value for name, value in (raw.headers or {}).items()}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass
