"""What the client does when the network, the address or the key is at fault."""

import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from evalgate import (
    Case,
    Client,
    EvalgateError,
    Forbidden,
    LimitReached,
    Unauthorized,
    Unavailable,
    define_eval,
    define_flow,
    no_error,
)

FLOW = define_flow(name="f", steps=[{"type": "template", "name": "t", "config": {"template": "x"}}])
CASES = [Case("a", expect=[no_error()])]


@pytest.fixture(autouse=True)
def no_waiting(clean_folder, monkeypatch):
    monkeypatch.setattr("evalgate.client.http._BACKOFF_SECONDS", (0, 0))


@pytest.fixture
def listen():
    """Serves `answer(request)`: a status, headers and a body, or None to hang up."""
    started = []

    def start(answer):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
                if reply := answer(self):
                    status, headers, body = reply
                    self.send_response(status)
                    for header in (headers | {"content-length": len(body)}).items():
                        self.send_header(*header)
                    self.end_headers()
                    self.wfile.write(body)

            def do_POST(self):
                self.do_GET()

            def log_message(self, *_):
                pass

        listener = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=listener.serve_forever, args=(0.01,), daemon=True).start()
        started.append(listener)
        return f"http://127.0.0.1:{listener.server_port}"

    yield start
    for listener in started:
        listener.shutdown()
        listener.server_close()


@pytest.mark.slow
def test_a_lost_reply_never_counts_or_stores_twice(server, listen):
    key = server.make_key(account="lossy", daily_limit=2)
    seen = []

    with server.http(key) as upstream:

        def lose_each_first_reply(request):
            headers = {"content-type": "application/json"}
            sent = httpx.URL(request.path)
            reply = upstream.request(request.command, sent, content=request.body, headers=headers)
            seen.append((request.path, request.body))
            return (reply.status_code, {}, reply.content) if seen.count(seen[-1]) > 1 else None

        with Client(listen(lose_each_first_reply), key) as client:
            client.flows.ensure(FLOW)
            there = client.evals.run_suite(define_eval(target={"flow": "f"}, cases=CASES))
            here = client.evals.run_suite(define_eval(name="here", target=lambda: 1, cases=CASES))
            with pytest.raises(LimitReached):
                client.evals.suites.run(there.suite_id)
            assert seen.count(seen[-1]) == 2
            with pytest.raises(Unavailable, match="may have done"):
                client.evals.suites.add_cases(
                    there.suite_id, [{"name": "b", "graders": [no_error()]}]
                )
            assert client.evals.suites.get(there.suite_id).case_count == 2
        stored = upstream.get("/v1/eval/runs").json()["runs"]
    assert sorted(run["runId"] for run in stored) == sorted([there.run_id, here.run_id])
    assert (there.passed, here.passed) == (True, True)


@pytest.mark.parametrize(
    ("reply", "exit_code", "requests", "words"),
    [
        ((503, {}, b"<html>down"), 3, 3, "127.0.0.1.*503"),
        ((429, {}, b'{"error": "slow down"}'), 3, 3, "127.0.0.1.*slow down"),
        ((200, {}, b"<html>welcome"), 2, 1, "not an evalgate reply"),
        ((200, {}, b'{"ok": true}'), 2, 1, "evalgate serve"),
        ((404, {}, b'{"detail": "Not Found"}'), 2, 1, "not an evalgate reply"),
        ((302, {"location": "/login"}, b""), 2, 1, "redirect to '/login'"),
    ],
)
def test_other_answers(listen, reply, exit_code, requests, words):
    seen = []
    url = listen(lambda request: seen.append(request.path) or reply)
    with Client(url, "key") as client, pytest.raises(EvalgateError, match=words) as raised:
        client.flows.ensure(FLOW)
    assert (raised.value.exit_code, len(seen)) == (exit_code, requests)


def test_an_unreachable_server_is_named():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{unused.getsockname()[1]}"
        with Client(f"http://{host}", "key") as client, pytest.raises(Unavailable, match=host):
            client.evals.suites.list()


@pytest.mark.parametrize("url", ["host:80", "ftp://h", "http://", "http://h:x", "http://u:pw@h"])
def test_a_malformed_address(url):
    with pytest.raises(EvalgateError, match="not a server's address") as raised:
        Client(url, "key")
    assert ":pw" not in str(raised.value)


def test_keys_and_spellings_of_the_address(server, key):
    for suffix in ("/", "/v1", "/v1/"):
        with Client(server.url + suffix, key + "\n") as client:
            assert client.evals.suites.list().total == 0
    for bad in (None, "wrong", "kéy"):
        with (
            pytest.raises(Unauthorized, match="EVALGATE_API_KEY"),
            Client(server.url, bad) as client,
        ):
            client.evals.suites.list()
    reader = server.make_key(scopes=["EVALS:READ"])
    with Client(server.url, reader) as client, pytest.raises(Forbidden, match="FLOWS:WRITE"):
        client.flows.ensure(FLOW)


@pytest.mark.slow
def test_an_oversized_request_is_never_sent(listen):
    seen = []
    cases = [Case(str(n), variables={"text": "x" * 9_000_000}) for n in range(8)]
    with Client(listen(seen.append), "key") as client, pytest.raises(EvalgateError, match="64 MiB"):
        client.evals.suites.add_cases("id", cases)
    assert not seen
