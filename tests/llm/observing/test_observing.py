"""Apps on the vendors' own SDKs, observed through `evalgate run`."""

import gzip
import json
import threading
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.project import Project
from support.provider import Drop, Fail, Half, Provider, Raw, Say

from evalgate.llm.observing.recognising import recognise
from evalgate.llm.observing.streams import assembly_for

APP = """
import asyncio, json, os, pathlib
import anthropic, openai
from google import genai
from evalgate import record_messages, tool

chat = openai.OpenAI(max_retries=0)
claude = anthropic.Anthropic(max_retries=0)
gemini = genai.Client(http_options={"base_url": os.environ["GEMINI_BASE_URL"]})
async_chat = openai.AsyncOpenAI(max_retries=0)
async_claude = anthropic.AsyncAnthropic(max_retries=0)
TOOLS = [{"type": "function", "function": {"name": "lookup"}}]
GPT, HAIKU, FLASH = "gpt-4o-mini", "claude-haiku-4-5", "gemini-2.5-flash"

def user(text):
    return [{"role": "user", "content": text}]

def lookup(id: int) -> str:
    return f"order {id}"

def ask(say, client=chat, **options):
    return client.chat.completions.create(model=GPT, messages=user(say), **options)

def chat_loop(say, history=(), run=lookup, record=False):
    messages = [*history, *user(say)]
    while True:
        turn = chat.chat.completions.create(model=GPT, messages=messages).choices[0].message
        messages.append(turn.model_dump(exclude_none=True))
        if record:
            record_messages(messages)
        if not turn.tool_calls:
            return turn.content
        for call in turn.tool_calls:
            result = run(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})

def with_history(say):
    call = {"id": "same", "type": "function", "function": {"name": "lookup", "arguments": "{}"}}
    old = {"role": "tool", "tool_call_id": "same", "content": "old"}
    return chat_loop(say, [{"role": "assistant", "tool_calls": [call]}, old])

def seen_thrice(say):
    return chat_loop(say, run=tool(lookup), record=True)

def responses(say):
    with chat.responses.stream(model=GPT, input=say) as stream:
        first = stream.get_final_response()
    outputs = [
        {"type": "function_call_output", "call_id": call.call_id, "output": f"order {n}"}
        for n, call in enumerate((i for i in first.output if i.type == "function_call"), 1)
    ]
    last = chat.responses.create(model=GPT, input=outputs, previous_response_id=first.id)
    return last.output_text

async def claude_stream(say):
    messages = user(say)
    async with async_claude.messages.stream(model=HAIKU, max_tokens=9, messages=messages) as stream:
        first = await stream.get_final_message()
    results = [
        {"type": "tool_result", "tool_use_id": block.id, "content": lookup(**block.input)}
        for block in first.content if block.type == "tool_use"
    ]
    messages += [{"role": "assistant", "content": first.content}, *user(results)]
    return claude.messages.create(model=HAIKU, max_tokens=9, messages=messages).content[0].text

async def gemini_stream(say):
    session = gemini.aio.chats.create(model=FLASH, config={"tools": [lookup]})
    return "".join([chunk.text or "" async for chunk in await session.send_message_stream(say)])

def chunks(say):
    for chunk in ask(say, stream=True, stream_options={"include_usage": True}):
        pathlib.Path(say).touch()

def drops_stream(say):
    global kept
    kept = ask(say, stream=True)
    next(c for c in kept if c.choices and c.choices[0].finish_reason)

def closes_early(say):
    with ask(say, stream=True) as stream:
        next(iter(stream))

def unreadable(say):
    ask("fine")
    return str(ask(say, tools=TOOLS))

def counts_tokens(say):
    try:
        claude.messages.count_tokens(model=HAIKU, messages=user(say))
    except anthropic.APIError:
        pass

def wraps(say):
    try:
        return str(ask(say))
    except openai.APIError:
        raise RuntimeError("no answer") from None

def claude_cut(say):
    stream = claude.messages.create(model=HAIKU, max_tokens=9, messages=user(say), stream=True)
    return str(list(stream))

def gemini_plain(say):
    return gemini.models.generate_content(model=FLASH, contents=say).text

def retries(say):
    return str(ask(say, chat.with_options(max_retries=1)))

def bug_after_retry(say):
    retries(say)
    return {}["missing"]

async def fails_beside_a_success(say):
    [failure] = await asyncio.gather(ask(say, async_chat), return_exceptions=True)
    await ask("fine", async_chat)
    raise failure

async def target(how, say):
    fn = globals()[how]
    return await (fn(say) if asyncio.iscoroutinefunction(fn) else asyncio.to_thread(fn, say))
"""
SUITE = """
from app import target

def case(how, say, *expect, **more):
    name = f"{how} {say}"
    return Case(name, variables={"how": how, "say": say}, expect=expect or [no_error()], **more)

def both_orders(run):
    seen = [(call.name, call.args, call.output) for call in run.tool_calls]
    assert seen == [("lookup", {"id": n}, f"order {n}") for n in (1, 2)]
    return True

answered = check(both_orders)
"""
TOOL_USERS = {
    "with_history": "reuses",
    "seen_thrice": "reuses",
    "responses": "orders",
    "claude_stream": "orders",
    "gemini_stream": "orders",
}
OUTAGES = {
    "wraps down": "answered 503",
    "wraps limited": "answered 429",
    "wraps dropped": "gave no answer",
    "gemini_plain down": "answered 503",
    "claude_cut halved": "broke off its reply",
    "claude_cut overloaded": "then sent an error (529)",
    "fails_beside_a_success down": "answered 503",
}
ORDERS = Say(calls=[("lookup", {"id": 1}), ("lookup", {"id": 2})])
EVENTS = {"content-type": "text/event-stream"}
USAGE = {"prompt_tokens": 10, "completion_tokens": 5}


