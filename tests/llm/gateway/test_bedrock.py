"""The Bedrock provider, against boto3 on one loopback server."""

import asyncio
import json
import os
import sys
from datetime import datetime

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError
from support.bedrock import CREDENTIALS, HAIKU, NOVA, Bedrock, counted
from support.provider import Fail, Raw, Say, verdict

from evalgate.llm.exchange import Message, ToolSpec
from evalgate.llm.failures import ModelError
from evalgate.llm.gateway import Models
from evalgate.llm.providers import Provider
from evalgate.schema.errors import Aborted, ConfigError, Unavailable
from evalgate.schema.run import ToolCall
from evalgate.schema.secrets import mask

ARN = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1b2c3"
LOOKUP = ToolSpec("lookup", "", {"type": "object", "properties": {"id": {"type": "integer"}}})
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
SIGNED = {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": "c2ln"}}}
SEEDED = [
    Message("user", "Où est ma commande ?"),
    Message("assistant", "", [ToolCall("lookup", {"id": 1}, "a"), ToolCall("lookup", {}, "b")]),
    Message(
        "tool",
        "",
        [ToolCall("lookup", {}, "a", output=""), ToolCall("lookup", {}, "b", error="no")],
    ),
]


@pytest.fixture(autouse=True)
def aws(monkeypatch):
    server = Bedrock()
    server.script("Hello")
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in server.env().items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("botocore.auth.get_current_datetime", lambda: datetime(2026, 1, 2, 3, 4))
    yield server
    server.close()


def client():
    config = Config(retries={"total_max_attempts": 1})
    return boto3.Session().client("bedrock-runtime", config=config)


def without_keys(monkeypatch):
    for name in CREDENTIALS:
        monkeypatch.delenv(name)


def assert_boto3_sends_the_same(aws):
    """boto3 checks the body against Bedrock's own model of the API, and signs it."""
    ours = aws.calls[-1]
    if ours.path.endswith("/converse"):
        client().converse(modelId=ours.model, **ours.body)
    else:
        client().invoke_model(modelId=ours.model, body=ours.payload, contentType="application/json")
    theirs = aws.calls[-1]
    assert (ours.path, ours.payload) == (theirs.path, theirs.payload)
    for name in ("authorization", "x-amz-date", "x-amz-security-token"):
        assert ours.headers.get(name) == theirs.headers.get(name)
    return ours


@pytest.mark.parametrize("model", [HAIKU, NOVA, ARN])
def test_the_request_and_its_signature_are_those_of_boto3(ask, aws, model):
    params = {"temperature": 0.5, "max_tokens": 9, "stop": "END", "seed": 1, "top_k": 3}
    ask(f"bedrock:{model}", SEEDED, system="Help.", tools=[LOOKUP], schema=SCHEMA, params=params)
    call = assert_boto3_sends_the_same(aws)
    assert call.model == model
    assert "/20260102/us-east-1/bedrock/aws4_request" in call.headers["authorization"]
    inference = {"temperature": 0.5, "maxTokens": 9, "stopSequences": ["END"]}
    assert call.body["inferenceConfig"] == inference
    assert call.body["additionalModelRequestFields"] == {"top_k": 3}
    assert call.tool_results == ["(empty)", "Error: no"]
    sent = call.body["outputConfig"]["textFormat"]["structure"]["jsonSchema"]["schema"]
    assert json.loads(sent) == SCHEMA | {"additionalProperties": False}


def test_a_bearer_key_comes_first_and_needs_no_extra(ask, aws, monkeypatch):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "made-up-bearer-9Zr4")
    with monkeypatch.context() as bare:
        bare.setitem(sys.modules, "botocore", None)
        ask(f"bedrock:{NOVA}")
        bare.delenv("AWS_BEARER_TOKEN_BEDROCK")
        with pytest.raises(ConfigError, match=r"AWS_BEARER_TOKEN_BEDROCK.*evalgate\[bedrock\]"):
            Models().check(f"bedrock:{NOVA}")
    # boto3 puts a key only on a request for HTTPS, so this one is taken before it is sent.
    theirs, sent = boto3.Session().client("bedrock-runtime", endpoint_url="https://127.0.0.1:1"), []
    theirs.meta.events.register("before-send", lambda request, **_: sent.append(request) or 1 / 0)
    with pytest.raises(ZeroDivisionError):
        theirs.converse(modelId=NOVA, **aws.calls[0].body)
    assert aws.calls[0].headers["authorization"] == sent[0].headers["Authorization"].decode()


