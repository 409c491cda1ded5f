"""Repeats and baselines, as the console, JUnit and Markdown show them."""

import io
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.results import ATTEMPTS, suite

from evalgate.gate.verdict import Baseline, Policy, decide
from evalgate.reports.console import Console
from evalgate.reports.junit import render_junit
from evalgate.reports.markdown import render_markdown
from evalgate.schema.results import Results


def repeated(*cases, min_passes=None, name="flow:bot"):
    """One word a case, and one letter a repeat."""
    result = suite("P" * len(cases), name=name)
    result.repeats, result.min_passes = len(cases[0]), min_passes
    for case, letters in zip(result.cases, cases, strict=True):
        case.attempts = [attempt for letter in letters for attempt in ATTEMPTS[letter]()]
    return result


def against(earlier, later, regression="any"):
    baseline = Baseline(earlier, False, "main.json")
    return decide(Results(later), Policy(baseline=baseline, regression=regression))


def texts(verdict):
    stream = io.StringIO()
    Console(stream, command="evalgate run").show(verdict)
    return stream.getvalue(), render_markdown(verdict, "evalgate run").decode().replace("`", "")


def junit(verdict):
    return ElementTree.fromstring(render_junit(verdict, "evalgate run"))


def test_repeats_show_flaky_cases_pass_hat_k_and_tags():
    result = repeated("PPPP", "PFPF")
    result.cases[0].tags, result.cases[1].tags = ("all",), ("all", "hard")
    for text in texts(decide(Results([result]), Policy())):
        assert "flaky: case 1 (2/4)" in text
        assert "passed 2 of 4 repeats, and needs all" in text
        # The mean of C(c,k)/C(n,k); that of (c/n)^k would be 0.62 for k = 2.
        assert "pass^1 0.75, pass^2 0.58, pass^3 0.50, pass^4 0.50" in text
        assert "tags: hard 0/1 (0.00), all 1/2 (0.50)" in text


def test_junit_has_one_uniquely_named_test_a_case_however_many_repeats():
    suites = [repeated("PFP", "FFP", min_passes=2, name=name) for name in "ab"]
    tests = junit(decide(Results(suites), Policy())).findall("*/testcase")
    assert len({(test.get("classname"), test.get("name")) for test in tests}) == len(tests) == 4
    assert "flaky: passed 2 of 3" in tests[0].findtext("system-out")
    assert "passed 1 of 3 repeats, and needs 2" in tests[1].find("failure").get("message")


def test_a_comparison_names_what_changed_with_the_old_output():
    before, after = suite("PFFPP"), suite("FPFPP")
    after.cases[4].name = "new"
    for result, cost in ((before, 1.0), (after, 1.5)):
        for case in result.cases:
            case.attempts[0].cost_usd, case.attempts[0].duration_ms = cost, 200 / cost**2
    verdict = against([before, suite("P", name="gone")], [after], "significant")
    for text in texts(verdict):
        assert "regressed (1): case 0" in text
        assert "fixed (1): case 1" in text
        assert "added (1): new" in text
        assert "removed (1): case 4" in text
        assert "1 suite removed since the baseline: gone" in text
        assert "  before: (passed) refund sent\n  output: no\n" in text
        assert "  before: (failed) no\n  output: refund sent\n" in text
        assert "cost: $4.00 before, $6.00 now (+50%)" in text
        assert "200 ms before, 89 ms now (-56%)" in text
        assert "too small" in text
    (skipped,) = junit(verdict).iter("skipped")
    assert skipped.get("message").startswith("failed, known in the baseline: contains")


def test_a_drop_that_fails_no_case_is_still_red():
    before, after = (repeated(*[word] * 8, min_passes=1) for word in ("PPP", "PFF"))
    verdict = against([before], [after], "significant")
    assert verdict.exit_code == 1
    (error,) = junit(verdict).iter("error")
    assert "real drop" in error.get("message")


words = st.lists(st.text("PPPFEUN", min_size=2, max_size=2), min_size=1, max_size=9)


@pytest.mark.slow
@given(words, words, st.sampled_from([None, 1]), st.sampled_from(["any", "significant"]))
def test_junit_is_red_exactly_when_the_exit_code_is(before, after, min_passes, regression):
    earlier, later = (repeated(*cases, min_passes=min_passes) for cases in (before, after))
    verdict = against([earlier], [later], regression)
    root = junit(verdict)
    assert (root.get("failures") != "0" or root.get("errors") != "0") == (verdict.exit_code != 0)
    assert not [test for test in root.iter("skipped") if "None" in test.get("message")]
