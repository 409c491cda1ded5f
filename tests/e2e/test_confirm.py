"""Reruns of a reliable case that missed, through the command."""

import json
import shutil
import signal
from collections import Counter

import httpx
import pytest
from support.dashboard import signed_in
from support.project import Project
from support.provider import Say
from support.server import wait_until

slow = pytest.mark.slow
AGAINST = ("--baseline", "main.json", "--regression", "significant")

# Ten cases are flaky by a seed. On a change, `late-refund` breaks and `hiccup` misses twice.
DESK = """
    import collections, contextlib, os, pathlib, random, time

    CHANGE = os.environ.get("CHANGE", "")
    calls, inside = collections.Counter(), []

    def log(line):
        with open("calls.log", "a") as file:
            print(line, file=file)

    @contextlib.contextmanager
    def database():
        log("fixture")
        if calls and "no-fixture" in CHANGE:
            raise RuntimeError("the port is taken")
        inside.append(True)
        yield
        inside.clear()

    @tool
    def look_up(order: str, at: float):
        return "late"

    @tool
    def act(how: str):
        return "done"

    def desk(name):
        assert inside
        calls[name] += 1
        log(name)
        look_up(name, random.random())
        if name == "late-refund" and "break" in CHANGE:
            if calls[name] == 4 and "hang" in CHANGE:
                pathlib.Path("hung").touch()
                time.sleep(60)
            act("<b>escalate</b>")
            return "no"
        act("refund")
        if name == "hiccup" and CHANGE:
            return "ok" if calls[name] > 2 else "no"
        chance = 0.5 if name.startswith("flaky") else 1
        luck = random.Random(f"{bool(CHANGE)} {name} {calls[name]}").random()
        return "ok" if luck < chance else "no"

    names = ["late-refund", "hiccup"]
    names += [f"{kind}-{n}" for kind in ("flaky", "steady") for n in range(10)]
    suite = define_eval(
        target=desk,
        graders=[contains("ok")],
        cases=[Case(name, variables={"name": name}) for name in names],
        around_suite=database,
    )
"""
ASKER = """
    agent = define_agent(name="asker", model="openai:gpt-4o-mini", system_prompt=%r)
    cases = [Case(f"c{n}", variables={"message": f"question {n}."}) for n in range(8)]
    suite = define_eval(target=agent, graders=[contains("ok")], cases=cases)
"""


@pytest.fixture(scope="module")
def main(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("main"))
    project.suite(DESK)
    project.cli("run", "--virtual", "--repeats", 5, "--json", "main.json")
    return project.root / "main.json"


@pytest.fixture
def desk(project, main):
    project.suite(DESK)
    shutil.copy(main, project.root)
    return project


def calls_of(project):
    return Counter((project.root / "calls.log").read_text().split())


def comparison_of(done):
    return done.report["suites"][0]["comparison"]


def reruns_of(done, name):
    return [each["status"] for each in done.cases[name].get("reruns", ())]


@pytest.mark.slow
def test_a_broken_case_is_confirmed_and_shown_in_every_report(desk):
    env = {"CHANGE": "break", "GITHUB_ACTIONS": "true"}
    done = desk.gate(*AGAINST, "--markdown", "out.md", "--html", "out.html", env=env)

    comparison, calls = comparison_of(done), calls_of(desk)
    assert (done.code, comparison["broken"]) == (1, ["late-refund"]), done.output
    assert reruns_of(done, "hiccup") == ["failed", "passed"]
    assert reruns_of(done, "late-refund") == ["failed"] * (calls["late-refund"] - 1)
    assert calls.pop("fixture") == 2
    assert comparison["reruns"] == calls.total() - 22
    assert (done.cases["hiccup"]["status"], done.cases["hiccup"]["repeats"]) == ("failed", 1)
    assert [name for name, case in done.cases.items() if case["blocking"]] == ["late-refund"]
    assert done.cases["late-refund"]["divergence"] == {
        "call": 2,
        "before": 'act(how="refund")',
        "after": 'act(how="<b>escalate</b>")',
    }
    assert "divergence" not in done.cases["hiccup"]

    runs = calls["late-refund"]
    sentence = f"late-refund passed 5 of 5 in the baseline and missed {runs} of {runs} here"
    assert comparison["findings"][0]["sentence"].startswith(sentence)
    html, markdown = ((desk.root / f"out.{kind}").read_text() for kind in ("html", "md"))
    (annotation,) = (line for line in done.stdout.splitlines() if line.startswith("::error"))
    failure = done.junit.find(".//testcase[@name='late-refund']/failure").text
    for text in (done.stdout.replace(annotation, ""), markdown, html, failure, annotation):
        assert sentence in text
        assert "path at tool call 2" in text
    assert "<b>escalate" not in html
    assert "Confirming: rerunning" in done.stdout
    assert "1 case broken" in done.stdout


