"""Thresholds as they are written: their wire form, what is refused, and what a filter skips."""

import json

import pytest

from evalgate import (
    Case,
    DefinitionError,
    accuracy,
    define_eval,
    f1,
    flow,
    kappa,
    label,
    mean,
    metric,
    mrr,  # noqa: F401
    no_error,
    pass_rate,
    percentile,
    precision,
    recall,
)
from evalgate.definitions.measures import threshold_warnings, thresholds_for
from evalgate.definitions.selection import CaseFilter
from evalgate.definitions.wire import saved_suite, suite_from_wire
from evalgate.schema.codec import restore
from evalgate.schema.thresholds import ThresholdSpec


def echo(text="a"):
    return text


def words(run):
    return len(run.text.split())


@flow("scoring")
async def scoring(ctx):
    await ctx.score("depth", 1)


CASES = [
    Case("a", expected="Fraud", tags=["eu"], expect=[metric("words", words)]),
    Case("b", expected="fine", tags=["eu", "small"]),
    Case("c", expected="fine", tags=["us"]),
]
EVERY_KIND = {
    'mean("words").at_least(1).at_most(2.5)': mean("words").at_most(2.5).at_least(1.0),
    'percentile("latency_ms", 95).at_most(2000)': percentile("latency_ms", 95).at_most(2e3).soft(),
    'pass_rate(tag="us").at_least(0.9)': pass_rate(tag="us").at_least(0.9),
    "accuracy().at_least(0.9)": accuracy().at_least(0.9),
    'f1(tag="eu").at_least(0.5)': f1(tag="eu").at_least(0.5),
    'precision("fine").at_least(0.5)': precision("fine").at_least(0.5),
    'recall("FRAUD").at_least(1)': recall("FRAUD").at_least(1),
    "kappa().at_least(-0.5)": kappa().at_least(-0.5),
}


def suite(*thresholds, **more):
    given = {"target": echo, "cases": CASES, "graders": [label(), no_error()]} | more
    return define_eval(thresholds=thresholds, **given)


def test_every_threshold_comes_back_from_the_wire():
    written = suite(*EVERY_KIND.values())
    wire = json.loads(json.dumps(written.definition))

    assert [spec.text for spec in written.thresholds] == list(EVERY_KIND)
    assert wire["thresholds"][6] == {"measure": "recall", "class": "FRAUD", "atLeast": 1}
    for read in (suite_from_wire(wire), saved_suite(wire), suite(*written.thresholds)):
        assert (read.thresholds, read.content_hash) == (written.thresholds, written.content_hash)
    assert tuple(restore(ThresholdSpec, each) for each in wire["thresholds"]) == written.thresholds
    assert saved_suite(wire | {"cases": wire["cases"][2:]}).thresholds == written.thresholds


def test_thresholds_change_the_hash_only_when_set():
    assert "thresholds" not in suite().definition
    bound = accuracy().at_least(0.9)
    variants = [(), (bound,), (bound.soft(),), (bound.at_least(0.8),), (bound.at_most(0.95),)]
    assert len({suite(*each).content_hash for each in variants}) == len(variants)
    assert suite(bound.soft().gate()).content_hash == suite(bound).content_hash


