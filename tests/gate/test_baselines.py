"""Repeats and the baseline rules, and reading a report back."""

import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.results import ATTEMPTS

from evalgate.gate.explain import comparison_sentence
from evalgate.gate.verdict import Baseline, Policy, decide, decide_baseline, decide_suite
from evalgate.pipeline.baseline import baseline_from_file
from evalgate.reports.json_reader import read_report
from evalgate.reports.json_report import render_json
from evalgate.schema.errors import ConfigError, ExitCode
from evalgate.schema.results import CaseResult, Outcome, Problem, Results, RunResult, SuiteResult


def two_graders(first, second):
    """Each held (True), missed (False) or crashed (None)."""
    said = [(0, first), (1, second)]
    return lambda: [
        RunResult([Outcome(n, "code", "check", "gate", bool(s), "", s is None) for n, s in said])
    ]


KINDS = ATTEMPTS | {
    "a": two_graders(False, True),
    "b": two_graders(True, False),
    "c": two_graders(False, None),
}


def suite(words, name="bot", **options):
    """A word a case, and a letter an attempt."""
    cases = [
        CaseResult(str(n), "f", attempts=[a for letter in word for a in KINDS[letter]()])
        for n, word in enumerate(words.split())
    ]
    return SuiteResult(name, "flow", cases, repeats=len(words.split()[0]), **options)


def against(before, after, regression="any", **options):
    baseline = Baseline(before, False, "base.json")
    return decide(Results(after), Policy(baseline=baseline, regression=regression, **options))


@pytest.mark.parametrize(
    ("word", "min_passes", "status", "flaky"),
    [
        ("PPP", None, "passed", False),
        ("PFP", None, "failed", True),
        ("PFE", None, "errored", True),
        ("PPN", None, "undecided", False),
        ("PEP", 2, "passed", True),
        ("PUP", 2, "passed", False),
        ("PFU", 2, "undecided", True),
        ("FFU", 2, "failed", False),
    ],
)
def test_a_case_passes_on_min_passes(word, min_passes, status, flaky):
    [case] = decide_suite(suite(word, min_passes=min_passes), Policy()).cases
    assert (case.status, case.flaky, case.passes) == (status, flaky, word.count("P"))


def test_pass_hat_k_and_tag_scores():
    result = suite("PPFF PPPP")
    result.cases[0].tags, result.cases[1].tags = ("x", "y"), ("x",)
    verdict = decide_suite(result, Policy())
    assert verdict.pass_hat_k == pytest.approx([3 / 4, 7 / 12, 1 / 2, 1 / 2])
    assert verdict.tag_scores == {"x": (1, 2), "y": (0, 1)}


@pytest.mark.parametrize(
    ("before", "after", "code"),
    [
        ("P F", "P F", 0),
        ("P E", "P E", 0),
        ("P F", "F P", 1),
        ("P", "P F", 1),
        ("P F", "P E", 1),
        ("P a", "P b", 1),
        ("PP ab", "PP bb", 0),
        ("PP aa", "PP ab", 1),
        ("P U", "P F", 1),
        ("F F", "F F", 1),
        ("P P", "P U", 3),
        ("P F", "U F", 3),
        ("P F", "P U", 0),
        ("P a", "P U", 3),
        ("P a", "P c", 3),
    ],
)
@pytest.mark.parametrize("regression", ["any", "significant"])
def test_any_blocks_only_new_misses_and_judges_small_suites(before, after, code, regression):
    assert against([suite(before)], [suite(after)], regression).exit_code == code


@pytest.mark.parametrize(
    ("after", "code"),
    [
        ("F F F F P P P F", 0),
        ("F F F F F P P F", 1),
        ("F F F F F P P P", 0),
        ("F F F F U P P F", 3),
        ("F F F F F P P U", 3),
        ("F F U P P P P F", 0),
        ("P P P P P P P F F", 1),
    ],
)
def test_significant_reads_the_undecided_both_ways(after, code):
    assert against([suite("P " * 7 + "F")], [suite(after)], "significant").exit_code == code


def test_pass_rates_can_drop_while_every_case_passes():
    verdict = against([suite("PPP " * 6)], [suite("PPF " * 6, min_passes=2)], "significant")
    assert (verdict.exit_code, verdict.suites[0].comparison.p_value) == (1, 1 / 64)


@pytest.mark.parametrize(
    ("other", "statuses"),
    [
        ("P " * 9, ["passed", "passed"]),
        ("F " * 8 + "P", ["failed", "failed"]),
        ("U " * 8 + "P", ["undecided", "undecided"]),
    ],
)
def test_holm_corrects_across_suites(other, statuses):
    before = [suite("P " * 9), suite("P " * 9, "other")]
    verdict = against(before, [suite("F " * 5 + "P " * 4), suite(other, "other")], "significant")
    assert [each.status for each in verdict.suites] == statuses


