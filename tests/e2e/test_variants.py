"""Variants through the installed command: each is a suite run of its own, and all must pass."""

import json
import re
import shlex
import shutil

import pytest
from support.dashboard import signed_in, token_of
from support.project import shared_file
from support.provider import Fail

A, B, C = "openai:gpt-4o-mini", "openai:gpt-4o", "openai:gpt-4.1"
BOTH = ("--model", A, "--model", B)
STYLED = """
import os

def answer(ask, style):
    return f"{current_variant()} {style} {os.environ.get('SUFFIX', '')}"

variants = {"short": {"variables": {"style": "ok"}}, "long": {"variables": {"style": "no"}}}
variants = {k: v for k, v in variants.items() if k != os.environ.get("DROP")}
if "STYLE" in os.environ:
    variants["short"] = {"variables": {"style": os.environ["STYLE"]}}
suite = define_eval(name="styled", target=answer, variants=variants, cases=[
    Case("picky", variables={"ask": "a", "style": "the case's"}, expect=[contains(" ok")]),
    Case("easy", variables={"ask": "b"}, expect=[regex("^(short|long) ")]),
])
"""
AGENT = f"""
agent = define_agent(name="geo", model={C!r})
suite = define_eval(name="geo", target=agent, cases=[
    Case(name, variables={{"message": name}}, expect=[contains("Paris")]) for name in "ab"
])
"""


def scores(done):
    return {suite.get("variant"): suite["passedCases"] for suite in done.report["suites"]}


def rerun_hint(done):
    return shlex.split(done.stdout.partition("rerun:")[2].splitlines()[0])[1:]


def by_model(call):
    return "Rome" if call.body["model"] == "gpt-4o" else "Paris"


@pytest.fixture
def geo(project, provider):
    provider.script(by_model)
    project.env |= provider.env("openai")
    project.suite(AGENT)
    return project


@pytest.mark.slow
def test_each_variant_is_a_suite_run_and_can_be_selected(project):
    project.suite(STYLED)
    done = project.gate()
    assert (done.code, scores(done)) == (1, {"short": 2, "long": 1}), done.output
    assert [suite["name"] for suite in done.report["suites"]] == ["styled"] * 2
    assert [suite.get("name") for suite in done.junit] == ["styled [short]", "styled [long]"]

    again = project.cli(*rerun_hint(done), "--json", "report.json")
    assert (again.code, scores(again)) == (1, {"long": 0})
    failed = project.gate("--failed")
    assert (scores(failed), [*failed.cases]) == ({"long": 0}, ["picky"])
    assert project.gate("--variant", "short").code == 0
    unknown = project.gate("--variant", "shrot")
    assert (unknown.code, "Did you mean 'short'?" in unknown.output) == (2, True)
    assert "styled [long]" in project.cli("list", "--variant", "long").stdout
    project.cli("audit", "--json", "report.json")
    assert [suite["variant"] for suite in done.report["suites"]] == ["short", "long"]


@pytest.mark.slow
def test_a_baseline_pairs_by_variant_and_notices_one_that_is_dropped(project):
    project.suite(STYLED)
    project.gate()
    shutil.copy(project.root / "report.json", project.root / "base.json")
    against = ("--baseline", "base.json")

    assert project.gate(*against).code == 0
    assert project.gate(*against, "--variant", "short").code == 0
    worse = project.gate(*against, env={"STYLE": "worse"})
    regressed = [suite["comparison"]["regressed"] for suite in worse.report["suites"]]
    assert (worse.code, regressed) == (1, [["picky"], []])
    dropped = project.gate(*against, env={"DROP": "long"})
    assert (dropped.code, dropped.report["baseline"]["removedSuites"]) == (1, ["styled [long]"])
    assert project.gate(*against, "--allow-removed", env={"DROP": "long"}).code == 0


@pytest.mark.slow
def test_models_are_compared_with_a_plain_baseline_and_one_model_with_its_variant(geo):
    geo.cli("run", "--virtual", "--json", "plain.json")
    done = geo.gate(*BOTH, "--baseline", "plain.json")
    assert (done.code, scores(done)) == (1, {A: 2, B: 0}), done.output
    assert done.report["suites"][1]["comparison"]["regressed"] == ["a", "b"]
    shutil.copy(geo.root / "report.json", geo.root / "both.json")

    assert scores(geo.cli(*rerun_hint(done), "--json", "report.json")) == {B: 0}
    single = geo.gate("--model", A, "--baseline", "plain.json")
    assert (single.code, scores(single)) == (0, {None: 2})
    single = geo.gate("--model", B, "--baseline", "both.json")
    assert single.report["suites"][0]["comparison"]["pairedCases"] == 2
    assert single.report["suites"][0]["comparison"]["regressed"] == []
    assert (single.code, single.report["baseline"]["removedSuites"]) == (1, [f"geo [{A}]"])
    assert geo.gate("--model", A, "--variant", A, "--baseline", "both.json").code == 0


