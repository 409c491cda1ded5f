"""Apps on Ollama's and Cohere's clients and on LiteLLM, and embeddings, through `evalgate run`."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.project import missing_program
from support.provider import MODELS, Fail, Say, Vectors

from evalgate.llm.observing.replies import read_reply
from evalgate.llm.observing.streams import assembly_for

GPT, CLAUDE, GEMINI = (MODELS[name].partition(":")[2] for name in ("openai", "anthropic", "google"))
COUNTS = {"input_tokens": 10, "output_tokens": 5}
USAGE = {"billed_units": COUNTS, "tokens": {"input_tokens": 900, "output_tokens": 50}}
ORDERS = [{"id": 1}, {"id": 2}]
SUITE = """
import asyncio
import app

def both_orders(run):
    seen = [(call.name, call.args, str(call.output)) for call in run.tool_calls]
    assert [each[:2] for each in seen] == [("lookup", {"id": n}) for n in (1, 2)]
    assert all(f"order {n}" in each[2] for n, each in enumerate(seen, 1)), seen
    return True

async def target(how, say):
    fn = getattr(app, how)
    return await (fn(say) if asyncio.iscoroutinefunction(fn) else asyncio.to_thread(fn, say))

def case(name):
    how, say = name.split()
    expect = [check(both_orders), contains("Done")] if say == "orders" else [no_error()]
    return Case(name, variables={"how": how, "say": say}, expect=expect)

suite = define_eval(target=target, cases=[case(name) for name in NAMES])
"""
NATIVE_APP = """
import json, os
import cohere, ollama
from google import genai

URL, COMMAND = os.environ["MODEL_URL"], "command-a-03-2025"
local, v1 = ollama.Client(URL), cohere.Client(base_url=URL, max_retries=0)
v2 = cohere.ClientV2(base_url=URL, max_retries=0)

def user(text):
    return [{"role": "user", "content": text}]

def ollama_chat(say):
    first = local.chat("llama3.2", user(say)).message
    results = [
        {"role": "tool", "tool_name": "lookup", "content": f"order {c.function.arguments['id']}"}
        for c in first.tool_calls
    ]
    return local.chat("llama3.2", [*user(say), first, *results]).message.content

async def ollama_stream(say):
    client, messages, results = ollama.AsyncClient(URL), user(say), []
    async for part in await client.chat("llama3.2", messages, stream=True):
        for call in part.message.tool_calls or ():
            messages.append(part.message)
            messages.append({"role": "tool", "content": f"order {call.function.arguments['id']}"})
    parts = await client.chat("llama3.2", messages, stream=True)
    return "".join([part.message.content async for part in parts])

def ollama_generate(say):
    return "".join(part.response for part in local.generate("llama3.2", say, stream=True))

def ollama_embed(say):
    return local.embed("llama3.2", say).embeddings

def answers(calls):
    return [
        {"role": "tool", "tool_call_id": c.id, "content": f"order {c.id[-1]}"} for c in calls
    ]

def cohere_chat(say):
    first = v2.chat(model=COMMAND, messages=user(say)).message
    messages = [*user(say), first, *answers(first.tool_calls)]
    return v2.chat(model=COMMAND, messages=messages).message.content[0].text

async def cohere_stream(say):
    client = cohere.AsyncClientV2(base_url=URL, max_retries=0)
    events = [e async for e in client.chat_stream(model=COMMAND, messages=user(say))]
    calls = [e.delta.message.tool_calls for e in events if e.type == "tool-call-start"]
    messages = [*user(say), {"role": "assistant", "tool_calls": calls}, *answers(calls)]
    events = [e async for e in client.chat_stream(model=COMMAND, messages=messages)]
    return "".join(e.delta.message.content.text for e in events if e.type == "content-delta")

def cohere_v1(say):
    *_, end = v1.chat_stream(model=COMMAND, message=say)
    results = [
        {"call": call, "outputs": [{"text": f"order {call.parameters['id']}"}]}
        for call in end.response.tool_calls
    ]
    return v1.chat(model=COMMAND, message="", tool_results=results).text

def cohere_embed(say):
    return str(v2.embed(model="embed-v4.0", texts=[say], input_type="search_query"))

