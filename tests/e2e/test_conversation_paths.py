"""A conversation is one run for baselines, regrade, resume, audit, capture and saved suites."""

import json
import re

import pytest
from support.browser import chromium, sign_in, watched_page
from support.dashboard import signed_in
from support.provider import MODELS, Say, user_says, verdict

from evalgate import Case, Client, Turn, called_tool, contains, judge, simulated_user
from evalgate.schema.refusals import Invalid

APP = """
from pathlib import Path
from evalgate import Unavailable, record_context, tool

def note(what):
    with open("calls.log", "a") as log: log.write(what + "\\n")

@tool
def pay(order):
    note("really paid")
    return f"receipt {order}"

said = {}

def desk(message, session_id):
    note(message)
    said[session_id] = message
    if message == "boom": raise ValueError("boom")
    if message == "line" and Path("down").exists(): raise Unavailable("no line")
    if message == "find": record_context([{"id": "a", "text": "A passage."}])
    return pay(message[4:]) if message.startswith("pay ") else "heard " + message
"""


def write(project, cases, options=""):
    project.write("app.py", APP)
    project.env["PYTHONDONTWRITEBYTECODE"] = "1"
    listed = ", ".join(f"Case({name!r}, {given})" for name, given in cases.items())
    project.suite(
        "from app import desk, said\n"
        f"suite = define_eval(name='talk', target=desk, cases=[{listed}], {options})"
    )


def calls(project):
    log = project.root / "calls.log"
    lines = log.read_text().splitlines() if log.exists() else []
    log.unlink(missing_ok=True)
    return lines


def saying(first, second, more=""):
    return f"turns=[Turn('one', expect=[{first}]), Turn('two', expect=[{second}]){more}]"


@pytest.mark.slow
def test_a_baseline_pairs_graders_turn_by_turn(project):
    wrong, right = "contains('x')", "contains('heard')"
    cases = dict.fromkeys(("same", "grown", "moved"), saying(wrong, right))
    cases = {n: f"variables={{'id': {n!r}}}, {given}" for n, given in cases.items()}
    write(project, cases | {"sound": saying(right, right)}, "graders=[contains('two')]")
    assert project.cli("run", "--virtual", "--json", "main.json").code == 1
    cases["grown"] = cases["grown"].replace(wrong, f"no_error(), {wrong}")
    cases["moved"] = "variables={'id': 'moved'}, " + saying(right, wrong)
    write(project, cases | {"sound": saying(right, right)}, "graders=[contains('two')]")

    done = project.gate("--baseline", "main.json")

    assert [name for name, case in done.cases.items() if case["blocking"]] == ["moved"]
    assert 'not graded by contains("x") in turn 2' in done.output


@pytest.mark.slow
def test_a_known_error_excuses_nothing_new_in_the_turns_before_it(project):
    suite = """
    import os
    def desk(message, fault):
        now = os.environ.get("CHANGED") and fault
        if (message == "three" and now != "mended") or (message, now) == ("two", "sooner"):
            raise ValueError("boom")
        return "wrong" if (message, now) in [("one", "miss"), ("three", "mended")] else message

    turns = [Turn(said, expect=[contains(said)]) for said in ("one", "two", "three")]
    faults = ["none", "miss", "sooner", "mended"]
    cases = [Case(fault, variables={"fault": fault}, turns=turns) for fault in faults]
    sound = Case("sound", variables={"fault": ""}, turns=turns[:2])
    suite = define_eval(target=desk, cases=[*cases, sound])
    """
    project.suite(suite)
    assert project.cli("run", "--virtual", "--json", "main.json").code == 1

    done = project.gate("--baseline", "main.json", env={"CHANGED": "1"})

    blocking = [name for name, case in done.cases.items() if case["blocking"]]
    assert blocking == ["miss", "sooner", "mended"]
    assert '  turn 3: ValueError: boom\n  turn 1: contains("one")\n' in done.output


