"""How a suite's metrics changed since the baseline, and the paired test of each that is bounded."""

import heapq
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

from evalgate.gate.aggregates import Total
from evalgate.gate.classification import Confusion, Labelled, Labels
from evalgate.gate.comparison import Comparison, MetricChange, MetricTest, Pair
from evalgate.gate.metrics import LATENCY, Column, Runs, direction, runs_of
from evalgate.gate.permutation import Falls, falls, permutation_test
from evalgate.gate.policy import Policy, as_reported
from evalgate.gate.thresholds import NAMED, Measures, bounds_of, gates, name_text, number, subject
from evalgate.graders.labels import class_key
from evalgate.schema.dataclass import dataclass
from evalgate.schema.text import plural, shorten
from evalgate.schema.thresholds import OF_LABELS, ThresholdSpec

# What ends a metric's label without changing its values.
_BOUNDS = re.compile(r"(\.(at_least|at_most|soft)\([^()]*\))+$")


class _Paired(NamedTuple):
    """One case's values in the baseline and now."""

    pair: Pair
    before: Sequence[float]
    after: Sequence[float]
    # How many values are missing now, and the least and the greatest that each could be.
    missing: int
    low: float
    high: float

    @property
    def arrangements(self) -> int:
        old, new = len(self.before), len(self.after) + self.missing
        return 2 if old == new else old + new

    def worsening(self, sign: int, missing: float | None = None) -> Falls:
        """Its falls if more is better, and its rises if less is. None leaves the missing out."""
        after = self.after if missing is None else [*self.after, *[missing] * self.missing]
        if not after:
            return ()
        return falls(self.before, after) if sign > 0 else falls(after, self.before)


@dataclass(frozen=True)
class _Values:
    """A metric's runs in each pair that the baseline has it for."""

    column: Column
    rows: list[tuple[Pair, Runs, Runs]]

    def change(self, sign: int) -> MetricChange:
        """The means over the cases that have a value on both sides."""
        worst, _ = self.column.ends(sign)
        before, after = [], []
        for _, old, new in self.rows:
            first, second = old.mean(worst), new.mean(worst)
            if first is not None and second is not None and math.isfinite(first + second):
                before.append(first)
                after.append(second)
        return MetricChange(Total.of(before).mean, Total.of(after).mean, len(before))

    def paired(self, sign: int) -> list[_Paired]:
        """Where no value is the worst possible, an errored run takes the worst on either side."""
        errored, _ = self.column.ends(sign)
        if math.isinf(errored):
            seen = (value for _, old, new in self.rows for value in (*old.values, *new.values))
            errored = min(seen, default=0.0) if sign > 0 else max(seen, default=0.0)
        low, high = self.column.low, self.column.high
        return [
            _Paired(pair, old.filled(errored), new.filled(errored), new.missing, low, high)
            for pair, old, new in self.rows
        ]

    def describe(self, case: _Paired) -> str:
        before, after = (math.fsum(side) / len(side) for side in (case.before, case.after))
        return f"{number(before, after)} to {number(after, before)}"


@dataclass(frozen=True)
class _Predictions:
    """A measure of labels, and those of each pair that had one in the baseline."""

    measure: str
    label: str | None
    rows: list[tuple[Pair, Labelled, Labelled]]

    def change(self, sign: int) -> MetricChange:
        both = [(old, new) for _, old, new in self.rows if new.has_a_label]
        before, after = (Confusion.of(each[side] for each in both) for side in (0, 1))
        measure = self.measure, self.label
        return MetricChange(before.measure(*measure), after.measure(*measure), len(both))

    def paired(self, sign: int) -> list[_Paired]:
        """Value each label by what it adds to the measure, so that a rare class is not drowned.

        The weights come from both sides together, and so are the same for every arrangement.
        """
        pooled = Confusion.of(side for _, old, new in self.rows for side in (old, new))
        weights = pooled.weights(self.measure, self.label)
        if_wrong = [0.0, *(wrong for wrong, _ in weights.values())]
        low, high = min(if_wrong), max(if_wrong)

        def values(case: Labelled) -> list[float]:
            return [weights[p][p == case.expected] for p in case.predicted if p is not None]

        paired = []
        for pair, old, new in self.rows:
            _, if_right = weights[old.expected]
            ends = min(low, if_right), max(high, if_right)
            paired.append(_Paired(pair, values(old), values(new), new.predicted.count(None), *ends))
        return paired

    def describe(self, case: _Paired) -> str:
        labels = Labels([case.pair.after])
        for wrong in labels.disagreements(labels.cases):
            return f"{name_text(wrong.predicted)} for {name_text(wrong.expected)}"
        return "the expected label"


