"""Compares the variants of a suite with the first. This informs, and decides nothing."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Literal, TypeAlias

from evalgate.gate.aggregates import Total, percentile
from evalgate.gate.cases import CaseVerdict, decide_case
from evalgate.gate.comparison import Decider, compare_cases
from evalgate.gate.metrics import LATENCY, runs_of
from evalgate.gate.statistics import Table, exact_test, holm, wilson_interval
from evalgate.gate.verdict import SuiteVerdict, Verdict
from evalgate.schema.dataclass import dataclass

Finding: TypeAlias = Literal["better", "worse", "within_chance", "not_compared"]


@dataclass(frozen=True, slots=True)
class Difference:
    """How a variant's passes differ from the first's, over the cases that both decided."""

    finding: Finding
    paired_cases: int
    better_cases: int
    worse_cases: int
    p_value: float | None
    adjusted_p_value: float | None


@dataclass(frozen=True, slots=True)
class Standing:
    """One variant's figures. What was undecided counts in none of them."""

    suite: SuiteVerdict
    decided_cases: int
    # The target's, for one run of a case. None if it called no model, or a price is unknown.
    cost_usd: float | None
    median_ms: float | None
    p95_ms: float | None
    # None for the first.
    difference: Difference | None

    @property
    def score(self) -> float | None:
        return self.suite.passed_cases / self.decided_cases if self.decided_cases else None

    @property
    def interval(self) -> tuple[float, float] | None:
        decided = self.decided_cases
        return wilson_interval(self.suite.passed_cases, decided) if decided else None


@dataclass(frozen=True, slots=True)
class SideBySide:
    suite_name: str
    alpha: float
    standings: list[Standing]


def side_by_side(verdict: Verdict) -> list[SideBySide]:
    """Compare the variants of each suite that has several. A shard has too little to compare."""
    groups: dict[str, list[SuiteVerdict]] = {}
    for suite in verdict.suites:
        if suite.result.variant is not None and verdict.shard is None:
            groups.setdefault(suite.result.name, []).append(suite)
    alpha = verdict.policy.alpha
    return [
        SideBySide(name, alpha, [*map(standing_of, suites, [None, *differences_of(suites, alpha)])])
        for name, suites in groups.items()
        if len(suites) > 1
    ]


def standing_of(suite: SuiteVerdict, difference: Difference | None = None) -> Standing:
    timed = (runs_of(case, LATENCY).values for case in suite.cases)
    times = [math.fsum(values) / len(values) for values in timed if values]
    median, p95 = (percentile(times, p) if times else None for p in (50, 95))
    decided = sum(case.status != "undecided" for case in suite.cases)
    return Standing(suite, decided, _cost(suite.cases), median, p95, difference)


def _cost(cases: Sequence[CaseVerdict]) -> float | None:
    """The mean over cases. A run that errored before any model answered is no saving."""
    means, is_priced = [], False
    for case in cases:
        costs = []
        for run in case.result.attempts:
            if run.undecided is not None or (run.error is not None and run.model is None):
                continue
            if run.cost_usd is None and run.model is not None:
                return None
            is_priced = is_priced or run.cost_usd is not None
            costs.append(run.cost_usd or 0.0)
        if costs:
            means.append(math.fsum(costs) / len(costs))
    return Total.of(means).mean if is_priced else None


def differences_of(
    suites: list[SuiteVerdict], alpha: float, weights: Mapping[str, int] | None = None
) -> list[Difference]:
    """Compare each variant after the first with the first.

    By `weights`, a named case stands for that many which fared as it did.
    """
    paired = [_tables(suites[0], suite, weights or {}) for suite in suites[1:]]
    tails = [_tails(tables) for tables in paired]
    p_values = [min(2 * min(each), 1.0) for each in tails]
    differences = []
    for tables, (fall, rise), p, adjusted in zip(
        paired, tails, p_values, holm(p_values), strict=True
    ):
        if not tables:
            differences.append(Difference("not_compared", 0, 0, 0, None, None))
            continue
        side: Finding = "better" if rise < fall else "worse"
        finding = side if adjusted < alpha else "within_chance"
        better = sum(count for table, count in tables.items() if table.change > 0)
        worse = sum(count for table, count in tables.items() if table.change < 0)
        differences.append(Difference(finding, tables.total(), better, worse, p, adjusted))
    return differences


def _tables(first: SuiteVerdict, other: SuiteVerdict, weights: Mapping[str, int]) -> Counter[Table]:
    """The decided runs of each case that both have, paired as with a baseline."""
    deciders = _decider(first), _decider(other)
    found = compare_cases(other.cases, first.cases, deciders, lambda _: True, lambda _: True)
    tables: Counter[Table] = Counter()
    for pair in (*found.pairs, *found.marked):
        table, statuses = pair.decided, (pair.before.status, pair.after.status)
        if "undecided" not in statuses and table.runs_before and table.runs_now:
            tables[table] += weights.get(pair.after.result.name, 1)
    return tables


def _decider(suite: SuiteVerdict) -> Decider:
    repeats, min_passes = suite.result.repeats, suite.result.min_passes
    return partial(decide_case, policy=suite.policy, repeats=repeats, min_passes=min_passes)


def _tails(tables: Counter[Table]) -> tuple[float, float]:
    """The one-sided p-values of a fall and of a rise."""
    mirrored = Counter({Table(*table[2:], *table[:2]): count for table, count in tables.items()})
    return exact_test(tables.elements()), exact_test(mirrored.elements())