@pytest.mark.slow
def test_a_profile_gives_the_region_the_address_and_the_keys(ask, aws, monkeypatch, tmp_path):
    without_keys(monkeypatch)
    (tmp_path / "config").write_text(
        f"[profile work]\nregion = eu-west-3\nendpoint_url = {aws.url}\n"
        "aws_access_key_id = AKIAMADEUPINAFILE\naws_secret_access_key = made-up-in-a-file-Tb8\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    ask.models = Models(providers={"eu": Provider("eu", "bedrock", options={"profile": "work"})})
    ask(f"eu:{NOVA}")
    monkeypatch.setenv("AWS_PROFILE", "work")
    signature = assert_boto3_sends_the_same(aws).headers["authorization"]
    assert "AKIAMADEUPINAFILE/20260102/eu-west-3/" in signature
    assert "Tb8" not in mask("made-up-in-a-file-Tb8")


def test_credentials_are_renewed_but_never_fetched_for_a_replay(ask, aws, monkeypatch, tmp_path):
    without_keys(monkeypatch)
    runs = tmp_path / "runs"
    (tmp_path / "keys.py").write_text(
        "import datetime as d, json\n"
        f"with open({str(runs)!r}, 'a') as f: f.write('x'); n = f.tell()\n"
        "soon = (d.datetime.now(d.UTC) + d.timedelta(minutes=5)).isoformat()\n"
        "print(json.dumps({'Version': 1, 'AccessKeyId': f'KEY{n}', 'SecretAccessKey': 's', "
        "'Expiration': soon}))"
    )
    config = f"[default]\ncredential_process = {sys.executable} -S {tmp_path / 'keys.py'}\n"
    (tmp_path / "config").write_text(config)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    Models(offline=True).check(f"bedrock:{NOVA}")
    assert not runs.exists()
    ask(f"bedrock:{NOVA}")
    ask(f"bedrock:{NOVA}")
    assert len({call.headers["authorization"].partition("/")[0] for call in aws.calls}) == 2


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"AWS_DEFAULT_REGION": None}, "needs a region: set AWS_DEFAULT_REGION"),
        ({"AWS_DEFAULT_REGION": "US East/1"}, "AWS_DEFAULT_REGION is .* no region"),
        (dict.fromkeys(CREDENTIALS), "found no AWS credentials. Set AWS_PROFILE"),
        ({"AWS_SECRET_ACCESS_KEY": None}, "missing: AWS_SECRET_ACCESS_KEY"),
        ({"AWS_SESSION_TOKEN": "k7Qx2vR\nZp9wL4t"}, "line break"),
        ({"AWS_PROFILE": "gone"}, r"\(gone\) could not be found"),
        ({"AWS_ENDPOINT_URL": "127.0.0.1"}, "AWS_ENDPOINT_URL is not a valid address"),
    ],
)
def test_a_faulty_set_up_is_named_before_any_call(monkeypatch, changes, said):
    for name, value in changes.items():
        monkeypatch.delenv(name) if value is None else monkeypatch.setenv(name, value)
    with pytest.raises(ConfigError, match=said):
        Models().check(f"bedrock:{NOVA}")


def test_a_reply_is_read_as_boto3_reads_it_and_its_signed_reasoning_is_sent_back(ask, aws):
    use = {"toolUse": {"toolUseId": "t1", "name": "lookup", "input": {"id": 7}}}
    unsigned = {"reasoningContent": {"reasoningText": {"text": "Well."}}}
    cached = {"cacheReadInputTokens": 2000, "cacheWriteInputTokens": 4000}
    reply = {
        "output": {"message": {"content": [SIGNED, unsigned, {"text": "Looking."}, use]}},
        "stopReason": "tool_use",
        "usage": {"inputTokens": 1000, "outputTokens": 100, "totalTokens": 7100, **cached},
    }
    aws.script(Raw(reply))
    ours = ask(f"bedrock:{HAIKU}", tools=[LOOKUP])
    theirs = client().converse(modelId=HAIKU)
    *_, text, asked = theirs["output"]["message"]["content"]
    [call] = ours.message.calls
    assert (ours.message.text, ours.stop) == (text["text"], "tool_calls")
    assert {"toolUseId": call.id, "name": call.name, "input": call.args} == asked["toolUse"]
    assert ours.usage.tokens == theirs["usage"]["totalTokens"]
    assert ours.usage.cost_usd == pytest.approx((1.1 + 2 * 0.11 + 4 * 1.375 + 0.55) / 1000)

    turns = [
        SEEDED[0],
        ours.message,
        Message("tool", "", [ToolCall("lookup", {}, "t1", output="sent")]),
    ]
    thinking = {"thinking": {"type": "enabled", "budget_tokens": 5000}}
    params = {"temperature": 0, "additionalModelRequestFields": thinking}
    ask(f"bedrock:{HAIKU}", turns, tools=[LOOKUP], params=params)
    body = assert_boto3_sends_the_same(aws).body
    assert body["messages"][1]["content"] == [SIGNED, {"text": "Looking."}, use]
    assert body["inferenceConfig"] == {"maxTokens": 9096}


