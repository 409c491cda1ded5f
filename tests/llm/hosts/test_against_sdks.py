"""Each host's requests, replies and errors, beside those of its vendor's own SDK."""

import json
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from support.provider import Fail, Raw, Say, Vectors

from evalgate.llm.exchange import Message, ToolSpec
from evalgate.llm.failures import ModelError
from evalgate.llm.providers import Provider
from evalgate.llm.providers.endpoints import Use, find_endpoint
from evalgate.schema.errors import Aborted, Unavailable

KEY = "made-up-key-4Rt9Lm2Qx7"
SCHEMA = {
    "type": "object",
    "properties": {"id": {"type": "integer"}},
    "required": ["id"],
    "additionalProperties": False,
}
ASKED = {
    "system": "Be brief.",
    "tools": [ToolSpec("lookup", "Finds an order.", SCHEMA)],
    "schema": SCHEMA,
    "params": {"max_tokens": 50},
}
ANSWER = Say("Looking.", [("lookup", {"id": 7})], input_tokens=1200, output_tokens=30)
CREDENTIALS = ("authorization", "api-key", "x-api-key", "x-goog-api-key", "x-goog-user-project")
FUNCTION = {"name": "lookup", "description": "Finds an order.", "parameters": SCHEMA}
CHAT = {
    "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}],
    "tools": [{"type": "function", "function": FUNCTION}],
    "response_format": {
        "type": "json_schema",
        "json_schema": {"name": "reply", "schema": SCHEMA, "strict": True},
    },
    "max_tokens": 50,
}
# A status, and what it means for a case.
ERRORS = [
    (400, ModelError),
    (401, Aborted),
    (403, Aborted),
    (404, Aborted),
    (429, Unavailable),
    (503, Unavailable),
]


def sent(call):
    return call.path, {name: call.headers.get(name) for name in CREDENTIALS}, call.body


def reading(reply):
    calls = [(call.name, call.args) for call in reply.message.calls]
    return reply.message.text, calls, reply.usage.input_tokens, reply.usage.output_tokens