@pytest.mark.slow
def test_each_model_keeps_its_own_recordings(geo, provider):
    def folders():
        return len([*(geo.root / "tapes").iterdir()])

    assert geo.gate("--model", C, "--record", "tapes").code == 0
    assert geo.gate(*BOTH, "--record", "tapes", "--prune").code == 1
    assert (folders(), len(provider.calls)) == (3, 6)
    for flags, wanted in [(BOTH, {A: 2, B: 0}), (("--model", A), {None: 2}), ((), {None: 2})]:
        done = geo.gate(*flags, "--replay", "tapes", "--prune")
        assert (scores(done), "unused" in done.output) == (wanted, False), done.output
    assert (folders(), len(provider.calls)) == (3, 6)

    geo.gate("--model", A, "--model", C, "--record", "tapes", "--prune")
    assert folders() == 3
    assert "replay miss" in geo.gate(*BOTH, "--replay", "tapes").output


@pytest.mark.slow
def test_one_budget_covers_every_model_and_a_resumed_run_finishes_them(geo, provider):
    flags = ("--model", A, "--model", C, "--concurrency", "1")
    done = geo.gate(*flags, "--max-cost", "0.000001", stored=True)
    assert (done.code, len(provider.calls), scores(done)) == (3, 1, {A: 1, C: 0}), done.output

    resumed = geo.cli("run", "--resume", "--max-cost", "1")
    assert (resumed.code, len(provider.calls), scores(resumed)) == (0, 4, {A: 2, C: 2})


@pytest.mark.slow
def test_stored_variants_are_regraded_listed_and_pruned_each_by_itself(project):
    project.suite(STYLED)
    project.gate(stored=True)
    assert project.gate("--baseline", "last", stored=True).code == 0
    assert project.cli("prune", "--keep", "1").code == 0
    listed = project.cli("history", "styled").stdout
    assert (listed.count("short"), listed.count("long")) == (1, 1), listed

    changed = project.cli("regrade", "--json", "report.json", env={"STYLE": "other"})
    assert [suite["status"] for suite in changed.report["suites"]] == ["undecided", "failed"]
    done = project.cli("regrade", "--json", "report.json")
    assert (done.code, scores(done)) == (1, {"short": 2, "long": 1}), done.output
    gone = project.cli("regrade", env={"DROP": "long"})
    assert (gone.code, "no longer has" in gone.output) == (2, True)


IDLE = {
    "model": ("lambda ask: 'x'", {"a": {"model": A}, "b": {"model": B}}, "never read its model"),
    "twins": ("lambda ask: 'x'", {"a": {}, "b": {}}, "same model and variables as 'b'"),
    "variable": ("lambda ask, **_: 'x'", {"a": {"variables": {"tone": 1}}}, "variable 'tone'"),
}


@pytest.mark.parametrize(("target", "variants", "said"), IDLE.values(), ids=IDLE)
def test_a_variant_that_changes_nothing_does_not_pass(project, target, variants, said):
    project.suite(f"""
        suite = define_eval(name="idle", target={target}, variants={variants}, cases=[
            Case(name, variables={{"ask": name}}, expect=[contains("x")]) for name in "abcd"
        ])
    """)
    done = project.gate()
    assert (done.code, said in " ".join(done.output.split())) == (2, True), done.output
    assert "PASS" not in done.output


@pytest.mark.slow
def test_a_model_that_is_never_read_passes_on_no_path(project):
    project.suite(f"""
        suite = define_eval(name="idle", target=lambda: "x", variants={IDLE["model"][1]}, cases=[
            Case(name, expect=[contains("x")]) for name in "abcd"
        ])
    """)
    for index in (1, 2):
        project.cli("run", "--virtual", "--shard", f"{index}/2", "--json", f"{index}.json")
    program = "import evalgate, smoke_eval; evalgate.Client().evals.run_suite(smoke_eval.suite)"
    for done in (
        project.cli("merge", "1.json", "2.json"),
        project.cli("--evalgate", program="pytest"),
        project.cli("-c", program, program="python"),
    ):
        assert done.code != 0
        assert "the variant had no effect" in " ".join(done.output.split()), done.output
        assert not re.search(r" [1-9]\d* passed|PASS", done.output), done.output
    replaced = project.gate("--model", C)
    assert (replaced.code, "--model cannot replace" in replaced.output) == (2, True)
    assert project.gate("--case", "a").code == 0


