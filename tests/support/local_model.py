"""A small real model behind llama.cpp, which speaks both the OpenAI and the Anthropic protocol."""

import os
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from support.project import missing_program
from support.vendors import VENDORS


@dataclass
class LocalModel:
    url: str

    @classmethod
    def find(cls):
        url = os.environ.get("EVALGATE_TEST_LOCAL_MODEL")
        if not url:
            missing_program("set EVALGATE_TEST_LOCAL_MODEL to the origin of a llama.cpp server")
        return cls(url.rstrip("/"))

    def name(self, protocol):
        return f"{protocol}:smol"

    def env(self, protocol):
        vendor = VENDORS[protocol]
        return {
            f"{vendor.variables}_BASE_URL": self.url + vendor.base_path,
            f"{vendor.variables}_API_KEY": "any-key-will-do",
        }


@contextmanager
def forwarding_to(origin):
    """Relay requests to the model, so that a test can make it unreachable."""

    class Forward(BaseHTTPRequestHandler):
        def do_POST(self):
            reply = httpx.post(
                origin + self.path,
                content=self.rfile.read(int(self.headers["Content-Length"])),
                headers={"content-type": "application/json"},
                timeout=500,
                trust_env=False,
            )
            self.send_response(reply.status_code)
            self.send_header("content-type", reply.headers["content-type"])
            self.send_header("content-length", len(reply.content))
            self.end_headers()
            self.wfile.write(reply.content)

    with ThreadingHTTPServer(("127.0.0.1", 0), Forward) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
