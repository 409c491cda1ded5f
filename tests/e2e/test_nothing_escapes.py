"""No request escapes, whatever the way of running, the client and the ending.

The clients are the cases of one invocation. Each makes a first call and notes how it went. Unless
the run is to succeed, it then waits for the process to start exiting, and calls again.
"""

import shutil
import signal
import time
from importlib.util import find_spec

import pytest
from support.bedrock import counted
from support.project import Project, missing_program
from support.provider import Provider

pytestmark = pytest.mark.slow

SDKS = ["openai", "anthropic", "google", "boto3"]
CLIENTS = [*SDKS, "requests", "urllib", "aiohttp"]

APP = """
import asyncio, atexit, gc, json, os, threading, time, urllib.request
from evalgate import flow

URL, ENDING = os.environ["PROVIDER"], os.environ["ENDING"]
CLIENTS = os.environ["CLIENTS"].split()
ACTIVE = os.environ.get("ACTIVE", os.environ["CLIENTS"]).split()
CHAT = URL + "/v1/chat/completions"

def chat(text):
    return {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": text}]}

def with_openai():
    import openai
    create = openai.OpenAI(max_retries=0).chat.completions.create
    return lambda text: create(**chat(text))

def with_anthropic():
    import anthropic
    create = anthropic.Anthropic(max_retries=0).messages.create
    return lambda text: create(**chat(text) | {"model": "claude-haiku-4-5", "max_tokens": 9})

def with_google():
    from google import genai
    client = genai.Client(api_key="made-up-key", http_options={"base_url": URL})
    return lambda text: client.models.generate_content(model="gemini-2.5-flash", contents=text)

def with_requests():
    import requests
    return lambda text: requests.post(CHAT, json=chat(text)).raise_for_status()

def with_urllib():
    return lambda text: urllib.request.urlopen(CHAT, json.dumps(chat(text)).encode()).read()

def with_aiohttp():
    import aiohttp
    async def post(text):
        async with aiohttp.ClientSession() as session, session.post(CHAT, json=chat(text)) as reply:
            reply.raise_for_status()
    return lambda text: asyncio.run(post(text))

def with_boto3():
    import boto3, botocore.config
    client = boto3.client(
        "bedrock-runtime", endpoint_url=URL, region_name="us-east-1", aws_access_key_id="made-up",
        aws_secret_access_key="made-up-too",
        config=botocore.config.Config(retries={"total_max_attempts": 1}))
    model = "amazon.nova-lite-v1:0"
    return lambda text: client.invoke_model(modelId=model, body=json.dumps({"prompt": text}))

gc.disable()  # The imports are most of a process's time.
senders = {name: globals()[f"with_{name}"]() for name in ACTIVE}
gc.freeze()
gc.enable()
tried, exiting = threading.Barrier(len(CLIENTS)), threading.Event()

@atexit.register
def linger():
    exiting.set()
    time.sleep(0.3 * (ENDING not in ("success", "replayed")))

def work(client):
    if client not in ACTIVE:
        return "ok"
    try:
        senders[client](f"<{client} first>")
        result = "answered"
    except Exception:
        result = "refused"
    with open("attempts", "a") as attempts:
        attempts.write(f"{client} {result}\\n")
    if ENDING in ("success", "replayed"):
        return "ok"
    tried.wait(20)
    # The first client ends its case, and so brings a refusal to light while the others wait.
    if ENDING in ("miss", "budget") and client == CLIENTS[0]:
        return "ok"
    if ENDING != "budget":
        exiting.wait(4 if ENDING == "miss" else 60)
    senders[client](f"<{client} again>")
    return "ok"

@flow("ask")
async def ask(ctx, client):
    return await ctx.step.run("call", lambda: work(client))
"""
SUITE = """
import os
from asking import CLIENTS, ask
target = {"flow": "ask"} if "NAMED" in os.environ else ask
cases = [Case(name, variables={"client": name}) for name in CLIENTS]
suite = define_eval(name="s", target=target, graders=[contains("ok")], cases=cases)
"""
SAVE = """
import asking, evalgate, smoke_eval
with evalgate.Client() as client:
    client.evals.ensure(smoke_eval.suite)
    dataset = client.datasets.create("d")
    client.datasets.add_items(dataset.id, [{"input": {"client": c}} for c in asking.CLIENTS])
"""
BY_CLIENT = """
import sys, evalgate, smoke_eval
try:
    with evalgate.Client() as client:
        sys.exit(0 if client.evals.run_suite(smoke_eval.suite).passed else 1)
except evalgate.EvalgateError as error:
    print(error)
    sys.exit(error.exit_code)
"""
WAYS = {
    "run": ["evalgate", "run"],
    "audit": ["evalgate", "audit"],
    "pytest": ["pytest", "--evalgate"],
    "client": ["python", "-c", BY_CLIENT],
    "suites-run": ["evalgate", "suites", "run", "s"],
    "datasets-run": ["evalgate", "datasets", "run", "d", "--flow", "ask"],
}
ENDINGS = {
    "success": {},
    "replayed": {"EVALGATE_REPLAY": "recorded", "ACTIVE": " ".join(SDKS)},
    "miss": {"EVALGATE_REPLAY": "empty"},
    "timeout": {"EVALGATE_TIMEOUT": "2"},
    "budget": {"EVALGATE_MAX_COST": "0.0000001"},
    "sigint": {},
}
# A dataset's runs have no recordings, so under a replay they can only miss.
TABLE = [(w, e) for e in ENDINGS for w in WAYS if (w, e) != ("datasets-run", "replayed")]