def test_min_score_is_a_floor_and_no_excuse():
    assert against([suite("P F F")], [suite("P F F", min_score=0.5)]).exit_code == 1
    assert against([suite("P P P")], [suite("P P F", min_score=0.5)]).exit_code == 1
    [kept] = against([suite("P P F")], [suite("P P F", min_score=0.5)]).suites
    assert (kept.status, kept.cases[2].excuse) == ("passed", "known in the baseline")


def test_edited_cases_and_new_suites_are_judged_by_any():
    before, after = suite("P " * 8 + "F F"), suite("P " * 8 + "F")
    after.cases[8].fingerprint = "other"
    verdict = against([before], [after, suite("P " * 8 + "F", "new")], "significant")
    comparison = verdict.suites[0].comparison
    assert [each.status for each in verdict.suites] == ["failed", "failed"]
    assert (comparison.edited, comparison.removed, comparison.regressed) == (["8"], ["9"], [])


def test_an_unrelated_or_differently_strict_baseline_is_misconfigured():
    assert against([suite("P", "other")], [suite("P")]).exit_code == 2
    assert against([suite("P")], [suite("P")], strict=True).exit_code == 2


@pytest.mark.parametrize("words", ["P P P", "P P F F F F F"])
def test_a_suite_that_cannot_show_a_drop_says_so(words):
    verdict = against([suite(words)], [suite(words)], "significant")
    assert "too small" in comparison_sentence(verdict.suites[0].comparison, verdict.policy)


def suites(letters):
    def of(repeats):
        words = st.lists(st.text(letters, min_size=repeats, max_size=repeats), min_size=1)
        return st.builds(
            suite,
            words.map(" ".join),
            min_passes=st.none() | st.integers(1, repeats),
            min_score=st.sampled_from([1.0, 0.3]),
        )

    return st.integers(1, 3).flatmap(of)


@pytest.mark.slow
@settings(max_examples=80, deadline=None, derandomize=True)
@given(suites("PPPPWFEUabc"), suites("PPPWFEUNabc"), st.sampled_from(["any", "significant"]))
def test_two_reports_give_the_verdict_of_the_run(tmp_path_factory, before, after, regression):
    path = tmp_path_factory.getbasetemp() / "round-trip.json"
    direct = against([before], [after], regression, alpha=0.3, allow_removed=True)
    path.write_bytes(render_json(decide(Results([before]), Policy())))
    baseline = replace(baseline_from_file(str(path)), label="base.json")
    path.write_bytes(render_json(decide(Results([after]), Policy())))
    head = read_report(str(path), "head").results

    again = decide(head, replace(direct.policy, baseline=baseline))

    assert json.loads(render_json(again)) == json.loads(render_json(direct))
    assert any(case.blocking for case in direct.suites[0].cases) == (direct.exit_code != 0)


def report_of(*problems, interrupted=None, words="P F"):
    results = Results([suite(words)], list(problems), interrupted)
    return render_json(decide(results, Policy())).decode()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "truncated"),
        ("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (report_of()[:-30], "truncated"),
        ("[" * 100_000, "not valid JSON"),
        ("[]", "not an evalgate report"),
        ('{"format": 2}', "newer format 2"),
        ('{"format": 1, "incomplete": true}', "incomplete"),
        ('{"format": 1, "exitCode": 0}', "suites: Field required"),
        (json.dumps(json.loads(report_of()) | {"suites": []}), "holds no case"),
        (report_of(interrupted=ExitCode.INTERRUPTED), "interrupted"),
        (report_of(Problem("no key")), "misconfigured.*no key"),
        (report_of(Problem("down", None, ExitCode.UNDECIDED), words="P N"), "incomplete"),
        (report_of().replace('"totalCases": 2', '"totalCases": 3'), "counts 3 cases"),
        (report_of().replace('"name": "1"', '"name": "0"'), "2 cases"),
        (report_of().replace('"strict"', '"lax"'), "strict: Field required"),
        (report_of().replace('"passes": 0', '"passes": 1'), "contradicts"),
        (report_of().replace('"passed": true', '"passed": 1'), r"cases\[0\]"),
    ],
    ids=lambda value: value[:20],
)
def test_an_unusable_baseline_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "base.json").write_text(text)
    with pytest.raises(ConfigError, match=rf"base\.json .*{cause}"):
        baseline_from_file(str(tmp_path / "base.json"))


@pytest.mark.parametrize("words", ["P W F E U N a", "PPP PFP PFF PUF EFF"])
def test_a_report_reads_back_to_the_same_statuses(tmp_path, words):
    original = suite(words, min_passes=len(words.split()[0]) // 2 + 1)
    verdict = decide(Results([original]), Policy())
    (tmp_path / "base.json").write_bytes(render_json(verdict))

    [read] = decide_baseline(baseline_from_file(str(tmp_path / "base.json")))

    assert [(c.status, c.passes) for c in read.cases] == [
        (c.status, c.passes) for c in verdict.suites[0].cases
    ]