@pytest.mark.slow
def test_under_pytest_a_later_case_may_show_the_effect(project):
    project.suite(f"""
        def answer(ask):
            return current_model() if ask == "d" else "x"

        suite = define_eval(name="late", target=answer, variants={IDLE["model"][1]}, cases=[
            Case(name, variables={{"ask": name}}, expect=[no_error()]) for name in "abcd"
        ])
    """)
    done = project.cli("--evalgate", "-x", program="pytest", env={"EVALGATE_CONCURRENCY": "1"})
    assert (done.code, "8 passed" in done.output) == (0, True), done.output


@pytest.mark.slow
def test_a_variant_without_effect_is_not_stored_as_passed(project, serve):
    twins = {"a": {}, "b": {}}
    project.suite(f"""
        @flow("echo")
        async def echo(ctx):
            return "x"

        cases = [Case("one", expect=[contains("x")])]
        suite = define_eval(name="idle", target={{"flow": "echo"}}, variants={twins}, cases=cases)
    """)
    server = serve(apps=["smoke_eval"])
    project.env |= {"EVALGATE_URL": server.url, "EVALGATE_API_KEY": server.key}
    for command in (["run"], ["run", "--deployed"], ["suites", "run", "idle"]):
        done = project.cli(*command)
        said = "the variant had no effect, so nothing was compared" in " ".join(done.output.split())
        assert (done.code, said, "PASS" in done.output) == (2, True, False), done.output
    listed = project.cli("history").stdout
    assert (listed.count("idle [") >= 3, "passed" in listed) == (True, False), listed


@pytest.mark.slow
@pytest.mark.parametrize("place", [[], ["--deployed"]], ids=["here", "server"])
def test_part_of_an_idle_variant_is_not_stored_as_passed(project, provider, serve, place):
    provider.script(lambda call: "x")
    project.suite(f"""
        import openai

        @flow("echo")
        async def echo(ctx, ask):
            if ask:
                async with openai.AsyncOpenAI() as client:
                    said = [{{"role": "user", "content": "Hello"}}]
                    await client.chat.completions.create(model="gpt-5.4-mini", messages=said)
            return "x"

        suite = define_eval(
            name="idle", target={{"flow": "echo"}}, variants={{"a": {{"model": {A!r}}}}},
            graders=[contains("x")],
            cases=[Case(name, variables={{"ask": name == "asks"}}) for name in ("asks", *"bcde")],
        )
    """)
    project.env |= provider.env("openai")
    server = serve(apps=["smoke_eval"], env=provider.env("openai"))
    project.env |= {"EVALGATE_URL": server.url, "EVALGATE_API_KEY": server.key}
    for chosen in (["-k", "b"], ["--case", "asks"]):
        done = project.cli("run", *place, *chosen, "--json", "report.json")
        assert (done.code, "PASS" in done.output) == (2, False), done.output
        shown = project.cli("show", done.report["suites"][0]["runId"])
        assert "UNDECIDED idle [a]" in shown.output
        assert "no grader" not in shown.output
    for index in (1, 2):
        done = project.cli("run", *place, "--shard", f"{index}/2", "--json", f"{index}.json")
        assert done.code == 0, done.output
    assert project.cli("merge", "1.json", "2.json").code == 2
    listed = project.cli("history").stdout
    assert (listed.count("idle [") >= 4, "passed" in listed) == (True, False), listed
    assert project.cli("run", *place, "--case", "b").code == 0
    provider.script(lambda call: Fail(503, headers={"x-should-retry": "false"}))
    done = project.cli("run", *place, "--case", "asks", "--case", "b")
    assert (done.code, "503" in done.output) == (3, True), done.output

    with server.http() as api:
        (saved,) = api.get("/v1/eval/suites").json()["suites"]
        request = {"suiteId": saved["id"], "variant": "a", "virtual": True}
        reply = api.post("/v1/eval/run", json=request).raise_for_status().json()
    assert (reply["passed"], reply["problem"]["exitCode"]) == (False, 2)


