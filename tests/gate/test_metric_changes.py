"""Metrics against a baseline: their changes, and the paired test."""

import random

import numpy
import pytest
from scipy import stats
from support.measures import CRASHED, ERRORED, labelled, mean_of, measured
from support.results import suite

from evalgate.gate.explain import comparison_sentence
from evalgate.gate.permutation import falls, permutation_test
from evalgate.gate.verdict import Baseline, Policy, decide
from evalgate.schema.results import Results
from evalgate.schema.thresholds import ThresholdSpec

ANY = (None, None)
FLOOR = mean_of(at_least=0.1)
HIGH = [0.9 - at / 100 for at in range(12)]
LOW = [0.7 - at / 50 for at in range(12)]


def against(before, after, regression="significant", strict=False):
    baseline = Baseline([before], strict, "main.json")
    return decide(Results([after]), Policy(strict, False, baseline, regression)).suites[0]


def p_of(before, after):
    return permutation_test(falls([a], [b]) for a, b in zip(before, after, strict=True))


def test_the_test_agrees_with_scipys_exact_one():
    chance = random.Random(1)
    for _ in range(20):
        moves = [chance.expovariate(1) - 0.5 for _ in range(chance.randint(2, 11))]
        wanted = stats.permutation_test(
            [moves], numpy.sum, permutation_type="samples", alternative="greater", vectorized=True
        ).pvalue
        assert p_of(moves, [0] * len(moves)) == pytest.approx(wanted, abs=0.004)


def test_zeros_and_ones_give_the_sign_test():
    before, after = [1] * 106 + [0] * 65 + [1] * 489, [0] * 106 + [1] * 554
    assert p_of(before, after) == pytest.approx(0.001065, abs=5e-7)


def test_many_cases_give_about_what_the_t_test_gives():
    chance = random.Random(2)
    moves = [chance.gauss(0.015, 1) for _ in range(20_000)]
    wanted = stats.ttest_1samp(moves, 0, alternative="greater").pvalue
    assert stats.norm.isf(p_of(moves, [0] * len(moves))) == pytest.approx(
        stats.norm.isf(wanted), rel=0.15
    )


DRAWS = {
    "skewed": lambda chance, level: level * chance.lognormvariate(0, 1.5),
    "skewed the other way": lambda chance, level: -level * chance.lognormvariate(0, 1.5),
    "0 or 1": lambda chance, level: float(chance.random() < level),
}


@pytest.mark.slow
@pytest.mark.parametrize("draw", DRAWS)
@pytest.mark.parametrize(("cases", "old", "new"), [(10, 1, 1), (25, 1, 5), (25, 5, 1), (20, 3, 3)])
def test_false_alarms_are_at_most_alpha(draw, cases, old, new):
    chance, trials, alarms = random.Random(f"{draw} {cases} {old} {new}"), 400, 0
    for _ in range(trials):
        levels = [chance.betavariate(8, 1) for _ in range(cases)]
        before, after = (
            measured(
                [[DRAWS[draw](chance, level) for _ in range(repeats)] for level in levels],
                mean_of(at_least=-1e9),
                within=ANY,
            )
            for repeats in (old, new)
        )
        alarms += not against(before, after).passed
    assert alarms <= trials * 0.05


@pytest.mark.slow
@pytest.mark.parametrize("draw", DRAWS)
@pytest.mark.parametrize(("cases", "old", "new"), [(20, 1, 1), (20, 1, 5), (90, 4, 2)])
def test_the_test_alone_keeps_its_level(draw, cases, old, new):
    chance, trials = random.Random(f"{draw} {old} {new}"), 400

    def runs(count):
        return [DRAWS[draw](chance, 0.9) for _ in range(count)]

    found = [
        permutation_test(falls(runs(old), runs(new)) for _ in range(cases)) for _ in range(trials)
    ]
    # An exact test uses nearly all of alpha, so a simulation scatters around it.
    assert sum(p < 0.05 for p in found) <= stats.binom.ppf(0.999, trials, 0.05)


def test_a_significant_fall_blocks_above_the_floor_and_says_where():
    verdict = against(measured(HIGH, FLOOR), measured(LOW, FLOOR))
    change = verdict.comparison.metrics["m"]
    assert (verdict.status, verdict.thresholds[0].status) == ("failed", "passed")
    assert (change.before, change.after, change.count) == pytest.approx((0.845, 0.59, 12))
    assert (change.p_value, change.blocks) == (2**-12, True)
    assert change.reason.startswith(
        "The mean of m went from 0.845 to 0.59 over 12 paired cases. 12 got worse and 0 improved; "
        'the worst: "case 11" (0.79 to 0.48), '
    )
    sentence = comparison_sentence(verdict.comparison, verdict.policy)
    assert "The change in m is worse than chance explains." in sentence