def compare_metrics(comparison: Comparison, measures: Measures, policy: Policy) -> None:
    """Fill in the changes, and under `significant` the tests that `regression.weigh` decides."""
    suite, changes = measures.suite, comparison.metrics
    # The test groups cases by their order, which must not be the file's.
    pairs = sorted(comparison.same_input, key=lambda pair: as_reported(pair.after.result.name))
    values = {name: _read_values(pairs, name, column) for name, column in measures.columns.items()}
    labels = _read_labels(pairs) if measures.labels.cases else []
    for name, each in values.items():
        if each.rows:
            changes[name] = each.change(direction(suite, name))
    tests: dict[tuple[str, int], list[MetricTest]] = {}
    for spec in suite.thresholds:
        if spec.skipped or spec.measure == "pass_rate":
            continue
        read: _Values | _Predictions
        if spec.measure in OF_LABELS:
            read = _Predictions(spec.measure, spec.label and class_key(spec.label), labels)
        else:
            read = values[spec.name or ""]
        if spec.tag is not None:
            read = _among(read, [spec.tag in row[0].after.result.tags for row in read.rows])
        key = _key(spec)
        for sign, _ in bounds_of(spec) if read.rows else ():
            if key not in changes:
                changes[key] = read.change(sign)
            # The machine's load moves every case's time together, which would read as a change.
            if policy.regression == "significant" and spec.name != LATENCY:
                if (key, sign) not in tests:
                    tests[key, sign] = _tests(spec, read, sign, changes[key], policy.alpha)
                changes[key].spec = changes[key].spec or spec
                for test in tests[key, sign]:
                    test.gates |= gates(spec, policy)
    comparison.metric_tests = [test for each in tests.values() for test in each]


def _key(spec: ThresholdSpec) -> str:
    if spec.measure in OF_LABELS:
        return subject(spec).removeprefix("the ")
    name = spec.name or ""
    return name if spec.tag is None else f"{shorten(name)} in the tag {name_text(spec.tag)}"


def _measured_alike(pair: Pair, name: str) -> bool:
    """Whether the metric of that name is the same on both sides, but for its bounds."""
    if pair.before.result.fingerprint == pair.after.result.fingerprint:
        return True
    before, after = (
        {
            (o.turn, _BOUNDS.sub("", o.label))
            for run in case.result.attempts
            for o in run.outcomes
            if o.name == name
        }
        for case in pair
    )
    return before == after or not (before and after)


def _labelled_alike(pair: Pair) -> bool:
    if pair.before.result.fingerprint == pair.after.result.fingerprint:
        return True
    outcomes = (outcome for run in pair.after.result.attempts for outcome in run.outcomes)
    return all(
        _measured_alike(pair, o.name) for o in outcomes if o.name and isinstance(o.value, str)
    )


def _read_values(pairs: list[Pair], name: str, column: Column) -> _Values:
    rows = []
    for pair in pairs:
        if (case := pair.after.result.name) in column.whole or case in column.gaps:
            old = runs_of(pair.before, name)
            if (old.values or old.errored) and _measured_alike(pair, name):
                rows.append((pair, old, runs_of(pair.after, name)))
    return _Values(column, rows)


def _read_labels(pairs: list[Pair]) -> list[tuple[Pair, Labelled, Labelled]]:
    expecting = [
        pair
        for pair in pairs
        if all(c.result.expected_label is not None for c in pair) and _labelled_alike(pair)
    ]
    before, after = (Labels([pair[side] for pair in expecting]).cases for side in (0, 1))
    return [row for row in zip(expecting, before, after, strict=True) if row[1].has_a_label]


