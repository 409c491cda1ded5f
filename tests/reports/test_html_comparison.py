"""What the reports say of a case beside its baseline."""

import pytest
from support.results import outcome, suite

from evalgate.gate.verdict import Baseline, Policy, decide
from evalgate.reports.failure import describe_in_suite
from evalgate.reports.html import render_html
from evalgate.reports.summary import suite_facts
from evalgate.schema.results import Results, RunResult
from evalgate.schema.run import Run


def compared(before, after):
    return decide(Results([after]), Policy(baseline=Baseline([before], False, "base.json")))


def answering(text, *, passed):
    made = suite("PPEF")
    made.cases[0].attempts = [RunResult.of(Run(output=text, text=text), [outcome(passed)])]
    return made


def changed_in_the_middle(length):
    old, new = (f"{'a' * (length // 2)} {word} {'b' * (length // 2)}" for word in ("yes", "not"))
    return compared(answering(old, passed=True), answering(new, passed=False))


def opened(page, tmp_path, verdict):
    (tmp_path / "r.html").write_bytes(render_html(verdict, "evalgate run"))
    page.goto((tmp_path / "r.html").as_uri())


def repeated(passes):
    made = suite("PP")
    made.repeats = 4
    for case, count in zip(made.cases, passes, strict=True):
        case.attempts = [RunResult([outcome(n < count)]) for n in range(4)]
    return made


def test_the_console_never_calls_two_excerpts_the_same_output():
    (found,) = changed_in_the_middle(950).suites

    text = describe_in_suite(found, found.cases[0], "evalgate run")

    assert "may differ in the part that is left out" in text
    assert "the same" not in text


def test_every_case_that_got_worse_is_named():
    verdict = compared(repeated([4, 3]), repeated([3, 2]))

    facts = suite_facts(verdict.suites[0], str)

    assert {"regressed (1): case 0", "also passing less often (1): case 1"} <= set(facts)
    assert b'data-state="failed slipped ' in render_html(verdict, "evalgate run")


@pytest.mark.slow
def test_the_page_shows_a_difference_or_says_that_it_has_only_excerpts(browser_page, tmp_path):
    case = browser_page.locator("#case-0")
    opened(browser_page, tmp_path, changed_in_the_middle(950))
    assert "Only excerpts can be compared here" in case.inner_text()
    assert "the same" not in case.inner_text()

    opened(browser_page, tmp_path, changed_in_the_middle(400))
    assert case.locator("del, ins").all_inner_texts() == ["yes", "not"]


@pytest.mark.slow
def test_the_filter_failed_includes_errored_cases(browser_page, tmp_path):
    opened(browser_page, tmp_path, decide(Results([suite("PFEU")]), Policy()))
    shown = browser_page.locator("#report-cases > :visible .report-line > strong")

    browser_page.get_by_label("Status").select_option(label="failed or errored (2)")
    assert shown.all_inner_texts() == ["case 1", "case 2"]
    browser_page.get_by_label("Status").select_option("errored")
    assert shown.all_inner_texts() == ["case 2"]
