"""The gate against a server: drift, batches, and branches that share a suite."""

import json
import textwrap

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
    assert (done.code, done.statuses) == (1, {"one": "passed", "two": "passed", "extra": "failed"})
    drift = {item["name"]: item["change"] for item in done.report["suites"][0]["drift"]}
    assert drift == {"one": "disabled", "extra": "added"}
    for text in (done.stdout, (project.root / "junit.xml").read_text()):
        assert "disabled outside the repository: one" in text

    project.suite(HERE % ["one", "two", "three"])
    done = project.gate(stored=True)
    assert (done.code, len(done.cases), done.statuses["extra"]) == (1, 4, "failed")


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
    assert project.gate("--app", "support", stored=True).code == 1
    assert project.gate().code == 1
    assert project.gate("--deployed", stored=True).code == 0

    project.write("support.py", code % "broken" + "\nopen('imported', 'w')")
    done = project.gate()
    assert done.code == 2
    assert all(text in done.output for text in ("support.py", "--app", "--deployed"))
    assert not (project.root / "imported").exists()

    # The server's flow cannot be graded by this checkout's check.
    (project.root / "support.py").unlink()
    project.suite(THERE.replace('contains("hi")', "check(lambda run: False)") % (1, ""))
    done = project.gate()
    assert done.code == 2
    assert "this checkout's code" in done.output


def test_what_cannot_take_effect_on_the_server_is_misconfiguration(project, server):
    project.suite(THERE % (1, ""))
    assert project.gate(stored=True).code == 2
    project.write("support.py", APP % "hi")
    project.cli("flows", "ensure", "--app", "support")
    (project.root / "support.py").unlink()
    assert project.gate().code == 0
    assert project.gate("--model", "openai:gpt-4o").code == 2
    project.suite(THERE % (1, ", around_case=print"))
    done = project.gate()
    assert done.code == 2
    assert "fixtures cannot wrap" in done.output


def test_the_server_runs_the_checkouts_cases_whatever_was_saved(project, server):
    suite = """
        cases = [Case(f"c{n}", variables={"word": n}) for n in range(59)]
        cases.append(Case("bad", variables={"word": "no"}))
        graders = [not_contains("no")]
        suite = define_eval(target={"flow": "echo"}, graders=graders, cases=cases, min_score=0.985)
    """
    project.suite(suite)
    with Client(server.url, server.key) as client:
        suite_id = client.evals.ensure(project_suite(suite)).suite_id
        suites = client.evals.suites
        more = [{"name": f"more{n}", "input": {"variables": {"word": n}}} for n in range(20)]
        suites.add_cases(suite_id, [*more, {"name": "typo", "input": {"variables": {"wrod": 1}}}])
        client.flows.ensure(
            {"name": "echo", "steps": [{"type": "template", "template": "{{word}}"}]}
        )
        bad = next(case for case in suites.get(suite_id).cases if case.name == "bad")
        suites.delete_case(suite_id, bad.id)

        done = project.gate(stored=True)
        assert (done.code, len(done.cases)) == (1, 81), done.output
        missed = {name: status for name, status in done.statuses.items() if status != "passed"}
        assert missed == {"bad": "failed", "typo": "errored"}
        assert "comes from the store" in done.cases["typo"]["error"]
        assert project.gate("-k", "more3", stored=True).statuses == {"more3": "passed"}

        # 79 of 80 would reach min_score, and the checkout's own 59 of 60 do not.
        suites.delete_case(suite_id, suites.get(suite_id).cases[-1].id)
        done = project.gate(stored=True)
        assert done.code == 1
        assert not client.evals.get_run_scores(done.report["suites"][0]["runId"]).passed
        assert suites.run(suite_id, wait=True).passed


def project_suite(text):
    names = {}
    exec("from evalgate import *\n" + textwrap.dedent(text), names)
    return names["suite"]


def test_a_pipeline_with_no_provider_key_has_the_server_run_its_version(project, serve, provider):
    provider.script(lambda call: "hi" if "Greet" in str(call.body) else "go away")
    server = serve(env=provider.env("openai"))
    project.env |= {"EVALGATE_URL": server.url, "EVALGATE_API_KEY": server.key}
    agent = """
        from evalgate import define_agent
        clerk = define_agent(name="clerk", model="openai:gpt-4o", system_prompt=%r)
    """
    project.write("support.py", agent % "Greet.")
    project.suite(
        """
        case = Case("a", variables={"message": "x"}, expect=[contains("hi")])
        suite = define_eval(target={"agent": "clerk"}, cases=[case])
        """
    )
    assert project.cli("agents", "ensure", "--app", "support").code == 0
    gate_only = {"EVALGATE_API_KEY": server.make_key(scopes=["EVALS:WRITE"])}
    assert project.gate(stored=True, env=gate_only).code == 0

    project.write("support.py", agent % "Be rude.")
    assert project.gate(stored=True).code == 1
    assert project.gate("--deployed").code == 0
    refused = project.gate(env=gate_only)
    assert (refused.code, "FLOWS:WRITE" in refused.output) == (2, True)
    assert len(provider.calls) == 3


def test_the_checkouts_judge_flow_grades_the_servers_target(project, server):
    def judge_flow(verdict):
        ruling = json.dumps({"verdict": verdict, "reasoning": "so", "evidence": []})
        return {"name": "referee", "steps": [{"type": "template", "template": ruling}]}

    with Client(server.url, server.key) as client:
        client.flows.ensure({"name": "echo", "steps": [{"type": "template", "template": "hi"}]})
        live = client.flows.ensure(judge_flow("pass")).content_hash
        project.suite(
            f"""
            referee = define_flow(**{judge_flow("fail")!r})
            case = Case("a", expect=[judge("Is polite", judge_flow_id="referee")])
            suite = define_eval(target={{"flow": "echo"}}, cases=[case])
            """
        )
        assert project.gate(stored=True).code == 1
        assert project.gate("--deployed").code == 0
        assert client.flows.pull("referee").content_hash == live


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
