"""The measures of labels, against scikit-learn, and their bounds when labels are missing."""

import itertools
import math
import random

import pytest
from support.measures import CRASHED, ERRORED, OUTAGE, labelled

from evalgate.gate.verdict import Policy, decide_suite
from evalgate.schema.thresholds import ThresholdSpec

SPECS = [
    *({"measure": each} for each in ("accuracy", "f1", "precision", "recall", "kappa")),
    *({"measure": each, "label": "a"} for each in ("f1", "precision", "recall")),
]


def decided(expected, predicted, *specs):
    return decide_suite(labelled(expected, predicted, *specs), Policy())


def values(expected, predicted):
    specs = (ThresholdSpec(**each, at_least=0) for each in SPECS)
    return [each.value for each in decided(expected, predicted, *specs).thresholds]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_the_measures_agree_with_scikit_learn():
    from sklearn import metrics

    chance = random.Random(1)
    for _ in range(150):
        classes = "abcde"[: chance.randint(1, 5)]
        expected = ["a", *chance.choices(classes, k=chance.choice([0, 3, 40]))]
        skill = chance.choice([0, 0.7, 1])
        predicted = [e if chance.random() < skill else chance.choice("bcdxy") for e in expected]
        both = expected, predicted
        scores = metrics.f1_score, metrics.precision_score, metrics.recall_score
        kappa = metrics.cohen_kappa_score(*both)
        wanted = [
            metrics.accuracy_score(*both),
            *(score(*both, average="macro", zero_division=0) for score in scores),
            None if math.isnan(kappa) else kappa,
            *(score(*both, labels=["a"], average="macro", zero_division=0) for score in scores),
        ]
        assert values(*both) == pytest.approx(wanted, abs=1e-12)
        found = decided(*both).classification
        names = [*found.classes]
        table = metrics.precision_recall_fscore_support(*both, labels=names, zero_division=0)
        assert [x for row in found.classes.values() for x in row] == pytest.approx(
            [x for row in zip(*table, strict=True) for x in row]
        )
        matrix = [[found.confusion.get(e, {}).get(p, 0) for p in names] for e in names]
        assert matrix == metrics.confusion_matrix(*both, labels=names).tolist()


@pytest.mark.slow
def test_a_threshold_is_decided_only_if_no_missing_label_could_change_it():
    chance, statuses = random.Random(2), set()
    for _ in range(80):
        expected = ["a", "b", *chance.choices("aabc", k=chance.choice([0, 2, 12]))]
        skill = chance.choice([0, 0.5, 0.9])
        predicted = [e if chance.random() < skill else chance.choice("abc") for e in expected]
        for at in chance.sample(range(len(expected)), chance.randint(1, 2)):
            predicted[at] = OUTAGE
        fillings = itertools.product(*("abcxy" if p is OUTAGE else p for p in predicted))
        possible = zip(*(values(expected, each) for each in fillings), strict=True)
        for spec, each in zip(SPECS, possible, strict=True):
            low, high = min(each), max(each)
            bounds = [{"at_least": low + 1e-6}, {"at_most": high - 1e-6}]
            bounds += [{"at_least": high}, {"at_most": low}, {"at_least": low}, {"at_most": high}]
            found = decided(expected, predicted, *(ThresholdSpec(**spec, **b) for b in bounds))
            got = [threshold.status for threshold in found.thresholds]
            assert "passed" not in got[:2]
            assert "failed" not in got[2:]
            is_macro = spec in ({"measure": "f1"}, {"measure": "precision"})
            if not is_macro and low >= 0:
                assert got[4:] == ["passed", "passed"]
            statuses.update(got)
    assert statuses == {"passed", "failed", "undecided"}


def test_the_confusion_folds_letter_case_and_counts_an_error_as_a_wrong_label():
    verdict = decided(
        ["Spam", "spam", "ham", "ham", "ham", "ham"],
        ["SPAM", ERRORED, "Ham", "spam", "ham", CRASHED],
    )
    found = verdict.classification
    assert found.confusion == {"ham": {"ham": 2, "Spam": 1}, "Spam": {"(errored)": 1, "Spam": 1}}
    assert (found.accuracy, found.count, found.missing) == (0.6, 5, 1)
    assert (found.majority, found.majority_share) == ("ham", 0.6)
    assert [(each.case.result.name, each.predicted) for each in found.disagreements] == [
        ("case 1", "(errored)"),
        ("case 3", "Spam"),
    ]
    assert verdict.metrics["label"].mean == 0.6


def test_each_repeat_counts():
    verdict = decided(
        "ab", [["a", "b"], ["b", "b"]], ThresholdSpec("recall", label="A", at_least=1)
    )
    assert verdict.thresholds[0].value == 0.5
    assert verdict.classification.confusion == {"a": {"a": 1, "b": 1}, "b": {"b": 2}}


def test_an_undefined_kappa_never_passes():
    verdict = decided("aa", "aa", ThresholdSpec("kappa", at_least=0))
    assert (verdict.status, verdict.thresholds[0].value) == ("undecided", None)
    assert "Add cases of another class" in verdict.thresholds[0].reason


def test_a_reason_names_the_class_and_the_cases_that_missed_it():
    specs = ThresholdSpec("recall", label="fraud", at_least=0.9), ThresholdSpec("f1", at_least=0.9)
    expected, predicted = ["ok", "ok", "fraud", "fraud"], ["ok", "?", "fraud", "ok"]
    recall, f1 = decided(expected, predicted, *specs).thresholds
    assert recall.reason == (
        'The recall of "fraud" is 0.5 over 2 cases, and must be at least 0.9. '
        'Wrong labels: "case 3" ("ok" for "fraud").'
    )
    assert 'Lowest of its 3 classes: "?" (0, which no case expects), "ok" (0.5)' in f1.reason
