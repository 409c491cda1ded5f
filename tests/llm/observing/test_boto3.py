"""Apps that call Bedrock through boto3 or Anthropic's SDK, observed through `evalgate run`."""

import json
import shutil

import pytest
from botocore.eventstream import EventStreamBuffer
from hypothesis import given
from hypothesis import strategies as st
from support.bedrock import CREDENTIALS, HAIKU, NOVA, Bedrock, Events, chunks, counted, frame
from support.project import Project
from support.provider import Drop, Fail, Half, Raw, Say

from evalgate.llm.observing import eventstream
from evalgate.llm.observing.recognising import recognise

APP = f"""
import io, json, boto3, botocore.config
HAIKU, NOVA, LLAMA = {HAIKU!r}, {NOVA!r}, "meta.llama3-1-8b-instruct-v1:0"
once = botocore.config.Config(retries={{"total_max_attempts": 1}})
client = boto3.client("bedrock-runtime", config=once)
"""
APP += """
TOOLS = {"tools": [{"toolSpec": {"name": "lookup", "inputSchema": {"json": {}}}}]}

def user(*blocks):
    content = [b if isinstance(b, dict) else {"text": b} for b in blocks]
    return [{"role": "user", "content": content}]

def reply(messages):
    return client.converse(modelId=NOVA, messages=messages, toolConfig=TOOLS)["output"]["message"]

def streamed_reply(messages):
    text, use = "", None
    for event in client.converse_stream(modelId=NOVA, messages=messages)["stream"]:
        if start := event.get("contentBlockStart"):
            use = start["start"]["toolUse"] | {"input": ""}
        elif delta := event.get("contentBlockDelta", {}).get("delta"):
            text += delta.get("text", "")
            if use:
                use["input"] += delta["toolUse"]["input"]
        elif "messageStop" in event:
            break
    block = {"toolUse": use | {"input": json.loads(use["input"])}} if use else {"text": text}
    return {"role": "assistant", "content": [block]}

def loop(say, ask=reply):
    messages = user(say)
    while use := (turn := ask(messages))["content"][0].get("toolUse"):
        result = {"toolUseId": use["toolUseId"], "content": [{"json": {"is": "shipped"}}]}
        messages += [turn, *user({"toolResult": result})]
    return turn["content"][0]["text"]

def streamed_loop(say):
    return loop(say, streamed_reply)

def two_turns(say):
    return reply([*user(say), reply(user(say)), *user("And then?")])["content"][0]["text"]

def invoke(model, **body):
    file = io.BytesIO(json.dumps(body).encode())
    return json.load(client.invoke_model(modelId=model, body=file)["body"])

def invoke_stream(model, **body):
    stream = client.invoke_model_with_response_stream(modelId=model, body=json.dumps(body))["body"]
    return [json.loads(event["chunk"]["bytes"]) for event in stream]

def for_claude(say):
    return {"anthropic_version": "v", "messages": [{"role": "user", "content": say}]}

def claude(say):
    return invoke(HAIKU, **for_claude(say))["content"][0]["text"]

def claude_stream(say):
    events = invoke_stream(HAIKU, **for_claude(say))
    return "".join(event.get("delta", {}).get("text", "") for event in events)

def sdk_stream(say):
    import anthropic, os
    sdk = anthropic.AnthropicBedrock(base_url=os.environ["AWS_ENDPOINT_URL"], max_retries=0)
    messages = for_claude(say)["messages"]
    with sdk.messages.stream(model=HAIKU, max_tokens=9, messages=messages) as stream:
        return "".join(stream.text_stream)

def nova(say):
    return invoke(NOVA, messages=user(say))["output"]["message"]["content"][0]["text"]

def llama(say):
    return invoke(LLAMA, prompt=say)["generation"]

def llama_stream(say):
    return "".join(event["generation"] for event in invoke_stream(LLAMA, prompt=say))

def embeds(say):
    return f"Done {invoke('amazon.titan-embed-text-v2:0', inputText=say)['embedding']}"

def shortens(say):
    try:
        return loop("too long")
    except client.exceptions.ValidationException:
        return loop("short")

def hides(say):
    try:
        return loop(say)
    except Exception:
        return "Done"

def other_service(say):
    boto3.client("sqs", config=once).list_queues()

def no_keys(say):
    boto3.Session().client("bedrock-runtime").converse(modelId=NOVA)

def run(way, say):
    return globals()[way](say)
"""
METRICS = {"amazon-bedrock-invocationMetrics": {"inputTokenCount": 10, "outputTokenCount": 5}}
LOOKUP = [("lookup", {"id": "é"})]
LOOKED_UP = 'called_tool("lookup", args={"id": "é"})'
ANSWERED = 'check(lambda run: run.tool_calls[0].output == {"is": "shipped"})'
# By the app's function: the tokens that it uses, and further checks.
WAYS = {
    "loop": (30, f"{LOOKED_UP}, {ANSWERED}"),
    "streamed_loop": (30, f"{LOOKED_UP}, {ANSWERED}"),
    "two_turns": (30, "check(lambda run: len(run.transcript) == 4)"),
    "claude": (15, LOOKED_UP),
    "claude_stream": (15, LOOKED_UP),
    "sdk_stream": (15, LOOKED_UP),
    "nova": (15, LOOKED_UP),
    "llama": (15, "used_no_tools()"),
    "llama_stream": (15, "used_no_tools()"),
    "embeds": (10, ""),
    "shortens": (15, ""),
}
VECTOR = {"embedding": [0.5]}
START = ("messageStart", {"role": "assistant"})
# By what the app says: its function, the reply, and the case's status.
TROUBLE = {
    "throttled": ("loop", Fail(429, "Too many requests", "ThrottlingException"), "undecided"),
    "hidden": ("hides", Fail(400, "Rate exceeded", "ThrottlingException"), "undecided"),
    "broke": ("llama", Fail(424, "Try again", "ModelErrorException"), "undecided"),
    "dropped": ("loop", Drop(), "undecided"),
    "half a body": ("claude", Half(), "undecided"),
    "half a stream": ("streamed_loop", Half(), "undecided"),
    "no end": ("streamed_loop", Events([START]), "undecided"),
    "corrupt": ("claude_stream", Raw(b"no event stream at all"), "undecided"),
    "midway": ("streamed_loop", Events([START, ("throttlingException", {})]), "undecided"),
    "invalid": ("claude_stream", Events([("validationException", {"message": "No"})]), "errored"),
    "too long": ("loop", Fail(400, "Input is too long", "ValidationException"), "errored"),
    "queues": ("other_service", None, "errored"),
}


