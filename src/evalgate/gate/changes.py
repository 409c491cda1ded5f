"""How a suite's metrics changed since the baseline, and the paired test of each that is bounded."""

import heapq
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from evalgate.gate.aggregates import Total
from evalgate.gate.classification import Confusion, Labelled, Labels
from evalgate.gate.comparison import Comparison, MetricChange, MetricTest, Pair
from evalgate.gate.metrics import LATENCY, Column, Runs, direction, runs_of
from evalgate.gate.permutation import falls, permutation_test
from evalgate.gate.policy import Policy, as_reported
from evalgate.gate.thresholds import NAMED, Measures, bounds_of, gates, name_text, number, subject
from evalgate.graders.labels import class_key
from evalgate.schema.text import plural, shorten
from evalgate.schema.thresholds import OF_LABELS, ThresholdSpec


class _Paired(NamedTuple):
    """One case's values in the baseline and now, signed so that more is better."""

    pair: Pair
    before: list[float]
    after: list[float]
    # How many values are missing now, and the worst and the best that each could be.
    missing: int
    ends: tuple[float, float]

    @property
    def arrangements(self) -> int:
        old, new = len(self.before), len(self.after) + self.missing
        return 2 if old == new else old + new


def compare_metrics(comparison: Comparison, measures: Measures, policy: Policy) -> None:
    """Fill in the changes, and under `significant` the tests that `regression.weigh` decides."""
    suite, changes = measures.suite, comparison.metrics
    for name, column in measures.columns.items():
        if change := _change(comparison.pairs, name, column, direction(suite, name)):
            changes[name] = change
    tests: dict[tuple[str, int], MetricTest] = {}
    for spec in suite.thresholds:
        if spec.skipped or spec.measure == "pass_rate":
            continue
        pairs = [p for p in comparison.pairs if spec.tag in (None, *p.after.result.tags)]
        for sign, _ in bounds_of(spec):
            key = _key(spec)
            if change := changes.get(key) or _change_under(spec, pairs, measures, sign):
                changes[key] = change
            # The machine's load moves every case's time together, which would read as a change.
            if change is None or policy.regression != "significant" or spec.name == LATENCY:
                continue
            if (key, sign) not in tests:
                tests[key, sign] = _test(spec, pairs, measures, sign, change)
            tests[key, sign].gates |= gates(spec, policy)
    comparison.metric_tests = [*tests.values()]


def _key(spec: ThresholdSpec) -> str:
    if spec.measure in OF_LABELS:
        return subject(spec).removeprefix("the ")
    name = spec.name or ""
    return name if spec.tag is None else f"{shorten(name)} in the tag {name_text(spec.tag)}"


def _change_under(
    spec: ThresholdSpec, pairs: list[Pair], measures: Measures, sign: int
) -> MetricChange | None:
    """The change in what a threshold with a tag, or on labels, reads."""
    if spec.measure not in OF_LABELS:
        name = spec.name or ""
        return _change(pairs, name, measures.columns[name], sign)
    label = None if spec.label is None else class_key(spec.label)
    labelled = [each for each in _labels(pairs) if any(p is not None for p in each[2].predicted)]
    before = Confusion.of(old for _, old, _ in labelled).measure(spec.measure, label)
    after = Confusion.of(new for _, _, new in labelled).measure(spec.measure, label)
    return MetricChange(before, after, len(labelled)) if any(_labels(pairs)) else None


def _runs(pairs: list[Pair], name: str, column: Column) -> Iterator[tuple[Pair, Runs, Runs]]:
    """The runs of each pair that counts for a metric. A baseline may predate an inline score."""
    found = (
        (pair, runs_of(pair.before, name), runs_of(pair.after, name))
        for pair in pairs
        if (case := pair.after.result.name) in column.whole or case in column.gaps
    )
    return ((pair, old, new) for pair, old, new in found if old.values or old.errored)


def _change(pairs: list[Pair], name: str, column: Column, sign: int) -> MetricChange | None:
    """The means over the cases that have a value on both sides."""
    worst, _ = column.ends(sign)
    means = [(old.mean(worst), new.mean(worst)) for _, old, new in _runs(pairs, name, column)]
    both = [(a, b) for a, b in means if a is not None and b is not None and math.isfinite(a + b)]
    before, after = Total.of([a for a, _ in both]), Total.of([b for _, b in both])
    return MetricChange(before.mean, after.mean, len(both)) if means else None


def _paired_values(pairs: list[Pair], name: str, column: Column, sign: int) -> list[_Paired]:
    every = [*_runs(pairs, name, column)]
    worst, best = column.ends(sign)
    errored = worst
    if math.isinf(errored):
        seen = (sign * value for _, old, new in every for value in (*old.values, *new.values))
        errored = sign * min(seen, default=0.0)
    return [
        _Paired(
            pair,
            [sign * value for value in old.filled(errored)],
            [sign * value for value in new.filled(errored)],
            new.missing,
            (sign * worst, sign * best),
        )
        for pair, old, new in every
    ]