@slow
def test_a_miss_that_does_not_recur_passes(desk):
    done = desk.gate(*AGAINST, env={"CHANGE": "nothing"})
    assert (done.code, comparison_of(done)["broken"]) == (0, []), done.output
    assert "It passed when run again" in done.stdout


@slow
@pytest.mark.parametrize(("flags", "setting"), [(["--no-confirm"], ""), ([], "confirm = false")])
def test_without_confirming_each_case_runs_once(desk, flags, setting):
    desk.write("pyproject.toml", f"[tool.evalgate]\n{setting}")
    done = desk.gate(*AGAINST, *flags, env={"CHANGE": "break"})
    assert (done.code, comparison_of(done)["reruns"]) == (0, 0), done.output
    assert set(calls_of(desk).values()) == {1}
    assert "reruns are off" in done.stdout


@slow
def test_a_baseline_of_single_runs_says_how_many_it_needs(desk):
    desk.cli("run", "--virtual", "--json", "main.json")
    done = desk.gate(*AGAINST, env={"CHANGE": "break", "GITHUB_ACTIONS": "true"})
    needed = f"it needs --repeats {comparison_of(done)['repeatsNeeded']} or more"
    assert comparison_of(done)["reruns"] == 0
    assert any(line.startswith("::warning") and needed in line for line in done.stdout.split("\n"))
    assert needed in done.junit.find("testsuite/system-out").text


@slow
def test_a_fixture_that_breaks_for_the_reruns_leaves_the_run_undecided(desk):
    done = desk.gate(*AGAINST, env={"CHANGE": "break no-fixture"}, stored=True)
    assert (done.code, reruns_of(done, "late-refund")) == (3, ["undecided"]), done.output
    assert done.statuses["steady-0"] == "passed"
    assert "the port is taken" in done.stdout


@slow
@pytest.mark.parametrize("place", ["here", "server"])
def test_stored_reruns_are_shown_and_compared_alike(desk, serve, place):
    if place == "server":
        server = serve()
        desk.env |= {"EVALGATE_URL": server.url, "EVALGATE_API_KEY": server.key}
    done = desk.gate(*AGAINST, env={"CHANGE": "break"}, stored=True)
    assert (done.code, done.report["errors"]) == (1, []), done.output

    run_id = done.report["suites"][0]["runId"]
    shown = desk.cli("show", run_id)
    (line,) = (line for line in done.stdout.splitlines() if line.startswith("  reruns:"))
    assert "hiccup (1 passed, 1 failed)" in line
    assert line in shown.stdout
    assert desk.cli("show", run_id, "-k", "hiccup").stdout.count("(rerun)") == 2
    if place == "server":
        with signed_in(server) as web:
            page = web.get(f"/suite-runs/{run_id}/case", params={"name": "hiccup", "repeat": 3})
        assert 'aria-current="page">Rerun 2 <' in page.text
    again = desk.cli("compare", "main.json", "report.json", *AGAINST[2:], "--json", "again.json")
    suite = json.loads((desk.root / "again.json").read_text())["suites"][0]
    assert (again.code, suite["comparison"]) == (1, comparison_of(done))


