"""[tool.evalgate.providers]: what a table may hold, and which key goes where."""

import json
import os

import pytest
from support.provider import Fail, Raw, Say

from evalgate.llm.names import family_among
from evalgate.llm.providers import KINDS, all_providers
from evalgate.llm.providers.endpoints import Use, find_endpoint
from evalgate.pipeline.provider_tables import read_providers
from evalgate.pipeline.settings import load_settings
from evalgate.schema.errors import Aborted, ConfigError, Unavailable
from evalgate.schema.secrets import mask

SECRET = "9f8Qx2Lm7Zr4Tb6Yk1Vd"
CORP = '[tool.evalgate.providers.corp]\nkind = "openai"\n'


@pytest.mark.parametrize(
    ("written", "said"),
    [
        (CORP + f'api_key = "{SECRET}"', "api_key is refused.*api_key_env"),
        (CORP + f'apiKey = "{SECRET}"', "api_key_env"),
        (CORP + f'token = "{SECRET}"', "token is refused"),
        (CORP + f'api_key_env = "sk-{SECRET}"', "not a variable's name"),
        (CORP + f'api_key_env = "gsk_{SECRET}"', "not a variable's name"),
        (CORP + f'api_key_env = "a{SECRET.lower()}"', "not a variable's name"),
        (CORP + f'api_key_env = "AKIA{SECRET.upper()}"', "not a variable's name"),
        (CORP + 'api_key_env = "$CORP_KEY"', "with no \\$"),
        (CORP + f'api_key_env = ["{SECRET}"]', "must be text"),
        (CORP + f'headers = {{Authorization = "Bearer {SECRET}"}}', "holds a key"),
        (CORP + f'headers = {{X-Portkey-Api-Key = "{SECRET}"}}', "holds a key"),
        (CORP + f'headers = {{Ocp-Apim-Subscription-Key = "{SECRET}"}}', "holds a key"),
        (CORP + f'headers = {{Helicone-Auth = "Bearer {SECRET}"}}', "holds a key"),
        (CORP + f'headers = {{"X-Key: {SECRET}" = ""}}', "a header's name"),
        (CORP + f'headers = {{X-A = "a\\n{SECRET}"}}', "line break"),
        (CORP + f'headers = ["{SECRET}"]', "table of texts"),
        (CORP + f'base_url = "https://me:{SECRET}@example.invalid"', "not a valid address"),
        (CORP + f'base_url = "https://example.invalid?api-key={SECRET}"', "key in its query"),
        (CORP + 'base_url = "example.invalid"', "starts with http"),
        (CORP + 'baseurl = "https://example.invalid"', "Did you mean 'base_url'"),
        (CORP + 'project = "shop"', "not a setting of kind openai"),
        (CORP + "rpm = 0", "rpm must be"),
        (CORP + "rpm = nan", "rpm must be"),
        (CORP + "max_concurrency = true", "max_concurrency must be"),
        (CORP + CORP.replace("corp", "Corp"), "given twice"),
        (CORP.replace("openai", "azur"), "kind 'azur' is unknown.*azure"),
        (CORP.replace("openai", SECRET), "kind is unknown"),
        (CORP.replace("corp", '"a:b"'), "a name starts with a letter"),
        ("[tool.evalgate.providers.corp]\nrpm = 5", "it has no kind"),
        (f'[tool.evalgate.providers]\napi_key = "{SECRET}"', "under its own name"),
        (f'[[tool.evalgate.providers]]\napi_key = "{SECRET}"', "under its own name"),
        ('[tool.evalgate]\njudge_models = ["crop:a"]\n' + CORP, "Did you mean 'corp'"),
    ],
)
def test_a_faulty_table_is_refused_without_repeating_a_key(written, said, project):
    project.write("pyproject.toml", written)
    with pytest.raises(ConfigError, match=said) as raised:
        load_settings(project.root)
    assert "pyproject.toml" in str(raised.value)
    assert SECRET.lower() not in str(raised.value).lower()