@pytest.mark.parametrize(
    ("before", "after", "specs", "options", "status"),
    [
        (LOW, HIGH, [FLOOR], {}, "passed"),
        (LOW, HIGH, [mean_of(at_most=0.99)], {}, "failed"),
        (HIGH, LOW, [mean_of(at_most=0.99)], {}, "passed"),
        (HIGH, LOW, [ThresholdSpec("percentile", "m", 50, at_least=0.1)], {}, "failed"),
        (HIGH, LOW, [], {}, "passed"),
        (HIGH, LOW, [FLOOR], {"regression": "any"}, "passed"),
        (HIGH, LOW, [mean_of(at_least=0.1, severity="soft")], {}, "passed"),
        (HIGH, LOW, [mean_of(at_least=0.1, severity="soft")], {"strict": True}, "failed"),
        (LOW, LOW, [mean_of(at_least=0.8)], {}, "failed"),
        (LOW, LOW, [mean_of(at_least=0.8)], {"regression": "any"}, "failed"),
        (HIGH, [*LOW[:11], CRASHED], [FLOOR], {}, "failed"),
        (HIGH, [*LOW[:5], *HIGH[5:11], CRASHED], [FLOOR], {}, "undecided"),
        (HIGH, [*HIGH[:11], CRASHED], [FLOOR], {}, "passed"),
        (HIGH, [*LOW[:3], *HIGH[3:9], *[ERRORED] * 3], [FLOOR], {}, "failed"),
    ],
)
def test_what_blocks(before, after, specs, options, status):
    verdict = against(measured(before, *specs), measured(after, *specs), **options)
    assert verdict.status == status
    assert verdict.comparison.metrics["m"].count >= 11


def test_a_missing_value_with_no_limit_could_hide_any_fall():
    spec = ThresholdSpec("percentile", "m", 50, at_least=0.1)
    before, after = (measured(each, spec, within=ANY) for each in (HIGH, [*LOW[:11], CRASHED]))
    verdict = against(before, after)
    assert verdict.status == "undecided"
    assert "depends on the values that are missing" in verdict.comparison.metrics["m"].reason


def test_metrics_share_alpha_with_the_passes():
    def status(fallen):
        after = [*LOW[:fallen], *HIGH[fallen:]]
        return against(measured(HIGH, FLOOR), measured(after, FLOOR)).status

    assert (status(5), status(6)) == ("passed", "failed")


def test_a_metric_that_did_not_move_takes_nothing_from_the_test_of_passes():
    before, after = measured(HIGH, FLOOR), measured(HIGH, FLOOR)
    for case in after.cases[:5]:
        case.attempts[0].outcomes[0].passed = False
    assert against(before, after).status == "failed"


def test_a_suite_too_small_for_its_share_of_alpha_blocks_on_any_miss():
    def status(cases):
        after = [*HIGH[: cases - 1], ERRORED]
        return against(measured(HIGH[:cases], FLOOR), measured(after, FLOOR)).status

    assert (status(5), status(6)) == ("failed", "passed")


def test_the_order_of_the_cases_does_not_matter():
    chance = random.Random(3)
    before, after = (measured([chance.random() for _ in range(450)], FLOOR) for _ in "ab")
    found = set()
    for _ in range(3):
        found.add(against(before, after).comparison.metrics["m"].p_value)
        chance.shuffle(before.cases)
        chance.shuffle(after.cases)
    assert len(found) == 1


def test_a_tag_is_tested_alone_and_added_cases_hide_no_fall():
    for spec, key in [(mean_of(at_least=0.1, tag="a"), 'm in the tag "a"'), (FLOOR, "m")]:
        before, after = measured(HIGH + LOW, spec), measured(LOW + HIGH, spec)
        for at, case in enumerate(after.cases):
            case.tags, case.added = ("a",) * (at < 12), spec is FLOOR and at >= 12
        assert against(before, after).comparison.metrics[key].blocks


def test_latency_is_shown_and_not_tested():
    before, after = (measured(HIGH, mean_of("latency_ms", at_most=9)) for _ in "ab")
    for case in after.cases:
        case.attempts[0].duration_ms = 1.1
    verdict = against(before, after)
    change = verdict.comparison.metrics["latency_ms"]
    assert (verdict.status, change.after, change.p_value) == ("passed", pytest.approx(1.1), None)


def test_a_baseline_from_before_the_metric_has_no_change():
    before, after = suite("P" * 12), measured(LOW, FLOOR)
    for old, new in zip(before.cases, after.cases, strict=True):
        old.fingerprint = new.fingerprint
    verdict = against(before, after)
    assert (verdict.status, verdict.comparison.metrics) == ("passed", {})


@pytest.mark.parametrize(
    ("spec", "status"),
    [
        ({"measure": "recall", "label": "fraud"}, "failed"),
        ({"measure": "f1", "label": "fraud"}, "failed"),
        ({"measure": "recall"}, "failed"),
        ({"measure": "f1"}, "failed"),
        ({"measure": "precision", "label": "ok"}, "failed"),
        ({"measure": "recall", "label": "ok"}, "passed"),
        ({"measure": "accuracy"}, "passed"),
    ],
    ids=str,
)
def test_a_rare_class_that_is_lost_shows_through_the_noise_in_the_others(spec, status):
    expected = ["fraud"] * 15 + ["ok"] * 200 + ["spam"] * 200
    old = ["fraud"] * 14 + ["ok"] * 201 + ["spam"] * 200
    new = ["ok"] * 215 + ["spam"] * 200
    old[20:50], new[50:78] = ["spam"] * 30, ["spam"] * 28
    spec = ThresholdSpec(**spec, at_least=0)
    verdict = against(labelled(expected, old, spec), labelled(expected, new, spec))
    assert verdict.status == status
    blocking = [each for each in verdict.comparison.metrics.values() if each.blocks]
    assert all('("ok" for "fraud")' in each.reason for each in blocking)


@pytest.mark.parametrize("measure", ["accuracy", "kappa", "precision", "recall", "f1"])
def test_labels_that_get_worse_block_and_those_that_get_better_do_not(measure):
    expected, spec = "ab" * 20, ThresholdSpec(measure, at_least=0)
    good, bad = (labelled(expected, each, spec) for each in (expected, "ba" * 5 + "ab" * 15))
    assert (against(good, bad).status, against(bad, good).status) == ("failed", "passed")