def chat_reading(reply):
    message, usage = reply.choices[0].message, reply.usage
    calls = [(c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls]
    return message.content, calls, usage.prompt_tokens, usage.completion_tokens


def agree_on_errors(host, gateway, model, theirs):
    for status, meaning in ERRORS:
        host.script(Fail(status, f"Said with {status}."))
        with pytest.raises(Exception, match=f"Said with {status}") as raised:
            theirs()
        assert status in (getattr(raised.value, name, 0) for name in ("status_code", "code"))
        gateway.use()
        with pytest.raises(meaning, match=f"answered {status}: Said with {status}"):
            gateway.ask(model)


@contextmanager
def openai_client(kind, host, setenv, tokens):
    """Sets a host's variables, and makes the client that its documentation prescribes."""
    import openai

    options = {"max_retries": 0}
    if kind == "ollama":
        setenv(OLLAMA_HOST=urlsplit(host.url).netloc, OLLAMA_API_KEY=KEY)
        client = openai.OpenAI(base_url=f"{host.url}/v1", api_key=KEY, **options)
    elif kind == "azure v1":
        setenv(AZURE_OPENAI_ENDPOINT=host.url, AZURE_OPENAI_AD_TOKEN=KEY)
        client = openai.OpenAI(base_url=f"{host.url}/openai/v1/", api_key=KEY, **options)
    else:
        setenv(AZURE_OPENAI_ENDPOINT=f"{host.url}/", OPENAI_API_VERSION="2024-10-21")
        if kind == "azure identity":
            setenv(**tokens.azure_env())
            options["azure_ad_token_provider"] = lambda: tokens.granted[-1]
        else:
            setenv(AZURE_OPENAI_API_KEY=KEY)
        if kind == "azure token":
            setenv(AZURE_OPENAI_AD_TOKEN="made-up-token-8Hn3Vb6Kp1")
        client = openai.AzureOpenAI(**options)
    with client:
        yield client


@pytest.mark.parametrize(
    "kind", ["azure key", "azure token", "azure identity", "azure v1", "ollama"]
)
def test_hosts_of_openais_api(kind, host, gateway, setenv, tokens):
    name = "qwen3:8b" if kind == "ollama" else "support-bot"
    model = f"{kind.split()[0]}:{name}"
    with openai_client(kind, host, setenv, tokens) as client:
        host.script(ANSWER)
        ours = gateway.ask(model, **ASKED)
        theirs = client.chat.completions.create(model=name, **CHAT)
        assert sent(host.calls[0]) == sent(host.calls[1])
        assert reading(ours) == chat_reading(theirs)

        host.script(Vectors([[0.5, 1], [2, 3]]))
        vectors = gateway.embed(model, ["a", "b"])
        found = client.embeddings.create(model=name, input=["a", "b"], encoding_format="float")
        del host.calls[3].body["encoding_format"]
        assert sent(host.calls[2]) == sent(host.calls[3])
        assert vectors == [item.embedding for item in found.data]

        agree_on_errors(
            host, gateway, model, lambda: client.chat.completions.create(model=name, **CHAT)
        )


@pytest.mark.slow
def test_openrouter(host, gateway, setenv):
    sdk = pytest.importorskip("openrouter")
    setenv(OPENROUTER_API_KEY=KEY, OPENROUTER_BASE_URL=f"{host.url}/api/v1")
    name = "anthropic/claude-haiku-4.5"
    client = sdk.OpenRouter(server_url=f"{host.url}/api/v1", retry_config=None)
    host.script(lambda call: Raw(call.api.reply(ANSWER, call) | {"system_fingerprint": None}))
    ours = gateway.ask(f"openrouter:{name}", **ASKED)
    theirs = client.chat.send(model=name, **CHAT)
    assert host.calls[1].body.pop("stream", False) is False
    assert sent(host.calls[0]) == sent(host.calls[1])
    assert reading(ours) == chat_reading(theirs)
    assert ours.usage.cost_usd == pytest.approx((1200 * 1 + 30 * 5) / 1e6)

    host.script(Vectors([[0.5, 1]]))
    vectors = gateway.embed("openrouter:openai/text-embedding-3-small", ["a"])
    found = client.embeddings.generate(model="openai/text-embedding-3-small", input=["a"])
    assert sent(host.calls[2]) == sent(host.calls[3])
    assert vectors == [item.embedding for item in found.data]

    for status, meaning in [*ERRORS, (402, Aborted)]:
        host.script(Raw({"error": {"code": status, "message": f"Said with {status}."}}, status))
        with pytest.raises(Exception, match=f"Said with {status}"):
            client.chat.send(model=name, retries=None, **CHAT)
        gateway.use()
        with pytest.raises(meaning, match=f"Said with {status}"):
            gateway.ask(f"openrouter:{name}")


def test_an_ollama_host_is_read_as_its_client_reads_it(setenv):
    import httpx

    ollama = pytest.importorskip("ollama")
    hosts = ["", "0.0.0.0", ":8080", "box", "box:81", "box/a/", "[::1]", "[::1]:81", "10.0.0.1:81/"]
    for written in [*hosts, "http://box", "https://box", "https://box:81/a"]:
        setenv(OLLAMA_HOST=written)
        theirs = ollama.Client()._client.base_url
        ours = find_endpoint(Provider("ollama", "ollama"), Use("qwen3")).url
        assert httpx.URL(ours) == httpx.URL(f"{str(theirs).rstrip('/')}/v1/chat/completions")


def fixed_token(token):
    """Credentials that need no server. A service account's would look up Google's own hosts."""
    from google.auth.credentials import Credentials

    class Fixed(Credentials):
        def refresh(self, request):
            self.token, self._quota_project_id = token(), "billed"

    return Fixed()


def camel(value):
    """Google's SDK spells a few fields in snake case. The API reads both."""
    return json.loads(json.dumps(value).replace("parameters_json_schema", "parametersJsonSchema"))


@pytest.mark.parametrize("signs_in", [True, False])
def test_gemini_on_vertex(signs_in, host, gateway, setenv, tokens, tmp_path):
    from google import genai

    setenv(GOOGLE_VERTEX_BASE_URL=host.url, GOOGLE_API_KEY=KEY)
    given = {"api_key": KEY}
    if signs_in:
        setenv(**tokens.google_env(tmp_path))
        setenv(GOOGLE_CLOUD_PROJECT="shop", GOOGLE_CLOUD_LOCATION="europe-west4")
        given = {"project": "shop", "location": "europe-west4"}
        given["credentials"] = fixed_token(lambda: tokens.granted[-1])
    client = genai.Client(vertexai=True, http_options={"base_url": host.url}, **given)
    declared = {
        "name": "lookup",
        "description": "Finds an order.",
        "parameters_json_schema": SCHEMA,
    }
    config = {
        "system_instruction": "Be brief.",
        "tools": [{"function_declarations": [declared]}],
        "response_mime_type": "application/json",
        "response_json_schema": SCHEMA,
        "max_output_tokens": 50,
    }

    def generate(name="gemini-3.5-flash"):
        return client.models.generate_content(model=name, contents="Hi", config=config)

    host.script(ANSWER)
    names = [
        "gemini-3.5-flash",
        "google/gemini-3.5-flash",
        "publishers/google/models/gemini-3.5-flash",
    ]
    for name in names + signs_in * ["projects/shop/locations/europe-west4/endpoints/12"]:
        ours, theirs = gateway.ask(f"vertex:{name}", **ASKED), generate(name)
        host.calls[-1].body["systemInstruction"].pop("role", None)
        assert sent(host.calls[-2]) == (*sent(host.calls[-1])[:2], camel(host.calls[-1].body))
        usage, calls = theirs.usage_metadata, [(c.name, c.args) for c in theirs.function_calls]
        counts = (usage.prompt_token_count, usage.candidates_token_count)
        assert reading(ours) == (theirs.parts[0].text, calls, *counts)
        assert ours.usage.cost_usd or "endpoints" in name

    rows = [[0.5, 1], [2, 3]]
    predictions = [{"embeddings": {"values": r, "statistics": {"token_count": 1}}} for r in rows]
    replies = {
        "gemini-embedding-001": Vectors(rows),
        "text-embedding-005": Raw({"predictions": predictions}),
    }
    for name, reply in replies.items():
        host.script(reply)
        vectors = gateway.embed(f"vertex:{name}", ["a", "b"])
        found = client.models.embed_content(model=name, contents=["a", "b"])
        assert sent(host.calls[-2]) == sent(host.calls[-1])
        assert vectors == [item.values for item in found.embeddings] == rows

    agree_on_errors(host, gateway, "vertex:gemini-3.5-flash", generate)


@pytest.mark.slow
def test_claude_on_vertex(host, gateway, setenv, tokens, tmp_path):
    import anthropic

    setenv(**tokens.google_env(tmp_path), ANTHROPIC_VERTEX_BASE_URL=f"{host.url}/v1")
    setenv(ANTHROPIC_VERTEX_PROJECT_ID="shop", CLOUD_ML_REGION="us-east5", ANTHROPIC_API_KEY=KEY)
    setenv(GOOGLE_CLOUD_PROJECT="not-this", GOOGLE_API_KEY=KEY)
    name = "claude-haiku-4-5@20251001"
    host.script(lambda call: Raw(call.api.reply(ANSWER, call) | {"model": name}))
    ours = gateway.ask(f"vertex:{name}", **ASKED)
    billed = {"x-goog-user-project": "billed"}
    client = anthropic.AnthropicVertex(
        access_token=tokens.granted[-1], default_headers=billed, max_retries=0
    )

    def generate():
        return client.messages.create(
            model=name,
            system="Be brief.",
            messages=[{"role": "user", "content": [{"type": "text", "text": "Hi"}]}],
            tools=[{"name": "lookup", "description": "Finds an order.", "input_schema": SCHEMA}],
            output_config={"format": {"type": "json_schema", "schema": SCHEMA}},
            max_tokens=50,
            # The version whose requests and replies the adapter knows.
            extra_body={"anthropic_version": "vertex-2023-10-16"},
        )

    theirs = generate()
    assert sent(host.calls[0]) == sent(host.calls[1])
    (text, use), usage = theirs.content, theirs.usage
    counts = (usage.input_tokens, usage.output_tokens)
    assert reading(ours) == (text.text, [(use.name, use.input)], *counts)
    assert ours.usage.cost_usd

    called = ours.message.calls[0]
    called.output = "shipped"
    turns = [Message("user", "Hi"), ours.message, Message("tool", calls=[called])]
    gateway.ask(f"vertex:{name}", turns)
    assert host.calls[-1].tool_results == ["shipped"]
    agree_on_errors(host, gateway, f"vertex:{name}", generate)


@pytest.mark.parametrize("location", ["global", "us", "eu", "asia-east1"])
def test_vertex_is_looked_for_where_the_sdks_look(location, setenv):
    import anthropic
    from google import genai

    setenv(GOOGLE_CLOUD_LOCATION=location, CLOUD_ML_REGION=location, GOOGLE_CLOUD_PROJECT="shop")
    google = genai.Client(vertexai=True, credentials=fixed_token(lambda: KEY))
    bases = {
        "gemini-3.5-flash": f"{google._api_client._http_options.base_url}v1beta1/",
        "claude-haiku-4-5": str(anthropic.AnthropicVertex(access_token=KEY).base_url),
    }
    for name, base in bases.items():
        endpoint = find_endpoint(Provider("vertex", "vertex"), Use(name, offline=True))
        assert endpoint.url.startswith(f"{base}publishers/")


@pytest.mark.slow
def test_azures_responses_api_is_looked_for_where_the_sdk_looks(host, gateway, setenv, tokens):
    host.script(ANSWER)
    for kind in ("azure key", "azure v1"):
        with openai_client(kind, host, setenv, tokens) as client:
            if kind == "azure v1":
                setenv(OPENAI_API_VERSION="")
            gateway.use(azure={"models": {"bot": "gpt-5.6"}})
            ours = gateway.ask("azure:bot", **ASKED)
            theirs = client.responses.create(**host.calls[-1].body)
        assert sent(host.calls[-2]) == sent(host.calls[-1])
        assert (ours.message.text, host.calls[-1].model) == (theirs.output_text, "bot")