@pytest.mark.slow
def test_a_server_runs_the_variants_of_a_saved_suite(project, provider, serve):
    provider.script(lambda call: "Paris" if "brief" in call.text else "Rome")
    server = serve(env=provider.env("openai"))
    project.env |= {"EVALGATE_URL": server.url, "EVALGATE_API_KEY": server.key}
    project.suite(f"""
        agent = define_agent(name="geo", model={C!r}, system_prompt="Be {{{{style}}}}.")
        suite = define_eval(
            name="geo",
            target={{"agent": "geo"}},
            variants={{s: {{"variables": {{"style": s}}}} for s in ("wordy", "brief")}},
            cases=[Case("a", variables={{"message": "France"}}, expect=[contains("Paris")])],
        )
    """)
    done = project.gate(*BOTH, stored=True)
    wanted = {f"{s} / {m}": int(s == "brief") for s in ("wordy", "brief") for m in (A, B)}
    assert (done.code, scores(done)) == (1, wanted), done.output
    assert [call.body["model"] for call in provider.calls] == ["gpt-4o-mini", "gpt-4o"] * 2

    assert project.cli("agents", "ensure").code == 0
    saved = project.cli("suites", "run", "geo", "--mode", "batch", "--json")
    runs = json.loads(saved.stdout)["variants"]
    assert saved.code == 1, saved.output
    assert [(run["variant"], run["passed"]) for run in runs] == [("wordy", False), ("brief", True)]
    assert project.cli("suites", "run", "geo", "--variant", "brief").code == 0
    path = f"/v1/eval/suites/{runs[0]['suiteId']}"
    with server.http() as http:
        refused = http.post(f"{path}/run", json={})
        assert (refused.status_code, "VARIANT_REQUIRED" in refused.text) == (400, True)
        assert http.get(path).json()["latestRun"]["variant"] == "brief"
        trend = http.get(f"{path}/trend", params={"variant": "wordy"}).json()
        assert [run["score"] for run in trend["runs"]] == [0]
        assert trend["variants"] == [*wanted, "wordy", "brief"]
        added = {"name": "b", "input": {"variables": {"message": "Chad"}}}
        added["graders"] = [{"kind": "no_error"}]
        assert http.post(f"{path}/cases", json={"cases": [added]}).is_success
    program = f"""
import evalgate
reply = evalgate.Client().evals.run_suite(suite_id={runs[0]["suiteId"]!r})
print(reply["passed"], [(each["variant"], each["passedCases"]) for each in reply["variants"]])
"""
    called = project.cli("-c", program, program="python")
    assert called.stdout.strip() == "False [('wordy', 1), ('brief', 2)]", called.output
    with signed_in(server) as browser:
        page = f"/suites/{runs[0]['suiteId']}"
        assert 'aria-current="page">wordy<' in browser.get(page).text
        assert 'aria-current="page">brief<' in browser.get(page, params={"variant": "brief"}).text
        assert browser.post(f"{page}/run", data={"token": token_of(browser)}).status_code == 303
    with server.http() as http:
        assert len(http.get(f"{path}/trend", params={"variant": "wordy"}).json()["runs"]) == 3


@pytest.mark.slow
def test_four_gsm8k_models_are_four_variants_in_one_table(project):
    correct = {
        "6b_finetuning": 146,
        "6b_verification": 266,
        "175b_finetuning": 225,
        "175b_verification": 371,
    }
    data = shared_file("data/gsm8k-solutions.jsonl")
    project.suite(f"""
        import json

        rows = [json.loads(line) for line in open({str(data)!r}, encoding="utf-8")]
        suite = define_eval(
            name="gsm8k",
            target=lambda row: rows[row][current_variant()]["solution"],
            graders=[numeric()],
            cases=[
                Case(str(n), variables={{"row": n}}, expected=row["ground_truth"])
                for n, row in enumerate(rows)
            ],
            variants={{name: {{}} for name in {[*correct]}}},
        )
    """)

    done = project.gate("--markdown", "summary.md")

    assert (done.code, scores(done)) == (1, correct)
    for text in (done.stdout, (project.root / "summary.md").read_text()):
        lines = text.replace("\\", "").splitlines()
        header = next(at for at, line in enumerate(lines) if "p95" in line.lower())
        rows = [line for line in lines[header + 1 : header + 6] if "660" in line]
        for row, (name, count) in zip(rows, correct.items(), strict=True):
            assert name in row, text
            assert str(count) in row, text


def test_a_suite_run_is_not_credited_to_a_model_that_it_never_read(project):
    project.suite("""
        cases = [Case("one", expect=[contains("a")])]
        reads = define_eval(name="reads", target=lambda: current_model("openai:a"), cases=cases)
        ignores = define_eval(name="ignores", target=lambda: "a", cases=cases)
    """)
    done = project.gate("--model", A, stored=True)
    expected = {"reads": A, "ignores": None}
    assert {suite["name"]: suite.get("model") for suite in done.report["suites"]} == expected
    assert [A in project.cli("history", name).stdout for name in expected] == [True, False]


@pytest.mark.parametrize("flags", [("--model", A), BOTH])
def test_a_check_that_reads_the_model_does_not_stand_in_for_the_target(project, flags):
    project.suite("""
        knows = check(lambda run: current_model() and current_variant("none") and True)
        suite = define_eval(name="s", target=lambda: "a", cases=[Case("one", expect=[knows])])
    """)
    done = project.gate(*flags)
    assert (done.code, "had no effect" in done.stdout) == (2, True), done.output
