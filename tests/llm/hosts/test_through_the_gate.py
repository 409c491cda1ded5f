"""Named and hosted providers through the command, pytest, `Client` and a server."""

import json

import pytest
from support.provider import Raw, Say, Vectors, user_says, verdict

from evalgate import Case, Client, define_agent, define_eval, no_error

KEYS = {"SHOP_DOOR": "shop-door-5Gh2Nx8Lq", "JURY_DOOR": "jury-door-1Pz7Vm4Tk"}


def tables(host, other, settings=""):
    return f"""
        [tool.evalgate]
        {settings}
        [tool.evalgate.providers.shop]
        kind = "openai"
        base_url = "{host.url}/v1"
        api_key_env = "SHOP_DOOR"
        [tool.evalgate.providers.jury]
        kind = "openai"
        base_url = "{other.url}/v1"
        api_key_env = "JURY_DOOR"
        [tool.evalgate.prices]
        "shop:bot" = {{input = 1000, output = 0}}
    """


def answer(call):
    if "mbed" in call.path:
        return Vectors([[1, 0]] * len(call.inputs))
    if call.is_simulator:
        return user_says("Hi", done="Hello" in call.text)
    return verdict() if call.is_judge else "Hello"


def keys_at(server):
    return {call.headers.get("authorization") for call in server.calls}


@pytest.mark.slow
def test_a_target_and_a_judge_each_get_only_their_own_key(project, host, other):
    project.write("pyproject.toml", tables(host, other, 'judge_models = ["jury:default"]'))
    project.suite("""
        import os
        def tells(run):
            return False, os.environ["JURY_DOOR"]
        suite = define_eval(
            name="two",
            target=define_agent(name="bot", model="shop:bot", system_prompt="Greet."),
            cases=[
                Case("one", variables={"message": "Hi"}, expected="Hello"),
                Case("talk", user=simulated_user("Say hi.", model="jury:user"), expected="Hello"),
            ],
            graders=[
                judge("Is polite."),
                judge("Is brief.", model="jury:pinned"),
                similarity(model="jury:embedder"),
                cost(1),
                check(tells).soft(),
            ],
        )
    """)
    host.script(lambda call: f"Hello {call.headers['authorization']}")
    other.script(answer)
    done = project.gate(stored=True, env=KEYS | {"OPENAI_API_KEY": "sk-not-theirs-6Rb3Dw9"})
    assert done.statuses == {"one": "passed", "talk": "passed"}, done.output
    assert keys_at(host) == {f"Bearer {KEYS['SHOP_DOOR']}"}
    assert keys_at(other) == {f"Bearer {KEYS['JURY_DOOR']}"}
    assert {call.model for call in host.calls} == {"bot"}
    assert {call.model for call in other.calls} == {"default", "pinned", "embedder", "user"}
    written = [path.read_bytes() for path in project.root.rglob("*") if path.is_file()]
    written += [done.output.encode(), json.dumps([call.body for call in other.calls]).encode()]
    assert not any(key.encode() in data for key in KEYS.values() for data in written)

    del host.calls[:]
    done = project.gate(env={"SHOP_DOOR": KEYS["SHOP_DOOR"], "OPENAI_API_KEY": "sk-not-theirs"})
    assert (done.code, host.calls) == (2, [])
    assert "set JURY_DOOR" in done.output


@pytest.mark.slow
def test_a_judge_of_another_maker_is_chosen_whoever_hosts_them(project, host, other):
    judges = 'judge_models = ["jury:openai/gpt-5.4", "jury:anthropic/claude-haiku-4.5"]'
    project.write("pyproject.toml", tables(host, other, judges))
    project.suite("""
        bot = define_agent(name="bot", model="shop:unused", system_prompt="Greet.")
        cases = [Case("one", variables={"message": "Hi"})]
        suite = define_eval(name="two", target=bot, cases=cases, graders=[judge("Is polite.")])
    """)
    host.script(lambda call: Raw(call.api.reply(Say("Hello"), call) | {"model": "gpt-5.4-mini"}))
    other.script(answer)
    done = project.gate("--model", "shop:bot", env=KEYS)
    assert done.code == 0, done.output
    assert [call.model for call in host.calls + other.calls] == [
        "bot",
        "anthropic/claude-haiku-4.5",
    ]


