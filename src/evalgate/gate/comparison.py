"""Pairs a suite's cases with the baseline's, and says what changed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from evalgate.gate.cases import CaseVerdict
from evalgate.gate.policy import Policy, Rule, as_reported, count_misses, echoes, miss_of, misses
from evalgate.gate.statistics import Table, exact_test, least_p_value
from evalgate.schema.results import CaseResult, RunResult
from evalgate.schema.thresholds import ThresholdSpec


class Pair(NamedTuple):
    before: CaseVerdict
    after: CaseVerdict

    @property
    def unknown(self) -> int:
        """This run's attempts that are undecided, or never finished."""
        return self.after.repeats - self.after.passes - self.after.failures

    @property
    def decided(self) -> Table:
        """The attempts that were decided. One that passed with a judge abstaining was not."""
        old, new = self
        return Table(
            old.failures,
            old.failures + old.passes - old.unjudged,
            new.failures,
            new.failures + new.passes - new.unjudged,
        )

    def table(self, missed: int) -> Table:
        """The table of all attempts, if `missed` of the unknown ones missed."""
        missed_before, runs_before, missed_now, runs_now = self.decided
        return Table(missed_before, runs_before, missed_now + missed, runs_now + self.unknown)

    @property
    def at_best(self) -> int:
        return self.table(0).change

    @property
    def at_worst(self) -> int:
        return self.table(self.unknown).change


@dataclass(slots=True)
class MetricChange:
    """A metric's mean, or a measure of the labels, over the cases paired with the baseline's."""

    before: float | None
    after: float | None
    count: int
    # Of a fall, before any correction. None unless `significant` tested it.
    p_value: float | None = None
    # Whether a fall fails the suite, and whether that hangs on values that are missing.
    blocks: bool = False
    undecided: bool = False
    # Why, in masked sentences. With neither of those it is a soft threshold's warning.
    reason: str = ""
    # The first threshold for which it was tested.
    spec: ThresholdSpec | None = None


@dataclass(slots=True)
class MetricTest:
    """The paired test of one metric, in the direction of one bound."""

    change: MetricChange
    # With the missing values left out, then at their best and at their worst.
    p_value: float
    at_best: float
    at_worst: float
    # The p-value if every case had got worse.
    least_p_value: float
    # Whether any case's value changed, or may have.
    moved: bool
    # What changed, and in which cases. Empty if it cannot be significant.
    finding: str
    gates: bool = False


@dataclass(slots=True)
class Comparison:
    rule: Rule = "any"
    regressed: list[str] = field(default_factory=list)
    fixed: list[str] = field(default_factory=list)
    added: list[str] = field(default_factory=list)
    edited: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    # The baseline's verdict on each case that it has, edited ones too, by the name in this run.
    before: dict[str, CaseVerdict] = field(default_factory=dict)
    # The unedited cases that the baseline decided, and how many pass rates surely fell and rose.
    pairs: list[Pair] = field(default_factory=list)
    # The edited cases of which only the graders changed. Their metrics are still compared.
    same_input: list[Pair] = field(default_factory=list)
    worse: int = 0
    better: int = 0
    p_value: float = 1.0
    # After Holm's correction across the suites and the metrics that the rule `significant` tests.
    adjusted_p_value: float = 1.0
    tested_suites: int = 0
    tested_metrics: int = 0
    # The p-value if every run of every paired case had missed, and whether even that would pass.
    least_p_value: float = 1.0
    too_small: bool = False
    # Whether the drop is significant; None when that hangs on undecided attempts.
    significant: bool | None = False
    # Under `any`, how each known failure fell beyond chance, and those that may have.
    fallen: dict[str, str] = field(default_factory=dict)
    may_have_fallen: set[str] = field(default_factory=set)
    # Before and after, over the paired cases: USD to run each once, and mean milliseconds a run.
    cost: tuple[float, float] | None = None
    latency: tuple[float, float] | None = None
    # By each metric's name, and by what each threshold with a tag or on labels reads.
    metrics: dict[str, MetricChange] = field(default_factory=dict)
    metric_tests: list[MetricTest] = field(default_factory=list)