@slow
def test_ctrl_c_during_reruns_interrupts_the_run_and_keeps_them(desk):
    process = desk.start("run", *AGAINST, "--json", "report.json", env={"CHANGE": "break hang"})
    wait_until((desk.root / "hung").exists)
    process.send_signal(signal.SIGINT)
    done = desk.finish(process)
    assert (done.code, reruns_of(done, "late-refund")) == (130, ["failed"] * 2), done.output
    assert "late-refund (2 failed)" in desk.cli("show", done.report["suites"][0]["runId"]).stdout


@slow
def test_each_suite_is_rerun_with_its_own_imports(project):
    for folder in ("a", "b"):
        project.write(f"{folder}/words.py", f"WORD = {folder!r}")
        text = """
            import os

            def bot(n):
                import words
                return "no" + words.WORD if n == 0 and "CHANGE" in os.environ else "ok"

            cases = [Case(f"c{n}", variables={"n": n}) for n in range(8)]
            suite = define_eval(name=%r, target=bot, graders=[contains("ok")], cases=cases)
        """
        project.suite(text % folder, f"{folder}/smoke_eval.py")
    project.cli("run", "--virtual", "--repeats", 5, "--json", "main.json")
    done = project.gate(*AGAINST, env={"CHANGE": "1"})
    assert [suite["comparison"]["broken"] for suite in done.report["suites"]] == [["c0"], ["c0"]]
    for suite in done.report["suites"]:
        outputs = {each["outputExcerpt"] for each in suite["cases"][0]["reruns"]}
        assert outputs == {"no" + suite["name"]}


@slow
def test_a_drop_in_one_tag_is_shown_as_text_in_every_report(project):
    project.suite("""
        import os

        def bot(n):
            return "ok" if (n >= 8 if "CHANGE" in os.environ else not 8 <= n < 20) else "no"

        cases = [Case(f"c{n}", variables={"n": n}, tags=["<i>vip"] * (n < 8)) for n in range(30)]
        suite = define_eval(target=bot, graders=[contains("ok")], cases=cases)
    """)
    project.cli("run", "--virtual", "--repeats", 2, "--json", "main.json")
    env = {"CHANGE": "1", "GITHUB_ACTIONS": "true"}
    done = project.gate(*AGAINST, "--markdown", "out.md", "--html", "out.html", env=env)
    finding = comparison_of(done)["findings"][0]
    assert (done.code, finding["kind"], finding["name"]) == (1, "tag", "<i>vip"), done.output
    sentence, lines = finding["sentence"], done.stdout.splitlines()
    assert f"  {sentence}" in lines
    assert any(line.startswith("::error") and line.endswith(sentence) for line in lines)
    assert sentence in done.junit.find("testsuite/system-out").text
    assert f"```text\n{sentence}" in (project.root / "out.md").read_text()
    html = (project.root / "out.html").read_text()
    assert ("it is a real drop" in html, "<i>vip" in html) == (True, False)


@pytest.fixture
def asker(project, provider):
    """A baseline of five passes a case, and then a prompt with which `c0` always misses."""
    provider.script(
        lambda call: Say(
            "no" if "Be curt" in call.text and "question 0." in call.text else "ok",
            input_tokens=1_000_000,
            output_tokens=0,
        )
    )
    project.env |= provider.env("openai")
    prices = '[tool.evalgate.prices]\n"openai:gpt-4o-mini" = {input = 1.0, output = 1.0}'
    project.write("pyproject.toml", prices)
    project.suite(ASKER % "Be kind.")
    assert project.cli("run", "--virtual", "--repeats", 5, "--json", "main.json").code == 0
    project.suite(ASKER % "Be curt.")
    provider.calls.clear()
    return project


