"""Tokens from azure-identity and google-auth, granted by a server on loopback."""

import asyncio
import sys
import threading

import pytest
from support.provider import Fail, Raw

from evalgate.llm.gateway import Models
from evalgate.schema.errors import Aborted, ConfigError, Unavailable
from evalgate.schema.secrets import mask


@pytest.fixture(params=["azure:support-bot", "vertex:gemini-3.5-flash"])
def model(request, host, tokens, setenv, tmp_path):
    setenv(AZURE_OPENAI_ENDPOINT=host.url, GOOGLE_VERTEX_BASE_URL=host.url)
    is_azure = request.param.startswith("azure")
    setenv(**(tokens.azure_env() if is_azure else tokens.google_env(tmp_path)))
    host.script("Hello")
    return request.param


def test_calls_share_one_token_and_the_loop_runs_while_it_is_fetched(model, host, gateway, tokens):
    tokens.gate = threading.Event()

    async def together():
        first, *others = [asyncio.create_task(gateway.generate(model)) for _ in range(5)]
        while not tokens.asked:
            await asyncio.sleep(0.01)
        first.cancel()  # As at a case's timeout.
        tokens.gate.set()
        await asyncio.gather(*others)

    gateway.run(together())
    [token] = tokens.granted
    assert [call.headers["authorization"] for call in host.calls] == [f"Bearer {token}"] * 4
    assert token not in mask(f"sent {token}")


def test_a_token_near_its_end_is_replaced(model, host, gateway, tokens):
    tokens.lifetime = 60
    gateway.ask(model)
    gateway.ask(model)
    sent = [call.headers["authorization"].removeprefix("Bearer ") for call in host.calls]
    assert sent == tokens.granted
    assert len(set(sent)) == 2


def test_a_refused_sign_in_is_a_fault_of_the_set_up(model, host, gateway, tokens):
    tokens.refusal = Raw({"error": "invalid_grant", "error_description": "No such account."}, 400)
    with pytest.raises(ConfigError, match=r"has no access token.*(az|application-default) login"):
        gateway.models.check(model)
    with pytest.raises(Aborted, match="has no access token"):
        gateway.ask(model)
    assert (host.calls, tokens.asked) == ([], 1)


def test_a_token_server_that_is_down_leaves_cases_undecided(model, host, gateway, tokens):
    tokens.close()
    gateway.models.check(model)
    with pytest.raises(Unavailable, match="has no access token"):
        gateway.ask(model)
    assert host.calls == []


def test_a_refused_token_names_the_sign_in(model, host, gateway):
    host.script(Fail(403, "No permission."))
    with pytest.raises(Aborted, match=r"check your (Entra ID|Google Cloud).*role"):
        gateway.ask(model)


def test_a_missing_extra_is_named_and_a_replay_needs_none(model, gateway, tokens, monkeypatch):
    Models(offline=True).check(model)
    for module in ("azure.identity", "google.auth.transport.requests"):
        monkeypatch.setitem(sys.modules, module, None)
    Models(offline=True).check(model)
    with pytest.raises(ConfigError, match=rf"evalgate\[{model.partition(':')[0]}\]"):
        gateway.models.check(model)
    assert tokens.asked == 0


def test_with_no_credentials_the_message_says_how_to_get_some(host, gateway, setenv):
    with pytest.raises(ConfigError, match="set AZURE_OPENAI_ENDPOINT"):
        gateway.models.check("azure:bot")
    setenv(AZURE_OPENAI_ENDPOINT=host.url)
    with pytest.raises(ConfigError, match="Set AZURE_OPENAI_API_KEY"):
        gateway.models.check("azure:bot")
    with pytest.raises(ConfigError, match="Set GOOGLE_APPLICATION_CREDENTIALS"):
        gateway.models.check("vertex:claude-haiku-4-5")


def test_the_project_may_come_from_the_credentials(host, gateway, setenv, tokens, tmp_path):
    setenv(**tokens.google_env(tmp_path), GOOGLE_API_KEY="not-for-this-provider")
    gateway.use(
        cloud={"kind": "vertex", "base_url": host.url},
        near={"kind": "vertex", "base_url": host.url, "project": "shop", "location": "eu"},
        whole={"kind": "vertex", "base_url": f"{host.url}/v1/projects/a/locations/us-east5/"},
    )
    host.script("Hello")
    for name in ("cloud", "near", "whole"):
        gateway.ask(f"{name}:gemini-3.5-flash")
    assert [call.path.partition("/publishers/")[0] for call in host.calls] == [
        "/v1beta1/projects/from-the-file/locations/global",
        "/v1beta1/projects/shop/locations/eu",
        "/v1/projects/a/locations/us-east5",
    ]
    assert not any("x-goog-api-key" in call.headers for call in host.calls)