@pytest.mark.slow
def test_a_replay_needs_no_key_and_asks_for_no_token(project, host, other, tokens):
    project.write("pyproject.toml", tables(host, other))
    project.suite(f"""
        import openai
        client = openai.AzureOpenAI(azure_endpoint="{host.url}", api_version="2024-10-21")
        def app(message):
            asked = [{{"role": "user", "content": message}}]
            reply = client.chat.completions.create(model="app", messages=asked)
            return reply.choices[0].message.content
        models = ["corp:bot", "entra:bot", "vertex:gemini-3.5-flash", "vertex:claude-haiku-4-5"]
        models += ["openrouter:openai/gpt-5.4", "ollama:qwen3", "jury:judge"]
        graders = [judge("Is polite.", model=model) for model in models]
        cases = [Case("one", variables={{"message": "Hi"}})]
        suite = define_eval(name="all", target=app, cases=cases, graders=graders)
    """)
    with (project.root / "pyproject.toml").open("a") as file:
        azure = f'kind = "azure"\nbase_url = "{host.url}"\n'
        file.write(f'\n[tool.evalgate.providers.corp]\n{azure}api_key_env = "SHOP_DOOR"\n')
        file.write(f"[tool.evalgate.providers.entra]\n{azure}")
    places = {"GOOGLE_VERTEX_BASE_URL": host.url, "OLLAMA_HOST": host.url}
    places["OPENROUTER_BASE_URL"] = f"{host.url}/api/v1"
    identities = tokens.azure_env() | tokens.google_env(project.root)
    keys = KEYS | {"AZURE_OPENAI_API_KEY": "az-4Fd8Sj2Wm6", "OPENROUTER_API_KEY": "or-7Bc1Hy5Qe3"}
    host.script(answer)
    other.script(answer)
    done = project.gate("--record", "recorded", env=places | identities | keys)
    assert (done.code, len(host.calls), len(tokens.granted)) == (0, 7, 2), done.output
    for env in (places, places | identities):
        done = project.gate("--replay", "recorded", env=env)
        assert (done.code, len(host.calls), len(other.calls), tokens.asked) == (0, 7, 1, 2), (
            done.output
        )


def test_two_projects_in_one_process_keep_their_own_providers(
    project, host, other, setenv, monkeypatch
):
    setenv(**KEYS)
    bot = define_agent(name="bot", model="shop:bot", system_prompt="Greet.")
    suite = define_eval(
        name="s", target=bot, cases=[Case("one", variables={"message": "Hi"})], graders=[no_error()]
    )
    clients = []
    for name, server in {"a": host, "b": other}.items():
        monkeypatch.chdir(project.write(f"{name}/pyproject.toml", tables(server, server)).parent)
        clients.append(Client())
        server.script("Hello")
    for client in clients:
        with client:
            assert client.evals.run_suite(suite, virtual=True)["passed"]
    assert (len(host.calls), len(other.calls)) == (1, 1)


@pytest.mark.slow
def test_under_pytest(project, host, other):
    project.write("pyproject.toml", tables(host, other, 'judge_model = "jury:judge"'))
    project.suite("""
        bot = define_agent(name="bot", model="shop:bot", system_prompt="Greet.")
        graders = [judge("Is polite."), similarity(model="jury:embedder")]
        cases = [Case("one", variables={"message": "Hi"}, expected="Hello")]
        suite = define_eval(name="two", target=bot, cases=cases, graders=graders)
    """)
    host.script(answer)
    other.script(answer)
    done = project.cli("--evalgate", program="pytest", env=KEYS)
    assert (done.code, len(host.calls), len(other.calls)) == (0, 1, 2), done.output


@pytest.mark.slow
def test_a_server_has_its_own_providers(project, host, other, serve):
    project.write("pyproject.toml", tables(host, host))
    server = serve(env=KEYS)
    host.script(answer)
    bot = define_agent(name="bot", model="shop:bot", system_prompt="Greet.")
    suite = define_eval(
        name="s",
        target={"agent": "bot"},
        cases=[Case("one", variables={"message": "Hi"})],
        graders=[no_error()],
    )
    with Client(server.url, server.key) as client:
        client.agents.ensure(bot)
        saved = client.evals.ensure(suite)["suiteId"]
    theirs = {"kind": "openai", "base_url": f"{other.url}/v1", "api_key_env": "SHOP_DOOR"}
    env = {"EVALGATE_API_KEY": server.key, "EVALGATE_PROVIDERS": json.dumps({"mine": theirs})}
    project.write("elsewhere/pyproject.toml", "")

    def run(model):
        command = ["suites", "run", saved, "--url", server.url, "--model", model]
        return project.cli(*command, env=env, cwd="elsewhere")

    known, unknown = run("jury:bot"), run("mine:bot")
    assert (known.code, unknown.code) == (0, 2), known.output + unknown.output
    assert "names no known provider" in unknown.output
    assert (keys_at(host), other.calls) == ({f"Bearer {KEYS['JURY_DOOR']}"}, [])
