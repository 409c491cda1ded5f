"""Thresholds on values and pass rates, and the summaries of metrics."""

import itertools
import math
import random

import numpy
import pytest
from scipy import stats
from support.measures import CRASHED, ERRORED, NEVER, OUTAGE, mean_of, measured
from support.results import suite

from evalgate.gate.verdict import Policy, decide, decide_suite
from evalgate.schema.results import Outcome, Results, StoredVerdict
from evalgate.schema.thresholds import ThresholdSpec

ANY = (None, None)


def only(result, **policy):
    (threshold,) = decide_suite(result, Policy(**policy)).thresholds
    return threshold


def percentile_of(p, **bounds):
    return ThresholdSpec("percentile", "m", p, **bounds)


def test_means_and_percentiles_agree_with_numpy():
    chance = random.Random(1)
    for _ in range(300):
        repeats, count = chance.randint(1, 3), chance.randint(1, 30)
        runs = [[chance.lognormvariate(0, 2) - 1 for _ in range(repeats)] for _ in range(count)]
        p = chance.choice([0, 50, 95, 100, chance.uniform(0, 100)])
        specs = mean_of(at_least=0), percentile_of(p, at_least=0), percentile_of(p, at_most=0)
        verdict = decide_suite(measured(runs, *specs, within=ANY), Policy())
        means = numpy.mean(runs, axis=1)
        wanted = [means.mean(), *[numpy.percentile(means, p)] * 2]
        assert [each.value for each in verdict.thresholds] == pytest.approx(wanted, rel=1e-6)
        assert verdict.metrics["m"].count == count


@pytest.mark.parametrize("count", [2, 3, 6, 7, 12, 500])
def test_the_interval_is_students(count):
    values = [math.sin(at) * 40 for at in range(count)]
    summary = decide_suite(measured(values, within=ANY), Policy()).metrics["m"]
    wanted = stats.ttest_1samp(values, 0).confidence_interval()
    assert summary.interval == pytest.approx(wanted, rel=2e-4)


def test_intervals_of_few_or_extreme_values_are_finite_and_in_range():
    def interval(values, within=(0, 1)):
        return decide_suite(measured(values, within=within), Policy()).metrics["m"].interval

    wilson = stats.binomtest(10, 10).proportion_ci(method="wilson")
    assert interval([1.0] * 10) == pytest.approx(wilson)
    assert interval([0.5]) == interval([0.1, 0.9]) == (0, 1)
    assert interval([0.5], ANY) is interval([OUTAGE]) is None
    assert all(map(math.isfinite, interval([1e100, -1e100], ANY)))