def answer(call):
    say = call.body.get("prompt") or call.body.get("inputText") or call.text
    if say in TROUBLE:
        return TROUBLE[say][1]
    if say == "llama_stream":
        return chunks({"generation": "Do"}, {"generation": "ne", **METRICS})
    if say in ("llama", "embeds"):
        return counted({"generation": "Done"}, 10, 5) if say == "llama" else counted(VECTOR, 10)
    if say in ("loop", "streamed_loop"):
        return Say(calls=LOOKUP)
    return Say("Done", calls=LOOKUP if say in WAYS and say != "two_turns" else ())


@pytest.fixture(scope="module")
def aws():
    server = Bedrock()
    server.script(answer)
    yield server
    server.close()


def app_in(root, env, cases):
    """`cases` gives each name, which the app says, a function and checks."""
    project = Project(root)
    project.env |= env
    project.write("app.py", APP)
    listed = (
        f"Case({say!r}, variables=dict(way={way!r}, say={say!r}), "
        f"expect=[contains('Done'), {more}])"
        for say, (way, more) in cases.items()
    )
    project.suite(
        f"import app\nsuite = define_eval(name='s', target=app.run, cases=[{', '.join(listed)}])"
    )
    return project


def usage(done):
    return {name: (case["tokens"], case["costUsd"]) for name, case in done.cases.items()}