def gemini_embed(say):
    client = genai.Client(api_key="made-up-key", http_options={"base_url": URL})
    return str(client.models.embed_content(model="gemini-embedding-001", contents=say).embeddings)

def catches(say):
    try:
        return ollama_chat(say)
    except ollama.ResponseError:
        return "Sorry"
"""
LITELLM_APP = f"""
import json, os
import litellm

litellm.telemetry = False
URL = os.environ["MODEL_URL"]
TOOLS = [{{"type": "function", "function": {{"name": "lookup", "parameters": {{}}}}}}]
OPENAI = {{"model": "openai/{GPT}", "api_base": URL + "/v1", "max_retries": 0}}
CLAUDE = {{"model": "anthropic/{CLAUDE}", "api_base": URL}}
GEMINI = {{"model": "gemini/{GEMINI}", "api_base": URL + "/v1beta"}}
STREAM = {{"stream": True, "stream_options": {{"include_usage": True}}}}

def user(text):
    return [{{"role": "user", "content": text}}]

def answered(say, reply):
    message = reply.choices[0].message
    return [*user(say), message.model_dump(exclude_none=True), *(
        {{"role": "tool", "tool_call_id": call.id,
          "content": "order %d" % json.loads(call.function.arguments)["id"]}}
        for call in message.tool_calls
    )]

def blocking(**options):
    def ask(messages):
        reply = litellm.completion(messages=messages, tools=TOOLS, **options)
        return litellm.stream_chunk_builder(list(reply)) if "stream" in options else reply
    return lambda say: ask(answered(say, ask(user(say)))).choices[0].message.content

def awaiting(**options):
    async def ask(messages):
        reply = await litellm.acompletion(messages=messages, tools=TOOLS, **options)
        if "stream" in options:
            return litellm.stream_chunk_builder([chunk async for chunk in reply])
        return reply
    async def loop(say):
        return (await ask(answered(say, await ask(user(say))))).choices[0].message.content
    return loop

for name, model in {{"openai": OPENAI, "claude": CLAUDE, "gemini": GEMINI}}.items():
    globals()[name + "_sync"] = blocking(**model)
    globals()[name + "_async"] = awaiting(**model)
    globals()[name + "_stream"] = blocking(**model, **STREAM)
    globals()[name + "_astream"] = awaiting(**model, **STREAM)

async def embed(say):
    options = {{"model": "openai/text-embedding-3-small", "api_base": URL + "/v1"}}
    return str((await litellm.aembedding(input=[say], encoding_format="float", **options)).data)

async def native(say):
    return str(await litellm.anthropic_messages(messages=user(say), max_tokens=9, **CLAUDE))
