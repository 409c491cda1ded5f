"""Generated cases and their review, through each entry point."""

import asyncio
import json
import os
import subprocess
import time

import pytest
from runtype import RuntypeClient
from support.authoring import author, draft
from support.project import SCRIPTS
from support.provider import Fail

from evalgate import Client, contains, define_agent, tool
from evalgate.definitions.catalog import Catalog
from evalgate.pipeline.session import open_service
from evalgate.pipeline.settings import load_settings
from evalgate.schema.refusals import Conflict, Invalid, LimitReached, ModelFailed, NotFound
from evalgate.service.context import Caller
from evalgate.service.dispatch import perform
from evalgate.service.jobs import InlineQueue

NO_ERROR = {"kind": "no_error"}


@tool
def refund(order_id: str) -> str:
    """Refund an order."""
    return order_id


AGENT = define_agent(
    name="support", model="openai:gpt-4o-mini", system_prompt="Be brief.", tools=[refund]
)


def definition(target):
    case = {"name": "asks", "input": {"variables": {"message": "Hi there"}}, "expect": [NO_ERROR]}
    return {"name": "s", "target": target, "graders": [NO_ERROR], "cases": [case]}


@pytest.fixture
def environment(project, provider, monkeypatch):
    for name in os.environ.keys() - project.env.keys():
        monkeypatch.delenv(name)
    for name, value in provider.env("openai").items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(project.root)
    provider.script(author())


class Host:
    def __init__(self, root, db, runner):
        self.run, self.caller = runner.run, Caller()
        self.service = open_service(load_settings(root, db=db), Catalog(), InlineQueue)
        self.call("ensure_agent", name="support", definition=AGENT.definition)
        self.aim_at(definition({"agent": "support"}))

    def aim_at(self, suite):
        self.id = self.call("ensure_suite", name=suite["name"], definition=suite)["suiteId"]

    def call(self, operation, **request):
        return self.run(perform(self.service, self.caller, operation, request))

    def __call__(self, operation, **request):
        return self.call(operation, id=self.id, **request)

    def together(self, times, operation, **request):
        async def ask_all():
            asked = (
                perform(self.service, self.caller, operation, {"id": self.id} | request)
                for _ in range(times)
            )
            return await asyncio.gather(*asked, return_exceptions=True)

        return self.run(ask_all())


@pytest.fixture
def host(database_url, environment, tmp_path):
    with asyncio.Runner() as runner:
        opened = Host(tmp_path, database_url, runner)
        yield opened
        runner.run(opened.service.session.models.close())
        opened.service.store.close()


def test_only_new_runnable_gradeable_candidates_become_proposals(host, provider):
    good = draft("Refund 7\x00", "called_tool", "refund")
    good["check"] |= {"model": "openai:other", "judgeFlowId": "x"}
    unfit = [
        draft("vague"),
        draft("a", "code", "os.system"),
        draft("b", "called_tool", "unknown"),
        draft("c", criteria=""),
        draft("d", variables={"other": "d"}),
    ]
    provider.script(author(good, *unfit, draft(" hi  THERE"), good))
    reply = host("generate_cases", hint="angry customers")
    assert [reply[f"{kind}Count"] for kind in ("generated", "dropped", "duplicate")] == [8, 5, 2]
    [proposal] = reply["proposals"]
    assert proposal["source"] == "definition"
    assert proposal["suggestedGraders"] == [
        {"kind": "called_tool", "name": "refund"},
        {"kind": "ai", "criteria": "It answers briefly."},
    ]
    assert len(provider.calls) == 2
    assert "angry customers" in provider.calls[0].text
    assert host("get_suite")["caseCount"] == 1

    host("reject_proposal", proposalId=proposal["id"])
    provider.script(author(good))
    assert host("generate_cases", count=1)["duplicateCount"] == 1


def test_successive_calls_visit_the_whole_matrix(host):
    made = [p for _ in range(3) for p in host("generate_cases", count=10)["proposals"]]
    assert len({(p["sourceRefs"]["category"], p["sourceRefs"]["persona"]) for p in made}) == 30


def test_a_gap_is_exercised(host):
    made = host("generate_cases", gap={"toolName": "refund"})["proposals"]
    assert [p["source"] for p in made] == ["coverage_gap"] * 3
    assert {"kind": "called_tool", "name": "refund"} in made[0]["suggestedGraders"]
    for gap in ({"toolName": "refnud"}, {}, {"toolName": "refund", "instruction": "Be brief."}):
        with pytest.raises(Invalid, match="gap"):
            host("generate_cases", gap=gap)


