import pytest
from support.stored import Blocking, definition

from evalgate import define_agent, define_flow
from evalgate.schema.refusals import Conflict, Invalid, NotFound
from evalgate.service.suites.snapshots import saved_targets


@pytest.fixture
def api(tmp_path, database_url):
    with Blocking(tmp_path, database_url) as backend:
        yield backend


def flow(text):
    step = {"type": "template", "name": "say", "config": {"template": text}}
    return define_flow(name="bot", steps=[step])


def test_a_flow_keeps_its_id_and_every_version(api):
    flow_id = api.get_suite(id=api.ensure(definition("a"))["suiteId"])["flowId"]
    with pytest.raises(NotFound):
        api.pull_flow(name="bot")
    one, two = flow("one"), flow("two")
    assert api.ensure_flow(name="bot", contentHash=one.content_hash) == {
        "result": "definitionRequired"
    }
    replies = [api.ensure_flow(name="bot", definition=f.definition) for f in (one, one, two, one)]
    assert [r["result"] for r in replies] == ["created", "unchanged", "updated", "updated"]
    assert {r["flowId"] for r in replies} == {flow_id}
    assert replies[0]["versionId"] == replies[3]["versionId"] != replies[2]["versionId"]
    assert api.ensure_flow(name="bot", contentHash=one.content_hash) == replies[1]
    assert api.pull_flow(name="bot")["definition"] == one.definition

    with api.backend._service.store.read() as connection:
        for pin, expected in ((two.content_hash, two), ("unknown\0", one)):
            (saved,) = saved_targets(connection, "default", {"flow:bot": pin})
            assert saved["definition"] == expected.definition


def test_a_plan_names_what_would_change_and_guards_the_converge(api):
    def ensure(prompt, **options):
        agent = define_agent(name="helper", model="openai:gpt-5-mini", system_prompt=prompt)
        return api.ensure_agent(name="helper", definition=agent.definition, **options)

    assert ensure("one", dryRun=True)["changes"] == "create"
    ensure("one")
    assert ensure("one", dryRun=True)["changes"] == "none"
    plan = ensure("two", dryRun=True)
    assert (plan["changes"], plan["changedKeys"]) == ("update", ["config.systemPrompt"])
    assert ensure("two", expectedRemoteHash=plan["remoteHash"])["result"] == "updated"
    with pytest.raises(Conflict):
        ensure("three", expectedRemoteHash=plan["remoteHash"])


def test_a_code_flow_is_registered_by_name_and_a_bad_one_is_not(api):
    with pytest.raises(Invalid) as caught:
        api.ensure_flow(name="bad", definition={"name": "bad", "steps": [{"type": "crawl"}]})
    assert caught.value.details[0]["path"].startswith("definition.steps[0]")
    code = {"name": "bot", "external": True}
    api.ensure_flow(name="bot", definition=code)
    assert [target["definition"] for target in api.list_targets()["targets"]] == [code]
    pulled = api.pull_flow(name="bot")["definition"]
    assert api.ensure_flow(name="bot", definition=pulled)["result"] == "unchanged"