@pytest.mark.parametrize("reason", ["guardrail_intervened", "malformed_tool_use", "max_tokens"])
def test_a_forced_end_is_no_whole_reply(ask, aws, reason):
    aws.script(Say("Sorry", stop=reason))
    assert ask(f"bedrock:{NOVA}").stop == ("length" if reason == "max_tokens" else "refusal")


@pytest.mark.parametrize(
    ("status", "code", "message", "raised"),
    [
        (429, "ThrottlingException", "Too many tokens, please wait.", Unavailable),
        (400, "ThrottlingException", "Rate exceeded", Unavailable),
        (400, "ServiceQuotaExceededException", "Too many requests", Unavailable),
        (424, "ModelErrorException", "Try your request again.", Unavailable),
        (403, "AccessDeniedException", "You don't have access to the model", Aborted),
        (400, "ExpiredTokenException", "The security token is expired", Aborted),
        (400, "ValidationException", "The provided model identifier is invalid.", Aborted),
        (400, "ValidationException", "x with on-demand throughput isn’t supported", Aborted),
        (400, "ValidationException", "Input is too long for requested model.", ModelError),
    ],
)
def test_an_error_is_read_as_boto3_reads_it(ask, aws, status, code, message, raised):
    aws.script(Fail(status, message, code))
    ask.models = Models(max_retries=0)
    with pytest.raises(ClientError, match=code) as theirs:
        client().converse(modelId=NOVA)
    with pytest.raises(raised) as ours:
        ask(f"bedrock:{NOVA}")
    assert theirs.value.response["Error"]["Message"].rstrip(".") in str(ours.value)


def test_what_a_model_refuses_is_left_out_or_said_in_words(ask, aws):
    def strict(call):
        body = call.body
        fields = {"outputConfig", "topP", "stopSequences"} & {
            *body,
            *body.get("inferenceConfig", ()),
        }
        reasons = [f"This model doesn't support the {name} field." for name in sorted(fields)]
        reasons += ["This model doesn't support system messages."] * ("system" in body)
        is_greeting = body["messages"][0]["role"] != "user"
        reasons += ["A conversation must start with a user message."] * is_greeting
        return Fail(400, reasons[0], "ValidationException") if reasons else "{}"

    aws.script(strict)
    turns = [Message("assistant", "Welcome"), *SEEDED]
    ask(f"bedrock:{NOVA}", turns, system="Help.", schema=SCHEMA, params={"top_p": 1, "stop": "x"})
    call = assert_boto3_sends_the_same(aws)
    assert call.text.startswith("Help.\n\nReply with only JSON")
    assert "Result of lookup: Error: no" in call.text
    assert b"toolUse" not in call.payload
    assert ask(f"bedrock:{HAIKU}", turns).message.text == "{}"


@pytest.mark.slow
def test_embeddings_are_asked_of_titan_one_by_one_and_of_cohere_together(aws):
    def embed(call):
        if "texts" not in call.body:
            return counted({"embedding": [len(call.body["inputText"])]}, 3)
        return counted({"embeddings": {"float": [[len(text)] for text in call.body["texts"]]}}, 6)

    aws.script(embed)
    for model, requests in (("amazon.titan-embed-text-v2:0", 2), ("us.cohere.embed-v4:0", 1)):
        aws.calls.clear()
        assert asyncio.run(Models().embed(f"bedrock:{model}", ["a", "bb"])) == [[1], [2]]
        assert len(aws.calls) == requests
        assert_boto3_sends_the_same(aws)


@pytest.mark.slow
def test_a_judge_and_embeddings_are_budgeted_and_replayed_with_no_credentials(project, aws):
    aws.script(lambda call: verdict() if call.is_judge else counted({"embeddings": [[1], [1]]}, 6))
    project.env = {k: v for k, v in project.env.items() if k not in CREDENTIALS} | aws.env({})
    prices = '[tool.evalgate.prices]\n"bedrock:cohere.embed-v4:0" = { input = 1, output = 0 }'
    project.write("pyproject.toml", prices)
    project.suite(f"""
        judged = judge("It names a city", model="bedrock:{HAIKU}")
        alike = similarity(model="bedrock:cohere.embed-v4:0")
        case = Case("a", expected="Lyon", expect=[judged, alike])
        suite = define_eval(name="s", target=lambda: "Paris", cases=[case])
    """)
    assert (project.gate().code, aws.calls) == (2, [])
    live = project.gate("--record", "tapes", "--max-cost", "1", env=CREDENTIALS)
    replayed = project.gate("--replay", "tapes")
    assert (live.code, replayed.code, len(aws.calls)) == (0, 0, 2), live.output + replayed.output
