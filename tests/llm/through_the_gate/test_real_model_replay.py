"""Records a real model through a forwarder, then replays with the forwarder gone."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

SUITE = """
agent = define_agent(name="brief", model="openai:smol", system_prompt="Be brief.", max_tokens=200)
suite = define_eval(target=agent, graders=[length(min_chars=1), contains("Paris").soft()], cases=[
    Case("capital", variables={"message": "What is the capital of France?"}),
    Case("greeting", variables={"message": "Say hello."}),
])
"""


@contextmanager
def forwarding_to(origin):
    class Forward(BaseHTTPRequestHandler):
        def do_POST(self):
            reply = httpx.post(
                origin + self.path,
                content=self.rfile.read(int(self.headers["Content-Length"])),
                headers={"content-type": "application/json"},
                timeout=100,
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


def graded(done):
    return {
        name: (case["status"], case["outputExcerpt"], case["tokens"], case["outcomes"])
        for name, case in done.cases.items()
    }


@pytest.mark.slow
def test_a_real_recording_replays_with_no_key_and_no_model(project, local_model):
    project.suite(SUITE)
    with forwarding_to(local_model.url) as origin:
        address = {"OPENAI_BASE_URL": f"{origin}/v1"}
        recorded = project.gate("--record", "tapes", env=local_model.env("openai") | address)
    assert recorded.code == 0, recorded.output
    live = graded(recorded)
    replayed = project.gate("--replay", "tapes", env=address)
    assert replayed.code == 0, replayed.output
    assert graded(replayed) == live
    assert replayed.report["suites"][0]["replayedCalls"] == 2