def compare_cases(
    cases: list[CaseVerdict],
    earlier: list[CaseVerdict],
    is_selected: Callable[[CaseResult], bool],
) -> Comparison:
    """Pairs cases with the baseline's by name. `regression.weigh` completes the result."""
    found = Comparison()
    unmatched = {as_reported(case.result.name): case for case in earlier}
    for case in cases:
        name = case.result.name
        before = unmatched.pop(as_reported(name), None)
        if before is None:
            found.added.append(name)
            continue
        found.before[name] = before
        if before.result.fingerprint != case.result.fingerprint:
            found.edited.append(name)
            asked = case.result.input_fingerprint
            if asked and asked == before.result.input_fingerprint and before.status != "undecided":
                found.same_input.append(Pair(before, case))
        elif before.status != "undecided":
            found.pairs.append(Pair(before, case))
    found.removed = [case.result.name for case in unmatched.values() if is_selected(case.result)]
    found.worse = sum(pair.at_best < 0 for pair in found.pairs)
    found.better = sum(pair.at_worst > 0 for pair in found.pairs)
    found.p_value = found.adjusted_p_value = p_of(found.pairs, lambda pair: pair.decided)
    found.least_p_value = least_p_of(own_pairs(found.pairs))
    found.cost, found.latency = _cost(found.pairs), _latency(found.pairs)
    return found


def own_pairs(pairs: list[Pair]) -> list[Pair]:
    return [pair for pair in pairs if not pair.after.result.added]


def p_of(pairs: list[Pair], table: Callable[[Pair], Table]) -> float:
    """The p-value of a drop. Cases added in the store can show one, and never hide one."""
    own = own_pairs(pairs)
    groups = [pairs, own] if len(own) < len(pairs) else [pairs]
    return min(exact_test(map(table, group)) for group in groups)


def least_p_of(pairs: list[Pair]) -> float:
    return least_p_value(
        Table(*pair.decided[:2], pair.after.repeats, pair.after.repeats) for pair in pairs
    )


def newly_missing(pair: Pair, policy: Policy) -> RunResult | None:
    """The first attempt with a miss that no attempt of the baseline had."""
    known = count_misses(pair.before.result, policy).keys()
    attempts = pair.after.result.attempts
    return next((a for a in attempts if misses(a, policy) - echoes(a, policy) - known), None)


def may_hide_a_miss(pair: Pair, policy: Policy) -> bool:
    """Whether there would be a new miss if all that is undecided had missed."""
    attempts = pair.after.result.attempts
    unsettled = {
        miss_of(outcome)
        for attempt in attempts
        for outcome in attempt.outcomes
        if (outcome.crashed or outcome.abstained) and policy.is_fault(outcome)
    }
    if len(attempts) < pair.after.repeats or any(a.undecided is not None for a in attempts):
        # The case is unedited, so its graders are those that ran in the baseline.
        graders = {
            miss_of(outcome)
            for attempt in pair.before.result.attempts
            for outcome in attempt.outcomes
            if policy.gates(outcome)
        }
        if not graders:
            return True
        unsettled |= graders
    return bool(unsettled - count_misses(pair.before.result, policy).keys())


def _ran(case: CaseVerdict) -> list[RunResult]:
    """The attempts that no outage cut short, and so show the target's cost and speed."""
    return [attempt for attempt in case.result.attempts if attempt.undecided is None]


def _cost(pairs: list[Pair]) -> tuple[float, float] | None:
    """The cost before and after. None if no model was called, or a price is unknown."""
    totals, priced = [0.0, 0.0], False
    for pair in pairs:
        sides = _ran(pair.before), _ran(pair.after)
        for side, attempts in enumerate(sides if all(sides) else ()):
            for attempt in attempts:
                if attempt.cost_usd is not None:
                    totals[side] += attempt.cost_usd / len(attempts)
                    priced = True
                elif attempt.model is not None:
                    return None
    return (totals[0], totals[1]) if priced else None


def _latency(pairs: list[Pair]) -> tuple[float, float] | None:
    timed = [sides for pair in pairs if all(sides := (_ran(pair.before), _ran(pair.after)))]
    if not timed:
        return None
    # Rounded as a report rounds them, so that comparing two reports gives the same figures.
    before, after = (
        [round(attempt.duration_ms, 3) for sides in timed for attempt in sides[side]]
        for side in (0, 1)
    )
    return sum(before) / len(before), sum(after) / len(after)