def _among(read: _Values | _Predictions, kept: list[bool]) -> _Values | _Predictions:
    if isinstance(read, _Values):
        return _Values(read.column, [*compress(read.rows, kept)])
    return _Predictions(read.measure, read.label, [*compress(read.rows, kept)])


def _tests(
    spec: ThresholdSpec, read: _Values | _Predictions, sign: int, change: MetricChange, alpha: float
) -> list[MetricTest]:
    """Test the own cases, and then all: added ones can show a fall, and never hide one."""
    is_own = [not row[0].after.result.added for row in read.rows]
    if all(is_own):
        return [_test(spec, read, sign, change, alpha)]
    every = replace(_test(spec, read, sign, change, alpha), added=True)
    if not any(is_own):
        return [every]
    return [_test(spec, _among(read, is_own), sign, change, alpha), every]


def _test(
    spec: ThresholdSpec, read: _Values | _Predictions, sign: int, change: MetricChange, alpha: float
) -> MetricTest:
    cases = read.paired(sign)
    moves = [case.worsening(sign) for case in cases]
    seen, at_best, at_worst = _p_values(cases, moves, sign)
    moved = any(moves) or any(case.missing for case in cases)
    finding = _finding(spec, read, change, cases, moves) if at_worst < alpha else ""
    return MetricTest(change, seen, at_best, at_worst, _least_p_value(cases), moved, finding)


def _p_values(cases: list[_Paired], moves: list[Falls], sign: int) -> list[float]:
    """The p-value of the values that are there, then with the missing at their best and worst."""
    seen = permutation_test(moves)
    if not any(case.missing for case in cases):
        return [seen] * 3
    at_best, at_worst = (_p_value_if(cases, moves, sign, best=each) for each in (True, False))
    return [seen, max(at_best, at_worst), at_worst]


def _p_value_if(cases: list[_Paired], moves: list[Falls], sign: int, *, best: bool) -> float:
    """An infinite value outweighs the rest: a good one hides any fall, and a bad one adds to it."""
    filled, endless = [], []
    for case, move in zip(cases, moves, strict=True):
        end = case.high if best == (sign > 0) else case.low
        if case.missing and math.isinf(end):
            endless.append(case)
        else:
            filled.append(case.worsening(sign, end) if case.missing else move)
    return 1.0 if endless and best else _least_p_value(endless) * permutation_test(filled)


def _least_p_value(cases: list[_Paired]) -> float:
    """The chance of any one arrangement of these cases."""
    counts = Counter(case.arrangements for case in cases)
    return math.prod(math.pow(ways, -count) for ways, count in counts.items())


def _finding(
    spec: ThresholdSpec,
    read: _Values | _Predictions,
    change: MetricChange,
    cases: list[_Paired],
    moves: list[Falls],
) -> str:
    """How the metric moved, and the cases that got most worse."""
    name = subject(spec) if spec.measure in OF_LABELS else f"the mean of {shorten(_key(spec))}"
    before, after = change.before, change.after
    went = "has no value to compare with the baseline's"
    if before is not None and after is not None:
        paired = plural(change.count, "paired case")
        paired += " with values" * (change.count < len(cases))
        went = f"went from {number(before, after)} to {number(after, before)} over {paired}"
    text = f"{name[0].upper()}{name[1:]} {went}."
    worse = [(move[0], c) for move, c in zip(moves, cases, strict=True) if move and move[0] > 0]
    if not worse:
        return text
    listed = []
    for _, case in heapq.nlargest(NAMED, worse, key=lambda each: each[0]):
        result = case.pair.after.result
        errored = any(run.error is not None for run in result.attempts)
        listed.append(f"{name_text(result.name)} ({'errored' if errored else read.describe(case)})")
    better = sum(move[0] < 0 for move in moves if move)
    return (
        f"{text} {len(worse):,} got worse and {better:,} improved; the worst: {', '.join(listed)}."
    )