def test_a_key_is_masked_whatever_its_variable_is_called(project, setenv):
    setenv(CORP_DOOR="set-before-3Hq8Wn5", CORP_GATE="in-a-header-7Yt2Pc9")
    project.write(".env", "CORP_DOOR=overridden-6Jm4Xs1")
    table = 'api_key_env = "CORP_DOOR"\nheaders = {Helicone-Auth = "Bearer ${CORP_GATE}"}'
    project.write("pyproject.toml", CORP + table)
    load_settings(project.root)
    setenv(CORP_DOOR="set-afterwards-2Kd7Rb4")
    keys = "set-before-3Hq8Wn5 overridden-6Jm4Xs1 set-afterwards-2Kd7Rb4 in-a-header-7Yt2Pc9"
    assert mask(keys).split() == [*["[masked:CORP_DOOR]"] * 3, "[masked:CORP_GATE]"]


def test_a_key_is_masked_whatever_its_header_is_called(project, setenv):
    setenv(GATEWAY="OpenSesame91", SQUAD="search-platform", BUILD_SHA="3f9a1c07be52")
    project.write(".env", "SIDE_DOOR=from-a-file-5Tg2Nb7\nFLOOR=customer-care")
    names = ["GATEWAY", "SIDE_DOOR", "SQUAD", "BUILD_SHA", "FLOOR"]
    headers = ", ".join(f'X-{index} = "${{{name}}}"' for index, name in enumerate(names))
    project.write("pyproject.toml", CORP + f"headers = {{{headers}}}")
    load_settings(project.root)
    assert mask("OpenSesame91") == "[masked:GATEWAY]"
    assert mask("from-a-file-5Tg2Nb7") == "[masked:SIDE_DOOR]"
    plain = "search-platform 3f9a1c07be52 customer-care"
    assert mask(plain) == plain


@pytest.mark.parametrize("kind", ["openai", "anthropic", "google", "azure", "vertex", "ollama"])
def test_a_named_provider_takes_no_key_or_address_of_another(kind, host, other, gateway, setenv):
    for each in KINDS.values():
        setenv(**dict.fromkeys(each.key_variables, SECRET))
        setenv(**dict.fromkeys(each.url_variables, other.url))
    setenv(AZURE_OPENAI_AD_TOKEN=SECRET, GOOGLE_VERTEX_BASE_URL=other.url)
    table = {"kind": kind, "base_url": host.url + "/v1" * (kind == "openai")}
    headers = {"X-Team": "search", "Authorization": "Basic ${CORP_LOGIN}"}
    gateway.use(keyed=table | {"api_key_env": "CORP_KEY"}, own=table | {"headers": headers})
    with pytest.raises(ConfigError, match=r"set CORP_KEY, as \[tool.evalgate.providers.keyed\]"):
        gateway.models.check("keyed:gemini-3.5-flash")
    with pytest.raises(ConfigError, match="set CORP_LOGIN"):
        gateway.models.check("own:gemini-3.5-flash")

    setenv(CORP_KEY="corp-key-5Nf3", CORP_LOGIN="login-8Cw1")
    host.script(["One", "Two", Fail(401, "No.")])
    gateway.ask("Keyed:gemini-3.5-flash")
    gateway.ask("own:gemini-3.5-flash")
    with pytest.raises(Aborted, match="check CORP_KEY"):
        gateway.ask("keyed:gemini-3.5-flash")
    keyed, own, _ = (json.dumps(call.headers) for call in host.calls)
    assert ("corp-key-5Nf3" in keyed, "corp-key-5Nf3" in own) == (True, False)
    assert '"x-team": "search", "authorization": "Basic login-8Cw1"' in own
    assert (SECRET in keyed + own, other.calls) == (False, [])


def test_a_table_may_adjust_a_built_in_provider(host, gateway, setenv):
    setenv(**host.env("openai"))
    gateway.use(openai={"headers": {"OpenAI-Project": "shop"}})
    host.script("Hello")
    gateway.ask("gpt-5.4-mini")
    assert host.calls[0].headers["openai-project"] == "shop"
    assert host.calls[0].headers["authorization"].endswith(os.environ["OPENAI_API_KEY"])