@pytest.mark.parametrize(
    ("values", "spec", "within", "status", "value"),
    [
        ([0.7, 0.7, 0.7], mean_of(at_least=0.7), (0, 1), "passed", 0.7),
        ([0.8, 0.8, 0.8], mean_of(at_most=0.8), (0, 1), "passed", 0.8),
        ([0.7, 0.6999999], mean_of(at_least=0.7), (0, 1), "failed", 0.69999995),
        ([1e-20], mean_of(at_least=0.2, at_most=0.8), (0, 1), "failed", 1e-20),
        ([0.9], mean_of(at_least=0.2, at_most=0.8), (0, 1), "failed", 0.9),
        ([1, 1, 1, ERRORED], mean_of(at_least=0.8), (0, 1), "failed", 0.75),
        ([1, 1, 1, ERRORED], mean_of(at_least=0.75), (0, 1), "passed", 0.75),
        ([0, 0, 0, ERRORED], mean_of(at_most=0.2), (0, 1), "failed", 0.25),
        ([[1, ERRORED], [1, 1]], mean_of(at_least=0.8), (0, 1), "failed", 0.75),
        ([9, 9, ERRORED], mean_of(at_least=-1e9), ANY, "failed", None),
        ([9, ERRORED, OUTAGE], mean_of(at_most=1e9), ANY, "failed", None),
        ([1, 2, ERRORED], percentile_of(50, at_most=2), ANY, "passed", 2),
        ([1, 2, ERRORED], percentile_of(51, at_most=1e9), ANY, "failed", None),
        ([*range(20), ERRORED], percentile_of(95, at_most=19), ANY, "passed", 19),
        ([ERRORED, OUTAGE], percentile_of(50, at_most=1), ANY, "failed", None),
        ([1, 1, 1, CRASHED], mean_of(at_least=0.75), (0, 1), "passed", 1),
        ([1, 1, 1, OUTAGE], mean_of(at_least=0.8), (0, 1), "undecided", 1),
        ([[1, NEVER], [1, 1]], mean_of(at_least=0.8), (0, 1), "undecided", 1),
        ([0, 1, 1, NEVER], mean_of(at_least=0.8), (0, 1), "failed", 2 / 3),
        ([9, 9, CRASHED], mean_of(at_least=1), ANY, "undecided", 9),
        ([9, 9, math.nan], mean_of(at_least=1), ANY, "undecided", 9),
        ([9, 9, CRASHED], percentile_of(50, at_least=1), ANY, "passed", 9),
        ([CRASHED, CRASHED], mean_of(at_most=0.5), (0, 1), "undecided", None),
        ([1], mean_of(at_least=0.5, tag="absent"), (0, 1), "undecided", None),
    ],
)
def test_a_value_is_never_dropped(values, spec, within, status, value):
    found = only(measured(values, spec, within=within))
    assert (found.status, found.value) == (status, value and pytest.approx(value))
    assert found.blocking == (status != "passed")


def test_missing_values_leave_it_undecided_just_when_they_could_change_it():
    chance = random.Random(2)
    for _ in range(300):
        values = [
            chance.choice([chance.random(), chance.random(), OUTAGE, ERRORED]) for _ in "12345"
        ]
        bound = {chance.choice(["at_least", "at_most"]): chance.random()}
        spec = chance.choice([mean_of(**bound), percentile_of(chance.randint(0, 100), **bound)])
        fillings = itertools.product(*([0, 1] if each is OUTAGE else [each] for each in values))
        possible = {only(measured(each, spec)).status for each in fillings}
        wanted = "undecided" if len(possible) > 1 else possible.pop()
        assert only(measured(values, spec)).status == wanted


def test_a_summary_counts_an_error_as_the_worst_value_and_says_what_is_missing():
    def summary(*specs, within=(0, 1)):
        result = measured([0.5, ERRORED, OUTAGE], *specs, within=within)
        found = decide_suite(result, Policy()).metrics["m"]
        return found.mean, found.count, found.missing

    assert summary() == (0.25, 2, 1)
    assert summary(mean_of(at_most=0.9)) == (0.75, 2, 1)
    assert summary(within=ANY) == (0.5, 1, 2)


def test_a_missed_threshold_fails_a_suite_whose_cases_all_pass():
    result = measured([0.9, 0.2, 0.5, 0.85], mean_of(at_least=0.8), min_score=1)
    verdict = decide(Results([result]), Policy())
    (found,) = verdict.suites[0].thresholds
    assert verdict.exit_code == 1
    assert not any(case.blocking for case in verdict.suites[0].cases)
    assert found.reason == (
        "The mean of m is 0.6125 over 4 cases, and must be at least 0.8. "
        'Lowest: "case 1" (0.2), "case 2" (0.5).'
    )
    assert [(case.result.name, value) for case, value in found.worst] == [
        ("case 1", 0.2),
        ("case 2", 0.5),
    ]


def test_a_reason_names_errors_and_gaps_and_never_rounds_up_to_the_bound():
    reason = only(measured([1, ERRORED, OUTAGE], mean_of(at_least=0.9))).reason
    assert '1 case errored, which counts as 0: "case 1"' in reason
    assert '1 case has no value, which cannot change the result: "case 2"' in reason
    assert only(measured([9, ERRORED], mean_of(at_most=5), within=ANY)).reason == (
        "The mean of m has no value, and must be at most 5. "
        '1 case errored, which counts as worse than any value: "case 1".'
    )
    assert "is 0.799996 over" in only(measured([0.799996], mean_of(at_least=0.8))).reason
    assert "is 12,346 over" in only(measured([12345.6], mean_of(at_most=2), within=ANY)).reason