"""


def ollama_events(body, has_results):
    if "prompt" in body:
        pieces, last = [{"response": "Do"}, {"response": "ne"}], {"response": ""}
    else:
        asked = [{"tool_calls": [{"function": {"name": "lookup", "arguments": a}}]} for a in ORDERS]
        parts = [{"content": "Do"}, {"content": "ne"}] if has_results else asked
        if not body["stream"]:
            calls = [call for part in asked for call in part["tool_calls"]]
            parts = [{"content": "Done"} if has_results else {"tool_calls": calls}]
        pieces = [{"message": {"role": "assistant", "content": ""} | part} for part in parts]
        last = {"message": {"role": "assistant", "content": ""}} if body["stream"] else pieces.pop()
    last |= {"done": True, "done_reason": "stop", "prompt_eval_count": 10, "eval_count": 5}
    return [{"model": body["model"], "done": False} | each for each in (*pieces, last)]


def cohere_events(body, has_results, reason="COMPLETE"):
    def call(number, arguments):
        function = {"name": "lookup", "arguments": arguments}
        return {"id": f"call{number}", "type": "function", "function": function}

    def event(kind, index, **message):
        return {"type": kind, "index": index, "delta": {"message": message}}

    end = {"finish_reason": reason, "usage": USAGE}
    if not body["stream"]:
        calls = [call(order["id"], json.dumps(order)) for order in ORDERS]
        text = [{"type": "text", "text": "Done"}]
        said = {"content": text} if has_results else {"tool_calls": calls}
        return [{"id": "a", "message": {"role": "assistant"} | said} | end]
    events = [event("content-delta", 0, content={"text": piece}) for piece in ("Do", "ne")]
    for index, order in enumerate(() if has_results else ORDERS):
        events.append(event("tool-call-start", index, tool_calls=call(order["id"], "")))
        events += [
            event("tool-call-delta", index, tool_calls={"function": {"arguments": piece}})
            for piece in json.dumps(order).split()
        ]
    return [*events, {"type": "message-end", "delta": end}]


def native_reply(path, body):
    """The status and the events of a reply, which the prompt chooses."""
    text = json.dumps(body)
    has_results = "order 1" in text
    if "busy" in text:
        return 503, [{"error": "server busy, please try again"}]
    if path == "/api/embed":
        return 200, [{"embeddings": [[1.0]], "prompt_eval_count": 10}]
    if path == "/v2/embed":
        meta = {"billed_units": {"input_tokens": 10}}
        return 200, [{"id": "a", "embeddings": {"float": [[1.0]]}, "meta": meta}]
    if path.endswith(":batchEmbedContents"):
        return 200, [{"embeddings": [{"values": [1.0]}], "usageMetadata": {"promptTokenCount": 10}}]
    if path == "/v1/chat":
        calls = [] if has_results else [{"name": "lookup", "parameters": a} for a in ORDERS]
        whole = {"text": "Done", "tool_calls": calls, "meta": USAGE}
        end = {"event_type": "stream-end", "finish_reason": "COMPLETE", "response": whole}
        return 200, [{"event_type": "stream-start"}, end] if body["stream"] else [whole]
    if path == "/v2/chat":
        events = cohere_events(body, has_results, "ERROR" if "breaks" in text else "COMPLETE")
    else:
        events = ollama_events(body, has_results)
    return 200, events[:-1] if "cut" in text else events


@pytest.fixture
def server():
    """Speaks Ollama's and Cohere's protocols, and lists the paths that it is asked for."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            served.paths.append(self.path)
            self.send_error(404)

        def do_POST(self):
            served.paths.append(self.path)
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            status, events = native_reply(self.path, body)
            is_sse = self.path == "/v2/chat" and body["stream"] and status == 200
            self.send_response(status)
            self.send_header("content-type", "text/event-stream" if is_sse else "application/json")
            self.end_headers()
            for event in events:
                line = json.dumps(event)
                sent = f"event: {event['type']}\ndata: {line}\n\n" if is_sse else f"{line}\n"
                self.wfile.write(sent.encode())

        def log_message(self, *args):
            pass

    served = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    served.paths, served.url = [], f"http://127.0.0.1:{served.server_port}"
    threading.Thread(target=served.serve_forever, args=[0.01], daemon=True).start()
    yield served
    served.shutdown()
    served.server_close()


def write(project, app, names, *needs):
    for name in needs:
        if not find_spec(name):
            missing_program(f"install {name}, from the extra `frameworks`")
    project.write("app.py", app)
    project.suite(SUITE.replace("NAMES", repr(list(names))))


def spending(done):
    return {name: (case["tokens"], case["costUsd"]) for name, case in done.cases.items()}


@pytest.mark.slow
def test_ollama_cohere_and_embeddings_are_traced_priced_and_replayed(project, server):
    llama, command = 10 * 1e-6 + 5 * 2e-6, 10 * 2.5e-6 + 5 * 10e-6
    expected = {
        "ollama_chat orders": (30, 2 * llama),
        "ollama_stream orders": (30, 2 * llama),
        "ollama_generate hello": (15, llama),
        "ollama_embed hello": (10, 10e-6),
        "cohere_chat orders": (30, 2 * command),
        "cohere_stream orders": (30, 2 * command),
        "cohere_v1 orders": (30, 2 * command),
        "cohere_embed hello": (10, 10 * 0.12e-6),
        "gemini_embed hello": (10, 10 * 0.15e-6),
    }
    write(project, NATIVE_APP, expected, "ollama", "cohere")
    prices = '[tool.evalgate.prices]\n"ollama:llama3.2" = { input = 1, output = 2 }'
    project.write("pyproject.toml", prices)
    env = {"MODEL_URL": server.url}

    live = project.gate("--record", "tapes", "--max-cost", 1, env=env | {"CO_API_KEY": "made-up-9"})

    assert live.code == 0, live.output
    assert spending(live) == {name: pytest.approx(each) for name, each in expected.items()}
    spent = spending(live)
    server.paths.clear()
    again = project.gate("--replay", "tapes", env=env)
    assert (again.code, server.paths) == (0, []), again.output
    assert spending(again) == spent