@pytest.mark.parametrize(
    ("table", "api", "path"),
    [
        ({"base_url": ""}, "chat", "/openai/v1/chat/completions"),
        ({"base_url": "/openai/v1/"}, "embeddings", "/openai/v1/embeddings"),
        ({"base_url": "/gw/openai"}, "chat", "/gw/openai/v1/chat/completions"),
        (
            {"base_url": "/", "api_version": "2025"},
            "embeddings",
            "/openai/deployments/my%20bot/embeddings?api-version=2025",
        ),
        (
            {"base_url": "/openai/deployments/old/chat/completions?api-version=2024"},
            "chat",
            "/openai/deployments/my%20bot/chat/completions?api-version=2024",
        ),
    ],
)
def test_an_azure_address_is_taken_as_people_copy_it(table, api, path):
    origin = "https://example.invalid"
    table = table | {"kind": "azure", "base_url": origin + table["base_url"]}
    provider = read_providers({"corp": table})["corp"]
    assert find_endpoint(provider, Use("my bot", api, offline=True)).url == origin + path


def test_a_family_is_the_makers_whoever_hosts_the_model():
    table = {"kind": "azure", "models": {"judge": "claude-haiku-4-5"}}
    providers = all_providers(read_providers({"gemini-proxy": table}))
    makers = {
        "azure:gpt-5.4-mini": "openai",
        "azure:DeepSeek-V3.1": "deepseek",
        "vertex:claude-haiku-4-5@20251001": "anthropic",
        "vertex:publishers/google/models/gemini-3.5-flash": "google",
        "openrouter:meta-llama/llama-4-scout": "meta",
        "ollama:qwen3:8b": "alibaba",
        "bedrock:us.anthropic.claude-haiku-4-5-20251001-v1:0": "anthropic",
        "gemini-proxy:gpt-5.4": "openai",
        "gemini-proxy:judge": "anthropic",
        "gemini-proxy:support-bot": None,
    }
    assert {model: family_among(providers, model) for model in makers} == makers


def test_a_deployment_is_asked_and_priced_as_the_model_behind_it(host, gateway, setenv):
    setenv(CORP_KEY=SECRET)
    table = {"kind": "azure", "base_url": host.url, "api_key_env": "CORP_KEY"}
    gateway.use(corp=table | {"models": {"Listed": "gpt-5.4-mini"}})
    price = gateway.models.prices.cost("azure:gpt-5.4-mini", 10, 5)
    host.script("Hello")
    assert gateway.ask("corp:Listed", params={"max_tokens": 9}).usage.cost_usd == price > 0
    assert (host.calls[0].model, host.calls[0].body["max_completion_tokens"]) == ("Listed", 9)
    assert gateway.ask("corp:unlisted").usage.cost_usd is None

    served = {"model": "gpt-5.4-mini-2026-03-17"}
    host.script(lambda call: Raw(call.api.reply(Say("Hello"), call) | served))
    usages = [gateway.ask(f"corp:{name}").usage for name in ("unlisted", "gpt-5.4")]
    assert [(usage.model, usage.cost_usd) for usage in usages] == [
        ("corp:gpt-5.4-mini-2026-03-17", price),
        ("corp:gpt-5.4", price),
    ]


@pytest.mark.parametrize(
    ("model", "status", "body", "meaning"),
    [
        ("azure:a", 404, {"code": "DeploymentNotFound", "message": "No deployment."}, Aborted),
        ("azure:a", 429, {"code": "429", "message": "Exceeded token rate limit."}, Unavailable),
        ("ollama:a", 404, "model 'a' not found", Aborted),
        ("ollama:a", 503, "server busy, please try again", Unavailable),
        ("openrouter:a/b", 200, {"code": 502, "message": "Provider returned error"}, Unavailable),
        ("openrouter:a/b", 400, {"code": 400, "message": "a/b is not a valid model ID"}, Aborted),
    ],
)
def test_errors_in_each_hosts_own_words(model, status, body, meaning, host, gateway, setenv):
    setenv(AZURE_OPENAI_ENDPOINT=host.url, AZURE_OPENAI_API_KEY=SECRET, OLLAMA_HOST=host.url)
    setenv(OPENROUTER_BASE_URL=f"{host.url}/api/v1", OPENROUTER_API_KEY=SECRET)
    host.script(Raw({"error": body}, status))
    with pytest.raises(meaning):
        gateway.ask(model)
