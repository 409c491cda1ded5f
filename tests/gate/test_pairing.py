"""Cases pair with the baseline's by input, and then grader by grader."""

import pytest
from support.measures import mean_of, measured

from evalgate.gate.verdict import Baseline, Policy, decide
from evalgate.schema.results import CaseResult, Outcome, Results, RunResult, SuiteResult

RULES = pytest.mark.parametrize("rule", ["any", "significant"])


def case(runs, name="case", asked="input"):
    """A word a run, and a letter a grader: a capital missed, and one followed by `?` crashed."""
    attempts = []
    for word in runs.split():
        said = [(letter, word[at + 1 : at + 2] == "?") for at, letter in enumerate(word)]
        graders = [each for each in said if each[0] != "?"]
        outcomes = [
            Outcome(
                at, "code", letter.lower(), "gate", letter.islower() and not crashed, "", crashed
            )
            for at, (letter, crashed) in enumerate(graders)
        ]
        attempts.append(RunResult(outcomes))
    keys = tuple(outcome.label for outcome in attempts[0].outcomes)
    return CaseResult(
        name, f"{asked} {keys}", attempts=attempts, input_fingerprint=asked, grader_keys=keys
    )


def against(before, after, rule="any", steady=0, **options):
    suites = []
    for cases in (before, after):
        repeats = len(cases[0].attempts)
        others = [case("z " * repeats, f"steady {at}", f"{at}") for at in range(steady or 1)]
        suites.append(SuiteResult("bot", "flow", cases + others, repeats=repeats))
    baseline = Baseline(suites[:1], False, "main.json")
    return decide(Results(suites[1:]), Policy(baseline=baseline, regression=rule, **options))


@RULES
@pytest.mark.parametrize(
    ("before", "after", "code"),
    [
        ("A", "Ab", 0),
        ("A", "bA", 0),
        ("A", "AB", 1),
        ("A", "Ba", 1),
        ("a", "Ab", 1),
        ("A", "Ab?", 3),
        ("Ab", "bA", 0),
        ("Ab", "Ba", 1),
        ("Ab", "B", 1),
        ("aB", "B", 0),
        ("a?B", "B", 0),
        ("A", "B", 1),
        ("A", "Aa", 0),
        ("A", "AA", 1),
        ("AA", "A", 0),
        ("Aa", "A", 1),
    ],
)
def test_a_known_miss_follows_its_grader(before, after, code, rule):
    verdict = against([case(before)], [case(after)], rule)
    assert (verdict.exit_code, verdict.suites[0].cases[0].blocking) == (code, code != 0)


@pytest.mark.parametrize(("after", "code"), [("Ab", 0), ("aB", 1), ("AB", 1), ("ab?", 3)])
def test_under_significant_a_new_grader_blocks_and_the_old_one_is_tested(after, code):
    verdict = against([case("a")], [case(after)], "significant", steady=20)
    [first, *_] = verdict.suites[0].cases
    assert (verdict.exit_code, len(verdict.suites[0].comparison.pairs)) == (code, 21)
    assert first.excuse == ("within noise" if code == 0 else None)
    assert ("not graded by b" in (first.note or "")) == (code == 1)


def test_changing_the_graders_hides_no_drop_and_no_broken_case():
    before, after = ([case(runs, f"c{at}", f"q{at}") for at in range(6)] for runs in ("ab", "cA"))
    assert against(before, after, "significant", steady=20).suites[0].comparison.significant
    now = case("cA")
    now.reruns = case("cA " * 20).attempts
    verdict = against([case("ab " * 5)], [now], "significant", steady=20, confirm=True)
    assert verdict.suites[0].comparison.broken == ["case"]


def test_removing_the_grader_that_missed_fixes_nothing():
    assert against([case("Ab")], [case("b")]).suites[0].comparison.fixed == []
    assert against([case("A")], [case("ab")]).suites[0].comparison.fixed == ["case"]


def test_an_edited_input_or_an_old_baseline_excuses_nothing():
    old = case("A")
    assert against([old], [case("A", asked="other")]).suites[0].comparison.edited == ["case"]
    old.input_fingerprint, old.grader_keys = None, ()
    assert [against([old], [case(now)]).exit_code for now in ("A", "Ab")] == [0, 1]


def test_a_case_is_found_by_its_input_under_another_name():
    before = [case("A", "row 1", "x"), case("a", "row 2", "y")]
    after = [case("a", "row 1", "new"), case("A", "row 2", "x"), case("a", "row 3", "y")]
    verdict = against(before, after)
    comparison = verdict.suites[0].comparison
    assert (verdict.exit_code, comparison.added, comparison.removed) == (0, ["row 1"], [])
    renamed = [case("ab", f"new {at}", f"q{at}") for at in range(5)]
    assert against([case("a", f"{at}", f"q{at}") for at in range(5)], renamed).exit_code == 0


def test_a_copy_of_a_failing_case_is_new():
    assert against([case("A")], [case("A"), case("A", "copy")]).exit_code == 1
    assert against([case("A"), case("a", "twin")], [case("A", "which")]).exit_code == 1


def measured_against(before, after):
    policy = Policy(baseline=Baseline([before], False, "main.json"), regression="significant")
    return decide(Results([after]), policy).suites[0]


def test_a_fall_within_rounding_is_a_tie():
    floor = mean_of(at_least=0.1)
    before = measured([0.8] * 20, floor)
    falls = [measured_against(before, measured([0.8 - by] * 20, floor)) for by in (1e-8, 1e-3)]
    assert [each.status for each in falls] == ["passed", "failed"]


@pytest.mark.parametrize(
    ("now", "said"),
    [
        ([{"at_least": 0.5}], None),
        ([{"at_least": 0.6}], None),
        ([{"at_least": 0.4}], 'loosened to mean("m").at_least(0.4).'),
        ([{"at_least": 0.5, "severity": "soft"}], 'loosened to mean("m").at_least(0.5).soft().'),
        ([], "removed."),
    ],
)
def test_a_threshold_that_asks_for_less_is_named(now, said):
    after = measured([0.8] * 8, *(mean_of(**each) for each in now))
    verdict = measured_against(measured([0.8] * 8, mean_of(at_least=0.5)), after)
    start = 'Since the baseline, the threshold mean("m").at_least(0.5) was '
    assert [each.sentence for each in verdict.comparison.findings] == (
        [start + said] if said else []
    )
    assert verdict.passed