def test_soft_and_skipped_thresholds_do_not_block():
    soft, skipped = mean_of(at_least=1, severity="soft"), mean_of(at_least=1, skipped="filtered")
    for spec, strict, status in [
        (soft, False, "passed"),
        (soft, True, "failed"),
        (skipped, True, "passed"),
    ]:
        verdict = decide_suite(measured([0.5], spec), Policy(strict))
        assert verdict.status == status
        assert verdict.thresholds[0].status == ("failed" if spec is soft else "skipped")


def test_a_tag_and_a_metric_read_only_their_own_cases():
    result = measured([0.1, 0.9, ERRORED], mean_of(at_least=0.5), mean_of(at_least=0.5, tag="a"))
    result.cases[0].tags = ("a",)
    result.cases[2].measures = ()
    assert [each.value for each in decide_suite(result, Policy()).thresholds] == [0.5, 0.1]


@pytest.mark.parametrize(
    ("letters", "status"),
    [("PPPF", "passed"), ("PPEF", "failed"), ("PPUF", "undecided"), ("PPPN", "passed")],
)
def test_a_pass_rate_in_a_tag(letters, status):
    result = suite(letters + "P" * 20, min_score=0.5)
    result.thresholds = [ThresholdSpec("pass_rate", tag="fraud", at_least=0.75)]
    for case in result.cases[:4]:
        case.tags = ("fraud",)
    assert decide_suite(result, Policy()).status == status


@pytest.mark.parametrize(("own", "added"), [(0.4, 1), (0.6, 0)])
def test_added_cases_make_a_threshold_stricter_and_never_laxer(own, added):
    result = measured([own, added], mean_of(at_least=0.5))
    result.cases[1].added = True
    assert only(result).status == "failed"


def test_built_ins_and_scores_that_are_absent_are_not_zero():
    names = ("latency_ms", "tokens", "cost_usd", "helpful")
    result = measured([1, 1], *(mean_of(name, at_most=10) for name in names))
    first, second = (case.attempts[0] for case in result.cases)
    first.tokens, first.cost_usd, first.values = 4, 2.0, {"helpful": 3.0}
    second.duration_ms = 0
    verdict = decide_suite(result, Policy())
    assert [(each.status, each.value) for each in verdict.thresholds] == [
        ("undecided", value) for value in (1, 4, 2, 3)
    ]
    assert [*verdict.metrics] == ["m", *names]


def test_a_score_that_no_run_gave_is_refused_unless_some_run_was_cut_short():
    def decided(second):
        result = measured([1, second], mean_of("helpfull", at_least=1))
        result.cases[0].attempts[0].values = {"helpful": 3.0}
        return decide(Results([result]), Policy())

    assert decided(1).exit_code == 2
    assert "Did you mean 'helpful'" in decided(1).problems[0].message
    assert decided(OUTAGE).exit_code == 3


def test_a_closed_runs_thresholds_stand():
    stored = StoredVerdict("passed", ["passed"], None, [(0.9, "passed", False, "as it was")])
    verdict = decide_suite(measured([0.1], mean_of(at_least=0.5), stored_verdict=stored), Policy())
    (found,) = verdict.thresholds
    assert (verdict.status, found.status, found.value, found.worst) == ("passed", "passed", 0.9, ())


@pytest.mark.parametrize(
    ("label", "status"), [("mrr()", "undecided"), ("mrr().at_least(1)", "passed")]
)
def test_a_metric_that_only_measures_does_not_stand_in_for_a_judge(label, status):
    result = measured([1.0])
    outcomes = result.cases[0].attempts[0].outcomes
    outcomes[0].label = label
    outcomes.append(Outcome(1, "ai", "judge", "gate", False, verdict="insufficient_evidence"))
    assert decide_suite(result, Policy()).status == status