@pytest.mark.slow
def test_a_regrade_grades_the_stored_turns(project, provider):
    provider.script(lambda call: user_says("bye", done=True))
    project.env |= provider.env("openai")
    heard = "contains('heard')"
    expecting = "turns=['one', Turn('two', expected={!r}, expect=[matches_expected()])]"
    user = "user=simulated_user({!r}), expect=[contains('bye')]"
    before = {
        "regraded": saying(heard, heard),
        "added": "turns=['pay 1', 'two'], expect=[no_error()]",
        "expected": expecting.format("wrong"),
        "reworded": saying(heard, heard),
        "longer": saying(heard, heard),
        "broke": "turns=['one', 'boom', 'three'], expect=[no_error()]",
        "simulated": user.format("Leave."),
        "other goal": user.format("Leave."),
    }
    write(project, before)
    assert project.gate(stored=True).code == 1
    calls(project)
    provider.calls.clear()
    write(
        project,
        before
        | {
            "regraded": saying("contains('two')", heard),
            "added": "turns=[Turn('pay 1', expect=[called_tool('pay')]), "
            "Turn('two', expect=[not_called_tool('pay')])]",
            "expected": expecting.format("heard two"),
            "reworded": saying(heard, heard).replace("two", "too"),
            "longer": saying(heard, heard, ", 'three'"),
            "broke": f"turns=[Turn('one', expect=[{heard}]), 'boom', "
            f"Turn('three', expect=[{heard}])]",
            "other goal": user.format("Stay."),
        },
    )

    done = project.cli("regrade", "--json", "report.json")

    assert done.statuses == {
        **dict.fromkeys(("added", "expected", "simulated"), "passed"),
        **dict.fromkeys(("reworded", "longer", "other goal"), "undecided"),
        "regraded": "failed",
        "broke": "errored",
    }
    assert (calls(project), provider.calls) == ([], [])
    assert "its turns, user, input or mocks have changed" in done.cases["longer"]["error"]
    assert [each["passed"] for each in done.cases["broke"]["outcomes"]] == [True, False]
    assert "  > 1 user:      one\n" in done.output


@pytest.mark.slow
def test_a_resumed_run_keeps_a_finished_conversation_and_restarts_a_broken_one(project):
    cut = "turns=['hello', 'line'], expect=[no_error()]"
    write(project, {"kept": saying("contains('x')", "no_error()"), "cut": cut})
    (project.root / "down").touch()
    assert project.gate(stored=True).statuses == {"kept": "failed", "cut": "undecided"}
    (project.root / "down").unlink()
    calls(project)

    done = project.gate("--resume", "--html", "page.html", stored=True)

    assert done.statuses == {"kept": "failed", "cut": "passed"}, done.output
    assert calls(project) == ["hello", "line"]
    assert "  > 1 user:      one\n" in done.output
    assert (project.root / "page.html").read_text().count('-turn-1" class="bad"') == 1


@pytest.mark.slow
def test_an_audit_breaks_every_turn(project, provider):
    provider.script(lambda call: verdict("pass" if "heard judged" in call.text else "fail"))
    write(
        project,
        {
            "text": "turns=[Turn('one', expect=[contains('one')]), 'a']",
            "call": "turns=[Turn('pay 1', expect=[called_tool('pay')]), 'b']",
            "ranked": "turns=[Turn('find', expected=['a'], expect=[mrr().at_least(1)]), 'c']",
            "judged": "turns=[Turn('judged', expect=[no_error(), judge('It hears.')]), 'd']",
            "coded": "turns=[Turn('one', expect=[check(lambda run: 'one' in run.text)]), 'f']",
            "state": "turns=[Turn('one', expect=[check(lambda r: said[r.session_id] == 'one')]), "
            "'g']",
            "weak": "turns=[Turn('one', expect=[no_error()]), 'e']",
        },
    )
    done = project.cli("audit", "--json", "report.json", env=provider.env("openai"))

    assert done.code == 1, done.output
    caught = {
        name: {each["name"]: each["objectors"] for each in case["mutations"] if each["objectors"]}
        for name, case in done.cases.items()
    }
    outputs = ("emptyOutput", "refusal", "otherOutput")
    assert caught["text"] == {name: ['turn 1: contains("one")'] for name in outputs}
    assert caught["call"] == {"noToolCalls": ['turn 1: called_tool("pay")']}
    assert caught["ranked"] == {"noContext": ["turn 1: mrr().at_least(1)"]}
    assert caught["judged"] == {name: ['turn 1: judge("It hears.")'] for name in outputs}
    others = {name: status for name, status in done.statuses.items() if status != "sound"}
    assert others == {"state": "undecided", "weak": "weak"}


def execution_of(project, name):
    return re.search(r"execution: (\w+)", project.cli("show", "last", "-k", name).stdout)[1]


