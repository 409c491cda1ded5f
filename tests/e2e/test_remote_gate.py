"""The gate against a server: drift, batches, and branches that share a suite."""

import httpx
import pytest
from support.server import wait_until

from evalgate import Client

pytestmark = pytest.mark.slow

APP = """
    from evalgate import define_flow

    echo = define_flow(name="echo", steps=[{"type": "template", "template": "%s {{word}}"}])
"""
HERE = """
    def bot(word):
        return word

    cases = [Case(word, variables={"word": word}) for word in %r]
    suite = define_eval(target=bot, graders=[check(lambda run: "bad" not in run.text)], cases=cases)
"""
THERE = """
    cases = [Case(f"c{n}", variables={"word": n}) for n in range(%d)]
    suite = define_eval(target={"flow": "echo"}, graders=[contains("hi")], cases=cases%s)
"""


@pytest.fixture
def server(serve, project):
    server = serve()
    project.env |= {"EVALGATE_URL": server.url, "EVALGATE_API_KEY": server.key}
    return server


def test_cases_changed_on_the_server_are_run_and_named(project, server):
    project.suite(HERE % ["one", "two"])
    suite_id = project.gate(stored=True).report["suites"][0]["suiteId"]
    headers = {"Authorization": f"Bearer {server.key}"}
    with httpx.Client(base_url=f"{server.url}/v1/eval/suites", headers=headers) as api:
        first = api.get(f"/{suite_id}").json()["cases"][0]
        api.patch(f"/{suite_id}/cases/{first['id']}", json={"enabled": False}).raise_for_status()
        added = {"name": "extra", "input": {"variables": {"word": "bad"}}}
        api.post(f"/{suite_id}/cases", json={"cases": [added]}).raise_for_status()

    done = project.gate(stored=True)
    assert (done.code, done.statuses) == (1, {"two": "passed", "extra": "failed"})
    drift = {item["name"]: item["change"] for item in done.report["suites"][0]["drift"]}
    assert drift == {"one": "disabled", "extra": "added"}
    for text in (done.stdout, (project.root / "junit.xml").read_text()):
        assert "disabled outside the repository: one" in text

    project.suite(HERE % ["one", "two", "three"])
    done = project.gate(stored=True)
    assert (done.code, len(done.cases)) == (0, 3)
    assert "archived 1 case" in done.stdout


def test_branches_that_share_a_suite_and_a_flow_get_their_own_verdicts(project, server):
    for branch, greeting, count in (("a", "hi", 60), ("b", "no", 3), ("c", "hi", 4)):
        project.write(f"{branch}/support.py", APP % greeting)
        project.suite(THERE % (count, ""), f"{branch}/smoke_eval.py")
        assert project.cli("flows", "ensure", "--app", "support", cwd=branch).code == 0
    started = [project.start("run", cwd=branch) for branch in "abc"]
    a, b, c = map(project.finish, started)
    assert [a.code, b.code, c.code] == [0, 1, 0], a.output + b.output + c.output
    assert "60/60 passed" in a.stdout
    assert "0/3 passed" in b.stdout
    assert "4/4 passed" in c.stdout


def test_a_flow_that_the_server_loaded_is_not_taken_for_this_checkouts(project, serve):
    code = "from evalgate import flow\n@flow('echo')\nasync def echo(ctx, word): return %r"
    project.write("support.py", code % "hi")
    server = serve(apps=["support"])
    project.env |= {"EVALGATE_URL": server.url, "EVALGATE_API_KEY": server.key}
    project.write("support.py", code % "broken")
    project.suite(THERE % (1, ""))
    assert project.gate().report["suites"][0]["warnings"] == []
    (warning,) = project.gate("--app", "support").report["suites"][0]["warnings"]
    assert "its own copy of the flow 'echo'" in warning


def test_what_cannot_take_effect_on_the_server_is_misconfiguration(project, server):
    project.write("support.py", APP % "hi")
    project.suite(THERE % (1, ""))
    assert project.gate(stored=True).code == 2
    project.cli("flows", "ensure", "--app", "support")
    assert project.gate().code == 0
    project.write("support.py", APP % "edited")
    assert "differs from the one defined here" in project.gate("--app", "support").stdout
    assert project.gate("--model", "openai:gpt-4o").code == 2
    project.suite(THERE % (1, ", around_case=print"))
    done = project.gate()
    assert done.code == 2
    assert "fixtures cannot wrap" in done.output


def test_a_servers_scorer_grades_uploaded_runs_once(project, serve):
    scorers = project.write(
        "server/scorers.py",
        """
        from evalgate import RUN_FINISHED, flow

        @flow("grade", triggers=[{"event": RUN_FINISHED, "if": "event.data.workflow == 'bot'"}])
        async def grade(ctx):
            await ctx.score("size", len(ctx.event.data["output"]), run_id=ctx.event.data["runId"])
        """,
    )
    server = serve(apps=[str(scorers)])
    project.suite(HERE % ["one", "three"])
    env = {"EVALGATE_API_KEY": server.key}
    assert project.gate("--url", server.url, stored=True, env=env).code == 0
    with Client(server.url, server.key) as client:
        wait_until(lambda: len(client.runs.list(score_name="size").runs) == 2)
        scored = client.runs.list(score_name="size").runs
        scores = [(s.value, s.scorer) for run in scored for s in client.runs.scores(run.id)]
    assert sorted(scores) == [(3, "grade"), (5, "grade")]