@pytest.mark.slow
def test_each_call_is_traced_priced_recorded_and_replayed_with_no_credentials(tmp_path, aws):
    cases = {way: (way, more) for way, (_, more) in WAYS.items()}
    project = app_in(tmp_path, aws.env({}), cases)
    live = project.gate("--record", "tapes", "--max-cost", "1", env=CREDENTIALS)
    assert live.code == 0, live.output
    used = usage(live)
    assert {way: tokens for way, (tokens, _) in used.items()} == {w: WAYS[w][0] for w in WAYS}
    assert used["sdk_stream"][1] == pytest.approx((10 * 1.1 + 5 * 5.5) / 1e6)
    assert used["streamed_loop"][1] == pytest.approx((20 * 0.06 + 10 * 0.24) / 1e6)
    assert all(cost > 0 for _, cost in used.values())
    tapes = "".join(path.read_text() for path in tmp_path.glob("tapes/*/*.json"))
    assert "contentBlockDelta" in tapes
    assert not any(word in tapes for word in (*CREDENTIALS.values(), "AWS4", "[masked"))

    aws.calls.clear()
    replayed = project.gate("--replay", "tapes")
    assert (replayed.code, aws.calls) == (0, []), replayed.output
    assert usage(replayed) == used

    shutil.rmtree(tmp_path / "tapes")
    (tmp_path / "tapes").mkdir()
    missed = project.gate("--replay", "tapes", env=CREDENTIALS)
    assert (missed.code, aws.calls) == (2, []), missed.output
    assert "replay miss" in missed.output


@pytest.mark.slow
def test_an_outage_is_undecided_and_a_faulty_request_is_an_error(tmp_path, aws):
    project = app_in(tmp_path, aws.env(), {say: (row[0], "") for say, row in TROUBLE.items()})
    done = project.gate("--record", "tapes")
    assert done.statuses == {say: row[2] for say, row in TROUBLE.items()}, done.output
    assert not list(tmp_path.glob("tapes/*/*.json"))


@pytest.mark.slow
def test_a_spent_budget_stops_the_next_call(tmp_path, aws):
    aws.calls.clear()
    done = app_in(tmp_path, aws.env(), {"loop": ("hides", "")}).gate("--max-cost", "0.0000001")
    assert (done.statuses, len(aws.calls)) == ({"loop": "undecided"}, 1), done.output


@pytest.mark.slow
@pytest.mark.parametrize("way", ["hides", "no_keys", "sdk_stream"])
def test_missing_credentials_are_a_faulty_set_up(tmp_path, aws, way):
    done = app_in(tmp_path, aws.env({}), {"a": (way, "")}).gate()
    assert done.code == 2, done.output
    assert "the app's Bedrock client" in done.output


@pytest.mark.slow
def test_a_token_that_a_stream_repeats_in_pieces_is_not_recorded(tmp_path):
    server, token = Bedrock(), "made-up-token-from-a-file-Vn3Kd8"
    server.script(lambda call: f"Done {call.headers['x-amz-security-token']}")
    project = app_in(tmp_path, server.env({}), {"a": ("streamed_loop", "")})
    keys = f"[default]\naws_access_key_id=a\naws_secret_access_key=b\naws_session_token={token}"
    project.env["AWS_SHARED_CREDENTIALS_FILE"] = str(project.write("keys", keys))
    done = project.gate("--record", "tapes")
    server.close()
    [tape] = tmp_path.glob("tapes/*/*.json")
    assert "[masked:AWS_SESSION_TOKEN]" in tape.read_text()
    assert "Vn3Kd8" not in tape.read_text() + done.output + json.dumps(done.report)


@pytest.mark.slow
def test_a_call_that_waited_long_for_its_turn_is_signed_again(tmp_path, aws):
    project = app_in(tmp_path, aws.env(), {"llama": ("llama", "")})
    aged = """
import datetime, itertools, botocore.auth, evalgate.llm.observing.boto as hook
hook._FRESH_SECONDS, days = -1, itertools.count(1)
botocore.auth.get_current_datetime = lambda: datetime.datetime(2026, 1, next(days))
"""
    project.write("app.py", APP + aged)
    assert project.gate().code == 0
    headers = aws.calls[-1].headers
    assert headers["x-amz-date"].startswith("20260102")
    assert "/20260102/" in headers["authorization"]


def test_an_apps_own_service_is_no_model():
    assert recognise("http://localhost/model/churn/invoke", b'{"input": 1}') is None


@given(st.lists(st.text(), max_size=4), st.integers(1, 200))
def test_frames_cut_anywhere_are_rebuilt_as_botocore_reads_them(texts, size):
    data = b"".join(frame("contentBlockDelta", {"text": text}) for text in texts)
    decoder, buffer = eventstream.Decoder(), EventStreamBuffer()
    events = b"".join(decoder.feed(data[at : at + size]) for at in range(0, len(data), size))
    buffer.add_data(eventstream.encode(events, as_chunks=False))
    read = [(event.headers[":event-type"], json.loads(event.payload)) for event in buffer]
    assert read == [("contentBlockDelta", {"text": text}) for text in texts]