@pytest.mark.slow
def test_a_flow_gets_its_variables_and_the_suite_its_expected_value(host, provider):
    step = {"type": "template", "name": "t", "config": {"template": "{{order.id}} {{note}}"}}
    host.call("ensure_flow", name="f", definition={"name": "f", "steps": [step]})
    flow_id = host.call("pull_flow", name="f")["flowId"]
    graders = [{"kind": "matches_expected"}]
    host.id = host.call("create_suite", name="t", flowId=flow_id, graders=graders)["id"]
    whole = draft("", variables={"order": '{"id": 7}', "note": "x"}, expected="7 x")
    provider.script(author(whole, whole | {"variables": {"note": "y"}}))
    [proposal] = host("generate_cases", count=2)["proposals"]
    assert proposal["proposedCase"]["input"] == {"variables": {"order": {"id": 7}, "note": "x"}}
    assert proposal["proposedCase"]["expected"] == {"text": "7 x"}


def test_a_proposal_that_cannot_run_is_not_accepted(host):
    [proposal] = host("generate_cases", count=1)["proposals"]
    needs_shop = define_agent(name="support", model="openai:gpt-4o", system_prompt="At {{shop}}.")
    host.call("ensure_agent", name="support", definition=needs_shop.definition)
    with pytest.raises(Invalid, match=r"cannot run.*shop"):
        host("accept_proposal", proposalId=proposal["id"])
    assert host("get_proposal", proposalId=proposal["id"]) == proposal
    assert host("get_suite")["caseCount"] == 1

    mended = {"input": {"variables": {"shop": "Acme", "message": "Hi"}}}
    accepted = host("accept_proposal", proposalId=proposal["id"], case=mended)
    assert accepted["case"]["input"] == mended["input"]


def test_a_proposal_is_accepted_once(host):
    first, second = host("generate_cases", count=2)["proposals"]
    replies = host.together(4, "accept_proposal", proposalId=first["id"])
    [won] = [reply for reply in replies if not isinstance(reply, Conflict)]
    case = won["case"]
    assert (case["name"], case["origin"]) == ("asks (2)", "generated")
    assert case["graders"] == [NO_ERROR, *first["suggestedGraders"]]
    assert won["proposal"]["acceptedCaseId"] == case["id"]
    assert host("get_drift")["drift"] == [{"name": "asks (2)", "change": "added"}]
    with pytest.raises(Conflict):
        host("reject_proposal", proposalId=first["id"])
    for edits, refusal in (({"name": "asks (2)"}, Conflict), ({"graders": []}, Invalid)):
        with pytest.raises(refusal):
            host("accept_proposal", proposalId=second["id"], case=edits)
    edited = host("accept_proposal", proposalId=second["id"], case={"name": "mine"})["proposal"]
    assert (edited["status"], edited["proposedCase"]) == ("edited_accepted", second["proposedCase"])
    with pytest.raises(NotFound):
        host("accept_proposal", proposalId="\x00")
    host.caller = Caller(account="other")
    with pytest.raises(NotFound):
        host("list_proposals")


def test_the_cap_holds_under_concurrent_calls_and_rolls(host, provider, monkeypatch):
    replies = host.together(5, "generate_cases", count=15)
    assert sum(len(r["proposals"]) for r in replies if not isinstance(r, LimitReached)) == 50
    assert host("list_proposals")["total"] == 50
    asked = len(provider.calls)
    with pytest.raises(LimitReached, match="50 new proposals"):
        host("generate_cases")
    assert len(provider.calls) == asked
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 86_401)
    assert len(host("generate_cases", count=1)["proposals"]) == 1


def test_a_failed_model_stores_nothing_and_gives_the_slot_back(host, provider):
    from evalgate.service.accounts.keys import authenticate, create_key

    store = host.service.store
    host.caller = authenticate(store, create_key(store, "default", (), 1))
    down = Fail(503, headers={"retry-after": "0"})
    for script in (down, "Sure!", '{"case1": {}}', [json.dumps({"case1": draft("a")}), "{}", "{}"]):
        provider.script(script)
        with pytest.raises(ModelFailed):
            host("generate_cases", count=1)
    assert host("list_proposals")["total"] == 0
    provider.script(author())
    assert len(host("generate_cases", count=1)["proposals"]) == 1
    with pytest.raises(LimitReached, match="daily limit"):
        host("generate_cases")