@pytest.mark.slow
def test_their_outages_are_undecided(project, server):
    names = ["ollama_chat busy", "ollama_stream busy", "catches busy", "ollama_generate cut"]
    names += ["cohere_chat busy", "cohere_chat breaks", "cohere_stream breaks", "cohere_stream cut"]
    write(project, NATIVE_APP, names, "ollama", "cohere")
    done = project.gate(env={"MODEL_URL": server.url, "CO_API_KEY": "made-up-9"})
    assert (done.code, done.statuses) == (3, dict.fromkeys(names, "undecided")), done.output


def through_litellm(call):
    if "embeddings" in call.path:
        return Vectors([[1.0, 0.0]])
    if "busy" in call.text:
        return Fail(503)
    has_results = "order 1" in json.dumps(call.body)
    return "Done" if has_results else Say(calls=[("lookup", order) for order in ORDERS])


def litellm_env(provider, server):
    """Whatever it would fetch for itself is off, and its cost map's address is ours besides."""
    return provider.env() | {
        "MODEL_URL": provider.url,
        "LITELLM_MODEL_COST_MAP_URL": f"{server.url}/prices.json",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
        "LITELLM_OFFLINE_MODE": "true",
    }


@pytest.mark.slow
def test_litellm_is_traced_priced_and_replayed(project, provider, server):
    ways = ("sync", "async", "stream", "astream")
    names = [f"{maker}_{way} orders" for maker in ("openai", "claude", "gemini") for way in ways]
    write(project, LITELLM_APP, [*names, "embed hello"], "litellm")
    provider.script(through_litellm)
    env = litellm_env(provider, server)

    live = project.gate("--record", "tapes", "--max-cost", 1, env=env)

    assert live.code == 0, live.output
    spent = spending(live)
    assert [tokens for tokens, _ in spent.values()] == [30] * len(names) + [10]
    assert all(cost > 0 for _, cost in spent.values())
    calls = len(provider.calls)
    # A replay supplies the keys, and keeps LiteLLM from fetching its cost map.
    kept = ("MODEL_URL", "LITELLM_MODEL_COST_MAP_URL", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS")
    bare = {name: env[name] for name in kept}
    again = project.gate("--replay", "tapes", env=bare)
    assert (again.code, len(provider.calls), server.paths) == (0, calls, []), again.output
    assert spending(again) == spent


@pytest.mark.slow
def test_an_outage_behind_litellm_is_undecided(project, provider, server):
    names = ["openai_sync busy", "claude_async busy", "gemini_astream busy"]
    write(project, LITELLM_APP, names, "litellm")
    provider.script(through_litellm)
    done = project.gate(env=litellm_env(provider, server))
    assert (done.code, done.statuses) == (3, dict.fromkeys(names, "undecided")), done.output


@pytest.mark.slow
def test_a_call_from_litellms_native_code_cannot_escape_a_budget(project, provider, server):
    write(project, LITELLM_APP, ["native hello"], "litellm")
    provider.script("Hello")
    done = project.gate("--max-cost", 1, env=litellm_env(provider, server))
    assert (done.code, provider.calls) == (2, []), done.output
    assert "Use litellm.completion" in done.output


@given(st.sampled_from(["ollama", "cohere"]), st.integers(1, 60))
def test_lines_of_json_read_the_same_wherever_they_are_cut(dialect, size):
    events = {"ollama": ollama_events, "cohere": cohere_events}[dialect]
    lines = map(json.dumps, events({"model": "m", "stream": True}, has_results=False))
    sent, stream = "\n".join([*lines, ""]).encode(), assembly_for(dialect)
    for start in range(0, len(sent), size):
        stream.feed(sent[start : start + size])
    reading = read_reply(dialect, stream.body())
    assert (stream.ended, stream.garbled, reading.tokens[:2]) == (True, False, (10, 5))
    assert [call.args for call in reading.calls] == ORDERS
