"""What a replay and a budget let out of the process, whichever library sends it."""

import importlib.util
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.project import missing_program

slow = pytest.mark.slow
REPLY = {
    "model": "m",
    "data": [{"index": 0, "embedding": [0.5]}],
    "usage": {"prompt_tokens": 1_000_000},
    "message": {"role": "assistant", "content": "fine"},
}


class Handler(BaseHTTPRequestHandler):
    def setup(self):
        self.server.connections += 1
        super().setup()

    def answer(self):
        self.server.paths.append(self.path)
        self.server.bodies.append(self.rfile.read(int(self.headers["content-length"] or 0)))
        body = json.dumps(REPLY).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", len(body))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_CONNECT = answer

    def log_message(self, *args):
        pass


def serving(host):
    try:
        server = ThreadingHTTPServer((host, 0), Handler)
    except OSError:
        missing_program(f"{host} is no address here. On macOS: sudo ifconfig lo0 alias {host} up")
    with server:
        server.connections, server.paths, server.bodies = 0, [], []
        server.url = f"http://{host}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def local():
    yield from serving("127.0.0.1")


@pytest.fixture
def other():
    yield from serving("127.0.0.2")


@pytest.fixture(autouse=True)
def addresses(project, local, other):
    (project.root / "tapes").mkdir()
    project.env = {k: v for k, v in project.env.items() if not k.lower().endswith("_proxy")}
    project.env |= {"LOCAL": local.url, "OTHER": other.url, "AWS_EC2_METADATA_DISABLED": "true"}


HEAD = """
import asyncio, contextlib, json, os, subprocess, sys, threading, time
from urllib.request import urlopen
LOCAL, OTHER = os.environ["LOCAL"], os.environ["OTHER"]
ASK = {"model": "gpt-4o", "messages": [{"role": "user", "content": "hi"}]}
BODY = json.dumps(ASK).encode()

async def by_aiohttp(url, body):
    import aiohttp
    async with aiohttp.ClientSession() as session, session.post(url, json=body) as reply:
        return await reply.json()

def in_child(code):
    subprocess.run([sys.executable, "-c", "from urllib.request import *; " + code])
"""


def gate(project, call, *flags, needs="json", before="", env=None):
    """Run one case whose target makes `call` and hides any error."""
    if not importlib.util.find_spec(needs):
        missing_program(f"{needs} is not installed")
    project.suite(f"""{HEAD}
import {needs}
{before}
def app():
    with contextlib.suppress(Exception):
        {call}
    return "fine"
suite = define_eval(name="s", target=app, cases=[Case("a", expect=[contains("fine")])])
""")
    return project.gate(*flags, env=env)


BEDROCK = (
    "boto3.client('bedrock-runtime', 'us-east-1', endpoint_url=LOCAL, aws_access_key_id='made-up',"
    " aws_secret_access_key='made-up').converse(modelId='m', messages=[])"
)
BEDROCK_IMAGE = (
    BEDROCK.partition(".converse")[0] + ".invoke_model(modelId='amazon.nova-canvas-v1:0')"
)
CHILD = """in_child(f"urlopen('{LOCAL}/v1/chat/completions', b'[]')")"""


@pytest.mark.parametrize(
    ("needs", "call", "flags"),
    [
        ("json", "urlopen(LOCAL + '/v1/chat/completions', BODY)", "--replay tapes"),
        ("json", "urlopen(LOCAL + '/api/chat', BODY)", "--max-cost 1"),
        ("json", "urlopen(LOCAL + '/v1/messages', iter([BODY[:9], BODY[9:]]))", "--record tapes"),
        ("json", CHILD, "--max-cost 1"),
        *(
            pytest.param(*row, marks=slow)
            for row in [
                ("requests", "requests.post(LOCAL + '/v2/chat', json=ASK)", "--replay tapes"),
                ("aiohttp", "asyncio.run(by_aiohttp(LOCAL + '/v1/messages', ASK))", "--max-cost 1"),
                ("boto3", BEDROCK, "--replay tapes"),
                ("ollama", "ollama.Client(LOCAL).chat(**ASK)", "--replay tapes"),
                ("cohere", "cohere.ClientV2('k', base_url=LOCAL).chat(**ASK)", "--replay tapes"),
                ("cohere", "cohere.Client('k', base_url=LOCAL).chat(message='a')", "--max-cost 1"),
            ]
        ),
    ],
)
def test_a_model_call_is_refused_before_it_is_sent(project, local, needs, call, flags):
    done = gate(project, call, *flags.split(), needs=needs)
    assert (done.code, local.paths) == (2, []), done.output
    assert "'a'" in done.output
    assert "Exception ignored" not in done.stderr


