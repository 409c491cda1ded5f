"""A threshold fails a suite of passing cases in the client, the commands and the dashboard."""

import html

import pytest
from support.dashboard import signed_in

from evalgate import Case, Client, accuracy, define_eval, define_flow, label, recall

ECHO = define_flow(
    name="echo", steps=[{"type": "template", "name": "say", "config": {"template": "{{say}}"}}]
)
MARKUP = "<img src=x>"
CASES = [
    Case("found", variables={"say": "fraud"}, expected="fraud"),
    Case("lost", variables={"say": MARKUP}, expected="fraud"),
    Case("fine", variables={"say": "ok"}, expected="ok"),
]
TEXT = 'recall("fraud").at_least(0.9)'
MISSED = [{"label": TEXT, "value": 0.5, "status": "failed"}]


def suite(target):
    thresholds = [recall("fraud").at_least(0.9)]
    return define_eval(
        name="triage", target=target, cases=CASES, graders=[label()], thresholds=thresholds
    )


def test_every_way_to_run_a_suite_gives_its_thresholds(client):
    client.flows.ensure(ECHO)
    evals, named = client.evals, suite({"flow": "echo"})
    here, there = evals.run_suite(suite(lambda say: say)), evals.run_suite(named)
    for reply in (
        here,
        there,
        evals.get_run_scores(here.run_id),
        evals.run_suite(definition=named),
        evals.run_suite(suite_id=there.suite_id),
        evals.suites.run(there.suite_id, mode="batch", wait=True),
    ):
        assert (reply.status, reply.passed_cases, reply.thresholds) == ("failed", 3, MISSED)
        assert reply["confusion"] == {"fraud": {"fraud": 1, MARKUP: 1}, "ok": {"ok": 1}}


def test_added_cases_and_edits_cannot_lift_the_checkout_over_its_threshold(client):
    client.flows.ensure(ECHO)
    for written in (suite(lambda say: say), suite({"flow": "echo"})):
        suite_id = client.evals.ensure(written, replace_all=True).suite_id
        easy = [Case(f"easy {n}", variables={"say": "fraud"}, expected="fraud") for n in range(9)]
        client.evals.suites.add_cases(suite_id, easy)
        client.evals.suites.update(suite_id, thresholds=[accuracy().at_least(0.1)])
        reply = client.evals.run_suite(written)
        assert (reply.status, reply.total_cases, reply.thresholds) == ("failed", 12, MISSED)
        assert client.evals.get_run_scores(reply.run_id).thresholds == MISSED


def test_the_dashboard_says_why_a_run_failed(server, key, clean_folder):
    with Client(server.url, key) as client:
        saved = client.evals.suites.create(
            "triage",
            flow_id=client.flows.ensure(ECHO).flow_id,
            graders=[label()],
            thresholds=[recall("fraud").at_least(0.9)],
            cases=CASES,
        )
        run_id = client.evals.suites.run(saved.id).run_id
    with signed_in(server, key) as browser:
        compared = f"/compare?base={run_id}&head={run_id}"
        for path in ("/suites", f"/suites/{saved.id}", compared, f"/suite-runs/{run_id}"):
            page = browser.get(path).text
            assert TEXT in html.unescape(page), path
            assert "lost" in page
            assert MARKUP not in page
    assert MARKUP in html.unescape(page)


@pytest.mark.slow
def test_the_commands_read_a_stored_threshold_back(project):
    project.suite("""
        import os

        def words(run):
            return len(run.text.split())

        echo = define_flow(
            name="echo",
            steps=[{"type": "template", "name": "say", "config": {"template": "{{say}}"}}],
        )
        suite = define_eval(
            name="wordy",
            target={"flow": "echo"},
            cases=[Case("short", variables={"say": "a"}), Case("long", variables={"say": "a b c"})],
            graders=[metric("words", words)],
            thresholds=[mean("words").at_least(3)],
        )
    """)
    text = 'mean("words").at_least(3)'
    run_id = project.gate(stored=True).report["suites"][0]["runId"]
    by_id = project.cli("suites", "run", "wordy")
    assert by_id.code == 1, by_id.output
    assert text in by_id.stdout
    for command in (["history"], ["show", run_id], ["suites", "list"], ["suites", "show", "wordy"]):
        assert text in project.cli(*command).stdout, command
    assert 'metric("words") = 3' in project.cli("show", run_id, "-k", "long").stdout

    again = project.gate("--baseline", run_id)
    assert again.code == 1, again.output
    change = again.report["suites"][0]["comparison"]["metrics"]["words"]
    assert (change["before"], change["after"], change["count"]) == (2, 2, 2)

    lower = '{"measure": "mean", "name": "words", "atLeast": 2}'
    assert project.cli("suites", "update", "wordy", "--threshold", lower).code == 0
    assert project.cli("suites", "run", "wordy").code == 0
    assert project.gate(stored=True).code == 1


@pytest.mark.slow
def test_the_server_and_the_pipeline_agree_wherever_the_target_runs(project, server, key):
    project.suite("""
        echo = define_flow(
            name="echo",
            steps=[{"type": "template", "name": "say", "config": {"template": "{{say}}"}}],
        )
        cases = [Case("lost", variables={"say": "ok"}, expected="fraud", tags=["rare"])]
        cases += [Case(f"fine {n}", variables={"say": "ok"}, expected="ok") for n in range(60)]
        shared = {"graders": [label()], "thresholds": [recall("fraud").at_least(0.9)]}
        here = define_eval(name="here", target=lambda say: say, cases=cases, **shared)
        there = define_eval(name="there", target={"flow": "echo"}, cases=cases[:2], **shared)
        queued = define_eval(name="queued", target={"flow": "echo"}, cases=cases, **shared)
        polite = define_calibration(
            name="polite",
            grader=contains("please"),
            cases=[
                Case("kind", variables={"output": "please"}, expected="pass"),
                Case("sly", variables={"output": "please leave"}, expected="fail", tags=["rare"]),
            ],
            thresholds=[recall("fail").at_least(0.9)],
        )
    """)
    remote = {"stored": True, "env": {"EVALGATE_URL": server.url, "EVALGATE_API_KEY": key}}
    assert project.cli("flows", "ensure", env=remote["env"]).code == 0
    for flags, code, status in [([], 1, "failed"), (["--exclude-tag", "rare"], 0, "skipped")]:
        done = project.gate("--deployed", *flags, **remote)
        assert done.code == code, done.output
        assert len(done.report["suites"]) == 4
        with Client(server.url, key) as client:
            for reported in done.report["suites"]:
                stored = client.evals.get_run_scores(reported["runId"])
                assert [each["status"] for each in stored["thresholds"]] == [status]
                for figure in ("status", "metrics", "thresholds", "confusion", "calibration"):
                    assert stored.get(figure) == reported.get(figure), (reported["name"], figure)
                assert stored["warnings"] == reported["warnings"]