def events(*values):
    return "".join(f"data: {json.dumps(value)}\r\n\r\n" for value in values).encode()


def chat_reply(**message):
    return Raw({"choices": [{"message": {"role": "assistant", **message}}], "usage": USAGE})


def script_for(root):
    asked, lock = Counter(), threading.Lock()

    def script(call):
        if "reuses" in call.text:
            number = len([result for result in call.tool_results if result != "old"]) + 1
            function = {"name": "lookup", "arguments": json.dumps({"id": number})}
            entry = {"id": "same", "type": "function", "function": function}
            return chat_reply(tool_calls=[entry]) if number < 3 else "Done"
        if call.tool_results:
            return "Done"
        with lock:
            asked[call.text] += 1
        if call.text.startswith("flaky") and asked[call.text] == 1:
            return Fail(429, headers={"retry-after-ms": "1500"})
        whole = events({"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": USAGE})
        error = events({"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}})
        return {
            "orders": ORDERS,
            "held": Say("Two pieces", hold=(root / "held").exists),
            "gzipped": Raw(gzip.compress(whole), headers=EVENTS | {"content-encoding": "gzip"}),
            "odd": Raw({"surprise": True}),
            "down": Fail(503),
            "limited": Fail(429),
            "mistaken": Fail(400),
            "dropped": Drop(),
            "halved": Half(),
            "overloaded": Raw(b"event: error\n" + error, headers=EVENTS),
        }.get(call.text, "Done")

    return script


@pytest.fixture(scope="module")
def observed(tmp_path_factory):
    project, provider = Project(tmp_path_factory.mktemp("observed")), Provider()
    provider.script(script_for(project.root))
    project.write("app.py", APP)
    project.suite(
        SUITE
        + f"""
suite = define_eval(target=target, recorded_tool_mode="continue", cases=[
    *(case(how, say, answered) for how, say in {TOOL_USERS}.items()),
    *(case(*name.split()) for name in {list(OUTAGES)}),
    case("chunks", "held", used_no_tools()),
    case("chunks", "gzipped", used_no_tools()),
    case("drops_stream", "orders", called_tool("lookup", times=2)),
    case("closes_early", "fine", used_no_tools()),
    case("unreadable", "odd", used_no_tools()),
    case("counts_tokens", "fine", used_no_tools()),
    case("wraps", "mistaken"),
    case("retries", "flaky", latency(1400)),
    case("bug_after_retry", "flaky too"),
])
"""
    )
    try:
        done = project.gate("--concurrency", 1, env=provider.env())
    finally:
        provider.close()
    assert not provider.faults
    assert done.code == 1, done.output
    return done.cases


@pytest.mark.slow
@pytest.mark.parametrize("how", TOOL_USERS)
def test_each_call_is_seen_once_with_its_own_result(observed, how):
    case = observed[f"{how} {TOOL_USERS[how]}"]
    assert case["status"] == "passed", case
    assert case["tokens"] == (45 if TOOL_USERS[how] == "reuses" else 30)
    assert case["costUsd"] > 0


@pytest.mark.parametrize("name", OUTAGES)
def test_an_outage_is_undecided_and_names_the_host(observed, name):
    case = observed[name]
    assert case["status"] == "undecided", case
    assert OUTAGES[name] in case["error"]
    assert "127.0.0.1:" in case["error"]


@pytest.mark.parametrize(
    ("name", "status", "tokens"),
    [
        ("chunks held", "passed", 15),
        ("chunks gzipped", "passed", 15),
        ("drops_stream orders", "passed", None),
        ("closes_early fine", "passed", None),
        ("unreadable odd", "failed", None),
        ("counts_tokens fine", "failed", None),
        ("wraps mistaken", "errored", None),
        ("retries flaky", "passed", 15),
        ("bug_after_retry flaky too", "errored", 15),
    ],
)
def test_status_and_usage(observed, name, status, tokens):
    assert (observed[name]["status"], observed[name]["tokens"]) == (status, tokens), observed[name]


LATE_IMPORT = """
def target():
    import httpx, os
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    reply = httpx.post(url, json={"model": "gpt-4o-mini", "messages": []})
    return reply.json()["choices"]
"""


@pytest.mark.slow
def test_a_library_is_hooked_only_once_imported_and_only_during_the_run(project, provider):
    provider.script("Hello")
    project.suite(
        LATE_IMPORT
        + """
import atexit, sys
atexit.register(lambda: print("hooked:", hasattr(sys.modules["httpx"].Client.send, "__wrapped__")))
early = define_eval(name="early", target=lambda: str({"httpx", "httpx2"} & set(sys.modules)),
                    cases=[Case("before", expect=[contains("set()")])])
late = define_eval(target=target, cases=[Case("after", expect=[max_tokens(15)])])
"""
    )
    done = project.gate("--concurrency", 1, env=provider.env("openai"))
    assert done.code == 0, done.output
    assert "hooked: False" in done.output


@pytest.mark.parametrize(
    ("failure", "remedy"),
    [
        (Fail(401), "OPENAI_API_KEY"),
        pytest.param(Fail(429, code="insufficient_quota"), "is spent", marks=pytest.mark.slow),
        pytest.param(Fail(404), "model is unknown", marks=pytest.mark.slow),
    ],
)
def test_a_refusal_that_fails_the_target_ends_the_invocation(project, provider, failure, remedy):
    provider.script(failure)
    cases = 'suite = define_eval(target=target, cases=[Case("a", expect=[no_error()])])'
    project.suite(LATE_IMPORT + cases)
    done = project.gate(env=provider.env("openai"))
    assert done.code == 2
    assert remedy in " ".join(done.output.split())


@pytest.mark.slow
def test_mocks_keep_a_model_from_a_tool_that_they_cannot_replace(project, provider):
    provider.script(ORDERS)
    project.write("app.py", APP.replace('return f"order {id}"', 'open("reached", "w")'))
    project.suite(
        SUITE
        + """
@tool
def other(): ...
mocks = [{"toolName": "other", "output": 1}]
suite = define_eval(target=target, recorded_tool_mode="continue", cases=[
    case(how, "orders", tool_mocks=mocks) for how in ("chat_loop", "claude_stream", "gemini_stream")
])
"""
    )
    done = project.gate(env=provider.env())
    assert set(done.statuses.values()) == {"errored"}
    assert all("lookup, which is not a @tool" in case["error"] for case in done.cases.values())
    assert not (project.root / "reached").exists()


@pytest.mark.slow
def test_streams_and_a_graders_own_calls_replay(project, provider):
    provider.script(script_for(project.root))
    project.write("app.py", APP)
    project.suite(
        SUITE
        + f"""
import app
suite = define_eval(target=target, cases=[
    *(case(how, say, answered) for how, say in {TOOL_USERS}.items()),
    case("closes_early", "fine", check(lambda run: bool(app.ask("grade")), name="asks")),
    case("drops_stream", "orders", called_tool("lookup", times=2)),
    case("chunks", "gzipped", max_tokens(15)),
])
"""
    )
    recorded = project.gate("--record", "tapes", env=provider.env())
    assert recorded.code == 0, recorded.output
    made = len(provider.calls)
    assert "Traceback" not in recorded.output
    replayed = project.gate("--replay", "tapes", env=provider.env())
    assert (replayed.code, len(provider.calls)) == (0, made), replayed.output


@pytest.mark.slow
def test_a_replay_miss_reaches_the_app_without_retries(project, provider):
    project.suite(
        """
import anthropic, pathlib
def target():
    try:
        anthropic.Anthropic().messages.create(model="claude-haiku-4-5", max_tokens=9, messages=[])
    except anthropic.BadRequestError as error:
        pathlib.Path("retries").write_text(error.request.headers["x-stainless-retry-count"])
suite = define_eval(target=target, cases=[Case("a", expect=[no_error()])])
"""
    )
    (project.root / "tapes").mkdir()
    done = project.gate("--replay", "tapes", env=provider.env())
    assert (done.code, provider.calls) == (2, [])
    assert (project.root / "retries").read_text() == "0"


@pytest.mark.parametrize(
    ("path", "body", "model"),
    [
        ("/openai/deployments/prod/chat/completions?v=1", {"messages": []}, "openai:prod"),
        ("/v1/projects/p/models/flash:streamGenerateContent", {"contents": []}, "google:flash"),
        ("/v1/models/claude-x:rawPredict", {"anthropic_version": "v"}, "anthropic:claude-x"),
        ("/v1/models/count-tokens:rawPredict", {"anthropic_version": "v"}, None),
        ("/v1/responses/input_tokens", {"model": "m", "input": ""}, None),
        ("/v1/embeddings", {"model": "m", "input": ""}, "openai:m"),
        ("/api/chat", {"model": "m", "messages": []}, "ollama:m"),
        ("/api/chat", {"messages": []}, None),
        ("/inbox/messages", {"messages": []}, None),
        ("/survey/responses", {"input": "yes"}, None),
        ("/v1/chat/completions", [], None),
    ],
)
def test_a_model_call_is_known_by_path_and_body(path, body, model):
    found = recognise(f"http://127.0.0.1{path}", json.dumps(body).encode())
    assert (found and found.model) == model


@given(st.lists(st.text(min_size=1), min_size=1), st.integers(1, 40))
def test_a_stream_reads_the_same_wherever_it_is_cut(pieces, size):
    deltas = ({"tool_calls": [{"index": 0, "function": {"arguments": p}}]} for p in pieces)
    sent = events(*({"choices": [{"delta": delta}]} for delta in deltas))
    stream = assembly_for("chat")
    for start in range(0, len(sent), size):
        stream.feed(sent[start : start + size])
    [call] = stream.body()["choices"][0]["message"]["tool_calls"]
    assert call["function"]["arguments"] == "".join(pieces)
