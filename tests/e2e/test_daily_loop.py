"""Selecting cases by name and by their last result, and known failures, through the command."""

import json
import os
import shlex

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support.results import suite

from evalgate import Case, contains, define_eval
from evalgate.definitions.selection import CaseFilter
from evalgate.gate.policy import as_reported
from evalgate.gate.verdict import Policy, decide
from evalgate.pipeline.last_failed import LastFailed
from evalgate.pipeline.selection import Selection
from evalgate.reports.failure import rerun_command
from evalgate.reports.terminal import safe
from evalgate.schema.errors import ConfigError
from evalgate.schema.results import Results

SUITES = """
import os

def answer(q):
    return "no" if q in os.environ["BROKEN"].split(",") else "yes"

def cases(*names, **more):
    return [Case(name, variables={"q": name}, expect=[contains("yes")], **more) for name in names]

one = define_eval(name="one", target=answer, cases=cases("late", "late refund", "c"))
two = define_eval(name="two", target=answer, cases=cases("d") + cases("k", known_failure="slow"))
"""


def entries(*names):
    cases = [Case(name, tags=["even"] if at % 2 == 0 else []) for at, name in enumerate(names)]
    return define_eval(name="s", target=lambda: "", graders=[contains("x")], cases=cases).entries


@given(st.lists(st.sampled_from([*"-'\"$# \n\x00\ud800é~", "##[", "::", "x" * 150]), max_size=5))
@example(["-", "-strict"])
def test_a_rerun_line_selects_its_case_alone(pieces):
    name = "".join(pieces) + "a"
    listed = entries(name, f"{name}b", f"b{name}")
    words = shlex.split(safe(rerun_command("evalgate run", "s_eval.py", name)))
    typed = words[-1].removeprefix("--case=") if len(words) == 4 else words[-1]
    assert not (len(words) == 5 and typed.startswith("-"))
    assert CaseFilter(names=[typed]).apply(listed) == [listed[0]]


@pytest.mark.parametrize(
    ("selection", "said"),
    [
        (Selection(names=["late refund", "refnud"]), "named 'refnud'.*Did you mean 'refund'"),
        (Selection(names=["Late"]), "Did you mean 'late refund'"),
        (Selection(names=[""]), "No selected case is named ''"),
        (Selection(names=["refund", "late refund"], tags=["even"]), "'late refund' is left out"),
    ],
)
def test_a_name_that_would_not_run_is_refused(selection, said):
    with pytest.raises(ConfigError, match=said):
        selection.require_matches({"s": entries("refund", "late refund")})


def test_each_case_keeps_its_latest_result(tmp_path):
    def after(letters):
        LastFailed(tmp_path).update(decide(Results([suite(letters)]), Policy()))
        names = LastFailed(tmp_path).read().get("flow:bot", ())
        return "".join(sorted(name[-1] for name in names))

    assert after("PWFEUN") == "234"
    assert after("FPP") == "034"
    assert after("NNNNP") == "03"
    assert after("PPPP") == ""
    assert not [*tmp_path.iterdir()]


def test_a_list_that_cannot_be_replaced_gives_way_to_a_newer_one(tmp_path):
    (tmp_path / ".evalgate").mkdir()
    stale = tmp_path / ".evalgate" / "failed.json"
    stale.write_text('{"other": ["old"]}')
    os.utime(stale, (1, 1))
    stale.with_suffix(".tmp").mkdir()
    LastFailed(tmp_path).update(decide(Results([suite("F")]), Policy()))
    assert LastFailed(tmp_path).read().keys() == {"other", "flow:bot"}
    stale.with_suffix(".tmp").rmdir()
    LastFailed(tmp_path).update(decide(Results([suite("P")]), Policy()))
    assert LastFailed(tmp_path).read() == {"other": {"old"}}


def test_a_damaged_list_is_refused_and_then_replaced(tmp_path):
    (tmp_path / ".evalgate").mkdir()
    (tmp_path / ".evalgate" / "failed.json").write_text("{")
    with pytest.raises(ConfigError, match="Run once without --failed"):
        LastFailed(tmp_path).read()
    failing = suite("F")
    failing.cases[0].name = "odd \ud800"
    LastFailed(tmp_path).update(decide(Results([failing]), Policy()))
    assert LastFailed(tmp_path).read() == {"flow:bot": {as_reported("odd \ud800")}}


@pytest.mark.parametrize("stored", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_failures_are_fixed_one_at_a_time(project, stored):
    def run(*args, broken):
        return project.gate(*args, stored=stored, env={"BROKEN": f"{broken},k"})

    project.suite(SUITES)
    assert run(broken="late,c,d").code == 1
    fixed = run("--case", "late", broken="c,d")
    assert (fixed.code, fixed.statuses) == (0, {"late": "passed"})
    left = run("--failed", broken="")
    assert (left.code, [*left.cases], left.report["narrowed"]) == (0, ["c", "d"], True)
    assert "--failed ran 1 of its 3 cases" in left.stdout
    none = run("--failed", broken="")
    assert none.code == 2
    assert "--failed selects no case" in none.output
    assert (project.root / ".evalgate").exists() == stored


@pytest.mark.slow
def test_a_known_failure_is_skipped_in_junit(project):
    project.suite(SUITES)
    done = project.gate(env={"BROKEN": "k"})
    assert done.code == 0, done.output
    assert (done.cases["k"]["status"], done.cases["k"]["knownFailure"]) == ("failed", "slow")
    (skipped,) = done.junit.iter("skipped")
    assert "known failure: slow" in skipped.get("message")
    assert "known failures: k" in done.stdout


@pytest.mark.slow
def test_a_mark_in_the_store_takes_no_check_away(project):
    project.suite(SUITES)
    project.env["BROKEN"] = "d,k,new"
    assert project.cli("ensure").code == 0
    assert project.cli("suites", "edit-case", "two", "d", "--known-failure", "why").code == 0
    project.write("new.csv", "name,q,known_failure\nnew,new,not built\n")
    edits = ["suites", "edit-case", "two", "new", "--grader", '{"kind":"contains","value":"yes"}']
    assert project.cli("suites", "add-cases", "two", "new.csv").code == 0
    assert project.cli(*edits).code == 0

    done = project.gate("two", stored=True)
    assert done.code == 1, done.output
    assert {name for name, case in done.cases.items() if case["blocking"]} == {"d"}
    assert done.cases["new"]["excuse"] == "known failure: not built"
    assert project.cli("show", done.report["suites"][0]["runId"]).stdout.count("FAIL two") == 1

    assert project.cli("suites", "export", "two", "out.json").code == 0
    rows = json.loads((project.root / "out.json").read_text())
    assert {row["name"]: row["knownFailure"] for row in rows} == {"d": "why", "new": "not built"}
    assert project.cli("suites", "edit-case", "two", "new", "--known-failure", "").code == 0
    assert project.gate("--case", "new", stored=True).cases["new"].get("knownFailure") is None