REFUSED = {
    "suite(accuracy())": r"thresholds\[0\]: accuracy\(\) has no bound",
    "suite(accuracy)": "accuracy was not called",
    "suite(mrr().at_least(1))": r'is a grader, so it goes in graders.*mean\("mrr"\)',
    "suite(graders=[accuracy().at_least(1)])": "is a threshold, so it goes in thresholds",
    "suite([accuracy().at_least(1)])": "unpack it",
    "suite('accuracy > 0.9')": "is not a threshold",
    "suite({'measure': 'acuracy', 'atLeast': 1})": "Did you mean 'accuracy'",
    "suite({'measure': 'accuracy', 'atLest': 1})": "Did you mean 'atLeast'",
    "suite({'measure': 'accuracy', 'class': 'fine', 'atLeast': 1})": "'class' is not supported",
    "suite({'measure': 'mean', 'atLeast': 1})": "name is missing",
    "accuracy() >= 0.9": r"write \.at_least",
    "accuracy().at_least(1) and f1().at_least(1)": "List thresholds with commas",
    "accuracy().at_least('0.9')": "an int or a float",
    "accuracy().at_least(True)": "an int or a float",
    "mean('words').at_most(float('nan'))": "finite",
    "mean('words').at_most(10**400)": "at_most",
    "mean(mrr())": 'name, here "mrr"',
    "percentile('words', 0.95)": "write 95",
    "percentile('words', 101)": "from 0 to 100",
    "pass_rate(tag=['eu'])": "tag must be text",
    "recall(' ')": "label must be a class",
    "suite(mean('word').at_least(1))": "no metric is named \"word\". Did you mean 'words'",
    "suite(mean('latency').at_most(1))": "Did you mean 'latency_ms'",
    "suite(mean('wrods').at_least(1), target=scoring)": "Did you mean 'words'",
    "suite(mean('label').at_least(1))": "a class, not a number",
    "suite(mean('words', tag='us').at_least(1))": 'no case tagged "us" has the metric "words"',
    "suite(pass_rate(tag='smal').at_least(1))": "no case has the tag.*Did you mean 'small'",
    "suite(recall('Fruad').at_least(1))": "no case expects the class.*Did you mean 'Fraud'",
    "suite(recall('fraud', tag='us').at_least(1))": 'no case tagged "us" expects the class',
    "suite(kappa(tag='us').at_least(0.5))": "kappa needs two classes",
    "suite(f1().at_least(1), graders=[no_error()])": r"label\(\) grader, which no case has",
    "suite(accuracy().at_least(90))": "could never hold.*For 90%, write 0.9",
    "suite(pass_rate().at_most(5))": "could never fail.*write 0.05",
    "suite(mean('cost_usd').at_most(-1))": "could never hold: the value is at least 0",
    "suite(mean('words').at_least(2).at_most(1))": "Swap its bounds",
    "suite(graders=[label()])": r"nothing in it could fail.*thresholds=\[accuracy\(\)",
    "suite(graders=[label().at_least(0)])": "nothing in it could fail",
    "suite(accuracy().at_least(0), graders=[label()])": "nothing in it could fail",
    "suite(pass_rate().at_least(1), graders=[label()])": "nothing in it could fail",
    "suite(graders=[metric('words', lambda run: 1).at_least(1)])": "two different metrics",
    "suite(graders=[metric('n', lambda _, n=n: n).at_most(1) for n in (1, 2)])": "two different",
    "suite(graders=[metric('tokens', words).at_least(1)])": 'name of the built-in "tokens"',
    "suite(graders=[no_error(), label(), label(name='other')])": "one confusion matrix",
    "suite(*[accuracy().at_least(1)] * 1001)": "limit of 1,000 thresholds",
}


@pytest.mark.parametrize(("source", "message"), REFUSED.items())
def test_a_mistake_is_refused_with_its_remedy(source, message):
    with pytest.raises(DefinitionError, match=message):
        eval(source)


def test_what_could_fail_is_accepted():
    closures = [Case(str(n), expect=[metric("off", lambda _, n=n: n)]) for n in range(2)]
    numbered = [Case(str(n), expected=n) for n in range(2)]

    assert suite(accuracy().at_least(0.9).soft(), graders=[label()])
    assert suite(graders=[metric("words", words).at_most(9)])
    assert suite(mean("off").at_most(1), cases=closures, graders=[])
    assert suite(mean("depth").at_least(1), target=scoring)
    assert suite(recall(1).at_least(1), cases=numbered)
    assert suite(accuracy().at_least(0.9), f1().at_least(0), graders=[label()])


@pytest.mark.parametrize(
    ("wanted", "skipped"),
    [
        (CaseFilter(), {}),
        (CaseFilter(tags=["eu"]), {2: 'every case tagged "us"'}),
        (
            CaseFilter(names=["c"]),
            {
                0: 'every case that has the metric "words"',
                4: 'every case tagged "eu"',
                6: 'every case that expects the class "FRAUD"',
                7: 'every class but "fine", and kappa needs two',
            },
        ),
    ],
)
def test_a_filter_skips_the_thresholds_whose_cases_it_left_out(wanted, skipped):
    written = suite(*EVERY_KIND.values())
    entries = wanted.apply(written.entries)

    specs = thresholds_for(written, entries)

    reasons = {at: f"the filter left out {what}" for at, what in skipped.items()}
    assert {at: spec.skipped for at, spec in enumerate(specs) if spec.skipped} == reasons
    assert threshold_warnings(written, entries) == [
        f"{specs[at].text} was skipped: {reason}" for at, reason in reasons.items()
    ]


def test_a_pass_rate_of_cases_that_only_measure_gets_a_warning():
    written = suite(accuracy().at_least(0.9), pass_rate(tag="eu").at_least(1), graders=[label()])
    (warning,) = threshold_warnings(written, written.entries)
    assert "counts only errors" in warning