def _labels(pairs: list[Pair]) -> Iterator[tuple[Pair, Labelled, Labelled]]:
    """The labels of each pair that had one in the baseline."""
    expecting = [pair for pair in pairs if all(c.result.expected_label is not None for c in pair)]
    before, after = (Labels([pair[side] for pair in expecting]).cases for side in (0, 1))
    for pair, old, new in zip(expecting, before, after, strict=True):
        if any(each is not None for each in old.predicted):
            yield pair, old, new


def _paired_labels(pairs: list[Pair], spec: ThresholdSpec, sign: int) -> list[_Paired]:
    """Value each label by what it adds to the measure, so that a rare class is not drowned.

    The weights come from both sides together, and so are the same for every arrangement.
    """
    every = [*_labels(pairs)]
    pooled = Confusion.of(side for _, old, new in every for side in (old, new))
    weights = pooled.weights(spec.measure, None if spec.label is None else class_key(spec.label))
    if_wrong = [0.0, *(sign * wrong for wrong, _ in weights.values())]
    worst, best = min(if_wrong), max(if_wrong)

    def values(case: Labelled) -> list[float]:
        return [sign * weights[p][p == case.expected] for p in case.predicted if p is not None]

    return [
        _Paired(
            pair,
            values(old),
            values(new),
            new.predicted.count(None),
            (min(worst, if_right), max(best, if_right)),
        )
        for pair, old, new in every
        for if_right in [sign * weights[new.expected][True]]
    ]


def _test(
    spec: ThresholdSpec, pairs: list[Pair], measures: Measures, sign: int, change: MetricChange
) -> MetricTest:
    """Test for a fall. Cases added in the store can show one, and never hide one."""

    def paired(some: list[Pair]) -> list[_Paired]:
        if spec.measure in OF_LABELS:
            return _paired_labels(some, spec, sign)
        return _paired_values(some, spec.name or "", measures.columns[spec.name or ""], sign)

    pairs = sorted(pairs, key=lambda pair: as_reported(pair.after.result.name))
    own = [pair for pair in pairs if not pair.after.result.added]
    groups = [paired(pairs), paired(own)] if len(own) < len(pairs) else [paired(pairs)]
    seen, at_best, at_worst = map(min, zip(*map(_p_values, groups), strict=True))
    cases = groups[0]
    return MetricTest(
        change,
        seen,
        at_best,
        at_worst,
        least_p_value=_chance_of_one_arrangement(cases),
        moved=any(case.missing or falls(case.before, case.after) for case in cases),
        finding=_finding(spec, sign, change, cases),
    )


def _p_values(cases: list[_Paired]) -> tuple[float, float, float]:
    """The p-value of the values that are there, then with the missing at their best and worst."""
    seen = permutation_test(falls(case.before, case.after) for case in cases if case.after)
    if not any(case.missing for case in cases):
        return seen, seen, seen
    at_worst, at_best = (_p_value_if(cases, end) for end in (0, 1))
    return seen, max(at_best, at_worst), at_worst


def _p_value_if(cases: list[_Paired], end: int) -> float:
    """An infinite value outweighs the rest: a good one hides any fall, and a bad one adds to it."""
    endless = [case for case in cases if case.missing and math.isinf(case.ends[end])]
    if endless and end:
        return 1.0
    return _chance_of_one_arrangement(endless) * permutation_test(
        falls(case.before, case.after + [case.ends[end]] * case.missing)
        for case in cases
        if not (endless and case.missing)
    )


def _chance_of_one_arrangement(cases: Sequence[_Paired]) -> float:
    return 2 ** -math.fsum(math.log2(case.arrangements) for case in cases)


def _finding(spec: ThresholdSpec, sign: int, change: MetricChange, cases: list[_Paired]) -> str:
    """How the metric moved, and the cases that got most worse."""
    name = subject(spec) if spec.measure in OF_LABELS else f"the mean of {shorten(_key(spec))}"
    before, after = change.before, change.after
    text = f"{name[0].upper()}{name[1:]} cannot be compared with the baseline's."
    if before is not None and after is not None:
        text = (
            f"{name[0].upper()}{name[1:]} went from {number(before, after)} to "
            f"{number(after, before)} over {plural(change.count, 'paired case')}."
        )
    moves = [(each[0], c) for c in cases if c.after and (each := falls(c.before, c.after))]
    worse = [(fall, case) for fall, case in moves if fall > 0]
    if not worse:
        return text
    furthest = heapq.nlargest(NAMED, worse, key=lambda each: each[0])
    listed = ", ".join(_move(spec, sign, case) for _, case in furthest)
    better = sum(fall < 0 for fall, _ in moves)
    return f"{text} {len(worse):,} got worse and {better:,} improved; the worst: {listed}."


def _move(spec: ThresholdSpec, sign: int, case: _Paired) -> str:
    name = name_text(case.pair.after.result.name)
    if any(run.error is not None for run in case.pair.after.result.attempts):
        return f"{name} (errored)"
    if spec.measure in OF_LABELS:
        labels = Labels([case.pair.after])
        wrong = labels.disagreements(labels.cases)
        return (
            f"{name} ({name_text(wrong[0].predicted)} for {name_text(wrong[0].expected)})"
            if wrong
            else name
        )
    before, after = (sign * math.fsum(side) / len(side) + 0.0 for side in (case.before, case.after))
    return f"{name} ({number(before, after)} to {number(after, before)})"
