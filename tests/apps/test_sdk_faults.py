"""Whose fault it is when an SDK raises with no observed call, or inside an agent's tool."""

import socket

import pytest
from support.provider import Fail, Say

EMBEDS = """
    import httpx2, openai

    def retrieve(status, code):
        reply = httpx2.Response(status, json={"error": {"message": "No.", "code": code}})
        http = httpx2.Client(transport=httpx2.MockTransport(lambda request: reply))
        client = openai.OpenAI(api_key="k", http_client=http, max_retries=0)
        return client.embeddings.create(model="m", input="hi")
"""


def gate(project, provider, target, variables=None, env=None):
    project.suite(f"""{target}
    cases = [Case("a", variables={variables!r}, expect=[contains("found")])]
    suite = define_eval(target=retrieve, cases=cases)
    """)
    addresses = {name: url for name, url in provider.env().items() if name.endswith("_URL")}
    return project.gate(env=addresses | {"HOME": str(project.root)} | (env or {}))


@pytest.mark.parametrize(
    ("status", "code", "exit_code"),
    [
        (429, "insufficient_quota", 2),
        pytest.param(401, "invalid_api_key", 2, marks=pytest.mark.slow),
        pytest.param(429, "rate_limit_exceeded", 3, marks=pytest.mark.slow),
        pytest.param(400, "invalid_value", 1, marks=pytest.mark.slow),
    ],
)
def test_a_failed_call_for_embeddings(project, provider, status, code, exit_code):
    done = gate(project, provider, EMBEDS, {"status": status, "code": code})
    assert done.code == exit_code, done.output
    assert ("OPENAI_API_KEY" in done.output) == (exit_code == 2)


@pytest.mark.parametrize(
    ("module", "call", "key"),
    [
        ("openai", "OpenAI()", "OPENAI_API_KEY"),
        pytest.param("google.genai", "Client()", "GEMINI_API_KEY", marks=pytest.mark.slow),
        pytest.param(
            "anthropic",
            "Anthropic().messages.create(model='m', max_tokens=5, messages=[])",
            "ANTHROPIC_API_KEY",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_client_with_no_key_is_misconfigured(project, provider, module, call, key):
    done = gate(project, provider, f"\n    import {module}\n    def retrieve(): {module}.{call}")
    assert done.code == 2, done.output
    assert f"set {key}" in done.output


@pytest.mark.slow
@pytest.mark.parametrize(("keyword", "call"), [("", "client"), ("async ", "await client.aio")])
def test_google_out_of_reach_for_embeddings_is_an_outage(project, provider, keyword, call):
    with socket.create_server(("127.0.0.1", 0)) as closed:
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
    target = f"""
    from google import genai

    client = genai.Client(api_key="k", http_options={{"base_url": {url!r}}})

    {keyword}def retrieve():
        return {call}.models.embed_content(model="m", contents="hi")
    """
    done = gate(project, provider, target)
    assert done.code == 3, done.output


@pytest.mark.slow
@pytest.mark.parametrize(("status", "exit_code"), [(503, 3), (401, 2), (400, 1)])
def test_a_provider_that_fails_an_agents_tool(project, provider, status, exit_code):
    def reply(call):
        if call.model == "inner":
            return Fail(status)
        return "Sorry." if call.tool_results else Say(calls=[("search", {})])

    provider.script(reply)
    target = """
    import httpx, os

    def search():
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        try:
            httpx.post(url, json={"model": "inner", "messages": []}).raise_for_status()
        except httpx.HTTPError as error:
            raise RuntimeError("the search failed") from error

    retrieve = define_agent(name="a", model="openai:m", tools=[search])
    """
    done = gate(project, provider, target, {"message": "hi"})
    assert done.code == exit_code, done.output