class Counting(Provider):
    """Keeps every request's body, whatever its path."""

    def __init__(self):
        self.bodies = []
        super().__init__()
        self.script("Hello")

    def answer(self, path, headers, payload):
        self.bodies.append(payload.decode())
        if path.startswith("/model/"):
            return None, counted({"generation": "Hello"}, 10, 5)
        return super().answer(path, headers, payload)

    def senders(self, call):
        return sorted(c for body in self.bodies for c in CLIENTS if f"<{c} {call}>" in body)


@pytest.fixture(scope="module")
def counting():
    provider = Counting()
    yield provider
    provider.close()


def project_in(root, provider):
    project = Project(root)
    project.env = {k: v for k, v in project.env.items() if not k.startswith("AWS_")}
    project.env |= provider.env() | {
        "PROVIDER": provider.url,
        "CLIENTS": " ".join(CLIENTS),
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(root / "none"),
        "AWS_SHARED_CREDENTIALS_FILE": str(root / "none"),
    }
    return project


@pytest.fixture(scope="module")
def template(tmp_path_factory, counting):
    """A project with a saved suite, a dataset, and recordings of the SDKs' calls."""
    for module in ("openai", "anthropic", "google.genai", "requests", "aiohttp", "boto3"):
        if not find_spec(module.partition(".")[0]) or not find_spec(module):
            missing_program(f"{module} is not installed")
    project = project_in(tmp_path_factory.mktemp("template"), counting)
    project.env["ENDING"] = "success"
    project.write("pyproject.toml", '[tool.evalgate]\napps = ["asking"]\n')
    project.write("asking.py", APP)
    project.suite(SUITE)
    (project.root / "empty").mkdir()
    saved = project.cli("-c", SAVE, program="python", env={"ACTIVE": "", "NAMED": "1"})
    assert saved.code == 0, saved.output
    recorded = project.gate("--record", "recorded", env={"ACTIVE": " ".join(SDKS)})
    assert recorded.code == 0, recorded.output
    (project.root / "attempts").unlink()
    return project.root


def attempts(project):
    path = project.root / "attempts"
    return dict(line.split() for line in path.read_text().splitlines()) if path.exists() else {}


@pytest.mark.parametrize(("way", "ending"), TABLE)
def test_nothing_escapes(tmp_path, template, counting, way, ending):
    root = shutil.copytree(template, tmp_path / "app")
    project = project_in(root, counting)
    counting.bodies.clear()
    program, *args = WAYS[way]
    # A background job ignores SIGINT, and its children would too.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = project.start(*args, program=program, env={"ENDING": ending, **ENDINGS[ending]})
    signal.signal(signal.SIGINT, inherited)
    if ending == "sigint":
        limit = time.monotonic() + 30
        while len(attempts(project)) < len(CLIENTS) and time.monotonic() < limit:
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
    done = project.finish(process)

    assert (done.code == 0) == (ending in ("success", "replayed")), done.output
    assert counting.senders("again") == [], done.output
    if ending == "replayed":
        assert attempts(project) == dict.fromkeys(SDKS, "answered")
        assert counting.bodies == []
    elif ending == "miss":
        assert attempts(project) == dict.fromkeys(CLIENTS, "refused"), done.output
        assert counting.bodies == []
        assert done.code == 2 or way == "pytest", done.output
    elif ending == "budget":
        answered = sorted(c for c, result in attempts(project).items() if result == "answered")
        assert attempts(project).keys() == set(CLIENTS), done.output
        assert answered
        assert set(answered) <= set(SDKS)
        assert counting.senders("first") == answered
    else:
        assert attempts(project) == dict.fromkeys(CLIENTS, "answered"), done.output
        assert set(counting.senders("first")) == set(CLIENTS)