@slow
def test_reruns_count_in_spend_and_stop_at_the_budget(asker, provider):
    done = asker.gate(*AGAINST, "--max-cost", 10, stored=True)
    assert (done.code, reruns_of(done, "c0")) == (3, ["failed", "failed", "undecided"]), done.output
    assert (len(provider.calls), done.report["costUsd"]) == (10, 10)
    assert "raise --max-cost" in comparison_of(done)["findings"][0]["sentence"]
    assert "$10.00" in asker.cli("show", done.report["suites"][0]["runId"]).stdout

    resumed = asker.cli("run", "--resume", "--max-cost", 100)
    assert (resumed.code, comparison_of(resumed)["broken"]) == (1, ["c0"]), resumed.output
    assert len(provider.calls) == 8 + comparison_of(resumed)["reruns"]


@slow
def test_only_recorded_reruns_count_in_a_replay(asker, provider):
    asker.gate("--record", "tapes")
    provider.calls.clear()
    done = asker.gate(*AGAINST, "--replay", "tapes")
    assert (done.code, reruns_of(done, "c0"), provider.calls) == (3, ["undecided"], []), done.output
    assert "--replay has no recording of this rerun" in done.stdout
    assert done.report["suites"][0]["warnings"] == []

    recorded = asker.gate(*AGAINST, "--record", "tapes")
    count = comparison_of(recorded)["reruns"]
    assert (recorded.code, len(provider.calls)) == (1, count), recorded.output
    # Twice, since pruning must leave the reruns that were served.
    for _ in range(2):
        done = asker.gate(*AGAINST, "--replay", "tapes", "--prune")
        assert (done.code, reruns_of(done, "c0")) == (1, ["failed"] * count), done.output
        assert done.report["suites"][0]["warnings"] == []
    assert len(provider.calls) == count


@slow
def test_pruning_stale_calls_keeps_the_reruns_just_recorded(asker):
    asker.suite(ASKER % "Be kind.")
    asker.gate("--record", "tapes")
    asker.suite(ASKER % "Be curt.")
    assert "pruned 8 unused" in asker.gate(*AGAINST, "--record", "tapes", "--prune").stdout
    done = asker.gate(*AGAINST, "--replay", "tapes")
    assert (done.code, comparison_of(done)["broken"]) == (1, ["c0"]), done.output


@slow
@pytest.mark.parametrize(("stored", "count"), [(False, 8), (True, 8), (True, 60)])
def test_the_server_reruns_a_target_of_its_own(project, serve, stored, count):
    app = """
        import pathlib
        from evalgate import flow

        @flow("echo")
        async def echo(ctx, n):
            return "no" if n == 0 and pathlib.Path(__file__).with_name("broken").exists() else "ok"
    """
    project.write("support.py", app)
    server = serve(apps=["support"])
    project.env |= {"EVALGATE_URL": server.url, "EVALGATE_API_KEY": server.key}
    project.suite(f"""
        cases = [Case(f"c{{n}}", variables={{"n": n}}) for n in range({count})]
        suite = define_eval(target={{"flow": "echo"}}, graders=[contains("ok")], cases=cases)
    """)
    assert project.cli("run", "--deployed", "--repeats", 5, "--json", "main.json").code == 0
    project.write("broken", "")
    done = project.gate(*AGAINST, "--deployed", stored=stored)
    assert (done.code, comparison_of(done)["broken"]) == (1, ["c0"]), done.output
    if not stored:
        return

    suite, headers = done.report["suites"][0], {"Authorization": f"Bearer {server.key}"}
    with httpx.Client(base_url=f"{server.url}/v1/eval", headers=headers) as api:

        def ask(repeat, **more):
            request = {"suiteId": suite["suiteId"], "runId": suite["runId"], **more}
            return api.post(
                "/reruns", json=request | {"reruns": [{"case": "c0", "repeat": repeat}]}
            )

        case = api.get(f"/runs/{suite['runId']}").json()["cases"][0]
        assert (len(case["attempts"]), len(case["reruns"])) == (1, comparison_of(done)["reruns"])
        assert ask(1).json()["results"] == case["reruns"][:1]
        assert [ask(0).status_code, ask(41).status_code] == [400, 400]
        assert ask(30, modelOverride="openai:gpt-4o").status_code == 409