@pytest.mark.slow
def test_a_captured_conversation_replays_its_turns_with_no_model_or_real_tool(project, provider):
    provider.script(lambda call: user_says("pay 2", done=True))
    cases = {"live": "turns=['pay 1', 'thanks'], user=simulated_user('Pay for 2.')"}
    write(project, cases, "graders=[contains('receipt')]")
    assert project.gate(stored=True, env=provider.env("openai")).code == 0
    run = execution_of(project, "live")
    assert "3 turns; the default is --at 3" in project.cli("suites", "preview", run).stdout

    whole = project.cli("suites", "capture", "talk", run, "--name", "whole")
    project.cli("suites", "capture", "talk", run, "--name", "start", "--at", 1)
    refused = project.cli("suites", "capture", "talk", run, "--at", 4)
    project.cli("suites", "export", "talk", "captured.json")

    assert "with 3 turns and 2 mocks" in whole.stdout, whole.output
    assert (refused.code, "from 1 to 3" in refused.output) == (2, True)
    inputs = [case["input"] for case in json.loads((project.root / "captured.json").read_text())]
    assert [each["turns"] for each in inputs] == [["pay 1", "thanks", "pay 2"], ["pay 1"]]
    assert [[mock["output"] for mock in each["toolMocks"]] for each in inputs] == [
        ["receipt 1", "receipt 2"],
        ["receipt 1"],
    ]
    calls(project)
    done = project.gate("--case", "whole", "--case", "start", stored=True)
    assert done.statuses == {"whole": "passed", "start": "passed"}, done.output
    assert "really paid" not in calls(project)


AGENT = f"""
from app import pay
clerk = define_agent(name="clerk", model={MODELS["openai"]!r}, tools=[pay], system_prompt="Pay.")
suite = define_eval(name="talk", target=clerk, cases=[Case("live", turns=[
    Turn("hello", expect=[judge("It greets.")]), Turn("settle", expect=[called_tool("pay")]),
])])
"""


@pytest.mark.slow
def test_an_agents_conversation_is_covered_reviewed_and_captured(project, provider, monkeypatch):
    def reply(call):
        if call.is_judge:
            return verdict("pass")
        asks = "settle" in call.text and not call.tool_results
        return Say(calls=[("pay", {"order": "1"})]) if asks else f"{len(call.tool_results)} paid"

    provider.script(reply)
    project.env |= provider.env("openai")
    project.write("app.py", APP)
    project.suite(AGENT)
    first = project.gate(stored=True)
    assert first.code == 0, first.output
    assert "covered  pay" in project.cli("suites", "coverage", "talk", "--cached").stdout

    monkeypatch.chdir(project.root)
    with Client() as client:
        (case,) = client.evals.get_run_scores(first.report["suites"][0]["runId"])["cases"]
        assert [outcome["turn"] for outcome in case["outcomes"]] == [1, 2]
        client.evals.review_score(case["outcomes"][0]["scoreId"], "agree")
    assert "judge agreement: 1/1" in project.cli("suites", "show", "talk").stdout
    exported = project.cli("suites", "export-reviews", "talk", "labels.json")
    assert exported.code == 0, exported.output
    (labelled,) = json.loads((project.root / "labels.json").read_text())
    assert labelled["input"]["variables"]["output"] == "0 paid"

    grader = json.dumps(called_tool("pay").wire)
    run = execution_of(project, "live")
    project.cli("suites", "capture", "talk", run, "--name", "again", "--grader", grader)
    calls(project)
    assert project.gate("--case", "again", stored=True).statuses == {"again": "passed"}
    assert calls(project) == []


ADDED = Case(
    "added",
    variables={"shop": "Acme"},
    turns=["one", Turn("two\r\n<b>", expected="2", expect=[contains("two").soft(), judge("Ok.")])],
    user=simulated_user("Leave.", persona="curt", model=MODELS["openai"], max_turns=3),
)
INPUT = {
    "variables": {"shop": "Acme"},
    "turns": [
        "one",
        {
            "message": "two\r\n<b>",
            "expect": [contains("two").soft().wire, judge("Ok.").wire],
            "expected": {"text": "2"},
        },
    ],
    "user": {"goal": "Leave.", "persona": "curt", "model": MODELS["openai"], "maxTurns": 3},
}


