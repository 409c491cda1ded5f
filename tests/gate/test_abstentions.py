"""An abstention is a warning only while it is the exception, on every path."""

import json

import pytest

from evalgate.gate.verdict import Baseline, Policy, decide, decide_suite
from evalgate.reports.json_reader import read_report
from evalgate.reports.json_report import render_json
from evalgate.schema.results import CaseResult, Outcome, Results, RunResult, SuiteResult


def judged(verdict, severity="gate", **fields):
    return Outcome(1, "ai", "judge", severity, verdict == "pass", verdict=verdict, **fields)


CHECK, ABSTAINS = Outcome(0, "code", "check", "gate", True), judged("insufficient_evidence")
OUTCOMES = {
    "A": [ABSTAINS],
    "a": [CHECK, ABSTAINS],
    "C": [CHECK],
    "P": [judged("pass")],
    "F": [judged("fail")],
    "S": [judged("insufficient_evidence", "soft")],
    "X": [CHECK, judged("insufficient_evidence", crashed=True)],
}


def suite(words):
    """A word a case, and a letter a run."""
    cases = [
        CaseResult(str(n), "f", attempts=[RunResult(OUTCOMES[letter]) for letter in word])
        for n, word in enumerate(words.split())
    ]
    return SuiteResult("bot", "flow", cases, repeats=len(words.split()[0]))


def statuses(verdict):
    return "".join(case.status[0] for case in verdict.suites[0].cases)


@pytest.mark.parametrize(
    ("words", "wanted", "code"),
    [
        ("A", "u", 3),
        ("A A A A A", "uuuuu", 3),
        ("A A P", "ppp", 0),
        ("a a", "pp", 0),
        ("a a a", "uuu", 3),
        ("A A A P P", "uuupp", 3),
        ("A A A P P P", "pppppp", 0),
        ("A A A C C C C", "uuupppp", 3),
        ("A A A F", "uuuf", 1),
        ("S S S C", "pppp", 0),
        ("APP PAP PPA", "ppp", 0),
        ("AAP AAP AAA", "uuu", 3),
        ("X P P P", "uppp", 3),
    ],
)
def test_the_rule_and_its_round_trip(tmp_path, words, wanted, code):
    verdict = decide(Results([suite(words)]), Policy())
    assert (statuses(verdict), verdict.exit_code) == (wanted, code)
    (tmp_path / "r.json").write_bytes(report := render_json(verdict))
    read = read_report(str(tmp_path / "r.json"), "head").results
    assert render_json(decide(read, Policy())) == report


def test_a_released_report_in_which_every_abstention_passed_is_judged_afresh(tmp_path):
    report = json.loads(render_json(decide(Results([suite("A P")]), Policy())))
    report["suites"][0] |= {"cases": report["suites"][0]["cases"][:1], "totalCases": 1}
    (tmp_path / "r.json").write_text(json.dumps(report))
    assert statuses(decide(read_report(str(tmp_path / "r.json"), "head").results, Policy())) == "u"


def test_cases_added_in_the_store_do_not_make_abstaining_the_exception():
    result = suite("A P P")
    result.cases[1].added = result.cases[2].added = True
    assert decide_suite(result, Policy()).status == "undecided"


def against(before, after, regression):
    baseline = Baseline([suite(before)], False, "base.json")
    return decide(Results([suite(after)]), Policy(baseline=baseline, regression=regression))


@pytest.mark.parametrize("regression", ["any", "significant"])
def test_an_abstention_is_never_a_fix(regression):
    [verdict] = against("F F " + "P " * 6, "A P " + "P " * 6, regression).suites
    assert (verdict.comparison.fixed, verdict.comparison.better) == (["1"], 1)


def test_abstentions_hide_no_drop():
    before, after = "P " * 6 + "F " * 5, "P " + "F " * 5 + "A " * 5
    assert against(before, after, "significant").exit_code == 1


@pytest.mark.slow
def test_run_show_pytest_and_audit_agree(project):
    project.suite("""
        @flow("unsure")
        async def unsure(ctx, caseName, **_):
            said = "pass" if caseName == "clear" else "insufficient_evidence"
            return {"verdict": said, "reasoning": "I cannot tell", "evidence": []}

        def of(name, *cases):
            graders = [contains("Hi"), judge("Is true.", judge_flow_id="unsure")]
            return define_eval(name=name, target=lambda: "Hi", graders=graders,
                               cases=[Case(case) for case in cases])

        mostly, seldom = of("mostly", "a", "b", "c", "clear"), of("seldom", "d", "clear")
    """)
    wanted = dict.fromkeys("abc", "undecided") | {"clear": "passed", "d": "passed"}

    done = project.gate("--html", "report.html", stored=True)

    assert (done.code, done.statuses, done.junit.get("errors")) == (3, wanted, "3"), done.output
    why = "abstained on 3 of the 4 judged cases"
    assert why in done.stdout
    assert why in (project.root / "report.html").read_text()
    run_id = done.report["suites"][0]["runId"]
    assert "UNDECIDED 1 passed, 3 undecided" in project.cli("show", run_id).stdout
    assert "UNDECIDED b" in project.cli("show", run_id, "-k", "b").stdout
    assert "undecided" in project.cli("history").stdout
    tested = project.cli("--evalgate", "-p", "no:cacheprovider", program="pytest")
    assert "3 failed, 3 passed" in tested.stdout
    assert why in tested.stdout
    audited = project.cli("audit", "--json", "report.json").statuses
    assert [name for name, status in audited.items() if status == "undecided"] == list("abc")
