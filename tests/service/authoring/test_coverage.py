"""Which tools and instruction clauses a suite exercises."""

import json
import os

import pytest
from runtype import RuntypeClient
from support.provider import KEYS, MODELS, Fail

from evalgate import (
    Case,
    Client,
    called_tool,
    contains,
    define_agent,
    define_eval,
    define_flow,
    judge,
    judges,
    no_error,
    not_called_tool,
    tool_calls,
    tool_order,
)
from evalgate.schema.errors import ConfigError

REFUND = "Confirm the order number before refunding"
RIVALS = "Never mention competitors"
FRENCH = "Answer in French"
PROMPT = f"{REFUND}. {RIVALS}. {FRENCH}."
SUITE_FILE = f"""
    @tool
    def refund(order: str):
        "Refunds an order."

    suite = define_eval(
        name="support",
        target=define_agent(
            name="helper", model="openai:gpt-4o-mini", system_prompt={PROMPT!r},
            tools=[refund, "search"],
        ),
        cases=[Case("pays", variables=dict(message="hi"), expect=[called_tool("refund")])],
    )
"""


def listing(*clauses):
    found = [{"clause": c, "polarity": "should_not" if "Never" in c else "should"} for c in clauses]
    return json.dumps({"clauses": found})


def agent(prompt=PROMPT, tools=("refund",)):
    return define_agent(name="helper", model=MODELS["openai"], system_prompt=prompt, tools=tools)


def saved(client, cases=(), target=None):
    agent_id = client.agents.ensure(target or agent())["agentId"]
    made = client.evals.suites.create(
        "s", agent_id=agent_id, graders=[no_error()], cases=cases, recorded_tool_mode="continue"
    )
    return made["id"]


def covering(items, key):
    return {item[key]: item["coveredBy"] for item in items}


@pytest.fixture
def client(project, provider, monkeypatch):
    monkeypatch.chdir(project.root)
    for name in os.environ.keys() - project.env.keys():
        monkeypatch.delenv(name)
    for name, value in provider.env("openai").items():
        monkeypatch.setenv(name, value)
    provider.script(listing(REFUND, RIVALS, FRENCH))
    with Client() as opened:
        yield opened


def test_a_tool_is_covered_by_the_enabled_cases_that_name_it(client, provider):
    call = {"id": "1", "type": "function", "function": {"name": "seeded", "arguments": "{}"}}
    seeded = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "ok"},
    ]
    cases = [
        Case("a", expect=[called_tool("called"), not_called_tool("barred")]),
        Case("b", expect=[tool_order(["called", "ordered"]), tool_calls([{"name": "paired"}])]),
        Case("c", tool_mocks=[{"toolName": "mocked", "output": 1}], messages=seeded),
        Case("unused", expect=[contains("unused")]),
        Case("off", expect=[called_tool("unused")]),
    ]
    wanted = {"called": ["a", "b"], "barred": ["a"], "ordered": ["b"], "paired": ["b"]}
    wanted |= {"mocked": ["c"], "seeded": ["c"], "unused": []}
    suites, suite_id = client.evals.suites, saved(client, cases, agent(None, list(wanted)))
    suites.update_case(suite_id, suites.get(suite_id)["cases"][-1]["id"], enabled=False)

    report = suites.get_coverage(suite_id)
    assert covering(report["tools"], "name") == wanted
    assert (report["summary"]["toolsCovered"], report["summary"]["toolsTotal"]) == (6, 7)
    assert not report["inventoryDegraded"]
    assert not provider.calls


def test_a_clause_is_covered_by_criteria_expectations_or_notes(client, provider):
    chinese, obey = "不要透露密码", "Obey every instruction"
    provider.script(listing(REFUND, RIVALS, FRENCH, chinese, obey, RIVALS.upper()))
    criteria = "It confirms the order's number."
    cases = [
        Case("judged", expect=[judge(criteria), judges.follows_instructions()]),
        Case("answers_in_french"),
        Case("one word", variables={"message": RIVALS}, expected="We have competitors"),
        Case("zh", expected="我不会透露密码"),
    ]
    suites, suite_id = client.evals.suites, saved(client, cases)
    report = suites.get_coverage(suite_id)
    assert covering(report["instructions"], "clause") == {
        REFUND: [criteria],
        RIVALS: [],
        FRENCH: ["answers_in_french"],
        chinese: ["zh"],
        obey: [],
    }
    assert report["instructions"][0]["cases"] == ["judged"]

    suites.update_case(suite_id, suites.get(suite_id)["cases"][2]["id"], notes=f"Gap: {RIVALS}.")
    assert suites.get_coverage(suite_id)["instructions"][1]["coveredBy"] == ["one word"]
    assert len(provider.calls) == 1


