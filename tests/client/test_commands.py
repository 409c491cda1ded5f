"""The commands, as a pipeline and a person type them."""

import json

import pytest
from support.provider import Fail, verdict

APP = """
    from evalgate import define_flow
    step = {"type": "template", "name": "route", "config": {"template": "%s: {{message}}"}}
    triage = define_flow(name="triage", steps=[step])
"""
SUITE = """
    suite = define_eval(
        target={"flow": "triage"},
        graders=[contains("finance")],
        cases=[Case("billing", variables={"message": "##[error] charged twice"})],
    )
"""


@pytest.mark.parametrize("source", ["flags", pytest.param("settings", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_the_two_line_pipeline_is_green_and_then_red(project, server, key, source):
    project.suite(SUITE)
    app, url = ["--app", "support"], ["--url", server.url]
    project.env["EVALGATE_API_KEY" if source == "flags" else "RUNTYPE_API_KEY"] = key
    if source == "settings":
        app = url = []
        project.write("pyproject.toml", '[tool.evalgate]\napps = ["support"]')
        project.env["EVALGATE_URL"] = server.url
    for team, result, code in (("finance", "created", 0), ("sales", "updated", 1)):
        project.write("support.py", APP % team)
        ensured = project.cli("flows", "ensure", *app, *url, program="runtype")
        assert (ensured.code, ensured.output) == (0, f"flow triage: {result}\n")
        ran = project.cli("eval", "run", "--junit", ".runtype/junit.xml", *url, program="runtype")
        assert ran.code == code, ran.output
        assert ("<failure" in (project.root / ".runtype/junit.xml").read_text()) == bool(code)
    with server.http(key) as http:
        assert len(http.get("/v1/eval/runs").json()["runs"]) == 2


@pytest.mark.slow
def test_nothing_to_ensure_is_misconfigured(project):
    project.write("support.py", APP % "finance")
    done = project.cli("agents", "ensure", "--app", "support")
    assert done.code == 2
    assert "no agent is defined in support" in done.stderr


@pytest.mark.slow
def test_a_saved_suite_does_not_pass_on_a_model_that_it_never_used(project):
    project.write("support.py", APP % "finance")
    project.suite(SUITE)
    for command in ("flows ensure --app support", "ensure", "suites run flow:triage"):
        assert project.cli(*command.split()).code == 0
    done = project.cli("suites", "run", "flow:triage", "--model", "openai:other")
    assert (done.code, "the target never read it" in done.output) == (2, True)
    assert "openai:other" not in project.cli("history").stdout


@pytest.mark.slow
def test_show_says_what_cut_a_run_short(project, provider):
    provider.script(Fail(401, "bad key"))
    project.env |= provider.env("openai")
    project.suite("""
        bot = define_agent(name="bot", model="openai:gpt-4o-mini", system_prompt="Help.")
        case = Case("a", variables={"message": "hi"}, expect=[no_error()])
        suite = define_eval(target={"agent": "bot"}, cases=[case])
    """)
    for command in ("agents ensure", "ensure"):
        assert project.cli(*command.split()).code == 0
    ran = project.cli("suites", "run", "agent:bot", "--mode", "batch", "--json")
    record = json.loads(ran.stdout)
    assert (ran.code, "OPENAI_API_KEY" in record["problem"]["message"]) == (2, True)
    assert "OPENAI_API_KEY" in project.cli("show", record["runId"]).stdout


@pytest.fixture(params=["local", "http"])
def say(request, project):
    if request.param == "http":
        project.env["EVALGATE_URL"] = request.getfixturevalue("server").url
        project.env["EVALGATE_API_KEY"] = request.getfixturevalue("key")

    def command(words, *more, code=0):
        done = project.cli(*words.split(), *more)
        assert done.code == code, done.output
        return done.output if code == 2 else done.stdout

    return command


@pytest.mark.slow
def test_a_suite_is_managed_by_name(project, say):
    project.write("support.py", APP % "finance")
    project.write("more.csv", "name,message\nrefund,money back\nspam,buy now\n")
    assert "would be created" in say("flows ensure --app support --dry-run")
    say("flows ensure --app support")
    assert json.loads(say("pull triage"))["definition"]["name"] == "triage"
    assert "Did you mean 'triage'" in say("pull triag", code=2)

    say("suites create smoke --flow triage --grader", '{"kind": "contains", "value": "back"}')
    assert "added 2 cases" in say("suites add-cases smoke more.csv")
    assert "spam" in say("suites run smoke", code=1)
    say("suites disable smoke spam")
    assert json.loads(say("suites run smoke --mode batch --json"))["totalCases"] == 1
    assert "2 (1 disabled)" in say("suites list")
    say("suites enable smoke spam")
    say("suites edit-case smoke spam --input", '{"variables": {"message": "come back"}}')
    say("suites run smoke")
    assert "Did you mean 'spam'" in say("suites delete-case smoke spa", code=2)
    say("suites delete-case smoke spam")
    say("suites update smoke --name renamed")
    assert "money back" in say("suites show renamed")
    say("suites delete renamed")
    assert json.loads(say("suites list --json"))["suites"] == []


@pytest.mark.slow
def test_a_replaced_case_is_restored(project, say):
    project.suite(SUITE)
    project.write("mine.json", '[{"name": "mine", "input": {}, "notes": "kept"}]')
    say("ensure")
    pulled = json.loads(say("pull flow:triage"))["definition"]
    assert pulled["cases"][0]["input"]["variables"]["message"] == "##[error] charged twice"
    say("suites add-cases flow:triage mine.json")
    project.suite(SUITE.replace("twice", "thrice"))
    assert "archived 1 case" in say("ensure --replace-all")
    assert "mine" in say("suites archived flow:triage")
    assert "restored 1 case" in say("suites restore flow:triage mine")


@pytest.mark.slow
def test_a_judge_is_reviewed(project, provider):
    provider.script(lambda call: verdict("pass"))
    project.env |= provider.env()
    project.suite(
        's = define_eval(name="s", target=lambda: "hi", cases=[Case("a", expect=[judge("Kind")])])'
    )
    run_id = project.gate(stored=True).report["suites"][0]["runId"]
    score_id = project.cli("suites", "review", run_id).stdout.splitlines()[1].split()[0]
    assert project.cli("suites", "review", score_id, "agree").stdout == f"{score_id}: agree\n"
    assert "judge agreement: 1/1" in project.cli("suites", "show", "s").stdout
