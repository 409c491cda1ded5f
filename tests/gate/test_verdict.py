import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.results import any_results, outcome, suite

from evalgate.gate.statistics import wilson_interval
from evalgate.gate.verdict import Policy, attempt_status, decide, decide_suite
from evalgate.schema.errors import ExitCode
from evalgate.schema.results import Problem, Results, RunResult

HIT, MISS, CRASH = outcome(True), outcome(False), outcome(False, crashed=True)


@pytest.mark.parametrize(
    ("attempt", "usually", "strictly"),
    [
        (RunResult([HIT]), "passed", "passed"),
        (RunResult([HIT, MISS]), "failed", "failed"),
        (RunResult([HIT, outcome(False, "soft")]), "passed", "failed"),
        (RunResult([HIT, CRASH]), "undecided", "undecided"),
        (RunResult([CRASH, MISS]), "failed", "failed"),
        (RunResult([HIT, outcome(False, "soft", crashed=True)]), "passed", "undecided"),
        (RunResult([HIT], error=""), "errored", "errored"),
        (RunResult([HIT], error="boom", undecided="teardown"), "errored", "errored"),
        (RunResult([HIT], undecided="teardown"), "undecided", "undecided"),
        (RunResult([MISS], undecided="teardown"), "failed", "failed"),
        (RunResult(), "failed", "failed"),
    ],
)
def test_status_of_an_attempt(attempt, usually, strictly):
    assert attempt_status(attempt, Policy()) == usually
    assert attempt_status(attempt, Policy(strict=True)) == strictly


@pytest.mark.parametrize(
    ("letters", "min_score", "status", "blocking"),
    [
        ("PW", 1, "passed", []),
        ("PFU", 1, "failed", [1, 2]),
        ("PN", 1, "undecided", [1]),
        ("PPFU", 0.5, "passed", []),
        ("PPFU", 0.75, "undecided", [3]),
        ("FE", 0, "failed", [0, 1]),
        ("FU", 0, "undecided", [1]),
        ("PPPFFFFFFF", 0.1 * 3, "passed", []),
        ("PPF", 0.6667, "failed", [2]),
    ],
)
def test_status_of_a_suite(letters, min_score, status, blocking):
    verdict = decide_suite(suite(letters, min_score), Policy())
    assert verdict.status == status
    assert [index for index, case in enumerate(verdict.cases) if case.blocking] == blocking


def test_exit_codes_apply_in_order():
    results = Results([suite("P")])
    codes = [decide(results, Policy()).exit_code]
    for parts, worse in [
        (results.problems, Problem("store is locked", exit_code=ExitCode.UNDECIDED)),
        (results.suites, suite("F")),
        (results.problems, Problem("did not load")),
    ]:
        parts.append(worse)
        codes.append(decide(results, Policy()).exit_code)
    results.interrupted = ExitCode.TERMINATED
    assert [*codes, decide(results, Policy()).exit_code] == [0, 3, 1, 2, 143]


@pytest.mark.parametrize("suites", [[], [suite("")], [suite("P"), suite("")]])
def test_checking_nothing_is_misconfigured(suites):
    verdict = decide(Results(suites), Policy())
    assert verdict.exit_code == 2
    assert "nothing would be checked" in verdict.problems[0].message


@given(st.text("PFEU", min_size=1, max_size=12), st.floats(0, 1))
def test_a_suite_is_undecided_exactly_when_its_undecided_cases_matter(letters, min_score):
    best, worst, actual = (
        decide_suite(suite(letters.replace("U", reading), min_score), Policy()).status
        for reading in "PFU"
    )
    assert actual == (best if best == worst else "undecided")


@given(st.integers(1, 100))
def test_a_score_equal_to_min_score_passes_and_one_case_fewer_fails(percent):
    statuses = [
        decide_suite(suite(("P" * passed).ljust(100, "F"), percent / 100), Policy()).status
        for passed in (percent, percent - 1)
    ]
    assert statuses == ["passed", "failed"]


@given(any_results)
def test_green_needs_a_whole_run_with_a_pass_in_every_suite(results):
    verdict = decide(results, Policy())
    whole = results.suites and not results.problems and not results.interrupted
    enough = all(s.passed_cases and s.score >= s.result.min_score - 1e-9 for s in verdict.suites)
    assert (verdict.exit_code == 0) == bool(whole and enough)
    assert verdict.exit_code == 0 or decide(results, Policy(strict=True)).exit_code != 0


@given(st.integers(1, 100_000), st.floats(0, 1))
def test_wilson_bounds_are_where_the_score_test_just_rejects(total, share):
    passed = round(total * share)
    low, high = wilson_interval(passed, total)
    assert 0 <= low <= passed / total <= high <= 1
    for bound in (low, high):
        variance = bound * (1 - bound) / total
        assert (passed / total - bound) ** 2 == pytest.approx(3.841459 * variance, rel=1e-5, abs=0)