@pytest.mark.slow
def test_a_saved_conversation_loses_nothing(project, serve):
    server = serve()
    project.env |= {"EVALGATE_URL": server.url, "EVALGATE_API_KEY": server.key}
    write(project, {"first": "turns=['<i>one', Turn('pay 1', expect=[not_called_tool('pay')])]"})
    (suite,) = project.gate(stored=True).report["suites"]
    suite_id = suite["suiteId"]

    with Client(url=server.url, api_key=server.key) as client, signed_in(server) as visitor:
        suites = client.evals.suites
        (case,) = suites.add_cases(suite_id, [ADDED])["cases"]
        assert case["input"] == INPUT
        given = {"turns": ADDED.turns, "user": ADDED.user}
        suites.update_case(suite_id, case["id"], input=given)
        variables = json.dumps({"variables": INPUT["variables"]})
        assert project.cli("suites", "edit-case", "talk", "added", "--input", variables).code == 0

        with chromium() as browser, watched_page(browser) as form:
            sign_in(form, server)
            form.goto(f"{server.url}/suites/{suite_id}/cases/{case['id']}")
            form.get_by_label("Tags").fill("kept")
            with form.expect_navigation():
                form.get_by_role("button", name="Save").click()
        pulled = client.evals.pull("talk")["definition"]["cases"][1]
        assert (pulled["input"], pulled["tags"]) == (INPUT, ["kept"])

        listed = visitor.get(f"/suites/{suite_id}/cases").text
        for text in ("&lt;i&gt;one", "2 graders on turns", "Leave."):
            assert text in listed
        run = f"/suite-runs/{suite['runId']}"
        assert "turn 2: not_called_tool" in visitor.get(run).text
        page = visitor.get(f"{run}/case?position=0").text
        assert 'id="turn-2" class="bad"' in page
        assert "<i>one" not in page
        inspected = re.search(r'href="(/runs/\w+)"', page)[1]
        assert 'id="turn-2"' in visitor.get(inspected).text
        assert "Turns to keep" in visitor.get(f"{inspected}/capture").text

    for file in ("cases.yaml", "cases.jsonl"):
        assert project.cli("suites", "export", "talk", file).code == 0
        assert "1 case unchanged" in project.cli("suites", "export", "talk", file).stdout
        project.cli("suites", "delete-case", "talk", "added")
        added = project.cli("suites", "add-cases", "talk", file, "--json")
        assert json.loads(added.stdout)["cases"][0]["input"] == INPUT


def ensured(backend):
    graders = [contains("a").wire]
    case = {"name": "talk", "input": {"turns": ["one", {"message": "two", "expect": graders}]}}
    definition = {"name": "s", "target": {"flow": "bot"}, "cases": [case | {"expect": []}]}
    return backend.ensure(definition)["suiteId"]


@pytest.mark.slow
def test_a_conversation_is_refused_for_a_saved_target_that_cannot_take_a_turn(project):
    case = "Case('a', variables={'q': 1}, expect=[no_error()])"
    project.suite(f"suite = define_eval(name='s', target=lambda q: q, cases=[{case}])")
    project.write("cases.json", '[{"name": "b", "input": {"variables": {"q": 1}, "turns": ["a"]}}]')
    assert project.gate(stored=True).code == 0
    done = project.cli("suites", "add-cases", "s", "cases.json")
    assert (done.code, "could not receive a turn" in done.output) == (2, True), done.output


@pytest.mark.slow
def test_external_results_take_their_graders_turns(backend):
    run_id = backend.start_run(suiteId=ensured(backend))["runId"]
    turns = [{"message": said, "reply": "no", "finished": True} for said in ("one", "two")]

    def send(turns, **outcome):
        outcomes = [{"graderIndex": 0, "kind": "contains"} | outcome]
        result = {"case": "talk", "output": "no", "turns": turns, "outcomes": outcomes}
        backend.add_results(runId=run_id, results=[result])

    with pytest.raises(Invalid, match="grades turn 2"):
        send(turns, passed=False, turn=1)
    with pytest.raises(Invalid, match="has no turn 2"):
        send(turns[:1], passed=True)
    send(turns, passed=False)

    assert backend.finish_run(runId=run_id)["status"] == "failed"
    (attempt,) = backend.get_run(runId=run_id)["cases"][0]["attempts"]
    assert attempt["outcomes"][0]["turn"] == 2
    assert [each["message"] for each in attempt["dialogue"]] == ["one", "two"]