def test_a_missing_key_or_definition_is_named(host, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.delenv("OPENAI_BASE_URL")
    with pytest.raises(Invalid, match="OPENAI_API_KEY"):
        host("generate_cases")
    host.aim_at(definition({"flow": "code"}) | {"name": "other"})
    with pytest.raises(Invalid, match="no definition"):
        host("generate_cases")


def new_suite(client):
    agent_id = client.agents.ensure(AGENT).agent_id
    return client.evals.suites.create("s", agent_id=agent_id).id


@pytest.mark.slow
def test_the_command_line_walks_through_the_queue(environment, project, provider):
    with Client() as client:
        suites, suite_id = client.evals.suites, new_suite(client)
        done = project.cli("suites", "generate", "s", "--count", 5, env=provider.env("openai"))
        assert "5 proposals" in done.stdout, done.output
        typed = "a\nwhat\nr\ne\n\n{broken\n\n\ne\nmine\n\n\n\ns\n"
        command = [SCRIPTS / "evalgate", "suites", "triage", "s"]
        walked = subprocess.run(command, input=typed, capture_output=True, text=True, check=True)
        assert "2 accepted, 1 rejected, 2 waiting" in walked.stdout
        assert "must be JSON" in walked.stderr
        assert [case.name for case in suites.get(suite_id).cases] == ["asks", "mine"]
        one, other = suites.list_proposals(suite_id, status="proposed").proposals
        accepted = suites.accept_proposal(suite_id, one.id, case={"expect": [contains("x")]})
        assert accepted.case.graders == [{"kind": "contains", "value": "x"}]
        assert suites.reject_proposal(suite_id, other.id).proposal.status == "rejected"


@pytest.mark.slow
def test_the_vendors_client_drives_the_queue(environment, serve, provider):
    server = serve(env=provider.env("openai"), args=["--no-worker"])
    with Client(server.url, server.key) as client:
        suite_id = new_suite(client)
    evals = RuntypeClient(api_key=server.key, base_url=server.url).api.evals
    made = evals.generate_eval_case_proposals(suite_id, gap={"instruction": "Be brief."})
    first, second, third = (proposal.id for proposal in made.proposals)
    assert evals.accept_an_eval_case_proposal(suite_id, first).proposal.status == "accepted"
    mine = {"name": "mine", "input": {"variables": {"message": "Hello"}}}
    assert evals.accept_an_eval_case_proposal(suite_id, second, case=mine).case["name"] == "mine"
    assert evals.reject_an_eval_case_proposal(suite_id, third).proposal.status == "rejected"
    page = evals.list_eval_case_proposals(suite_id, status="edited_accepted", limit="1")
    assert ([proposal.id for proposal in page.proposals], page.total) == ([second], 1)


@pytest.mark.slow
def test_a_real_model_gives_valid_replies(local_model, environment, monkeypatch):
    model = local_model.name("openai")
    for name, value in (local_model.env("openai") | {"EVALGATE_JUDGE_MODELS": model}).items():
        monkeypatch.setenv(name, value)
    with Client() as client:
        reply = client.evals.suites.generate_cases(new_suite(client), count=1)
    assert (reply.model, reply.generated_count) == (model, 1)
    assert len(reply.proposals) + reply.dropped_count == 1


def test_cases_are_listed_by_page_state_and_search(host):
    names = ["50%_off", "500 off", "nul\x00\ud800"]
    added = host("add_cases", cases=[{"name": name} for name in names])["cases"]
    disabled = host("update_case", caseId=added[1]["id"], enabled=False)
    assert host("get_case", caseId=disabled["id"]) == disabled

    def listed(**request):
        page = host("list_cases", **request)
        return [case["name"] for case in page["cases"]], page["total"]

    assert listed(limit=2, offset=1) == (names[:2], 4)
    assert listed(search="0%_OFF") == (names[:1], 1)
    assert listed(search="l\x00") == (names[2:], 1)
    assert listed(state="disabled") == (["500 off"], 1)
    assert listed(state="archived") == ([], 0)


def mocked_suite():
    suite = definition({"agent": "support"}) | {"recordedToolMode": "continue"}
    suite["cases"][0]["input"]["toolMocks"] = [{"toolName": "refund", "output": "done"}]
    return suite


def test_a_suite_of_replays_is_proposed_cases_with_mocks(host, provider):
    host.aim_at(mocked_suite())
    provider.script(author(draft("a", toolResults={"refund": '{"id": 7}'}), draft("b")))
    proposed = host("generate_cases", count=2)["proposals"]
    assert [each["proposedCase"]["input"]["toolMocks"] for each in proposed] == [
        [{"toolName": "refund", "output": {"id": 7}}],
        [{"toolName": "refund", "output": "done"}],
    ]


def test_a_case_added_to_a_suite_of_replays_is_one_when_run_by_id(host):
    host.aim_at(mocked_suite())
    host("add_cases", cases=[{"name": "bare", "input": {"variables": {"message": "Hi"}}}])
    with pytest.raises(Invalid, match=r"bare. is a replay"):
        host("run_suite", mode="batch", selection={"names": ["bare"]})
    [exported] = host("export_cases")["cases"]
    assert exported["definition"]["input"]["toolMocks"] == []