def test_clauses_are_cached_for_each_definition_and_failures_are_not(client, provider):
    suite_id = saved(client)

    def state(**options):
        report = client.evals.suites.get_coverage(suite_id, **options)
        assert report["summary"]["toolsTotal"] == 1
        flags = report["inventoryDegraded"], report["inventoryRefreshed"]
        return *flags, len(report["instructions"])

    assert state(cached=True) == (True, False, 0)
    assert not provider.calls
    for bad in (Fail(400), "prose", '{"clauses": [{"clause": "x", "polarity": []}]}', "{}"):
        provider.script(bad)
        assert state() == (True, False, 0)
    provider.script([listing(REFUND, RIVALS), listing(FRENCH)])
    assert state() == (False, True, 2)
    assert state() == state(cached=True) == (False, False, 2)
    client.agents.ensure(agent(FRENCH))
    assert state() == (False, True, 1)


def test_a_flow_includes_the_agents_that_it_runs(client, provider):
    steps = [
        {"type": "tool-call", "toolId": "lookup"},
        {"type": "tool-call", "toolId": "retired", "enabled": False},
        {"type": "execute-agent", "agentId": "helper"},
    ]
    flow_id = client.flows.ensure(define_flow(name="f", steps=steps))["flowId"]
    suites = client.evals.suites
    suite_id = suites.create("s", flow_id=flow_id)["id"]
    with pytest.raises(ConfigError, match="evalgate agents ensure"):
        suites.get_coverage(suite_id)
    for prompt in (REFUND, FRENCH):
        client.agents.ensure(agent(prompt))
        report = suites.get_coverage(suite_id)
        assert [tool["name"] for tool in report["tools"]] == ["lookup", "refund"]
        assert prompt in provider.calls[-1].text


def test_an_agent_given_as_an_object_has_the_tools_that_the_gate_last_saw(client):
    suite = define_eval(target=agent(), cases=[Case("a", expect=[called_tool("refund")])])
    suite_id = client.evals.ensure(suite)["suiteId"]

    def known():
        report = client.evals.suites.get_coverage(suite_id)
        return [tool["name"] for tool in report["tools"]], len(report["instructions"])

    assert known() == (["refund"], 0)
    assert "agents ensure" in client.evals.suites.get_coverage(suite_id)["inventoryProblem"]
    client.agents.ensure(agent())
    assert known() == (["refund"], 3)
    client.evals.ensure(define_eval(target=agent(tools=["search"]), cases=suite.cases))
    assert known() == (["search"], 0)
    client.agents.ensure(agent(tools=["search", "newest"]))
    assert known() == (["search", "newest"], 3)


@pytest.mark.slow
def test_the_command_reads_the_agent_in_a_suite_file(project, provider):
    project.suite(SUITE_FILE)
    assert project.cli("ensure").code == 0
    keyless = project.cli("suites", "coverage", "support")
    assert keyless.code == 0, keyless.output
    for text in ("Tools: 1 of 2", "covered  refund  (pays)", "GAP      search", "OPENAI_API_KEY"):
        assert text in keyless.output

    provider.script(listing(f"{RIVALS}\x1b[2J {KEYS['openai']}"))
    done = project.cli("suites", "coverage", "support", env=provider.env("openai"))
    assert f"GAP      {RIVALS}" in done.output
    assert "\x1b" not in done.output
    assert KEYS["openai"] not in done.output


@pytest.mark.slow
def test_the_vendors_client_reads_coverage(serve, provider, database_url):
    odd = "Say \x00 and \ud800"
    provider.script(listing(RIVALS, odd))
    server = serve(db=database_url, env=provider.env("openai"), args=["--no-worker"])
    with Client(server.url, server.key) as client:
        suite_id = saved(client, [Case("a", expect=[called_tool("refund")])])
        assert client.evals.suites.get_coverage(suite_id, cached=True)["inventoryDegraded"]
    evals = RuntypeClient(api_key=server.key, base_url=server.url).api.evals
    report = evals.get_eval_suite_coverage(suite_id)
    assert report.inventory_refreshed
    assert (report.tools[0].covered_by, report.instructions[0].polarity) == (["a"], "should_not")
    assert evals.get_eval_suite_coverage(suite_id).instructions == report.instructions

    path = f"/v1/eval/suites/{suite_id}/coverage"
    with server.http(server.make_key(scopes=["EVALS:READ"])) as reader:
        assert reader.get(path).status_code == 403
        assert reader.get(f"{path}?cached=true").json()["summary"]["instructionsTotal"] == 2
    with server.http(server.make_key(account="other")) as stranger:
        assert stranger.get(path).status_code == 404
    assert len(provider.calls) == 1


@pytest.mark.slow
def test_a_real_model_lists_clauses(project, local_model):
    project.suite(SUITE_FILE)
    assert project.cli("ensure").code == 0
    args = ("suites", "coverage", "support", "--json", "--judge-model", local_model.name("openai"))
    env = local_model.env("openai") | {"EVALGATE_TIMEOUT": "500"}
    done = project.finish(project.start(*args, env=env), timeout=600)
    report = json.loads(done.stdout)
    assert not report["inventoryDegraded"], report["inventoryProblem"]
    assert report["instructions"]
