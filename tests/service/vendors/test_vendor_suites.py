"""The unmodified runtype-sdk, against a real server."""

import pytest
from runtype import RuntypeClient

pytestmark = pytest.mark.slow

HI = {"kind": "contains", "value": "hi"}


@pytest.fixture(scope="module")
def client(module_serve):
    server = module_serve(args=["--no-worker"])
    return RuntypeClient(api_key=server.key, base_url=server.url)


def test_a_suite_is_ensured_and_pulled(client):
    ensure = client.api.evals.ensure_eval_suite_config_as_code_converge
    case = {"name": "a", "input": {"variables": {"q": 1}}, "expect": [HI]}
    wanted = {"name": "ensured", "target": {"flow": "bot"}, "cases": [case]}
    assert ensure(name="ensured", content_hash="0" * 64).result == "definitionRequired"
    created = ensure(name="ensured", definition=wanted)
    assert created.result == "created"
    assert ensure(name="ensured", content_hash=created.content_hash).result == "unchanged"
    pulled = client.api.evals.pull_eval_suite_definition_config_as_code(name="ensured")
    assert (pulled.content_hash, pulled.last_modified_source) == (created.content_hash, "sdk")
    assert ensure(name="ensured", definition=pulled.definition).result == "unchanged"


def test_an_agent_is_ensured_and_pulled(client):
    agent = {"name": "helper", "config": {"model": "openai:gpt-5-mini", "systemPrompt": "Help."}}
    ensure = client.api.agents.ensure_agent_config_as_code_converge
    assert ensure(name="helper", definition=agent, dry_run=True).changes == "create"
    created = ensure(name="helper", definition=agent)
    assert client.agents.ensure(agent)["result"] == "unchanged"
    pulled = client.api.agents.pull_agent_definition_config_as_code(name="helper")
    assert (pulled.agent_id, pulled.definition.config.system_prompt) == (created.agent_id, "Help.")


def test_a_flow_gets_a_suite_that_is_managed_by_id(client):
    evals, flows = client.api.evals, client.api.flows
    steps = [{"type": "template", "name": "say", "config": {"template": "hi"}}]
    flow = flows.ensure_flow_config_as_code_converge(
        name="greeter", definition={"name": "greeter", "steps": steps}, version={"label": "v1"}
    )
    assert flows.pull_flow_definition_config_as_code(name="greeter").version_id == flow.version_id

    suite = evals.create_eval_suite(
        name="smoke", flow_id=flow.flow_id, graders=[HI], cases=[{"name": "a", "notes": "first"}]
    )
    assert (suite.target_name, suite.cases[0].notes) == ("greeter", "first")
    (case,) = evals.add_eval_cases(suite.id, cases=[{"name": "b", "expected": {"text": "x"}}]).cases
    assert not evals.update_eval_case(suite.id, case.id, enabled=False).enabled
    assert evals.update_eval_suite(suite.id, description="quick").enabled_case_count == 1
    assert [s.id for s in evals.list_eval_suites(flow_id=flow.flow_id).suites] == [suite.id]
    assert evals.delete_eval_case(suite.id, case.id).success
    assert evals.get_eval_suite(suite.id).case_count == 1
    assert evals.delete_eval_suite(suite.id).success
    assert evals.list_eval_suites(flow_id=flow.flow_id, limit="5", offset="0").total == 0