@slow
def test_a_budget_refuses_a_bedrock_call_that_counts_no_tokens(project, local):
    done = gate(project, BEDROCK_IMAGE, "--max-cost", "1", needs="boto3")
    assert (done.code, local.paths) == (2, []), done.output
    assert "cannot be read from its reply" in done.output


@pytest.mark.parametrize(
    ("call", "before", "who"),
    [
        ("urlopen(OTHER)", "", "case 'a'"),
        ("asyncio.run(asyncio.open_connection(*OTHER[7:].split(':')))", "", "case 'a'"),
        ("pass", "with contextlib.suppress(Exception): urlopen(OTHER)", "outside any case"),
        ("in_child(f'urlopen({OTHER!r})')", "", "a child process, while case 'a'"),
        ("os.environ['http_proxy'] = LOCAL; urlopen(OTHER)", "", "case 'a'"),
    ],
)
def test_a_replay_reaches_no_other_host(project, local, other, call, before, who):
    done = gate(project, call, "--replay", "tapes", before=before)
    assert (done.code, other.connections, local.paths) == (2, 0, []), done.output
    assert all(word in done.output for word in (who, other.url[7:], "allow_hosts"))


def test_ordinary_requests_reach_localhost_and_allowed_hosts_whole(project, local, other):
    note = b'{"messages": []}'
    call = f"urlopen(LOCAL + '/api/chat', {note!r}); urlopen(OTHER + '/inbox/messages', {note!r})"
    done = gate(project, call, "--replay", "tapes", env={"EVALGATE_ALLOW_HOSTS": "127.0.0.2"})
    assert (done.code, local.bodies, other.bodies) == (0, [note], [note]), done.output


def test_an_http_target_is_reached_whatever_its_path(project, other):
    project.suite(f"""
    service = http_target("service", "{other.url}/v1/chat/completions")
    suite = define_eval(target=service, cases=[Case("a", expect=[contains("fine")])])
    """)
    done = project.gate(env={"EVALGATE_REPLAY": "tapes"})
    assert (done.code, len(other.paths)) == (0, 1), done.output


def test_a_url_is_no_host(project):
    done = gate(project, "pass", env={"EVALGATE_ALLOW_HOSTS": "http://127.0.0.2/"})
    assert done.code == 2
    assert "EVALGATE_ALLOW_HOSTS must be a list of hosts" in done.output


@pytest.mark.slow
def test_embeddings_are_recorded_priced_and_replayed(project, other):
    ask = {"model": "text-embedding-3-small", "input": "hi"}
    call = f"httpx.post(OTHER + '/v1/embeddings', json={ask})"
    for flags in (["--record", "tapes", "--max-cost", "1"], ["--replay", "tapes"]):
        done = gate(project, call, *flags, needs="httpx")
        assert (done.code, len(other.paths)) == (0, 1), done.output
        assert done.report["costUsd"] == pytest.approx(0.02)


@pytest.mark.slow
def test_a_thread_that_outlives_the_run_sends_nothing_and_its_host_still_can(project, local):
    program = f"""{HEAD}
import httpx
from concurrent.futures import ThreadPoolExecutor
from evalgate import *

over, pool, threads = threading.Event(), ThreadPoolExecutor(1), []

def late():
    over.wait()
    with contextlib.suppress(Exception):
        httpx.post(LOCAL + "/late/chat/completions", json=ASK)

def app():
    pool.submit(int).result()
    threads.append(threading.Thread(target=late))
    threads[0].start()
    return "fine"

with Client() as client:
    client.evals.run_suite(define_eval(target=app, cases=[Case("a", expect=[contains("fine")])]))
over.set()
threads[0].join()
pool.submit(urlopen, LOCAL + "/own/chat/completions", BODY).result()
urlopen(OTHER)
"""
    project.write("program.py", program)
    done = project.cli("program.py", program="python", env={"EVALGATE_REPLAY": "tapes"})
    assert (done.code, local.paths) == (0, ["/own/chat/completions"]), done.output


# Only Windows can run this loop, but the guard refuses before the loop does anything.
PROACTOR = """
import socket
from asyncio import proactor_events
Loop, Transport = proactor_events.BaseProactorEventLoop, proactor_events._ProactorSocketTransport
POST = b"POST /v1/chat/completions HTTP/1.1\\r\\nhost: localhost\\r\\n\\r\\n"
class Unopened: pass
"""


@pytest.mark.parametrize(
    ("call", "told"),
    [
        ("Loop.sock_connect(None, socket.socket(), ('127.0.0.2', int(OTHER[17:])))", "is offline"),
        ("Loop.sock_sendall(None, socket.socket(), POST)", "cannot cover a model call"),
        ("Transport.write(Unopened(), POST)", "cannot cover a model call"),
    ],
)
def test_the_event_loop_of_windows_is_guarded(project, call, told):
    done = gate(project, call, "--replay", "tapes", before=PROACTOR)
    assert done.code == 2
    assert told in done.output
